package pretrained

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

// object is a JSON object in the file's order, which decides the ids of new special tokens.
type object []spec.Member

var flags = []string{
	"add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "do_lower_case", "strip_accents",
	"tokenize_chinese_chars", "split_special_tokens", "clean_up_tokenization_spaces",
}

// readObject reads a file of the folder. An absent one is empty.
func (f *Folder) readObject(name string) (o object, err error) {
	if !f.has(name) {
		return nil, nil
	}
	err = readFile(f.path(name), func(data []byte) (err error) {
		if o, err = spec.Members(data); err != nil || name != ConfigFile {
			return err
		}
		for _, m := range o {
			if slices.Contains(flags, m.Key) && json.Unmarshal(m.Value, new(bool)) != nil {
				return fmt.Errorf("%s is %s; want true or false", m.Key, m.Value)
			}
		}
		return nil
	})
	return o, err
}

// get returns the value of key, or nil.
func (o object) get(key string) json.RawMessage {
	for _, m := range slices.Backward(o) {
		if m.Key == key {
			return m.Value
		}
	}
	return nil
}

// text returns the value of key if that is a string.
func (o object) text(key string) (s string) {
	_ = json.Unmarshal(o.get(key), &s)
	return s
}

func (o *object) set(key string, value json.RawMessage) {
	for i, m := range slices.Backward(*o) {
		if m.Key == key {
			(*o)[i].Value = value
			return
		}
	}
	*o = append(*o, spec.Member{Key: key, Value: value})
}
