package train

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/flow/flow/internal/libtorch"
	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/internal/torch"
)

var (
	deviceName    = regexp.MustCompile(`^(|auto|cpu|cuda(:\d{1,2})?)$`)
	precisions    = []string{"auto", "fp32", "bf16", "fp16"}
	computeTypes  = map[string]torch.DType{"fp32": torch.Float32, "bf16": torch.BFloat16, "fp16": torch.Float16}
	objectives    = []string{"causal", "mlm", "mlm+nsp"}
	quantizations = []string{"int8", "bf16"}
)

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
	// Encoder is a model that fills in masked tokens, and NextSentence one whose architecture has that head.
	Encoder, NextSentence bool
	// TokenTypes is the number of segments that an encoder tells apart.
	TokenTypes int

	opts      Options
	model     *model.Model
	info      torch.Info
	precision string
}

// Inspect checks the options against the model's config, and reports all that is wrong. It needs
// neither libtorch nor the weight files.
func Inspect(opts Options) (Facts, error) {
	m, err := plan(opts)
	if err != nil {
		return Facts{}, err
	}
	info := host()
	if strings.HasPrefix(opts.Device, "cuda") || opts.Device != "cpu" && libtorch.HasGPU() {
		info = torch.Info{Name: "cuda", CUDA: true, FastBF16: true} // only libtorch could tell its memory
	}
	return settle(opts, m, info), nil
}

// AdapterBase reports whether dir holds a PEFT adapter, and the name or path of the model it adapts.
func AdapterBase(dir string) (base string, isAdapter bool, err error) {
	if base, err = model.AdapterBase(dir); errors.Is(err, os.ErrNotExist) {
		return "", false, nil
	}
	return base, err == nil, err
}

// plan builds the model as shapes, wrapped as the options ask.
func plan(o Options) (*model.Model, error) {
	var (
		lora       model.LoRA
		adapterErr error
	)
	if o.Adapter != "" {
		lora, adapterErr = model.ReadAdapter(o.Adapter)
	}
	m, err := model.New(o.Model, model.Options{
		Config: o.Config, Vocab: max(o.Vocab, lora.Vocab()), NextSentence: o.Objective == "mlm+nsp", Notice: o.Notice,
	})
	if err := errors.Join(o.check(), adapterErr, err); err != nil {
		return nil, err
	}
	errs := []error{o.checkObjective(m)}
	if o.RowLength > m.Positions {
		errs = append(errs, tooLong(o.RowLength, m.Positions))
	}
	if q := o.Quantize; q != nil && q.Type == "int8" {
		errs = append(errs, m.QuantizeInt8(q.Skip, cmp.Or(q.Threshold, 6)))
	} else if q != nil {
		errs = append(errs, m.QuantizeBF16(q.Skip))
	}
	if o.adapts() {
		errs = append(errs, o.adapt(m, lora))
	}
	if o.Frozen {
		m.Freeze()
	}
	return m, errors.Join(errs...)
}

func (o Options) checkObjective(m *model.Model) error {
	switch {
	case o.Objective == "causal" && m.Encoder:
		return fmt.Errorf("step.objective: %s is an encoder, which sees the token that causal would have it predict; use mlm", m.Type)
	case strings.HasPrefix(o.Objective, "mlm") && !m.Encoder:
		return fmt.Errorf("step.objective: %s needs an encoder, and %s is a decoder; use causal", o.Objective, m.Type)
	case o.Objective == "mlm+nsp" && !m.HasNext:
		return fmt.Errorf("step.objective: %s has no next-sentence head; use mlm", m.Type)
	}
	return nil
}

func tooLong(length, positions int) error {
	return fmt.Errorf("a row of %d tokens is longer than the model's %d positions; lower pack.length", length, positions)
}

func (o Options) adapts() bool { return o.LoRA != nil || o.Adapter != "" }

// adapt attaches the adapter l, which is zero unless one is continued.
func (o Options) adapt(m *model.Model, l model.LoRA) error {
	want := *cmp.Or(o.LoRA, &LoRA{})
	l.Base, l.Dropout = cmp.Or(o.Name, l.Base, o.Model), cmp.Or(want.Dropout, l.Dropout)
	if o.Adapter == "" {
		l.Rank, l.Alpha, l.Targets = cmp.Or(want.Rank, 8), cmp.Or(want.Alpha, 8), want.Targets
	}
	if err := m.Adapt(l, o.NewTokens); err != nil {
		return err
	}
	var errs []error
	differs := func(key string, want, have any) {
		errs = append(errs, fmt.Errorf("step.lora.%s: %v differs from the adapter in %s (%v); remove it", key, want, o.Adapter, have))
	}
	if want.Rank != 0 && want.Rank != l.Rank {
		differs("rank", want.Rank, l.Rank)
	}
	if want.Alpha != 0 && want.Alpha != l.Alpha {
		differs("alpha", want.Alpha, l.Alpha)
	}
	if len(want.Targets) > 0 && !slices.Equal(m.Targeted(want.Targets), m.Adapted()) {
		differs("targets", want.Targets, l.Targets)
	}
	if want.Merge {
		errs = append(errs, m.CheckMerge())
	}
	return errors.Join(errs...)
}

