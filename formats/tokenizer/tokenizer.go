// Package tokenizer reads, runs and writes Hugging Face tokenizers. Its ids are those of
// transformers' AutoTokenizer; what it cannot match exactly, it refuses by name. It sees only
// local files, and knows nothing of the hub, of documents or of models.
package tokenizer

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/decode"
	"github.com/flow/flow/formats/tokenizer/internal/pretrained"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

// Files names the files of a model folder that Load may read. A folder needs tokenizer.json, or
// vocab.json and merges.txt, or vocab.txt.
var Files = []string{
	pretrained.TokenizerFile, pretrained.ConfigFile, pretrained.ModelConfigFile, pretrained.SpecialsFile,
	pretrained.AddedFile, pretrained.TemplateFile, pretrained.VocabJSONFile, pretrained.MergesFile, pretrained.VocabTextFile,
}

// revision goes into fingerprints. Raise it when a fix changes any ids.
const revision = 1

// Tokenizer never changes once loaded, and is safe for concurrent use.
type Tokenizer struct {
	folder      *pretrained.Folder
	plan        *plan
	decode      func(tokens []string) string
	addedByID   map[int32]spec.AddedToken
	addedIDs    map[string]int32
	fresh       []int32
	size        int
	special     Special
	pair        []spec.Piece
	words       func() []wordEdges
	fingerprint func() string
}

// Special holds the ids of the special tokens, each -1 where the tokenizer has none.
type Special struct {
	BOS, EOS, PAD, MASK, SEP, CLS, UNK int32
	// Prefix and Suffix are the ids that Encoder.Append puts before and after every text.
	Prefix, Suffix []int32
}

