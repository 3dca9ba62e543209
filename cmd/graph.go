package cmd

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/pipeline"
)

// graphFlags are those of every command that takes a graph.
type graphFlags struct {
	path string
	sets []string
	dir  string
}

// graphCommand makes a command whose first argument is a graph.
func (a *app) graphCommand(g *graphFlags, c *cobra.Command, run func(ctx context.Context, more []string) error) *cobra.Command {
	if c.Args == nil {
		c.Args = arguments("GRAPH")
	}
	c.RunE = func(c *cobra.Command, args []string) error {
		g.path = args[0]
		return run(c.Context(), args[1:])
	}
	c.Flags().StringArrayVar(&g.sets, "set", nil, "set a var, name, seed, or a stage's key: `KEY=VALUE`")
	return a.jsonFlag(c)
}

func (g *graphFlags) dirFlag(c *cobra.Command) {
	c.Flags().StringVar(&g.dir, "dir", "", "the run `FOLDER` (default runs/NAME)")
}

func (g *graphFlags) runDir(graph *pipeline.Graph) string {
	return cmp.Or(g.dir, filepath.Join("runs", graph.Name))
}

func (a *app) load(g *graphFlags) (*pipeline.Graph, error) {
	return pipeline.Load(g.path, a.kinds, g.sets...)
}

// stageSets returns the overrides that set the given "key=value"s on every stage of a kind.
func stageSets(graph *pipeline.Graph, kind string, assignments ...string) (sets []string) {
	for _, name := range graph.Stages(kind) {
		for _, assignment := range assignments {
			sets = append(sets, "stages."+name+"."+assignment)
		}
	}
	return sets
}

// admitted reads the run folder and checks that the graph may go on in it. The options have its pins.
func admitted(graph *pipeline.Graph, dir string) (*rundir.Folder, pipeline.Options, error) {
	opts := pipeline.Options{Dir: dir}
	folder, err := rundir.Read(dir)
	if err != nil {
		return nil, opts, err
	}
	if folder.HasWork() {
		opts.Pins = folder.Pins
	}
	return folder, opts, folder.Admit(graph)
}

// plan plans a graph, showing any download.
func (a *app) plan(ctx context.Context, graph *pipeline.Graph, opts pipeline.Options) (*pipeline.Run, error) {
	live := display.NewLive(a.stderr)
	defer live.Close()
	opts.Notice, opts.Watch = live.Notice, live.Watch
	return graph.Plan(ctx, opts)
}

// perform plans a graph and runs it, showing progress. planned, if not nil, is called in between.
// The run is returned if it was started, even with an error.
func (a *app) perform(ctx context.Context, graph *pipeline.Graph, opts pipeline.Options, planned func(*pipeline.Run) error) (*pipeline.Run, error) {
	live := display.NewLive(a.stderr)
	defer live.Close()
	opts.Notice, opts.Watch = live.Notice, live.Watch
	run, err := graph.Plan(ctx, opts)
	if err == nil && planned != nil {
		err = planned(run)
	}
	if err != nil {
		return nil, err
	}
	defer a.signals.handOver(func() {
		run.Stop()
		live.Notice("flow", "stopping; Ctrl-C again quits at once, without saving")
	})()
	return run, run.Start(ctx)
}
