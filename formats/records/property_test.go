package records

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/flow/flow/formats/codec"
)

func checkSane(t *testing.T, name string, got result) {
	for _, r := range got.Records {
		if !utf8.ValidString(r.Text) {
			t.Errorf("%q is not UTF-8", r.Text)
		}
	}
	for _, fault := range got.Faults {
		if !strings.HasPrefix(fault, name) {
			t.Errorf("the error does not name the file: %s", fault)
		}
	}
}

var awkwardText = rapid.OneOf(rapid.String(), rapid.StringOf(rapid.SampledFrom([]rune("ab \"\\\n\t,;[]{}é\u2028"))))

func TestJSONFromEncodingJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(awkwardText, 1, 8).Draw(t, "texts")
		var rows []any
		for _, text := range want {
			rows = append(rows, map[string]any{"a": []string{text}, "text": text, "z": map[string]any{"text": 1}})
		}
		if rapid.Bool().Draw(t, "array") {
			rows = []any{rows}
		}
		var file bytes.Buffer
		w := json.NewEncoder(&file)
		w.SetIndent("", rapid.SampledFrom([]string{"", "\t"}).Draw(t, "indent"))
		for _, row := range rows {
			if err := w.Encode(row); err != nil {
				t.Fatal(err)
			}
		}
		if got := read(t, Spec{}, "a.json", file.String()); got.Faults != nil || !slices.Equal(got.texts(), want) {
			t.Fatalf("%q, %q", got.texts(), got.Faults)
		}
	})
}

func TestTablesFromEncodingCSV(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var file bytes.Buffer
		w := csv.NewWriter(&file)
		w.Comma, w.UseCRLF = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "comma"), rapid.Bool().Draw(t, "crlf")
		rows := [][]string{{"text", "id", "last"}}
		var want []string
		for i, text := range rapid.SliceOfN(awkwardText, 1, 8).Draw(t, "texts") {
			text = strings.NewReplacer("\r", "", "\uFEFF", "").Replace(text)
			rows, want = append(rows, []string{text, fmt.Sprint(i), text}), append(want, text+text)
		}
		if err := w.WriteAll(rows); err != nil {
			t.Fatal(err)
		}
		if got := read(t, Spec{Template: "{text}{last}"}, "a.csv", file.String()); got.Faults != nil || !slices.Equal(got.texts(), want) {
			t.Fatalf("%q, %q", got.texts(), got.Faults)
		}
	})
}

// A cutter starts with a whole sample in hand, so only a longer file meets the borders of blocks.
func FuzzBlockBorders(f *testing.F) {
	layouts := []struct{ format, start, filler string }{
		{"wrapped", `{"data":[`, `{"text":"%s"}],`},
		{"jsonl", "", "{\"text\":\"%s\"}\n"}, {"json", "[", "{\"text\":\"%s\"},"}, {"csv", "id,text\r\n", "1,%s\r\n"},
		{"paragraphs", "", "%s\n\n"}, {"lines", "", "%s\r"}, {"text", "", "%s"},
	}
	for i := range layouts {
		f.Add(uint8(i), uint8(1), "{\"text\":\"a\\\"]\"}\r\n\uFEFF2,\"b\"\"\r\nc\"\r\n\r\n \r3,\"d\" \n\"e\" 12 ,\uFEFF\"f\"]")
	}
	f.Add(uint8(0), uint8(3), `"n" : 12, "x":{"a":"}"}} {"data":["a"]}`)
	f.Fuzz(func(t *testing.T, which, size uint8, tail string) {
		l := layouts[int(which)%len(layouts)]
		data := l.start + fmt.Sprintf(l.filler, strings.Repeat("x", sniffBytes-len(l.start)-len(l.filler)+2)) + tail
		spec := Spec{Format: l.format}
		if l.format == "wrapped" {
			spec = Spec{Records: "data"}
		}
		want := readFrom(t, spec, "a", strings.NewReader(data), 0)
		got := readFrom(t, spec, "a", strings.NewReader(data), int(size)+1)
		checkSane(t, "a", want)
		same := func(a, b Record) bool { return a.Text == b.Text && a.Line == b.Line }
		if !slices.EqualFunc(want.Records, got.Records, same) || !slices.Equal(want.Faults, got.Faults) {
			t.Errorf("blocks of %d change the result:\n%.50q %q\n%.50q %q", int(size)+1, want.texts(), want.Faults, got.texts(), got.Faults)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	text := strings.Repeat("A line of ordinary length, with a \"quote\" now and then, and an é.\n", 60)
	line, err := json.Marshal(map[string]any{"text": text, "meta": map[string]any{"id": 12345, "source": "somewhere"}})
	if err != nil {
		b.Fatal(err)
	}
	for name, data := range map[string]string{
		"a.jsonl": strings.Repeat(string(line)+"\n", 4000),
		"a.json":  "[" + strings.Repeat(string(line)+",", 4000) + "]",
		"a.csv":   "id,text\n" + strings.Repeat(`1,"`+strings.ReplaceAll(text, `"`, `""`)+"\"\n", 4000),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			p, _ := NewParser(Spec{})
			for b.Loop() {
				r, err := p.Open(codec.File{Name: name, Data: strings.NewReader(data)}, Options{})
				for err == nil {
					var block *Block
					if block, err = r.Next(); err == nil {
						block.Decode()
					}
				}
				if err != io.EOF {
					b.Fatal(err)
				}
			}
		})
	}
}
