package pretrained

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

// standardNames are in the order in which new special tokens get their ids.
var standardNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// declared is the added tokens that the files of a folder ask for.
type declared struct {
	byID  map[int]listed
	named []listed
	extra []listed
}

// listed is a token as a settings file gives it: a string, or an object of flags.
type listed struct {
	spec.AddedToken
	name string
	// flagged says that normalized was given. Otherwise it is the opposite of special.
	flagged bool
}

func (l *listed) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		l.Special = true
		return json.Unmarshal(data, &l.Content)
	}
	var given struct{ Normalized *bool }
	if err := json.Unmarshal(data, &given); err != nil {
		return err
	}
	l.flagged = given.Normalized != nil
	return json.Unmarshal(data, &l.AddedToken)
}

func (l listed) token(special bool) spec.AddedToken {
	t := l.AddedToken
	if t.Special = t.Special || special; !l.flagged {
		t.Normalized = !t.Special
	}
	return t
}

// applyClass gives the spec the components, added tokens and template that the class would.
func (f *Folder) applyClass(c class) error {
	d, err := f.declaredTokens(c)
	if err != nil {
		return err
	}
	f.Named = map[string]string{}
	for _, l := range d.named {
		f.Named[l.name] = l.Content
	}
	own := f.Spec.Added
	if f.Spec.Added = nil; c.build != nil {
		own = nil
		c.build(f.Spec, f)
	}
	adder := f.Spec.Adder()
	for _, t := range d.order(own, c.plainSpecials) {
		if _, err := adder.Add(t); err != nil {
			return fmt.Errorf("%s: %w", f.path(TokenizerFile), err)
		}
	}
	tokens := map[string]spec.AddedToken{}
	for name, content := range f.Named {
		tokens[name], _ = adder.Find(content)
	}
	for _, name := range c.needs {
		if _, ok := tokens[name]; !ok {
			return fmt.Errorf("%s: %s is null, but %s puts it in every text; name a token", f.path(ConfigFile), name, f.class)
		}
	}
	if c.finish != nil {
		c.finish(f.Spec, f, tokens)
	} else if f.Spec.Processor == nil {
		setBorderTemplate(f.Spec, f, tokens)
	}
	return nil
}

// order lists the tokens as transformers adds them, starting with those of tokenizer.json that the
// class keeps. A later entry replaces the flags of an earlier one.
func (d *declared) order(own []spec.AddedToken, plainSpecials bool) []spec.AddedToken {
	list := slices.Clone(own)
	present, isNamed := map[string]spec.AddedToken{}, map[string]bool{}
	for _, t := range own {
		t.ID = 0
		present[t.Content] = t
	}
	for _, l := range d.named {
		isNamed[l.Content] = true
	}
	for _, id := range slices.Sorted(maps.Keys(d.byID)) {
		l := d.byID[id]
		if l.ID = 0; present[l.Content] != l.token(false) {
			list = append(list, l.token(isNamed[l.Content]))
			present[l.Content] = l.token(false)
		}
	}
	specials := slices.Concat(d.named, d.extra)
	for _, l := range specials {
		if _, ok := present[l.Content]; !ok {
			list = append(list, l.token(isNamed[l.Content]))
		}
	}
	if plainSpecials {
		for _, l := range specials {
			list = append(list, spec.AddedToken{Content: l.Content, Special: true})
		}
	}
	return list
}

func (f *Folder) declaredTokens(c class) (*declared, error) {
	d := &declared{byID: map[int]listed{}}
	if extra := f.config.get("additional_special_tokens"); extra != nil && isEmpty(f.config.get("extra_special_tokens")) {
		f.config.set("extra_special_tokens", extra)
	}
	modern := f.config.get("added_tokens_decoder")
	if modern == nil {
		if err := f.mergeSpecialsFile(); err != nil {
			return nil, err
		}
	}
	if err := d.readSpecials(f.config, c); err != nil {
		return nil, fmt.Errorf("%s: %w", f.path(ConfigFile), err)
	}
	if modern != nil {
		if err := json.Unmarshal(modern, &d.byID); err != nil {
			return nil, fmt.Errorf("%s: added_tokens_decoder: %w", f.path(ConfigFile), err)
		}
		return d, nil
	}
	old, err := f.readObject(AddedFile)
	if err != nil {
		return nil, err
	}
	special := map[string]bool{}
	for _, l := range d.named {
		special[l.Content] = special[l.Content] || f.config.get(l.name) != nil
	}
	for _, l := range d.extra {
		special[l.Content] = special[l.Content] || f.config.get("extra_special_tokens") != nil
	}
	for _, m := range old {
		id, err := strconv.Atoi(string(m.Value))
		if err != nil {
			return nil, fmt.Errorf("%s: token %q has %s for an id", f.path(AddedFile), m.Key, m.Value)
		}
		d.byID[id] = listed{AddedToken: spec.AddedToken{Content: m.Key, Special: special[m.Key]}}
	}
	for _, t := range f.Spec.Added {
		d.byID[int(t.ID)] = listed{AddedToken: t, flagged: true}
	}
	return d, nil
}

func isEmpty(raw json.RawMessage) bool {
	return slices.Contains([]string{"", "null", "[]", "{}"}, strings.Join(strings.Fields(string(raw)), ""))
}

// mergeSpecialsFile lays special_tokens_map.json over the settings.
func (f *Folder) mergeSpecialsFile() error {
	specials, err := f.readObject(SpecialsFile)
	for _, m := range specials {
		var before, more []json.RawMessage
		if m.Key == "extra_special_tokens" && json.Unmarshal(m.Value, &more) == nil {
			_ = json.Unmarshal(f.config.get(m.Key), &before)
			m.Value, _ = json.Marshal(append(before, more...))
		}
		f.config.set(m.Key, m.Value)
	}
	return err
}

func (d *declared) readSpecials(config object, c class) error {
	var names object
	for _, name := range standardNames {
		if value := config.get(name); value != nil {
			names.set(name, value)
		} else {
			names.set(name, json.RawMessage(strconv.Quote(c.tokens[name])))
		}
	}
	for _, m := range config {
		if strings.HasSuffix(m.Key, "_token") && (m.Value[0] == '"' || m.Value[0] == '{') {
			names.set(m.Key, m.Value)
		}
	}
	extra := config.get("extra_special_tokens")
	if extra == nil {
		extra = config.get("additional_special_tokens")
	}
	if more, err := spec.Members(extra); err == nil {
		for _, m := range more {
			names.set(m.Key, m.Value)
		}
	} else if extra != nil {
		if err := json.Unmarshal(extra, &d.extra); err != nil {
			return fmt.Errorf("extra_special_tokens: want a list of tokens: %w", err)
		}
	}
	for _, m := range names {
		l := listed{name: m.Key}
		if err := json.Unmarshal(m.Value, &l); err != nil {
			return fmt.Errorf("%s is %s; want a token", m.Key, m.Value)
		}
		if l.Content != "" {
			d.named = append(d.named, l)
		}
	}
	return nil
}
