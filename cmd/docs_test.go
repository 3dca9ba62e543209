package cmd

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/flow/flow/internal/fixture"
	"github.com/flow/flow/stages"
)

var update = flag.Bool("update", false, "rewrite docs/stages.md")

func TestTheStagesPageIsCurrent(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Stages\n\n`flow stages KIND` prints the same. `go test ./cmd -run StagesPage -update` writes this page.\n")
	for _, kind := range stages.Kinds() {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| key | takes | meaning |\n|---|---|---|\n", kind.Name(), kind.Help())
		for _, key := range kind.Keys() {
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", key.Name, takes(key), key.Help)
		}
	}
	path := filepath.Join(fixture.Checkout, "docs", "stages.md")
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if text, _ := os.ReadFile(path); string(text) != page.String() {
		t.Error("docs/stages.md is out of date; run this test with -update")
	}
}
