package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	configFile        = "config.json"
	adapterConfigFile = "adapter_config.json"
)

// Config fetches config.json, with generation_config.json if there is one, and returns Dir.
func (r *Repo) Config(ctx context.Context) (string, error) {
	return r.Fetch(ctx, []string{configFile}, []string{"generation_config.json"})
}

// Tokenizer fetches whichever of the named files exist, and returns Dir. One of them must.
func (r *Repo) Tokenizer(ctx context.Context, files ...string) (string, error) {
	if _, err := r.Fetch(ctx, nil, files); err != nil {
		return "", err
	}
	if !slices.ContainsFunc(files, r.Has) {
		return "", r.lacks("tokenizer files")
	}
	return r.Dir, nil
}

// Weights fetches the config and one set of weights, whole or in shards, and returns Dir.
// Safetensors are preferred.
func (r *Repo) Weights(ctx context.Context) (string, error) {
	if _, err := r.Config(ctx); err != nil {
		return "", err
	}
	name, err := r.firstOf(ctx, "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
	if err != nil || !strings.HasSuffix(name, ".json") {
		return r.Dir, err
	}
	path := filepath.Join(r.Dir, name)
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if json.Unmarshal(text, &index) != nil || len(index.WeightMap) == 0 {
		return "", fmt.Errorf("%s is damaged: it holds no weight_map", path)
	}
	return r.Fetch(ctx, slices.Collect(maps.Values(index.WeightMap)), nil)
}

// IsAdapter reports whether the repository is a PEFT adapter and not a whole model. If so, its
// adapter_config.json, which names the base model, is then in Dir.
func (r *Repo) IsAdapter(ctx context.Context) (bool, error) {
	_, err := r.Fetch(ctx, nil, []string{adapterConfigFile})
	return r.Has(adapterConfigFile), err
}

// Adapter fetches a PEFT adapter's config and weights, and returns Dir.
func (r *Repo) Adapter(ctx context.Context) (string, error) {
	if _, err := r.Fetch(ctx, []string{adapterConfigFile}, nil); err != nil {
		return "", err
	}
	_, err := r.firstOf(ctx, "adapter_model.safetensors", "adapter_model.bin")
	return r.Dir, err
}

// firstOf fetches the first of names that exists, and no later one.
func (r *Repo) firstOf(ctx context.Context, names ...string) (string, error) {
	// A cached later choice saves downloading the same weights again in another format.
	if i := slices.IndexFunc(names, r.Has); i >= 0 {
		return names[i], nil
	}
	for _, name := range names {
		if _, err := r.Fetch(ctx, nil, []string{name}); err != nil {
			return "", err
		}
		if r.Has(name) {
			return name, nil
		}
	}
	return "", r.lacks("weights (" + strings.Join(names, ", ") + ")")
}
