// Package train owns one model's training on one device: the step, evaluation, generation, the state
// that a resume needs and the exported result. It sees rows of token ids and local folders, and must
// not know about graphs, tokenizers, the hub or the run folder.
//
// Errors name the graph's keys, such as step.lora.targets, because that is where a user fixes them.
package train

import (
	"time"

	"github.com/flow/flow/internal/optim"
)

// Options say what to train and how.
type Options struct {
	// Model is a local folder with a full model: config.json and, unless Random, its weights.
	Model string
	// Name is what the user called Model. An adapter records it as its base.
	Name string
	// Adapter is a PEFT LoRA folder to continue, on top of Model. See AdapterBase.
	Adapter string
	// Resume is a folder that Snapshot.Write filled. It is New followed by Restore, without reading
	// weights that the checkpoint would replace.
	Resume string
	// Random starts from fresh weights.
	Random bool
	// Frozen allows only Evaluate, Generate and Fill, which then run faster in less memory.
	Frozen bool
	// Objective is causal, mlm or mlm+nsp. Empty means causal for a decoder and mlm for an encoder.
	Objective string
	// Config overrides keys of config.json. A key that the architecture does not read is an error.
	Config map[string]any
	// Vocab grows the embedding and the head to this many tokens if they have fewer.
	Vocab int
	// NewTokens are the ids that were added to the tokenizer. With LoRA their rows are trained too.
	NewTokens []int32

	Seed uint64
	// Device is auto (also when empty), cpu, cuda or cuda:N.
	Device string
	// Threads is how many CPU threads the operators use. Zero uses the machine.
	Threads int
	// Deterministic makes CUDA repeat bit for bit, at some cost in speed.
	Deterministic bool
	// Precision is auto (also when empty), fp32, bf16 or fp16. Trained weights are always fp32.
	Precision string
	// MicroBatch is the number of rows in one pass. Zero chooses from the total memory and the estimate.
	MicroBatch int
	// RowLength and BatchSize are the longest row and the rows a step, if known. With them a row too
	// long for the model is refused at once, and the micro-batch is chosen before the first step.
	RowLength, BatchSize int
	// Isolate keeps the documents of a row from seeing each other.
	Isolate bool
	// Recompute keeps only each block's input, and runs the block again for its backward pass.
	Recompute bool

	Optimizer optim.Config
	LoRA      *LoRA
	Quantize  *Quantize

	// Notice receives what the user should know but need not act on. It may be nil, and must not call
	// the Trainer.
	Notice func(string)
	// Trace, if set, receives each operator and each phase, such as "backward block 3", of the first five
	// steps, as it ends. The spans nest. On CUDA an operator's span is only its launch, and a phase waits
	// for the device. Trace must not call the Trainer.
	Trace func(name string, start time.Time, length time.Duration)
}

// LoRA freezes the model and trains low-rank updates of some linear layers. With Options.Adapter, zero
// values take the adapter's settings, and a rank, alpha or targets that differ from them are errors.
type LoRA struct {
	// Rank is 8 when zero.
	Rank int
	// Alpha over Rank scales the update. It is 8 when zero, as in peft.
	Alpha float64
	// Dropout applies to the update's input.
	Dropout float64
	// Targets are the ends of layer names, such as q_proj or mlp.c_proj, or all-linear for every
	// linear layer but the head. Empty means peft's choice for the architecture.
	Targets []string
	// Merge makes Export write a full model instead of an adapter.
	Merge bool
}

// Quantize stores a frozen model in fewer bits.
type Quantize struct {
	// Type is int8 or bf16.
	Type string
	// Skip lists layers to leave alone, named as LoRA.Targets are. int8 always leaves the head alone.
	Skip []string
	// Threshold is the activation size above which int8 keeps a column in floating point. Zero means 6.
	Threshold float64
}

// Row is one row of a batch, without padding.
type Row struct {
	IDs []int32
	// Lengths are those of the row's documents, and sum to len(IDs). Nil means one document.
	Lengths []int32
	// Mask says of each token whether it is a decoder's target. Nil means all are. A sequence's first
	// token never is, because nothing comes before it.
	Mask []bool
	// Segments are an encoder's token types. Nil means all are 0.
	Segments []int32
	// Labels hold the token that an encoder must predict at each position, or NoLabel.
	Labels []int32
	// Next holds a label for each document: 0 if its second part follows its first, 1 if it is random,
	// or NoLabel. Only the objective mlm+nsp reads it.
	Next []int32
}

// NoLabel marks a position or a document with nothing to predict.
const NoLabel = -100

// Scores add up the predictions on some rows.
type Scores struct {
	// Sum is the loss summed over the Targets. Correct counts those that came first, for encoders only.
	Sum              float64
	Targets, Correct int
	// NextSum is the next-sentence loss summed over the Pairs.
	NextSum            float64
	Pairs, NextCorrect int
}

// Prediction is a token that could fill a blank.
type Prediction struct {
	ID          int32
	Probability float64
}

// Result describes one step.
type Result struct {
	// Loss is the mean over the batch's targets, plus NextLoss, and zero if it has none.
	Loss float64
	// NextLoss is the mean next-sentence loss over the batch's Pairs.
	NextLoss float64
	// GradNorm is the norm of all gradients before clipping, and zero in a skipped step.
	GradNorm               float64
	Tokens, Targets, Pairs int
	// Skipped says that the weights did not change: the batch had no targets, or fp16 overflowed.
	Skipped bool
	// LossScale is the scale that an fp16 step used, and otherwise zero.
	LossScale float64
}

// GenerateOptions shape a generated text.
type GenerateOptions struct {
	// Temperature divides the logits. Zero always takes the likeliest token.
	Temperature float64
	// TopK keeps that many of the likeliest tokens. Zero keeps all.
	TopK int
	// TopP keeps the fewest tokens whose probabilities sum to it. Zero or one keeps all.
	TopP float64
	// MinTokens and MaxTokens count new tokens. No stop token is drawn before MinTokens. Generation
	// also ends at the model's last position.
	MinTokens, MaxTokens int
	// Stop tokens end the text, and are not passed on.
	Stop []int32
	// Vocab, if not zero, keeps to the ids below it: models often have more rows than their tokenizer.
	Vocab int
	Seed  uint64
}

// Description says what the automatic settings came to.
type Description struct {
	// Device is cpu or cuda:N.
	Device    string `json:"device"`
	Precision string `json:"precision"`
	Threads   int    `json:"threads"`
	// MicroBatch is zero until a row length is known.
	MicroBatch int    `json:"micro_batch"`
	Libtorch   string `json:"libtorch"`
	Parameters int64  `json:"parameters"`
	Trainable  int64  `json:"trainable"`
}

// Memory is in bytes. Host figures are the process's resident set, and device figures are zero on CPU.
type Memory struct {
	Host, HostPeak     int64
	Device, DevicePeak int64
}
