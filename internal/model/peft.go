package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/torch"
)

const (
	adapterConfigFile = "adapter_config.json"
	adapterFile       = "adapter_model.safetensors"
	peftPrefix        = "base_model.model."
)

// harmlessPEFTKeys change nothing about a trained adapter's maths. Any other key must be off.
var harmlessPEFTKeys = []string{
	"auto_mapping", "ensure_weight_tying", "eva_config", "fan_in_fan_out", "inference_mode", "megatron_core",
	"peft_version", "qalora_group_size", "revision", "runtime_config",
}

// AdapterBase returns the name or path of the model that the PEFT adapter in dir adapts. The error is
// os.ErrNotExist if dir holds no adapter.
func AdapterBase(dir string) (string, error) {
	c, err := readConfig(dir, adapterConfigFile)
	if err != nil {
		return "", err
	}
	return c.text("base_model_name_or_path", ""), c.finish()
}

// ReadAdapter reads the settings of the PEFT adapter in dir, and refuses each variant of LoRA by name.
func ReadAdapter(dir string) (LoRA, error) {
	c, err := readConfig(dir, adapterConfigFile)
	if err != nil {
		return LoRA{}, err
	}
	for key, want := range map[string]string{"peft_type": "LORA", "task_type": "CAUSAL_LM", "bias": "none"} {
		if got := c.text(key, want); got != want {
			return LoRA{}, fmt.Errorf("%s: %q is not supported, only %q", c.place(key), got, want)
		}
	}
	l := LoRA{
		Base: c.text("base_model_name_or_path", ""), dir: dir,
		Rank: c.size("r", 8, maxWidth), Alpha: c.positive("lora_alpha", 8), Dropout: c.rate("lora_dropout", 0),
		stabilized: c.flag("use_rslora", false), tokens: map[string][]int32{},
	}
	// The other ways to start change the base weights too, and the folder does not hold those.
	if how, named := c.get("init_lora_weights").(string); named && !slices.Contains([]string{"gaussian", "eva", "orthogonal"}, how) {
		c.fail("init_lora_weights", "%q is not supported; have peft convert the adapter to plain LoRA", how)
	}
	if pattern, ok := c.get("target_modules").(string); pattern == allLinear {
		l.Targets = []string{allLinear}
	} else if ok {
		l.pattern = pattern
	} else {
		for _, target := range typed[[]any](c, "target_modules", nil, "a list or a pattern") {
			l.Targets = append(l.Targets, fmt.Sprint(target))
		}
	}
	if _, byLayer := c.get("trainable_token_indices").(map[string]any); byLayer {
		c.nested("trainable_token_indices", func(c *config) {
			for layer := range c.values {
				l.tokens[layer] = c.ids(layer)
			}
		})
	} else {
		l.tokens[""] = c.ids("trainable_token_indices")
	}
	for _, key := range slices.Sorted(maps.Keys(c.values)) {
		if !c.asked[key] && !slices.Contains(harmlessPEFTKeys, key) {
			c.refuse(key, "an adapter with this setting")
		}
	}
	return l, c.finish()
}

// FillAdapter gives the adapter its weights, after the base has its own: those in dir, or fresh ones if
// dir is empty. It checks every name and shape first.
func (m *Model) FillAdapter(s *torch.Scope, dir string, seed uint64) error {
	found := map[*Weight]weights.Stored{}
	if dir != "" {
		files, err := weights.Open(dir, adapterFile, "adapter_model.bin")
		if err != nil {
			return err
		}
		defer files.Close()
		if err := errors.Join(m.findUpdates(files, found, dir == m.adapter.dir), m.findReplaced(files, found)); err != nil {
			return err
		}
	}
	for _, w := range m.Weights {
		stored, ok := found[w]
		var err error
		switch {
		case w.ofAdapter:
			w.initialize(s, seed)
			if ok {
				err = s.Try(func(s *torch.Scope) error {
					return stored.Into(s, s.Narrow(s.Detach(w.Value), 0, 0, stored.Shape()[0]))
				})
			}
		case ok:
			err = s.Try(func(s *torch.Scope) error { return w.load(s, stored) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findUpdates finds the adapter's own weights. The original folder lacks the rows of tokens added since.
func (m *Model) findUpdates(files *weights.Files, found map[*Weight]weights.Stored, original bool) (err error) {
	for _, w := range m.Weights {
		wanted := *w
		if i := slices.IndexFunc(m.adapter.rows, func(r *tokenRows) bool { return r.weight == w }); i >= 0 && original {
			wanted.Shape = []int{m.adapter.rows[i].inherited, w.Shape[1]}
		}
		if w.ofAdapter && wanted.Len() > 0 {
			if found[w], err = m.take(files, &wanted, peftPrefix+w.Name); err != nil {
				clear(files.Tensors)
				return err
			}
		}
	}
	return nil
}

// findReplaced accounts for the rest of the file: peft adds the embedding and the head when it has
// resized or adapted them.
func (m *Model) findReplaced(files *weights.Files, found map[*Weight]weights.Stored) (err error) {
	unwrap := strings.NewReplacer(peftPrefix, "", ".token_adapter", "", ".base_layer", "")
	for _, name := range slices.Sorted(maps.Keys(files.Tensors)) {
		var w *Weight
		switch plain := unwrap.Replace(name); {
		case plain == m.Tokens.Name+".weight":
			w = m.Tokens.Weight
		case plain == m.Output.Name+".weight":
			w = m.Output.Weight
		case plain == m.Output.Name+".bias" && m.Output.Bias != nil:
			w = m.Output.Bias
		case plain == m.Output.Name+".trainable_tokens_delta" && m.tied(): // the embedding's rows again
			continue
		default:
			return fmt.Errorf("%s: the tensor %q belongs to no layer that LoRA adapts here", files.Path, name)
		}
		if found[w], err = m.take(files, w, name); err != nil {
			return err
		}
		m.adapter.replaced[w] = name
	}
	return nil
}

func (m *Model) adapterFolder() *weights.Folder {
	a := m.adapter
	config := map[string]any{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": a.Base, "inference_mode": true,
		"r": a.Rank, "lora_alpha": a.Alpha, "lora_dropout": a.Dropout, "bias": "none", "use_rslora": a.stabilized,
		"target_modules": a.Targets, "fan_in_fan_out": m.Linears[0].Weight.transposed,
	}
	if m.Encoder {
		// peft has no task for masked tokens, and goes by the class instead.
		config["task_type"], config["auto_mapping"] = nil, map[string]string{"base_model_class": m.class, "parent_library": "transformers"}
	}
	if a.pattern != "" {
		config["target_modules"] = a.pattern
	}
	if len(a.rows) > 0 {
		byLayer := map[string][]int64{}
		for _, r := range a.rows {
			byLayer[r.layer] = r.ids
		}
		config["trainable_token_indices"] = byLayer
	}
	var items []weights.Item
	for _, w := range m.Weights {
		if name, ok := a.replaced[w]; ok {
			items = append(items, weights.Live(name, w.Storage, w.Value))
		} else if w.ofAdapter {
			items = append(items, weights.Live(peftPrefix+w.Name, torch.Float32, w.Value))
		}
	}
	return &weights.Folder{JSON: map[string]any{adapterConfigFile: config}, Tensors: map[string][]weights.Item{adapterFile: items}}
}
