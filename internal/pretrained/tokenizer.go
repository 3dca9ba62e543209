package pretrained

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"weak"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/hub"
)

// Tokenizer loads one from a hub name, a folder or a tokenizer.json, and adds tokens to it. An
// adapter without one has its base model's. pinned is the name that always leads to the same files.
func Tokenizer(ctx context.Context, name string, add []string, opts hub.Options) (t *tokenizer.Tokenizer, pinned string, err error) {
	if stat, err := os.Stat(name); err == nil && !stat.IsDir() {
		t, err = load(name, add)
		return t, name, err
	}
	repo, err := hub.Resolve(ctx, name, opts)
	if err != nil {
		return nil, "", err
	}
	found, err := fetchTokenizer(ctx, repo)
	if err != nil {
		return nil, "", err
	}
	if !found {
		repo = baseTokenizer(ctx, repo, opts)
	}
	if repo == nil {
		return nil, "", fmt.Errorf("%s has no tokenizer (none of %q); name a model or a folder that has one", name, vocabularies)
	}
	t, err = load(repo.Dir, add)
	return t, repo.Pinned(), err
}

func baseTokenizer(ctx context.Context, repo *hub.Repo, opts hub.Options) *hub.Repo {
	m, err := Resolve(ctx, repo.Pinned(), Pin{}, opts)
	if err != nil {
		return nil
	}
	base, _ := m.tokenizerRepo(ctx)
	return base
}

var vocabularies = []string{"tokenizer.json", "vocab.json", "vocab.txt"}

func fetchTokenizer(ctx context.Context, repo *hub.Repo) (found bool, err error) {
	_, err = repo.Fetch(ctx, nil, tokenizer.Files)
	return slices.ContainsFunc(vocabularies, repo.Has), err
}

// loaded lets the stages of a graph share one copy of a tokenizer, which can take a second to read.
var loaded sync.Map

func load(path string, add []string) (*tokenizer.Tokenizer, error) {
	abs, _ := filepath.Abs(path)
	key := fmt.Sprintf("%q %q", abs, add)
	for _, name := range append([]string{""}, tokenizer.Files...) {
		if stat, err := os.Stat(filepath.Join(path, name)); err == nil {
			key += fmt.Sprint(name, stat.Sys())
		}
	}
	if old, ok := loaded.Load(key); ok {
		if t := old.(weak.Pointer[tokenizer.Tokenizer]).Value(); t != nil {
			return t, nil
		}
	}
	t, err := tokenizer.Load(path, add...)
	if err == nil {
		loaded.Store(key, weak.Make(t))
	}
	return t, err
}
