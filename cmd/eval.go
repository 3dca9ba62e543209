package cmd

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/pipeline"
)

func (a *app) evalCommand() *cobra.Command {
	var f graphFlags
	var model string
	c := a.graphCommand(&f, &cobra.Command{
		Use:   "eval GRAPH",
		Short: "Run a graph's eval stages on a model, without training",
		Long: "Runs a graph's eval stages on a model, without training or touching the run folder.\n" +
			"The model is the run's result, or else its newest checkpoint, or else the one that the graph starts from.",
	}, func(ctx context.Context, _ []string) error { return a.eval(ctx, &f, model) })
	f.dirFlag(c)
	c.Flags().StringVar(&model, "model", "", "a model, adapter or checkpoint: a hub name or a `PATH`")
	return c
}

func (a *app) eval(ctx context.Context, f *graphFlags, model string) error {
	graph, err := a.load(f)
	if err != nil {
		return err
	}
	if len(graph.Stages("eval")) == 0 {
		return usageError("%s has no eval stage; add one after the step", f.path)
	}
	if model != "" && f.dir != "" {
		return usageError("--dir has no effect with --model")
	} else if model == "" {
		model = newestModel(f.runDir(graph))
	}
	keys := []string{"steps=0", "epochs=null", "in=null", "from=null", "lora=null", "recompute=null"}
	if model != "" {
		keys = append(keys, "model="+strconv.Quote(model), "init=null", "config=null")
		a.warn("eval: evaluating %s", model)
	} else {
		a.warn("eval: %s has no model yet; evaluating the one that the graph starts from", f.runDir(graph))
	}
	if graph, err = graph.With(stageSets(graph, "step", keys...)...); err != nil {
		return err
	}
	run, err := a.perform(ctx, graph, pipeline.Options{Until: "eval"}, nil)
	if err != nil {
		return err
	}
	r := newReport(run)
	if a.json {
		return a.printJSON(r)
	}
	for _, s := range r.Stages {
		if s.Kind == "eval" {
			a.say("%s: %s", s.Name, strings.Join(s.phrases(), ", "))
		}
	}
	return nil
}

// newestModel returns the furthest that a run has come, or "".
func newestModel(dir string) string {
	result := filepath.Join(dir, rundir.ModelName)
	_, absent := os.Stat(result)
	folder, err := rundir.Read(dir)
	steps := checkpoint.Steps(dir)
	switch {
	case absent == nil && (len(steps) == 0 || err == nil && folder.State == rundir.Finished):
		return result
	case len(steps) > 0:
		return checkpoint.Path(dir, steps[len(steps)-1])
	}
	return ""
}