// Load reads a model folder or a tokenizer.json, and adds tokens as transformers' add_tokens does.
// A file named tokenizer.json with a tokenizer_config.json or config.json beside it means its folder.
func Load(path string, addTokens ...string) (*Tokenizer, error) {
	folder, err := pretrained.Read(path)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{folder: folder}
	if err := t.build(addTokens); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func (t *Tokenizer) build(addTokens []string) (err error) {
	s := t.folder.Spec
	if s.Model.Vocab.Count() == 0 {
		return errors.New("the vocabulary is empty")
	}
	if err := t.add(addTokens); err != nil {
		return err
	}
	slices.SortFunc(s.Added, func(a, b spec.AddedToken) int { return cmp.Compare(a.ID, b.ID) })
	t.addedByID, t.addedIDs, t.size = map[int32]spec.AddedToken{}, map[string]int32{}, s.Model.Vocab.Size()
	for _, token := range s.Added {
		t.addedByID[token.ID], t.addedIDs[token.Content] = token, token.ID
		t.size = max(t.size, int(token.ID)+1)
	}
	if t.size > spec.MaxID {
		return fmt.Errorf("%d tokens; the limit is %d", t.size, spec.MaxID)
	}
	if t.plan, err = newPlan(s, t.folder.SplitSpecial); err != nil {
		return err
	}
	if t.decode, err = decode.New(s.Decoders); err != nil {
		return err
	}
	t.fingerprint = sync.OnceValue(func() string {
		hash := sha256.New()
		s.Digest(hash, revision, t.special, t.pair, t.folder.SplitSpecial, t.folder.CutLeft)
		return hex.EncodeToString(hash.Sum(nil))
	})
	t.words = sync.OnceValue(t.findWordEdges)
	return t.findSpecial()
}

func (t *Tokenizer) add(tokens []string) error {
	adder := t.folder.Spec.Adder()
	for i, content := range tokens {
		if content == "" || !utf8.ValidString(content) {
			return fmt.Errorf("token %d to add, %q, is empty or not UTF-8", i+1, content)
		}
		if _, ok := adder.Find(content); ok {
			continue
		}
		fresh, err := adder.Add(spec.AddedToken{Content: content, Normalized: true})
		if err != nil {
			return err
		}
		if token, _ := adder.Find(content); fresh {
			t.fresh = append(t.fresh, token.ID)
		}
	}
	return nil
}

func (t *Tokenizer) findSpecial() error {
	layout, err := t.folder.Spec.Layout()
	if err != nil {
		return err
	}
	for _, piece := range slices.Concat(layout.Single, layout.Pair) {
		if int(piece.ID) >= t.size {
			return fmt.Errorf("post_processor adds id %d, but there are only %d tokens", piece.ID, t.size)
		}
	}
	var prefix, suffix []int32
	for _, piece := range layout.Single {
		if piece.ID == spec.FirstText {
			prefix, suffix = suffix, nil
		} else {
			suffix = append(suffix, piece.ID)
		}
	}
	t.pair = layout.Pair
	id := func(name string) int32 {
		if id, ok := t.addedIDs[t.folder.Named[name]]; ok {
			return id
		}
		return -1
	}
	t.special = Special{
		BOS: id("bos_token"), EOS: id("eos_token"), PAD: id("pad_token"), MASK: id("mask_token"),
		SEP: id("sep_token"), CLS: id("cls_token"), UNK: id("unk_token"), Prefix: prefix, Suffix: suffix,
	}
	return nil
}

// Size returns the largest id plus one: the rows that a model's embedding needs.
func (t *Tokenizer) Size() int { return t.size }

// Token returns a token as the vocabulary spells it, or "" for an id that has none.
func (t *Tokenizer) Token(id int32) string {
	if token, ok := t.addedByID[id]; ok {
		return token.Content
	}
	if token, ok := t.folder.Spec.Model.Vocab.Token(id); ok {
		return token
	}
	return ""
}

// ID returns the id of a token as the vocabulary spells it.
func (t *Tokenizer) ID(token string) (int32, bool) {
	id, ok := t.addedIDs[token]
	if !ok {
		id = t.folder.Spec.Model.Vocab.ID(token)
	}
	return id, id >= 0
}

// Added returns the new ids that Load's addTokens took. A token that was known keeps its id.
func (t *Tokenizer) Added() []int32 { return slices.Clone(t.fresh) }

// Special returns the ids of the special tokens.
func (t *Tokenizer) Special() Special {
	s := t.special
	s.Prefix, s.Suffix = slices.Clone(s.Prefix), slices.Clone(s.Suffix)
	return s
}

// NamedTokens returns the special tokens by the names that chat templates use, like "eos_token".
func (t *Tokenizer) NamedTokens() map[string]string { return maps.Clone(t.folder.Named) }

// IsSpecial reports whether id is a special token.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.addedByID[id].Special }

// IsAdded reports whether id is an added token, special or not: one found whole in a text.
func (t *Tokenizer) IsAdded(id int32) bool { return t.addedByID[id].Content != "" }

// Decode returns the text of ids. Those that have no token are left out.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		// Like the reference, this does not skip a special token that the normalizer changes.
		form := t.plan.normalized[id]
		if token := cmp.Or(form, t.Token(id)); token != "" && (!skipSpecial || form != "" || !t.IsSpecial(id)) {
			tokens = append(tokens, token)
		}
	}
	if t.folder.CleanUp {
		return decode.CleanUp(t.decode(tokens))
	}
	return t.decode(tokens)
}

// Fingerprint returns a hash of all that decides the ids of a text and of the special tokens. It
// survives Save, and does not cover the chat template.
func (t *Tokenizer) Fingerprint() string { return t.fingerprint() }

// ChatTemplate returns the Jinja source of the default chat template, or "".
func (t *Tokenizer) ChatTemplate() string { return t.folder.ChatTemplate }

// Save writes tokenizer.json, tokenizer_config.json and any chat template into dir, which it
// creates if need be. Load and AutoTokenizer read them back with the same ids.
func (t *Tokenizer) Save(dir string) error { return t.folder.Save(dir) }
