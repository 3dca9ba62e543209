package jsonscan

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// compare holds the scanner to encoding/json: it accepts the same inputs and finds the same text.
func compare(t interface{ Fatalf(string, ...any) }, in []byte) {
	var fields Fields
	fields.Add(0, "text")
	fields.Add(1, "a", "text")
	values := make([]Value, 2)
	err := new(Scanner).Extract(in, &fields, values)
	if bytes.Contains(in, []byte("NaN")) || bytes.Contains(in, []byte("Infinity")) || len(in) > MaxDepth {
		return
	}
	if valid := json.Valid(in); valid != (err == nil) {
		t.Fatalf("%q: valid is %v, but got %v", in, valid, err)
	}
	if err != nil || !utf8.Valid(in) {
		return
	}
	var root any
	d := json.NewDecoder(bytes.NewReader(in))
	d.UseNumber()
	if err := d.Decode(&root); err != nil {
		t.Fatalf("%v", err)
	}
	object, _ := root.(map[string]any)
	inner, _ := object["a"].(map[string]any)
	for slot, holder := range []map[string]any{object, inner} {
		value, present := holder["text"]
		text, isText := value.(string)
		if v := values[slot]; present != (v.Kind != Missing) || isText != (v.Kind == String) || isText && text != string(v.Text) {
			t.Fatalf("%q: slot %d is %v %q, want %q", in, slot, v.Kind, v.Text, value)
		}
	}
	for key, value := range Each(in) {
		if _, ok := object[key]; object != nil && !ok || !json.Valid(value) {
			t.Fatalf("%q: Each gives %q: %q", in, key, value)
		}
	}
	if value := bytes.TrimSpace(in); End(append(bytes.Clone(value), ',')) != len(value) {
		t.Fatalf("%q: End is wrong", in)
	}
}

func TestAgainstEncodingJSON(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "1234567", " !#", "é", "\x7f", `\n`, `\"`, `\\`, `\/`, `\u00e9`, `\ud83d`, `\uDE00`, `\u0000`})
	noise := rapid.SampledFrom([]string{"", `"`, `\`, "\x1f", "\xff", ",", ":", "}", "]", "[", "0", "-", ".", "e", " "})
	rapid.Check(t, func(t *rapid.T) {
		text := `"` + strings.Join(rapid.SliceOf(piece).Draw(t, "text"), "") + `"`
		in := `{"n":[-1.5e+3,0,true,null,{}], "a":{"text":` + text + `},` + text + `:false,"text":` + text + `}`
		compare(t, []byte(in))
		for at := range len(in) {
			compare(t, []byte(in[:at]))
			compare(t, []byte(in[:at]+noise.Draw(t, "noise")+in[at+at%2:]))
		}
	})
}

func TestAppendString(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, got := rapid.String().Draw(t, "text"), ""
		if err := json.Unmarshal(AppendString(nil, []byte(want)), &got); err != nil || got != want {
			t.Fatalf("%q, %v", got, err)
		}
	})
}

func FuzzExtract(f *testing.F) {
	f.Add([]byte(`{"a":{"text":"x"},"a":{},"te\u0078t":"a\nb\ud83d\ude00\ud83d","n":[1e5,-0.5,null,true]}`))
	f.Fuzz(func(t *testing.T, in []byte) { compare(t, in) })
}
