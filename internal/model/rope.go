package model

import (
	"math"

	"github.com/flow/flow/internal/torch"
)

// rope holds rotary positions: pair i of a head turns by position·rates[i], and is multiplied by scale.
type rope struct {
	rates []float32
	scale float64
}

// tables works in fp32 whatever the precision: bf16 cannot tell position 256 from 257.
func (r *rope) tables(s *torch.Scope, positions *torch.Tensor) (cos, sin *torch.Tensor) {
	angles := s.Op("outer", s.Cast(positions, torch.Float32), s.FromFloats(r.rates))
	return s.Scale(s.Op("cos", angles), r.scale), s.Scale(s.Op("sin", angles), r.scale)
}

func (b *builder) rope() *rope {
	width := b.m.HeadDim
	if width < 2 || width%2 != 0 {
		b.fail("head_dim", "rotary positions need heads of an even width, not %d", width)
	}
	theta := b.number("rope_theta", 10000, func(f float64) bool { return f > 1 }, "above 1")
	b.get("rope_parameters") // read under its older names, but a name to suggest
	r := &rope{rates: make([]float32, width/2), scale: 1}
	for i := range r.rates {
		// Rounded where transformers rounds: far positions magnify the last bit.
		r.rates[i] = 1 / float32(math.Pow(theta, float64(float32(2*i)/float32(width))))
	}
	wholeHead := func(c *config) {
		if c.positive("partial_rotary_factor", 1) != 1 {
			c.fail("partial_rotary_factor", "turning only a part of each head is not supported")
		}
	}
	wholeHead(b.config)
	b.nested("rope_scaling", func(c *config) {
		wholeHead(c)
		if c.has("full_attention") || c.has("sliding_attention") {
			b.fail("rope_parameters", "rotary settings for each kind of layer are not supported")
		}
		original := func() float64 {
			n := c.size("original_max_position_embeddings", b.m.Positions, maxPositions)
			return float64(b.size("original_max_position_embeddings", n, maxPositions))
		}
		switch kind := c.text("rope_type", "default"); kind {
		case "default":
		case "dynamic": // differs only past max_position_embeddings, where no row may go
			c.required("factor")
		case "linear":
			r.stretch(c.required("factor"), func(int) float64 { return 1 })
		case "llama3":
			r.llama3(c, original())
		case "yarn":
			r.yarn(c, theta, original(), float64(b.m.Positions))
		default:
			c.fail("rope_type", "%q is not supported; these are: default, linear, dynamic, llama3, yarn", kind)
		}
	})
	return r
}

func (c *config) required(key string) float64 {
	if c.get(key) == nil {
		c.fail(key, "missing, and this rope type needs it")
	}
	return c.positive(key, 1)
}

// stretch slows each pair by factor, to the degree from 0 to 1 that share gives it.
func (r *rope) stretch(factor float64, share func(pair int) float64) {
	for i, rate := range r.rates {
		t := min(max(share(i), 0), 1)
		r.rates[i] = float32(float64(rate) * (1 - t + t/factor))
	}
}

// llama3 stretches the pairs that turn only a few times in the original context.
func (r *rope) llama3(c *config, context float64) {
	low, high := c.required("low_freq_factor"), c.required("high_freq_factor")
	if high <= low {
		c.fail("high_freq_factor", "%v must be above low_freq_factor (%v)", high, low)
	}
	r.stretch(c.required("factor"), func(i int) float64 {
		turns := context * float64(r.rates[i]) / (2 * math.Pi)
		return (high - turns) / (high - low)
	})
}

// yarn does the same with a ramp over the pairs' numbers, and sharpens attention to match.
func (r *rope) yarn(c *config, theta, context, positions float64) {
	factor, width := c.positive("factor", positions/context), float64(2*len(r.rates))
	pairWith := func(turns float64) float64 {
		return width * math.Log(context/(2*math.Pi*turns)) / (2 * math.Log(theta))
	}
	first, last := pairWith(c.positive("beta_fast", 32)), pairWith(c.positive("beta_slow", 1))
	if c.flag("truncate", true) {
		first, last = math.Floor(first), math.Ceil(last)
	}
	if first, last = max(first, 0), min(last, width-1); first == last {
		last += 0.001
	}
	r.stretch(factor, func(i int) float64 { return (float64(i) - first) / (last - first) })

	gain := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }
	weight := func(key string) float64 {
		return c.number(key, 0, func(f float64) bool { return f >= 0 }, "of 0 or more")
	}
	r.scale = gain(1)
	if over, under := weight("mscale"), weight("mscale_all_dim"); over > 0 && under > 0 {
		r.scale = gain(over) / gain(under)
	}
	r.scale = c.positive("attention_factor", r.scale)
}
