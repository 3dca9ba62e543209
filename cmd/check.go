package cmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/display"
)

func (a *app) checkCommand() *cobra.Command {
	var f graphFlags
	c := a.graphCommand(&f, &cobra.Command{
		Use:   "check GRAPH",
		Short: "Validate a graph; show what is cached, what would run, the steps and the memory needed",
	}, func(ctx context.Context, _ []string) error { return a.check(ctx, &f) })
	f.dirFlag(c)
	return c
}

func (a *app) check(ctx context.Context, f *graphFlags) error {
	graph, err := a.load(f)
	if err != nil {
		return err
	}
	folder, opts, err := admitted(graph, f.runDir(graph))
	if err != nil {
		return err
	}
	run, err := a.plan(ctx, graph, opts)
	if err != nil {
		return err
	}
	r := newReport(run)
	r.State, r.Dir = folder.State, folder.Dir
	var rows [][]string
	unbuilt := false
	for _, s := range r.Stages {
		if memory, ok := s.Facts["estimated_memory_bytes"].(int64); ok {
			r.MemoryBytes = memory
			unbuilt = s.Facts["steps_per_epoch"] == nil
		}
		state := "would run"
		if !s.Runs {
			state = "not needed"
		} else if s.Facts["cached"] == true {
			state = "cached"
		}
		rows = append(rows, display.Wrapped([]string{s.Name, state}, s.phrases("cached", "why"))...)
	}
	if a.json {
		return a.printJSON(r)
	}
	display.Table(a.stdout, rows)
	a.say("\n%s is valid.", f.path)
	if unbuilt {
		a.say("The steps in an epoch are known once the caches are built: flow run --until cache.")
	}
	if steps := checkpoint.Steps(folder.Dir); finished(folder, graph) {
		a.say("The run in %s has finished.", folder.Dir)
	} else if len(steps) > 0 {
		a.say("The run in %s would resume from step %d.", folder.Dir, steps[len(steps)-1])
	}
	return nil
}
