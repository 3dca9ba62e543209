package stages

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

var stepKind = pipeline.Define("step", step{stepKeys: stepKeys{
	Precision: "auto", Device: "auto", Init: "pretrained", Isolate: true, Save: true,
	Optimizer: optimizerKeys{Type: "adamw", LR: 5e-5, Clip: 1},
	Schedule:  scheduleKeys{Type: "constant"},
}}).WithRevision(1).Serial().WithHelp("Makes one optimizer step for each batch, on the GPU if there is one.")

type stepKeys struct {
	Model         string         `yaml:"model" flow:"required" help:"A hub name, with @revision if wanted, or a folder: a model, or a PEFT adapter to continue."`
	Steps         *int           `yaml:"steps" flow:"free" min:"0" help:"How many steps to make. 0 only runs the stages after the step, and needs no input."`
	Epochs        float64        `yaml:"epochs" flow:"free" min:"1e-9" help:"How many times to go through the data, instead of steps. The default is once."`
	Patience      int            `yaml:"patience" flow:"free" min:"1" help:"Ends the run after this many epochs without a lower mean training loss."`
	Optimizer     optimizerKeys  `yaml:"optimizer" help:"The update rule."`
	Schedule      scheduleKeys   `yaml:"schedule" help:"The learning rate over the run. Its length is fixed at the first start."`
	MicroBatch    autoInt        `yaml:"micro_batch" flow:"free" help:"Rows in one forward and backward pass, or auto for what fits. It changes only rounding and dropout's draws."`
	Precision     string         `yaml:"precision" enum:"auto,fp32,bf16,fp16" help:"The type of the arithmetic; trained weights stay fp32. auto takes bf16 where the hardware makes it faster."`
	Device        string         `yaml:"device" flow:"free" help:"auto, cpu, cuda or cuda:N."`
	Threads       int            `yaml:"threads" flow:"free" min:"1" help:"CPU threads for the arithmetic. By default one a core."`
	Deterministic bool           `yaml:"deterministic" flow:"free" help:"Makes CUDA repeat bit for bit, as the CPU always does, at some cost in speed."`
	Isolate       bool           `yaml:"isolate" help:"Keeps the documents of a row from seeing each other."`
	Recompute     bool           `yaml:"recompute" flow:"free" help:"Gradient checkpointing: less memory for about a third more arithmetic."`
	Init          string         `yaml:"init" enum:"pretrained,random" help:"random starts from fresh weights, and needs only a config.json."`
	Config        map[string]any `yaml:"config" help:"Overrides keys of the model's config.json, dropout included."`
	Objective     string         `yaml:"objective" enum:"causal,mlm,mlm+nsp" help:"What the model learns to predict. By default what the model and the batches call for."`
	LoRA          *loraKeys      `yaml:"lora" help:"Freezes the model and trains low-rank updates."`
	Quantize      *quantizeKeys  `yaml:"quantize" help:"Stores the frozen model in fewer bits. It needs lora."`
	AnyTokenizer  bool           `yaml:"any_tokenizer" flow:"free" help:"Allows data from another tokenizer than the pretrained model's own."`
	From          string         `yaml:"from" flow:"free" help:"A checkpoint of another run to start from. --from sets it."`
	Save          bool           `yaml:"save" flow:"free" help:"false allows training with no checkpoint stage, which keeps nothing but the metrics."`
}

type optimizerKeys struct {
	Type        string    `yaml:"type" enum:"adamw,adamw8bit,adafactor" help:"adamw8bit keeps its state in 8 bits, apart from the embeddings'. adafactor has no parameter scaling or relative steps."`
	LR          float64   `yaml:"lr" min:"0" help:"The highest learning rate."`
	Betas       []float64 `yaml:"betas" help:"AdamW's averaging rates. The default is [0.9, 0.999]."`
	Eps         float64   `yaml:"eps" min:"1e-300" help:"Guards the division. The default is 1e-8, and 1e-30 for adafactor."`
	WeightDecay float64   `yaml:"weight_decay" min:"0" help:"Decoupled weight decay."`
	NoDecay     []string  `yaml:"no_decay" enum:"bias,norm,embedding,head" help:"The weights that decay spares. The default is [bias, norm, embedding]."`
	Clip        float64   `yaml:"clip" min:"0" help:"The largest norm of all gradients together. 0 turns clipping off."`
}

type scheduleKeys struct {
	Type   string  `yaml:"type" enum:"constant,linear,cosine,wsd" help:"The shape. wsd warms up, stays, and then decays."`
	Warmup float64 `yaml:"warmup" min:"0" help:"Steps of warm-up, or a fraction of the run if under 1."`
	MinLR  float64 `yaml:"min_lr" min:"0" help:"Where the decay ends, and the rate of a run that is extended."`
	Decay  float64 `yaml:"decay" min:"0" help:"Steps of wsd's decay, or a fraction if under 1. The default is a tenth."`
}

