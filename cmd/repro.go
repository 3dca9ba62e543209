package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/repro"
	"github.com/flow/flow/pipeline"
)

const reproSteps = 4

// checkRepro trains twice from the start, beside the run folder, where there is room for checkpoints.
func (a *app) checkRepro(ctx context.Context, f *graphFlags, graph *pipeline.Graph) error {
	sets := stageSets(graph, "step", fmt.Sprint("steps=", reproSteps), "epochs=null", "save=true")
	sets = append(sets, stageSets(graph, "eval", "batches=1", "every=2")...)
	sets = append(sets, stageSets(graph, "sample", "every=2")...)
	sets = append(sets, stageSets(graph, "checkpoint", "every=never", "best=false")...)
	if len(graph.Stages("checkpoint")) == 0 {
		sets = append(sets, "stages.repro_checkpoint={use: checkpoint, every: never, in: "+graph.Stages("step")[0]+"}")
	}
	scratch := atomicfile.TempName(f.runDir(graph))
	defer os.RemoveAll(scratch)
	dirs := []string{filepath.Join(scratch, "first"), filepath.Join(scratch, "second")}
	for _, dir := range dirs {
		short, err := graph.With(sets...)
		if err != nil {
			return err
		}
		if _, err := a.perform(ctx, short, pipeline.Options{Dir: dir}, nil); err != nil {
			return err
		}
	}
	result, err := repro.Compare(dirs[0], dirs[1])
	if err != nil {
		return err
	}
	if a.json {
		err = a.printJSON(result)
	} else if result.Identical {
		a.say("Two runs of %d steps are identical, bit for bit: %d lines of metrics and %d tensors.", reproSteps, result.Lines, result.Tensors)
	}
	if !result.Identical {
		return errors.New("the two runs differ: " + result.Difference + ". On CUDA, set step.deterministic to true")
	}
	return err
}