// check covers what is wrong whatever the model.
func (o Options) check() error {
	errs := []error{o.Optimizer.Check()}
	failIf := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf("step."+format, args...))
		}
	}
	notNegative := func(v float64) bool { return v >= 0 && !math.IsInf(v, 0) }
	failIf(!deviceName.MatchString(o.Device), "device: unknown device %q; use auto, cpu, cuda or cuda:N", o.Device)
	failIf(o.Precision != "" && !slices.Contains(precisions, o.Precision),
		"precision: unknown precision %q; %s", o.Precision, suggest.Fix(o.Precision, precisions))
	failIf(o.Objective != "" && !slices.Contains(objectives, o.Objective),
		"objective: unknown objective %q; %s", o.Objective, suggest.Fix(o.Objective, objectives))
	failIf(o.Threads < 0 || o.Threads > 4096, "threads: %d must be from 0 (one for each core) to 4096", o.Threads)
	failIf(o.MicroBatch < 0, "micro_batch: %d must be auto, or 1 or more", o.MicroBatch)
	failIf(o.Random && o.adapts(), "init: LoRA would freeze the random weights, and nothing would save them; remove init or lora")
	if l := o.LoRA; l != nil {
		failIf(l.Rank < 0 || l.Rank > 1<<16, "lora.rank: %d must be from 1 to 65536", l.Rank)
		failIf(!notNegative(l.Alpha), "lora.alpha: %v must be a finite number above 0", l.Alpha)
		failIf(!(l.Dropout >= 0 && l.Dropout < 1), "lora.dropout: %v must be from 0 to under 1", l.Dropout)
	}
	if q := o.Quantize; q != nil {
		failIf(!slices.Contains(quantizations, q.Type), "quantize.type: unknown type %q; %s", q.Type, suggest.Fix(q.Type, quantizations))
		failIf(!o.adapts() && !o.Frozen, "quantize: only frozen weights can be quantized; add step.lora")
		failIf(!notNegative(q.Threshold), "quantize.threshold: %v must be a finite number above 0", q.Threshold)
		failIf(q.Threshold != 0 && q.Type == "bf16", "quantize.threshold: only int8 has outliers; remove it")
	}
	return errors.Join(errs...)
}

// settle makes the choices that depend on the hardware.
func settle(opts Options, m *model.Model, info torch.Info) Facts {
	f := Facts{
		Architecture: m.Type, Vocab: m.Vocab, Positions: m.Positions, EOS: m.EOS, BOS: m.BOS,
		Parameters: model.Count(m.Weights), Trainable: model.Count(m.Trainable()),
		Encoder: m.Encoder, NextSentence: m.HasNext, TokenTypes: m.TokenTypes,
		opts: opts, model: m, info: info, precision: cmp.Or(opts.Precision, "auto"),
	}
	if f.precision == "auto" {
		f.precision = "fp32"
		if info.FastBF16 {
			f.precision = "bf16"
		}
	}
	m.HoldIn(f.compute())
	return f
}

func (f Facts) compute() torch.DType { return computeTypes[f.precision] }

// maskedShare is the usual share of an encoder's tokens that reach its head.
const maskedShare = 0.15

// FLOPsPerToken is the arithmetic of training on one token in documents of the given length: two
// operations for each multiplied weight forward, two for the input's gradient and two for its own,
// plus attention, of which a decoder needs half. An encoder's head counts for maskedShare of the tokens.
// Recomputation is not counted, because it is no useful work.
func (f Facts) FLOPsPerToken(length int) float64 {
	m := f.model
	products := func(stage *model.Stage) (flops float64) {
		for _, w := range stage.Weights {
			switch {
			case w.Role != model.RoleLinear && (w != m.Output.Weight || stage != m.Head):
			case w.Frozen:
				flops += 4 * float64(w.Len())
			default:
				flops += 6 * float64(w.Len())
			}
		}
		return flops
	}
	attention, head := 6*float64(len(m.Stages)-1)*float64(m.Heads*m.HeadDim)*float64(length), products(m.Head)
	if m.Encoder {
		attention, head = 2*attention, maskedShare*head
	}
	flops := attention + head
	for _, stage := range m.Stages {
		flops += products(stage)
	}
	return flops
}
