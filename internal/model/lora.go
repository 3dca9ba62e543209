package model

import (
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/flow/flow/internal/torch"
)

const allLinear = "all-linear"

// LoRA holds an adapter's settings.
type LoRA struct {
	// Base is the name or path of the model that it adapts.
	Base           string
	Rank           int
	Alpha, Dropout float64
	// Targets name the layers as peft's target_modules does.
	Targets []string

	// The rest comes only from an adapter's folder.
	dir string
	// pattern, if set, is a regular expression for whole names in place of Targets.
	pattern    string
	stabilized bool // rsLoRA
	// tokens holds the ids whose rows are trained, by the name of their layer. The embedding's may be "".
	tokens map[string][]int32
}

// Vocab is the number of tokens that a model needs for this adapter.
func (l *LoRA) Vocab() int {
	n := 0
	for _, ids := range l.tokens {
		for _, id := range ids {
			n = max(n, int(id)+1)
		}
	}
	return n
}

// adapter is a LoRA attached to a model.
type adapter struct {
	LoRA
	// rows holds the trained token rows of the embedding, and of an untied head.
	rows []*tokenRows
	// merges fold the adapter into an fp32 copy of a base weight.
	merges map[*Weight]func(s *torch.Scope, base *torch.Tensor)
	// replaced are base weights that the adapter's file brought its own copy of, with their names there.
	replaced map[*Weight]string
}

// Adapt freezes the model and wraps the targeted layers. The rows of newTokens, and all rows that the
// vocabulary grew by, are trained too. It comes after quantizing and before filling.
func (m *Model) Adapt(l LoRA, newTokens []int32) error {
	m.Freeze()
	a := &adapter{LoRA: l, merges: map[*Weight]func(*torch.Scope, *torch.Tensor){}, replaced: map[*Weight]string{}}
	m.adapter = a
	targeted, err := m.targeted(a)
	if err != nil {
		return err
	}
	for _, linear := range m.Linears {
		if targeted(linear.Name) {
			m.adaptLinear(linear)
		}
	}
	if err := m.adaptTokens(newTokens); err != nil {
		return err
	}
	if targeted(m.Output.Name) {
		if len(a.rows) > 0 {
			return fmt.Errorf("step.lora.targets: peft cannot combine LoRA on %[1]s with trained token rows; remove %[1]s", m.Output.Name)
		}
		m.adaptOutput()
	}
	return nil
}

// targeted resolves the adapter's targets to a form that peft reads the same way.
func (m *Model) targeted(a *adapter) (func(name string) bool, error) {
	names := m.linearNames()
	if len(a.Targets) == 0 && a.pattern == "" {
		a.Targets = m.targets
	}
	a.Targets = m.Expand(a.Targets)
	match := func(name string) bool { return matchesAny(name, a.Targets) }
	if a.dir == "" {
		return match, checkNames("step.lora.targets", "linear layer", a.Targets, names)
	}
	if a.pattern != "" {
		pattern, err := regexp.Compile("^(?:" + a.pattern + ")$")
		if err != nil {
			return nil, fmt.Errorf("%s: target_modules: %w", a.dir, err)
		}
		match = pattern.MatchString
	}
	if !slices.ContainsFunc(names, match) {
		return nil, fmt.Errorf("%s: the adapter's target_modules name no linear layer of this %s model", a.dir, m.Type)
	}
	return match, nil
}

// Expand replaces all-linear among targets by the names that it stands for.
func (m *Model) Expand(targets []string) []string {
	i := slices.Index(targets, allLinear)
	if i < 0 {
		return targets
	}
	names := m.linearNames()
	return slices.Concat(targets[:i], lastParts(names[:len(names)-1]), targets[i+1:])
}

// Targeted returns the names of the layers that targets match.
func (m *Model) Targeted(targets []string) []string {
	targets = m.Expand(targets)
	return slices.DeleteFunc(m.linearNames(), func(name string) bool { return !matchesAny(name, targets) })
}

// Adapted returns the names of the layers that have an update.
func (m *Model) Adapted() []string {
	return slices.DeleteFunc(m.linearNames(), func(name string) bool {
		return !slices.ContainsFunc(m.Weights, func(w *Weight) bool { return w.Name == name+".lora_A.weight" })
	})
}

// CheckMerge fails if the adapter cannot be folded into the model.
func (m *Model) CheckMerge() error {
	if m.tied() && slices.Contains(m.Adapted(), m.Output.Name) {
		return fmt.Errorf("step.lora.merge: an update of %s cannot be merged, because the embedding shares its weight", m.Output.Name)
	}
	return nil
}

func (a *adapter) scale() float64 {
	if a.stabilized {
		return a.Alpha / math.Sqrt(float64(a.Rank))
	}
	return a.Alpha / float64(a.Rank)
}

func (m *Model) addWeight(stage *Stage, name string, role Role, fresh initializer, shape ...int) *Weight {
	w := &Weight{Name: name, Shape: shape, Role: role, Storage: torch.Float32, ofAdapter: true, fresh: fresh}
	m.Weights, stage.Weights = append(m.Weights, w), append(stage.Weights, w)
	return w
}

// addUpdate declares the factors of base's update, which start as peft's do: down random and up zero.
func (m *Model) addUpdate(stage *Stage, name string, base *Weight, in, out int) (down, up *Weight) {
	a, bound := m.adapter, 1/math.Sqrt(float64(in))
	down = m.addWeight(stage, name+".lora_A.weight", RoleLinear, func(s *torch.Scope, shape []int) *torch.Tensor {
		return s.Op("uniform_", s.Empty(torch.Float32, shape...), -bound, bound)
	}, a.Rank, in)
	up = m.addWeight(stage, name+".lora_B.weight", RoleLinear, constant(0), out, a.Rank)
	a.merges[base] = func(s *torch.Scope, t *torch.Tensor) {
		if base.transposed {
			t = s.Transpose(t, 0, 1)
		}
		s.Op("add_.Tensor", t, s.MatMul(up.Value, down.Value), a.scale())
	}
	return down, up
}

func (m *Model) adaptLinear(l *Linear) {
	a, base := m.adapter, l.Forward
	down, up := m.addUpdate(l.stage, l.Name, l.Weight, l.In, l.Out)
	l.adapted = true
	l.Forward = func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
		return s.Compute(func(s *torch.Scope) *torch.Tensor {
			low := s.Linear(p.dropout(s, x, a.Dropout), down.Value, nil)
			return s.AddLinear(base(s, p, x), low, up.Value, a.scale())
		})
	}
}

// adaptOutput widens both factors by the rank, since [x, xAᵀ]·[W, B]ᵀ = xWᵀ + xAᵀBᵀ.
func (m *Model) adaptOutput() {
	a, o, base := m.adapter, m.Output, m.Output.Factors
	down, up := m.addUpdate(m.Head, o.Name, o.Weight, o.Weight.Shape[1], o.Weight.Shape[0])
	o.Factors = func(s *torch.Scope, p *Pass, x *torch.Tensor) (_, _ *torch.Tensor) {
		x, weight := base(s, p, x)
		low := s.Scale(s.Linear(p.dropout(s, x, a.Dropout), down.Value, nil), a.scale())
		return s.Cat(1, x, low), s.Cat(1, weight, up.Value)
	}
}
