// Package pretrained turns the name of a model, an adapter or a tokenizer into local files, fetching
// no more than each caller needs. It knows which files belong together, not what is in the weights.
package pretrained

import (
	"cmp"
	"context"
	"fmt"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/hub"
	"github.com/flow/flow/internal/train"
)

// Pin holds the names that always lead to the same files as they did once.
type Pin struct {
	Model string `json:"model"`
	Base  string `json:"base,omitempty"`
}

// Model is a full model, or an adapter with the model that it adapts.
type Model struct {
	base, adapter *hub.Repo
	baseName      string
}

// Resolve finds a model and fetches its config, and an adapter's weights. pin may be empty.
func Resolve(ctx context.Context, name string, pin Pin, opts hub.Options) (*Model, error) {
	repo, err := hub.Resolve(ctx, cmp.Or(pin.Model, name), opts)
	if err != nil {
		return nil, err
	}
	m := &Model{base: repo, baseName: name}
	if isAdapter, err := repo.IsAdapter(ctx); err != nil {
		return nil, err
	} else if isAdapter {
		m.adapter = repo
		if _, err := repo.Adapter(ctx); err != nil {
			return nil, err
		}
		if m.baseName, _, err = train.AdapterBase(repo.Dir); err != nil {
			return nil, err
		}
		if m.base, err = hub.Resolve(ctx, cmp.Or(pin.Base, m.baseName), opts); err != nil {
			return nil, fmt.Errorf("the base model of the adapter %s: %w", name, err)
		}
	}
	_, err = m.base.Config(ctx)
	return m, err
}

// Pin returns what to pass to Resolve to get these files again.
func (m *Model) Pin() Pin {
	if m.adapter != nil {
		return Pin{m.adapter.Pinned(), m.base.Pinned()}
	}
	return Pin{Model: m.base.Pinned()}
}

// Locate points a trainer's options at the model's folders.
func (m *Model) Locate(opts *train.Options) {
	opts.Model, opts.Name = m.base.Dir, m.baseName
	if m.adapter != nil {
		opts.Adapter = m.adapter.Dir
	}
}

// FetchWeights downloads the full model's weights, if they are not there yet.
func (m *Model) FetchWeights(ctx context.Context) error {
	_, err := m.base.Weights(ctx)
	return err
}

// Tokenizer returns the adapter's tokenizer, or else the model's, or nil if neither has one.
func (m *Model) Tokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	repo, err := m.tokenizerRepo(ctx)
	if repo == nil || err != nil {
		return nil, err
	}
	return load(repo.Dir, nil)
}

func (m *Model) tokenizerRepo(ctx context.Context) (*hub.Repo, error) {
	for _, repo := range []*hub.Repo{m.adapter, m.base} {
		if repo == nil {
			continue
		}
		if found, err := fetchTokenizer(ctx, repo); found || err != nil {
			return repo, err
		}
	}
	return nil, nil
}
