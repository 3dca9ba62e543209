package tokenizer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/atomicfile"
)

// fixture is a tiny tokenizer with some settings changed, and what transformers makes of it.
type fixture struct {
	Name, Base string
	Set        map[string]map[string]any // by file; "a/b" is key b of object a, and nil removes the file
	Add        []string

	Size         int
	Special      []int32
	Traps        []string // the ids of the first texts
	IDs, Decoded string   // digests over all the texts
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t testing.TB, path string, add ...string) *Tokenizer {
	t.Helper()
	tok, err := Load(path, add...)
	must(t, err)
	return tok
}

func readJSON(t testing.TB, path string, into any) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, into))
}

func readCases(t testing.TB) (cases []fixture) {
	readJSON(t, "testdata/cases.json", &cases)
	return cases
}

func fixtureTexts(t testing.TB) []string {
	var texts struct{ Traps, Random []string }
	readJSON(t, "testdata/texts.json", &texts)
	prose, err := os.ReadFile("testdata/prose.txt")
	must(t, err)
	return slices.Concat(texts.Traps, texts.Random, []string{string(prose)})
}

func (c fixture) folder(t testing.TB) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", c.Base))))
	for name, changes := range c.Set {
		path := filepath.Join(dir, name)
		if changes == nil {
			must(t, os.RemoveAll(path))
			continue
		}
		value := map[string]any{}
		if _, err := os.Stat(path); err == nil {
			readJSON(t, path, &value)
		}
		for key, change := range changes {
			if outer, inner, ok := strings.Cut(key, "/"); ok {
				value[outer].(map[string]any)[inner] = change
			} else {
				value[key] = change
			}
		}
		must(t, atomicfile.WriteJSON(path, value))
	}
	return dir
}

func TestMatchesReference(t *testing.T) {
	texts := fixtureTexts(t)
	for _, c := range readCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			tok, saved := load(t, c.folder(t), c.Add...), t.TempDir()
			c.check(t, tok, texts)

			must(t, tok.Save(saved))
			again := load(t, saved)
			c.check(t, again, texts)
			if again.Fingerprint() != tok.Fingerprint() || again.ChatTemplate() != tok.ChatTemplate() {
				t.Error("saving changed the fingerprint or the chat template")
			}
		})
	}
}

func (c fixture) check(t *testing.T, tok *Tokenizer, texts []string) {
	t.Helper()
	enc := tok.NewEncoder()
	var allIDs, allText []byte
	for i, text := range texts {
		ids := enc.Append(nil, text)
		if i < len(c.Traps) && spell(ids) != c.Traps[i] {
			t.Errorf("%q\n got %s\nwant %s", text, spell(ids), c.Traps[i])
		}
		allIDs, allText = append(allIDs, digestIDs(ids)...), append(allText, decoded(tok, ids)...)
	}
	if digest(allIDs) != c.IDs {
		t.Error("ids differ; TestSavedForReference, with -tags reference, shows where")
	} else if digest(allText) != c.Decoded {
		t.Error("decoded text differs")
	}
	s := tok.Special()
	if got := []int32{s.BOS, s.EOS, s.PAD, s.MASK, s.SEP, s.CLS, s.UNK}; !slices.Equal(got, c.Special) || tok.Size() != c.Size {
		t.Errorf("special ids %v and size %d, want %v and %d", got, tok.Size(), c.Special, c.Size)
	}
}
