package stages

import (
	"context"
	"path/filepath"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/hub"
	"github.com/flow/flow/internal/pretrained"
	"github.com/flow/flow/pipeline"
)

// tokenizerName returns the value of a stage's key `tokenizer`, or else the model of the
// graph's step.
func tokenizerName(c *pipeline.Check, given string) string {
	if given != "" {
		return given
	}
	if s, ok := c.Anywhere("step").(*step); ok {
		return s.Model
	}
	c.Errorf("", `the key "tokenizer" is missing, and the graph has no step whose model could give one`)
	return ""
}

// loadTokenizer loads a tokenizer, pins its commit, and makes its content a part of the cache keys.
func loadTokenizer(ctx context.Context, p *pipeline.Plan, name string, add []string) (*tokenizer.Tokenizer, error) {
	var pin struct{ Name, Pinned string }
	source := name
	if p.Pinned(&pin) && pin.Name == name {
		source = pin.Pinned
	}
	tok, pinned, err := pretrained.Tokenizer(ctx, source, add, hubOptions(&p.Env))
	if err != nil {
		return nil, err
	}
	p.Key("tokenizer", tok.Fingerprint())
	pin.Name, pin.Pinned = name, pinned
	return tok, p.Pin(pin)
}

// saveTokenizer writes the tokenizer with the chat template that the data was made with.
func (info Info) saveTokenizer(dir string) error {
	if err := info.Tokenizer.Save(dir); err != nil || info.ChatTemplate == "" {
		return err
	}
	return atomicfile.WriteBytes(filepath.Join(dir, "chat_template.jinja"), []byte(info.ChatTemplate))
}

func hubOptions(env *pipeline.Env) hub.Options {
	return hub.Options{
		Notice:   func(text string) { env.Notice("%s", text) },
		Progress: func(file string, done, total int64) { env.Progress(done, total, "bytes", "downloading "+file) },
	}
}
