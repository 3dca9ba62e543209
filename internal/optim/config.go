// Package optim owns the update rules (AdamW, 8-bit AdamW, Adafactor), gradient clipping and the
// learning-rate schedules. It sees named weights with a role and a gradient, and must not know what
// model they belong to or how the gradients came about.
package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/flow/flow/internal/suggest"
)

// The optimizers, as Config.Type names them.
const (
	AdamW     = "adamw"
	AdamW8bit = "adamw8bit"
	Adafactor = "adafactor"
)

var (
	types          = []string{AdamW, AdamW8bit, Adafactor}
	sparedRoles    = []string{"bias", "norm", "embedding", "head"}
	sparedByNature = sparedRoles[:3]
)

// Config chooses and tunes an optimizer.
type Config struct {
	// Type is adamw (also when empty), adamw8bit or adafactor.
	Type string
	// LR is the schedule's highest rate.
	LR float64
	// Betas are AdamW's two averaging rates. Nil means 0.9 and 0.999. Adafactor has none.
	Betas []float64
	// Eps guards the division. Zero means 1e-8, or 1e-30 with Adafactor.
	Eps float64
	// WeightDecay is decoupled from the gradient, and scaled by the rate.
	WeightDecay float64
	// Clip is the largest norm of all gradients together. Zero turns clipping off.
	Clip float64
	// NoDecay lists the roles that WeightDecay spares: bias, norm, embedding, head. Nil means the first
	// three, and an empty list none. A head tied to the embedding counts as the embedding.
	NoDecay []string
}

// Check reports every setting that is wrong or cannot take effect.
func (c Config) Check() error {
	var errs []error
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf("step.optimizer."+format, args...)) }
	if c.Type != "" && !slices.Contains(types, c.Type) {
		fail("type: unknown optimizer %q; %s", c.Type, suggest.Fix(c.Type, types))
	}
	notNegative := func(key string, v float64) {
		if !(v >= 0) || math.IsInf(v, 0) {
			fail("%s: %v must be a finite number, 0 or more", key, v)
		}
	}
	notNegative("lr", c.LR)
	notNegative("eps", c.Eps)
	notNegative("weight_decay", c.WeightDecay)
	notNegative("clip", c.Clip)
	rate := func(b float64) bool { return b >= 0 && b < 1 }
	switch {
	case c.Betas == nil:
	case c.Type == Adafactor:
		fail("betas: adafactor keeps no momentum and sets its own averaging rate; remove betas")
	case len(c.Betas) != 2 || !rate(c.Betas[0]) || !rate(c.Betas[1]):
		fail("betas: %v must be two numbers, each from 0 to under 1", c.Betas)
	}
	for _, role := range c.NoDecay {
		if !slices.Contains(sparedRoles, role) {
			fail("no_decay: unknown role %q; %s", role, suggest.Fix(role, sparedRoles))
		}
	}
	return errors.Join(errs...)
}

// Resolved returns c with its defaults filled in.
func (c Config) Resolved() Config {
	if c.Type == "" {
		c.Type = AdamW
	}
	if c.Betas == nil && c.Type != Adafactor {
		c.Betas = []float64{0.9, 0.999}
	}
	if c.Eps == 0 {
		c.Eps = 1e-8
		if c.Type == Adafactor {
			c.Eps = 1e-30
		}
	}
	if c.NoDecay == nil {
		c.NoDecay = sparedByNature
	}
	return c
}
