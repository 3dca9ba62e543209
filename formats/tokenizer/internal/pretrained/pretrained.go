// Package pretrained turns a model folder into the one spec that transformers' AutoTokenizer would
// build from it, and back. It knows nothing of encoding.
package pretrained

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/internal/suggest"
)

// The files of a folder that Read may open.
const (
	TokenizerFile   = "tokenizer.json"
	ConfigFile      = "tokenizer_config.json"
	ModelConfigFile = "config.json"
	SpecialsFile    = "special_tokens_map.json"
	AddedFile       = "added_tokens.json"
	TemplateFile    = "chat_template.jinja"
	VocabJSONFile   = "vocab.json"
	MergesFile      = "merges.txt"
	VocabTextFile   = "vocab.txt"
)

const maxFileSize = 512 << 20

// Folder is a tokenizer with the settings that lie outside tokenizer.json.
type Folder struct {
	Spec         *spec.Spec
	Named        map[string]string // the special tokens, by names like "eos_token"
	ChatTemplate string
	SplitSpecial bool // special tokens in a text are ordinary text
	CleanUp      bool // decoding drops the spaces before punctuation
	CutLeft      bool // truncation keeps the end of a text

	dir     string // empty for a tokenizer.json that stands alone
	class   string
	hasJSON bool
	config  object

	templateInFile bool
}

// Read reads a folder or a tokenizer.json. A tokenizer.json with settings beside it means its folder.
func Read(path string) (*Folder, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	f := &Folder{dir: path}
	file := filepath.Join(path, TokenizerFile)
	if !info.IsDir() {
		f.dir, file = filepath.Dir(path), path
		if filepath.Base(path) != TokenizerFile || !f.has(ConfigFile) && !f.has(ModelConfigFile) {
			f.dir = ""
		}
	}
	err = readFile(file, func(data []byte) (err error) {
		f.Spec, err = spec.Parse(data)
		return err
	})
	if f.hasJSON = err == nil; err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := f.resolve(); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Folder) resolve() (err error) {
	if f.config, err = f.readObject(ConfigFile); err != nil {
		return err
	}
	model, err := f.readObject(ModelConfigFile)
	if err != nil {
		return err
	}
	f.class = chooseClass(cmp.Or(f.config.text("tokenizer_class"), model.text("tokenizer_class")),
		model.text("model_type"), f.hasJSON && f.isByteLevel())
	c, known := classes[f.class]
	if !known && f.class != generic {
		return fmt.Errorf("%s: tokenizer class %q is not supported (flow knows %s); "+
			"to use its tokenizer.json as it is, copy that file to a folder of its own",
			f.dir, f.class, suggest.List(slices.Sorted(maps.Keys(classes))))
	}
	if !f.hasJSON {
		if err := f.readVocabulary(c); err != nil {
			return err
		}
	}
	if known && (f.Spec.Model.Type != c.model || f.Spec.Model.Prefix != "" && c.model == "BPE") {
		return fmt.Errorf("%s: class %s cannot use the %s model of %s; set tokenizer_class in %s to %q",
			f.dir, f.class, f.Spec.Model.Type, TokenizerFile, ConfigFile, generic)
	}
	if err := f.applyClass(c); err != nil {
		return err
	}
	f.SplitSpecial = f.flag("split_special_tokens", false)
	var truncation struct{ Direction string }
	_ = json.Unmarshal(f.Spec.Truncation, &truncation) // often absent
	f.CutLeft = strings.EqualFold(cmp.Or(f.config.text("truncation_side"), truncation.Direction), "left")
	f.CleanUp = f.flag("clean_up_tokenization_spaces", false) && (f.Spec.Model.Type != "BPE" ||
		f.flag("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", false))
	if f.flag("fix_mistral_regex", false) {
		return fmt.Errorf("%s: %w", f.path(ConfigFile), spec.Unsupported("setting", "fix_mistral_regex"))
	}
	return f.readChatTemplate()
}

func (f *Folder) isByteLevel() bool {
	return spec.Has(slices.Concat(f.Spec.Normalizers, f.Spec.PreTokenizers, f.Spec.Decoders), "ByteLevel") ||
		strings.Contains(string(f.Spec.Processor), `"ByteLevel"`)
}

// readVocabulary reads the files that came before tokenizer.json.
func (f *Folder) readVocabulary(c class) error {
	f.Spec = &spec.Spec{}
	m := &f.Spec.Model
	m.Type = c.model
	switch {
	case c.model == "WordPiece" && f.has(VocabTextFile):
		return readFile(f.path(VocabTextFile), func(data []byte) (err error) {
			m.Vocab, err = spec.ParseVocabText(data)
			return err
		})
	case c.model == "BPE" && f.has(VocabJSONFile):
		err := readFile(f.path(VocabJSONFile), func(data []byte) (err error) {
			m.Vocab, err = spec.ParseVocabJSON(data)
			return err
		})
		if err != nil {
			return err
		}
		return readFile(f.path(MergesFile), func(data []byte) (err error) {
			m.Merges, err = spec.ParseMerges(data, m.Vocab)
			return err
		})
	case c.model == "" && (f.has(VocabJSONFile) || f.has(VocabTextFile)):
		return fmt.Errorf("%s: nothing says what kind of tokenizer this vocabulary is for; "+
			`set tokenizer_class in %s, for example to "GPT2Tokenizer" or "BertTokenizer"`, f.dir, ConfigFile)
	}
	return fmt.Errorf("%s: no %s, nor %s with %s, nor %s; if it has only a SentencePiece or tiktoken file, "+
		"convert it with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
		f.dir, TokenizerFile, VocabJSONFile, MergesFile, VocabTextFile)
}

func (f *Folder) readChatTemplate() error {
	if f.templateInFile = f.has(TemplateFile); f.templateInFile {
		return readFile(f.path(TemplateFile), func(data []byte) error {
			// Python reads it as text, which turns every kind of line end into a newline.
			f.ChatTemplate = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
			return nil
		})
	}
	f.ChatTemplate = f.config.text("chat_template")
	var several []struct{ Name, Template string }
	if json.Unmarshal(f.config.get("chat_template"), &several) == nil {
		for _, t := range several {
			if t.Name == "default" {
				f.ChatTemplate = t.Template
			}
		}
	}
	return nil
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *Folder) has(name string) bool {
	_, err := os.Lstat(f.path(name))
	return f.dir != "" && err == nil
}

// flag returns a setting of tokenizer_config.json, or otherwise if it is absent or null.
func (f *Folder) flag(key string, otherwise bool) bool {
	_ = json.Unmarshal(f.config.get(key), &otherwise) // readObject has checked its type
	return otherwise
}

func readFile(path string, parse func([]byte) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return fmt.Errorf("%s is not a plain file of at most %d MiB", path, maxFileSize>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := parse(data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
