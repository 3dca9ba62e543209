package pretrained

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
)

// Save writes the tokenizer into dir. Its tokenizer.json holds the components as the class built
// them, so the ids are the same whether or not a reader builds them again.
func (f *Folder) Save(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, TokenizerFile), f.Spec.Write); err != nil {
		return err
	}
	config := f.savedConfig()
	template := filepath.Join(dir, TemplateFile)
	// A list of named templates stays in the settings, and so does one that a text file would alter.
	_, several := config["chat_template"]
	if f.ChatTemplate != "" && !several && !strings.Contains(f.ChatTemplate, "\r") {
		if err := atomicfile.WriteBytes(template, []byte(f.ChatTemplate)); err != nil {
			return err
		}
	} else if err := os.Remove(template); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if f.ChatTemplate != "" && !several {
		config["chat_template"] = f.ChatTemplate
	}
	return atomicfile.WriteJSON(filepath.Join(dir, ConfigFile), config)
}

func (f *Folder) savedConfig() map[string]any {
	config := map[string]any{}
	for _, m := range f.config {
		switch {
		case strings.HasSuffix(m.Key, "_file"), m.Key == "auto_map", m.Key == "name_or_path":
			// These point at files that are not saved.
		case m.Key == "chat_template" && (m.Value[0] != '[' || f.templateInFile):
		case m.Key == "extra_special_tokens" && m.Value[0] == '[':
			// Older versions of transformers take a list only under its old name.
		default:
			config[m.Key] = m.Value
		}
	}
	if extra := f.config.get("extra_special_tokens"); extra != nil && extra[0] == '[' {
		config["additional_special_tokens"] = extra
	}
	config["tokenizer_class"] = f.class
	for name, content := range f.Named {
		config[name] = content
	}
	added := map[string]any{}
	for _, t := range f.Spec.Added {
		added[strconv.Itoa(int(t.ID))] = map[string]any{
			"content": t.Content, "single_word": t.SingleWord, "lstrip": t.LStrip, "rstrip": t.RStrip,
			"normalized": t.Normalized, "special": t.Special,
		}
	}
	config["added_tokens_decoder"] = added
	return config
}
