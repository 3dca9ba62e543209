package train

import (
	"context"
	"errors"
)

var errNotReady = errors.New("train: not built yet")

// Facts are what a model's config and the options imply.
type Facts struct {
	// Architecture is config.json's model_type.
	Architecture string
	// Vocab is the number of embedding rows, after any growth, and Positions the longest row.
	Vocab, Positions int
	// EOS holds the stop tokens of config.json and generation_config.json. BOS is -1 if there is none.
	EOS                   []int32
	BOS                   int32
	Parameters, Trainable int64
}

// Estimate is the memory that training will take, in bytes.
type Estimate struct {
	// Peak is the most in use during a step: the resident set on CPU, and device memory on CUDA.
	Peak int64
	// Snapshot is the host memory that a checkpoint adds while it is written, where there is room.
	Snapshot int64
	// MicroBatch and Precision are what the estimate assumes.
	MicroBatch int
	Precision  string
}

// Inspect checks the options against the model's config, and reports all that is wrong. It needs
// neither libtorch nor the weight files.
func Inspect(opts Options) (Facts, error) { return Facts{}, errNotReady }

// FLOPsPerToken is the arithmetic of training on one token in documents of the given length.
func (f Facts) FLOPsPerToken(length int) float64 { return 0 }

// Estimate predicts the memory for batches of the given rows, each of the given length.
func (f Facts) Estimate(length, rows int) Estimate { return Estimate{} }

// AdapterBase reports whether dir holds a PEFT adapter, and the name or path of the model it adapts.
func AdapterBase(dir string) (base string, isAdapter bool, err error) { return "", false, nil }

// Verify checks a checkpoint's files against their checksums. The error is a *DamagedError unless the
// checkpoint is whole but of a newer format, or cannot be read for another reason.
func Verify(dir string) error { return errNotReady }

// Trainer is a model with its optimizer. Its methods are safe from any goroutine, and run one at a time.
type Trainer struct{}

// New loads libtorch and the model. ctx covers the loading only.
func New(ctx context.Context, opts Options) (*Trainer, error) { return nil, errNotReady }

// Step makes optimizer step n, counted from 1, at the rate lr.
func (t *Trainer) Step(n int, rows []Row, lr float64) (Result, error) { return Result{}, errNotReady }

// Loss returns the summed loss of the rows' targets, and their number, without dropout.
func (t *Trainer) Loss(rows []Row) (sum float64, targets int, err error) { return 0, 0, errNotReady }

// Generate continues a prompt, and calls each with every new token. It stops early when ctx ends.
func (t *Trainer) Generate(ctx context.Context, prompt []int32, opts GenerateOptions, each func(id int32)) error {
	return errNotReady
}

// Facts returns what Inspect would.
func (t *Trainer) Facts() Facts { return Facts{} }

// Describe returns the resolved settings.
func (t *Trainer) Describe() Description { return Description{} }

// Memory returns the memory in use.
func (t *Trainer) Memory() Memory { return Memory{} }

// Snapshot is the state at one step. Call Write or Discard, once.
type Snapshot struct{}

// Snapshot copies the state, so that training can go on while it is written.
func (t *Trainer) Snapshot() (*Snapshot, error) { return nil, errNotReady }

// Write fills dir, creating it if need be, and frees the snapshot. Its files are synced.
func (s *Snapshot) Write(dir string) error { return errNotReady }

// Discard frees a snapshot that will not be written. After Write it does nothing.
func (s *Snapshot) Discard() {}

// Restore takes weights, optimizer, loss scale and micro-batch from a folder that Snapshot.Write filled.
func (t *Trainer) Restore(dir string) error { return errNotReady }

// RestoreWeights takes only the weights, as for exporting the best checkpoint.
func (t *Trainer) RestoreWeights(dir string) error { return errNotReady }

// Export writes the result into dir, creating it if need be.
func (t *Trainer) Export(dir string) error { return errNotReady }

// Close frees the model.
func (t *Trainer) Close() error { return nil }