type loraKeys struct {
	Rank    int      `yaml:"rank" min:"1" help:"The rank of each update. The default is 8, or that of the adapter continued."`
	Alpha   float64  `yaml:"alpha" min:"1e-9" help:"The update is scaled by alpha over rank. The default is 8."`
	Dropout float64  `yaml:"dropout" min:"0" max:"0.999" help:"Dropout on the update's input."`
	Targets []string `yaml:"targets" help:"Ends of layer names, such as q_proj, or all-linear. By default peft's choice for the architecture."`
	Merge   bool     `yaml:"merge" flow:"free" help:"Writes model/ as a full model instead of an adapter."`
}

type quantizeKeys struct {
	Type      string   `yaml:"type" flow:"required" enum:"int8,bf16" help:"int8 or bf16."`
	Skip      []string `yaml:"skip" help:"Ends of the names of layers to leave alone. int8 always leaves the head alone."`
	Threshold float64  `yaml:"threshold" min:"1e-9" help:"int8 keeps a column of activations in floating point if a value is above this. The default is 6."`
}

// autoInt is a positive number, or 0 for "auto".
type autoInt int

func (a *autoInt) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if string(text) != "auto" && (err != nil || n < 1) {
		return fmt.Errorf("want auto or a whole number from 1 up, got %q", text)
	}
	*a = autoInt(n)
	return nil
}

// onlyEvaluates reports whether the step just lends its model to the stages after it.
func (k *stepKeys) onlyEvaluates() bool { return k.Steps != nil && *k.Steps == 0 }

func (s *step) Check(c *pipeline.Check) {
	if s.Steps != nil && s.Epochs > 0 {
		c.Errorf("steps", "epochs is set too, and only one can take effect; remove one (on the command line: --set step.epochs=null)")
	}
	if !c.Given("in") && !s.onlyEvaluates() {
		c.Errorf("", `the key "in" is missing: name the stage that gives it %s`, Batches{}.PortName())
	}
	if other := c.Claim("the step"); other != "" {
		c.Errorf("", "a graph trains one model, and has the step %s already; use two graphs", other)
	}
	if saved := c.Feeds("checkpoint"); s.Save && !saved && !s.onlyEvaluates() {
		c.Errorf("", "%s", unsaved)
	} else if saved && !s.Save && !s.onlyEvaluates() {
		c.Errorf("save", "is false, but a checkpoint stage follows; remove one (on the command line: --set checkpoint=null)")
	}
	for _, err := range unjoin(errors.Join(s.optimizer().Check(), optim.Schedule(s.Schedule).Check(s.Optimizer.LR))) {
		key, text := keyOf(err)
		c.Errorf(key, "%s", text)
	}
}

const unsaved = "no checkpoint stage runs after it, so the training would be lost; add one, or set step.save to false"

func (k *stepKeys) optimizer() optim.Config {
	o := k.Optimizer
	return optim.Config{Type: o.Type, LR: o.LR, Betas: o.Betas, Eps: o.Eps, WeightDecay: o.WeightDecay, Clip: o.Clip, NoDecay: o.NoDecay}
}

// options returns the trainer's options, apart from those that need the model's files or the data.
func (k *stepKeys) options() train.Options {
	opts := train.Options{
		Name: k.Model, Random: k.Init == "random", Frozen: k.onlyEvaluates(), Config: k.Config, Objective: k.Objective,
		Device: k.Device, Threads: k.Threads, Deterministic: k.Deterministic, Precision: k.Precision,
		MicroBatch: int(k.MicroBatch), Isolate: k.Isolate, Recompute: k.Recompute, Optimizer: k.optimizer(),
	}
	if k.LoRA != nil {
		opts.LoRA = new(train.LoRA(*k.LoRA))
	}
	if k.Quantize != nil {
		opts.Quantize = new(train.Quantize(*k.Quantize))
	}
	return opts
}

func unjoin(err error) (all []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			all = append(all, unjoin(inner)...)
		}
	} else if err != nil {
		all = append(all, err)
	}
	return all
}

// keyOf splits a message of the trainer's, "step.lora.rank: …", so that it can be shown at its line.
func keyOf(err error) (key, text string) {
	if rest, ok := strings.CutPrefix(err.Error(), "step."); ok {
		if key, text, ok := strings.Cut(rest, ": "); ok && !strings.Contains(key, " ") {
			return key, text
		}
	}
	return "", err.Error()
}
