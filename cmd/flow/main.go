// Command flow trains language models from a YAML graph of stages.
package main

import "github.com/flow/flow/cmd"

func main() { cmd.Main() }
