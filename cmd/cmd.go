// Package cmd is flow's command line. A binary with stages of its own is a main that calls [Main].
// The package joins flags to the engine and prints; it does none of the work.
package cmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/redact"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/pipeline"
	"github.com/flow/flow/stages"
)

// Exit codes. A stop by signal N exits with 128+N.
const (
	exitFailed = 1
	exitUsage  = 2
)

// Main runs the command line with the built-in stages and the given ones, and exits. A kind with the
// name of a built-in one replaces it.
func Main(kinds ...pipeline.Kind) {
	a := &app{kinds: append(stages.Kinds(), kinds...), stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.execute(os.Args[1:]))
}

type app struct {
	kinds          []pipeline.Kind
	stdout, stderr io.Writer
	signals        *signals
	// json is the --json flag of whichever command runs.
	json bool
	// accepted is set once the flags and arguments have parsed.
	accepted bool
}

func (a *app) execute(args []string) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	a.signals = watchSignals(cancel)
	defer a.signals.close()

	root := &cobra.Command{
		Use:              "flow",
		Short:            "Language-model training as a YAML graph of stages",
		Version:          rundir.BuildVersions().Flow,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.accepted = true },
	}
	root.AddCommand(a.runCommand(), a.checkCommand(), a.peekCommand(), a.evalCommand(), a.generateCommand(),
		a.stagesCommand(), a.cacheCommand(), a.setupCommand())
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code := a.signals.exitCode(); code != 0 && stoppedCleanly(err) {
		return code
	}
	a.warn("%s", display.Plain(redact.URLs(err.Error())))
	if !a.accepted {
		a.warn("See `%s --help`.", command.CommandPath())
		return exitUsage
	}
	if _, wrong := errors.AsType[*pipeline.GraphError](err); wrong {
		return exitUsage
	}
	return exitFailed
}

// stoppedCleanly is false if anything went wrong besides the stop, such as the save.
func stoppedCleanly(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			if !stoppedCleanly(inner) {
				return false
			}
		}
		return true
	} else if inner := errors.Unwrap(err); inner != nil {
		return stoppedCleanly(inner)
	}
	return errors.Is(err, pipeline.ErrStopped) || errors.Is(err, context.Canceled)
}

// usageError is a fault in the flags that only shows once the command has started.
func usageError(format string, args ...any) error {
	return &pipeline.GraphError{Problems: []string{fmt.Sprintf(format, args...)}}
}

// say prints a line of the result. There is nowhere to report that this failed.
func (a *app) say(format string, args ...any) { _, _ = fmt.Fprintf(a.stdout, format+"\n", args...) }

func (a *app) warn(format string, args ...any) { _, _ = fmt.Fprintf(a.stderr, format+"\n", args...) }

func (a *app) printJSON(v any) error {
	enc := json.NewEncoder(a.stdout)
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

func (a *app) jsonFlag(c *cobra.Command) *cobra.Command {
	c.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
	return c
}

// arguments requires exactly the named arguments.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
