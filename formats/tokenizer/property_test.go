package tokenizer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

var families = []string{"opt", "llama3", "qwen", "llama2", "gemma", "bert", "xlm-roberta"}

func TestAnUnknownComponentIsRefusedByName(t *testing.T) {
	for _, role := range []string{"normalizer", "pre_tokenizer", "post_processor", "decoder", "model"} {
		change := map[string]any{role: map[string]any{"type": "Novel"}}
		if role == "model" {
			change = map[string]any{"model/type": "Novel"}
		}
		_, err := Load(fixture{Base: "chatml", Set: map[string]map[string]any{"tokenizer.json": change, "tokenizer_config.json": nil}}.folder(t))
		if err == nil || !strings.Contains(err.Error(), `"Novel" is not supported`) {
			t.Errorf("%s: got %v", role, err)
		}
	}
}

func TestSettingsWithPythonsInfinityLoadAndSave(t *testing.T) {
	dir, saved := fixture{Base: "bert"}.folder(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), []byte(`{"model_max_length": Infinity}`), 0o666))
	must(t, load(t, dir).Save(saved))
	if text, _ := os.ReadFile(filepath.Join(saved, "tokenizer_config.json")); !strings.Contains(string(text), `"model_max_length": 1e999`) {
		t.Errorf("saved %s", text)
	}
}

// FuzzEncode holds an encoder with a warm, overflowing word cache to a fresh one.
func FuzzEncode(f *testing.F) {
	for _, text := range randomTexts(5, 100) {
		f.Add(text)
	}
	var toks []*Tokenizer
	var warm []*Encoder
	for _, name := range families {
		toks = append(toks, load(f, filepath.Join("testdata", name)))
		warm = append(warm, toks[len(toks)-1].newEncoder(1<<12))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		for i, tok := range toks {
			ids := warm[i].Append(nil, text)
			if want := tok.newEncoder(1<<12).Append(nil, text); !slices.Equal(ids, want) {
				t.Fatalf("%s: got %v, want %v", families[i], ids, want)
			}
			if families[i] == "llama3" && !strings.HasSuffix(tok.Decode(ids, false), text) {
				t.Fatalf("decoded as %q", tok.Decode(ids, false))
			}
		}
	})
}

// FuzzLoad replaces one file of a tokenizer. What loads must also encode, and survive saving.
func FuzzLoad(f *testing.F) {
	paths, err := filepath.Glob("testdata/*/*.*")
	must(f, err)
	for i, path := range paths {
		data, err := os.ReadFile(path)
		must(f, err)
		f.Add(uint8(i), data)
	}
	const text = "It's 12 naïve  İ猫 <s> [MASK]\r\n"
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		path, dir, saved := paths[int(which)%len(paths)], t.TempDir(), t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(filepath.Dir(path))))
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o666))
		tok, err := Load(dir)
		if err != nil {
			return
		}
		ids := tok.newEncoder(1<<12).Append(nil, text)
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Size() }) {
			t.Fatalf("%v lie outside a vocabulary of %d", ids, tok.Size())
		}
		tok.Decode(ids, true)
		must(t, tok.Save(saved))
		if again := load(t, saved).newEncoder(1<<12).Append(nil, text); !slices.Equal(again, ids) {
			t.Fatalf("saving turned %v into %v", ids, again)
		}
	})
}
