package cmd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/redact"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/pipeline"
)

type runFlags struct {
	graphFlags
	until, from         string
	profile, checkRepro bool
}

func (a *app) runCommand() *cobra.Command {
	var f runFlags
	c := a.graphCommand(&f.graphFlags, &cobra.Command{
		Use:   "run GRAPH",
		Short: "Run a graph, or resume it",
	}, func(ctx context.Context, _ []string) error { return a.run(ctx, &f) })
	f.dirFlag(c)
	c.Flags().StringVar(&f.until, "until", "", "run only this `STAGE` or kind of stage, and what it needs")
	c.Flags().StringVar(&f.from, "from", "", "start a new run from another's `CHECKPOINT`")
	c.Flags().BoolVar(&f.profile, "profile", false, "write trace.json, which Perfetto opens, to the run folder")
	c.Flags().BoolVar(&f.checkRepro, "check-repro", false, "instead of training, make two short runs and compare them bit for bit")
	return c
}

func (a *app) run(ctx context.Context, f *runFlags) error {
	graph, err := a.load(&f.graphFlags)
	if err != nil {
		return err
	}
	training := graph.Reaches(f.until, "step")
	switch {
	case !training && (f.from != "" || f.checkRepro):
		return usageError("--from and --check-repro are for training, but no step is to run")
	case f.checkRepro && (f.until != "" || f.dir != "" || f.profile || f.from != ""):
		return usageError("--check-repro makes two runs of its own, so --until, --dir, --from and --profile would have no effect")
	case f.checkRepro:
		return a.checkRepro(ctx, &f.graphFlags, graph)
	case f.from != "":
		if graph, err = graph.With(stageSets(graph, "step", "from="+strconv.Quote(f.from))...); err != nil {
			return err
		}
	}
	dir := f.runDir(graph)
	if !training && len(graph.Stages("step")) > 0 {
		// Preparing a training graph's data leaves the run's record alone.
		return a.runIn(ctx, f, graph, pipeline.Options{Dir: dir}, nil)
	}
	if training {
		unlock, err := rundir.Lock(dir)
		if err != nil {
			return err
		}
		defer unlock()
	}
	folder, opts, err := admitted(graph, dir)
	if err != nil {
		return err
	}
	if finished(folder, graph) {
		if a.json {
			return a.printJSON(finishedReport(folder))
		}
		a.say("The run in %s has finished; there is nothing to do. Raise step.steps or step.epochs to go on.", dir)
		return nil
	}
	return a.runIn(ctx, f, graph, opts, folder)
}

// finished reports whether the folder holds the whole result of this very graph.
func finished(folder *rundir.Folder, graph *pipeline.Graph) bool {
	_, err := os.Stat(filepath.Join(folder.Dir, rundir.ModelName))
	saved := err == nil || len(graph.Stages("checkpoint")) == 0
	return folder.Training && folder.State == rundir.Finished && folder.Unchanged(graph) && saved
}

// runIn runs the graph and keeps the folder's record, if there is one to keep.
func (a *app) runIn(ctx context.Context, f *runFlags, graph *pipeline.Graph, opts pipeline.Options, folder *rundir.Folder) error {
	started := time.Now()
	opts.Until = f.until
	var trace *tracer
	if f.profile {
		trace = newTracer()
		opts.Trace = trace.add
	}
	run, err := a.perform(ctx, graph, opts, func(run *pipeline.Run) error {
		if folder == nil {
			return nil
		}
		return folder.Begin(graph, run, graph.Reaches(f.until, "step"))
	})
	if run == nil {
		return err
	}
	state, failure := rundir.Finished, ""
	if err != nil && stoppedCleanly(err) {
		state = rundir.Stopped
	} else if err != nil {
		state, failure = rundir.Failed, redact.URLs(err.Error())
	}
	if folder != nil {
		err = errors.Join(err, folder.Save(run, state, failure))
	}
	r := newReport(run)
	r.State, r.Dir, r.Seconds = state, opts.Dir, time.Since(started).Seconds()
	if trace != nil {
		r.Trace = filepath.Join(opts.Dir, "trace.json")
		err = errors.Join(err, trace.write(r.Trace))
	}
	if state == rundir.Failed {
		return err
	}
	return errors.Join(err, a.printSummary(r))
}
