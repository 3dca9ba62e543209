package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/flow/flow/formats/codec"
)

// result is all that reading a file gives.
type result struct {
	Records []Record
	Faults  []string // the rejects, then the error that ended the reading
}

func (r result) texts() []string {
	var texts []string
	for _, record := range r.Records {
		texts = append(texts, record.Text)
	}
	return texts
}

type testingT interface {
	Helper()
	Fatalf(string, ...any)
}

func readFrom(t testingT, spec Spec, name string, data io.Reader, blockBytes int) (out result) {
	t.Helper()
	p, faults := NewParser(spec)
	if faults != nil {
		t.Fatalf("%v", faults)
	}
	r, err := p.Open(codec.File{Name: name, Data: data}, Options{BlockBytes: blockBytes, Vocabulary: 100})
	if err == nil {
		defer func() { _ = r.Close() }()
	}
	for err == nil {
		var b *Block
		if b, err = r.Next(); err == nil {
			records, rejects := b.Decode()
			out.Records = append(out.Records, records...)
			for _, reject := range rejects {
				out.Faults = append(out.Faults, reject.Error())
			}
		}
	}
	if err != io.EOF {
		out.Faults = append(out.Faults, err.Error())
	}
	return out
}

// read also checks that the size of blocks changes nothing.
func read(t testingT, spec Spec, name, data string) result {
	t.Helper()
	want := readFrom(t, spec, name, strings.NewReader(data), 0)
	got := readFrom(t, spec, name, strings.NewReader(data), 7)
	if a, b := fmt.Sprintf("%#v", want), fmt.Sprintf("%#v", got); a != b {
		t.Fatalf("%s: small blocks change the result:\n%.2000s\n%.2000s", name, a, b)
	}
	return want
}

func encoded(e encoding.Encoding, text string) string {
	out, err := e.NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return out
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const jsonl, csv = "{\"text\":\"aé\"}\n{\"text\":\"b, c\"}\n", "id,text\n1,aé\n2,\"b, c\"\n"
	for name, c := range map[string]struct {
		spec Spec
		data string
	}{
		"clean.jsonl":       {data: jsonl},
		"bom.jsonl":         {data: "\uFEFF" + strings.Replace(jsonl, "\n", "\n\uFEFF", 1)},
		"crlf.jsonl":        {data: strings.ReplaceAll(jsonl, "\n", "\r\n")},
		"cr.jsonl":          {data: strings.ReplaceAll(jsonl, "\n", "\r")},
		"unended.JSONL.zst": {data: "\n \n" + strings.TrimSpace(jsonl)},
		"utf16.jsonl":       {data: encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), jsonl)},
		"unmarked.jsonl":    {data: encoded(utf16LE, jsonl)},
		"utf32.jsonl":       {data: encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), jsonl)},
		"lines.json":        {data: jsonl},
		"no-suffix":         {data: jsonl},
		"misnamed.txt":      {data: jsonl},
		"array.jsonl":       {data: `[{"text":"aé"},{"text":"b, c"}]`},
		"array.json":        {data: "[\n {\n  \"text\": \"aé\"\n },\n {\"text\": \"b, c\", \"x\": \"]}\\\"\"},\n]\n"},
		"arrays.json":       {data: "[{\"text\":\"aé\"}]\n[]\n[{\"text\":\"b, c\"}]"},
		"pretty.json":       {data: "{\n \"text\": \"aé\"\n}\n{\n \"text\": \"b, c\"\n}\n"},
		"strings.json":      {data: `["a\u00e9","b, c"]`},
		"unwanted.jsonl":    {data: "{\"s\":NaN,\"m\":null,\"text\":\"aé\"}\n{\"m\":{\"text\":1},\"s\":\"\xff\",\"te\\u0078t\":\"b, c\"}"},
		"wrapped.json":      {Spec{Records: "data"}, "{\"v\": 1.1,\n \"x\": {\"data\": [\"]\"]}, \"d\\u0061ta\" :\n[{\"text\":\"aé\"},{\"text\":\"b, c\"}], \"z\":null}\n"},
		"wrapped.pkl":       {Spec{Records: "data"}, "(dVdata\n(Va\xe9\nVb, c\nls."},
		"clean.csv":         {data: csv},
		"bom.csv":           {data: "\uFEFFtext,id\r\naé,1\r\n\"b, c\",2"},
		"cr.csv":            {data: strings.ReplaceAll(csv, "\n", "\r")},
		"1252.csv":          {Spec{Encoding: "cp1252"}, encoded(charmap.Windows1252, csv)},
		"marked.csv":        {Spec{Encoding: "cp1252"}, "\uFEFF" + csv},
		"semicolons.csv":    {data: "id;text\n1;aé\n2;b, c\n"},
		"tabs.csv":          {data: "id\ttext\n1\taé\n2\tb, c\n"},
		"sep.csv":           {data: "sep=^\nid^text\n1^aé\n2^b, c\n"},
		"given.txt":         {Spec{Delimiter: "¦"}, "id¦text\n1¦aé\n2¦b, c\n"},
		"title.csv":         {data: "A report,\n" + csv},
		"details.csv":       {data: "Made,today\nBy,me\n,\n" + csv},
		"blanks.csv":        {data: "id,text,\n\n1,aé,\n  \n2,\"b, c\"\n,,\n"},
		"names.csv":         {data: "ID , Text \n1, aé\n2, \"b, c\"\n"},
		"joined.csv":        {data: "id,text\n1,aé\n\uFEFFid,text\n2,\"b, c\"\n"},
		"column.csv":        {data: "text\naé\n\"b, c\"\n"},
		"headless.tsv":      {Spec{Field: "1", NoHeader: true}, "1\taé\n2\tb, c\n"},
		"raw.tsv":           {Spec{NoQuotes: true}, "id\ttext\n\"1\taé\n2\tb, c\n"},
		"lines.txt":         {Spec{Format: "lines"}, "\uFEFFaé\r\n \r\nb, c"},
	} {
		got := read(t, c.spec, name, c.data)
		if diff := cmp.Diff([]string{"aé", "b, c"}, got.texts()); diff != "" || got.Faults != nil {
			t.Errorf("%s: %q\n%s", name, got.Faults, diff)
		}
	}
}

func TestDocuments(t *testing.T) {
	columns := []Column{{"n", "int"}, {"x", "float"}, {"b", "bool"}, {"s", ""}}
	for _, c := range []struct {
		spec       Spec
		name, data string
		want       []Record
	}{
		{Spec{}, "a.go", "package a\r\n\r\nvar x\n", []Record{{Text: "package a\n\nvar x\n", Line: 1}}},
		{Spec{Field: "text"}, "a.md", "[a](b)\n", []Record{{Text: "[a](b)\n", Line: 1}}},
		{Spec{}, "a.ipynb", `{"cells": []}`, []Record{{Text: `{"cells": []}`, Line: 1}}},
		{Spec{}, "empty.py", "", nil},
		{Spec{}, "header.csv", "id,text\n", nil},
		{Spec{Format: "paragraphs"}, "a", "\na\nb\n \n\nc", []Record{{Text: "a\nb", Line: 2}, {Text: "c", Line: 6}}},
		{Spec{}, "a.jsonl", "{\"text\":\"a\u2028b\"}\n\n{\"text\":\"\"}", []Record{{Text: "a\u2028b", Line: 1}, {Line: 3}}},
		{Spec{}, "a.jsonl", `{"text":"x\ud83dy\ud83d\ude00"}`, []Record{{Text: "x\uFFFDy😀", Line: 1, Repairs: 1}}},
		{Spec{Encoding: "UTF_8"}, "a.txt", "a\xffb\xfe", []Record{{Text: "a\uFFFDb\uFFFD", Line: 1, Repairs: 2}}},
		{Spec{}, "a.txt", "\xff\xfea\x00\x3d\xd8b\x00", []Record{{Text: "a\uFFFDb", Line: 1, Repairs: 1}}},
		{Spec{}, "a.csv", "text\nnull\n\"\"\n\"a\n\"\"b\"\"\"\nNA", []Record{{Text: "null", Line: 2}, {Line: 3}, {Text: "a\n\"b\"", Line: 4}, {Text: "NA", Line: 6}}},
		{Spec{Field: "1"}, "a.jsonl", "[\"a\",\"b\"]\n[\"c\",\"d\"]", []Record{{Text: "b", Line: 1}, {Text: "d", Line: 2}}},
		{Spec{Field: "1"}, "a.json", `[["a","b"],["c","d"]]`, []Record{{Text: "b", Line: 1}, {Text: "d", Line: 1}}},
		{Spec{IDs: "."}, "a.jsonl", "[1, 2]\n[]", []Record{{IDs: []int32{1, 2}, Line: 1}, {IDs: []int32{}, Line: 2}}},
		{Spec{Template: "{{{m.t}}} { n }{x}", Optional: []string{"x"}}, "a.jsonl", `{"m":{"t":"a"},"n":1.50}`, []Record{{Text: "{a} 1.50", Line: 1}}},
		{Spec{Prompt: "Q: {q}\n", Completion: "a"}, "a.jsonl", `{"q":"é","a":42}`, []Record{{Text: "Q: é\n42", Prompt: 6, Line: 1}}},
		{Spec{Messages: "c"}, "a.jsonl", `{"c":[{"from":"Human","value":"<\"\n"},{"role":"assistant","tool_calls":null,"content":[{"type":"text","text":"b"}]}]}`,
			[]Record{{Text: `[{"role":"user","content":"<\"\n"},{"role":"assistant","content":"b"}]`, Line: 1}}},
		{Spec{Prompt: "{q}!", Completion: "a", Chat: true, System: "s"}, "a.jsonl", `{"q":"\"","a":4,"s":"S"}` + "\n" + `{"q":"","a":[{"from":"gpt","value":"b"}],"s":null}`, []Record{
			{Text: `[{"role":"system","content":"S"},{"role":"user","content":"\"!"},{"role":"assistant","content":"4"}]`, Line: 1},
			{Text: `[{"role":"user","content":"!"},{"role":"assistant","content":"b"}]`, Line: 2}}},
		{Spec{Messages: "c", System: "s", Optional: []string{"s"}}, "a.jsonl", `{"c":[{"from":"gpt","value":"b"}]}`, []Record{{Text: `[{"role":"assistant","content":"b"}]`, Line: 1}}},
		{Spec{IDs: "e.i"}, "a.jsonl", `{"e":{"i":[100,5,6,-1],"attention_mask":[0,1,1,0],"labels":[-100,-100,6,-100]}}` + "\n" + `{"e":{"i":[7],"labels":0}}`,
			[]Record{{IDs: []int32{5, 6}, Line: 1}, {IDs: []int32{7}, Line: 2}}},
		{Spec{IDs: "i", Targets: "t"}, "a.jsonl", `{"i":[5,0,1,0],"t":[-100,0,1,0],"attention_mask":[1,1,1,0]}` + "\n" + `{"i":[5,6],"t":[false,true]}`,
			[]Record{{IDs: []int32{5, 0, 1}, Targets: []bool{false, true, true}, Line: 1}, {IDs: []int32{5, 6}, Targets: []bool{false, true}, Line: 2}}},
		{Spec{IDs: "i", Targets: AllTargets}, "a.jsonl", `{"i":[5,6],"labels":[5,-100]}`, []Record{{IDs: []int32{5, 6}, Line: 1}}},
		{Spec{Columns: columns}, "a.csv", "text,n,x,b,s\na,\u22123,n/a,None,NaN\nb,NA,nan,0.0,", []Record{
			{Text: "a", Columns: []any{int64(-3), nil, nil, "NaN"}, Line: 2}, {Text: "b", Columns: []any{nil, nil, false, ""}, Line: 3}}},
		{Spec{Columns: columns}, "a.jsonl", `{"text":"a","n":true,"x":NaN,"b":1,"s":null}`, []Record{{Text: "a", Columns: []any{int64(1), nil, true, nil}, Line: 1}}},
		{Spec{Columns: columns, Optional: []string{"b"}}, "a.jsonl", `{"text":"a","n":"1.2e1","x":2,"s":[1]}`, []Record{{Text: "a", Columns: []any{int64(12), 2.0, nil, "[1]"}, Line: 1}}},
		{Spec{Columns: columns}, "a.csv", "text,N,x,b,s\na, 9007199254740993,,TRUE,NA", []Record{{Text: "a", Columns: []any{int64(9007199254740993), nil, true, "NA"}, Line: 2}}},
	} {
		if diff := cmp.Diff(result{Records: c.want}, read(t, c.spec, c.name, c.data)); diff != "" {
			t.Errorf("%q:\n%s", c.data, diff)
		}
	}
}

func TestFaultsNameThePlaceAndTheFix(t *testing.T) {
	const good = "{\"text\":\"a\"}\n"
	number := func(kind string) Spec { return Spec{Columns: []Column{{"n", kind}}} }
	for _, c := range []struct {
		spec       Spec
		name, data string
		kept       int
		want       string
	}{
		{Spec{}, "a.jsonl", good + `{"content":"a","id":1}` + "\n" + good, 2, `a.jsonl line 2: no field "text" (it has "content", "id"); set parse.field`},
		{Spec{}, "a.jsonl", good + "\n" + `{"text":null}`, 1, `a.jsonl line 3: field "text" is null`},
		{Spec{}, "a.jsonl", `{"text":["a"]}`, 0, `such as text.0`},
		{Spec{}, "a.jsonl", `{"messages":[]}`, 0, `parse.messages for a chat`},
		{Spec{Field: "m.titel"}, "a.jsonl", `{"m":{"title":"a"}}`, 0, `(it has "m.title")`},
		{Spec{}, "a.jsonl", "{\"id\":1,\n" + good, 1, `line 1: not JSON at column 9: the record ends early`},
		{Spec{}, "a.jsonl", `{"text":"a","b":[1,}`, 0, `column 20: found "}" where a value should be`},
		{Spec{}, "a.jsonl", `{"text":"a"}{"text":"b"}`, 0, `where the end of the record should be`},
		{Spec{}, "a.jsonl", `{"text":"a","b":` + strings.Repeat("[", 1e5), 0, "more than 512 levels"},
		{Spec{}, "a.jsonl", "{\"text\":\"caf\xe9\"}", 0, `byte 0xE9 after "caf" is not UTF-8; set parse.encoding`},
		{Spec{}, "a.json", "[\n" + good, 1, `a.json line 3: the JSON array has no closing "]"`},
		{Spec{}, "a.json", "[" + good + `,{"text":"b`, 1, `a.json line 2: the record never ends`},
		{Spec{}, "a.json", "[{\n\"text\": a},\n" + good + "]", 1, `line 1: not JSON at the record's line 2, column 9`},
		{Spec{}, "a.jsonl.zst", "\x28\xb5\x2f\xfd....", 0, "this is zstd data; add a decompress stage"},
		{Spec{}, "a.csv", "<!doctype html>", 0, "an HTML page"},
		{Spec{}, "a.txt", "version https://git-lfs.github.com/spec/v1\n", 0, "Git LFS pointer"},
		{Spec{}, "a.png", "\x89PNG\r\n\x1a\n\x00\x00\x00\r", 0, "a.png: this is a binary file"},
		{Spec{Field: "body"}, "a.md", "# Title\n\nWords.\n", 0, `plain text, which has no field "body"`},
		{Spec{Delimiter: ";"}, "a.jsonl", good, 0, "parse.delimiter has no effect on a jsonl file"},
		{Spec{Format: "csv"}, "a", "\x80\x04].", 0, "this is a pickle file, not csv"},
		{Spec{}, "a.csv", "Title\nbody;kind\nhello;text\nb;c\n", 0, `line 2: no field "text" (it has "body", "kind"); set parse.field`},
		{Spec{}, "a.csv", "id^text\n1^a\n", 0, "parse.delimiter"},
		{Spec{}, "a.csv", "Text,TEXT\na,b\n", 0, "columns 1 and 2 are both named"},
		{Spec{Field: "é"}, "a.csv", "\xe9,b\n", 0, "parse.encoding"},
		{Spec{Field: "0"}, "a.csv", "a,b\n", 0, "parse.header"},
		{Spec{}, "a.csv", "id,text\n1,a, b\n2,c\n", 1, "line 2: the row has 3 cells where the table has 2"},
		{Spec{}, "a.csv", "text,id\na\n", 0, "line 2: the row has 1 cells"},
		{Spec{}, "a.tsv", "id\ttext\n1\t\"Hi\" he said\n2\tb\n", 1, "line 2: a quoted cell goes on"},
		{Spec{}, "a.csv", "id,text\n1,a\n2,\"b\n3,c\n", 1, "line 3: a quoted cell never ends"},
		{number("float"), "a.csv", "text;n\na;1,5\n", 0, `column "n" is "1,5", not a number with a decimal point`},
		{number("int"), "a.csv", "text;n\na;1.000\n", 0, `not a whole number`},
		{number("int"), "a.jsonl", good, 0, "parse.optional"},
		{Spec{Template: "{a}"}, "a.jsonl", `{"a":NaN}`, 0, `field "a" is a number (NaN), not a text`},
		{Spec{IDs: "i"}, "a.jsonl", `{"i":[1,-100]}`, 0, "holds -100 at position 1"},
		{Spec{IDs: "i"}, "a.jsonl", `{"i":[99,100]}`, 0, "the id 100, but the tokenizer has only 100"},
		{Spec{Messages: "m"}, "a.jsonl", `{"m":[{"from":"narrator","value":"a"}]}`, 0, `message 1 of "m" has the unknown role "narrator"`},
		{Spec{Messages: "m"}, "a.jsonl", `{"m":[{"role":"assistant","content":"","tool_calls":[{}]}]}`, 0, "tool call"},
		{Spec{Messages: "m"}, "a.jsonl", `{"m":[{"role":"user","content":[{"type":"image"}]}]}`, 0, "not text"},
		{Spec{Messages: "m"}, "a.jsonl", `{"m":[]}`, 0, "no messages"},
		{Spec{Messages: "m"}, "a.jsonl", `{"m":[{"role":"assistant","content":"a","reasoning_content":"b"}]}`, 0, "reasoning_content"},
		{Spec{IDs: "i"}, "a.jsonl", `{"i":[1,2,3],"labels":[-100,-100,3]}`, 0, "set parse.targets to labels"},
		{Spec{IDs: "i"}, "a.jsonl", `{"i":[1,2,3],"loss_mask":[false,false,true]}`, 0, "set parse.targets to loss_mask"},
		{Spec{IDs: "i"}, "a.jsonl", `{"i":[1,2],"attention_mask":[1]}`, 0, `has 1 numbers, but "i" has 2`},
		{Spec{IDs: "i", Targets: "t"}, "a.jsonl", `{"i":[1,2],"t":[2,-100]}`, 0, "unshifted"},
		{Spec{}, "a.json", `{"data":[{"text":"a"}]}`, 0, "parse.records"},
		{Spec{Records: "rows"}, "a.json", `{"data":[{"text":"a"}]}`, 0, `no field "rows" (it has "data"); set parse.records`},
		{Spec{Records: "data"}, "a.json", `{"data":[{"text":"a"}]`, 1, "cut short"},
		{Spec{Records: "data"}, "a.json", `{"data":{"text":"a"}}`, 0, "not a list of records"},
		{Spec{Records: "data"}, "a.json", `[{"text":"a"}]`, 0, "remove parse.records"},
		{Spec{Records: "data"}, "a.csv", "text\na\n", 0, "parse.records has no effect on a csv file"},
		{Spec{}, "a.jsonl", "// exported today\n" + good, 1, `line 1: not JSON at column 1: found "// exported`},
		{number("int"), "a.csv", "text,n\na,1\nb,Total\n", 1, `line 3: column "n" is "Total"`},
		{number("float"), "a.csv", "text,n\na,\"1,234.5\"\n", 0, "no thousands separators"},
		{Spec{}, "a.pkl", "]q\x00h\x00a.", 0, "contains itself"},
	} {
		got := read(t, c.spec, c.name, c.data)
		if len(got.Records) != c.kept || len(got.Faults) != 1 || !strings.Contains(got.Faults[0], c.want) || !strings.HasPrefix(got.Faults[0], c.name) {
			t.Errorf("%.60q: %d records and %q, want %d and %s", c.data, len(got.Records), got.Faults, c.kept, c.want)
		}
	}
}

func TestSettingsThatCannotTakeEffect(t *testing.T) {
	for _, c := range []struct {
		spec Spec
		key  string
	}{
		{Spec{Field: "a", Template: "{b}"}, "template"},
		{Spec{Prompt: "a"}, "prompt"},
		{Spec{Completion: "a"}, "completion"},
		{Spec{Template: "{{text}}"}, "template"},
		{Spec{Template: "{a} }"}, "template"},
		{Spec{Chat: true}, "chat"},
		{Spec{System: "s"}, "system"},
		{Spec{Targets: "t"}, "targets"},
		{Spec{Format: "parquet", Records: "data"}, "records"},
		{Spec{Format: "xml"}, "format"},
		{Spec{Format: "lines", Field: "body"}, "field"},
		{Spec{Format: "text", Columns: []Column{{Name: "id"}}}, "columns"},
		{Spec{Format: "jsonl", Delimiter: ";"}, "delimiter"},
		{Spec{Format: "parquet", Encoding: "latin-1"}, "encoding"},
		{Spec{Encoding: "klingon"}, "encoding"},
		{Spec{Delimiter: "::"}, "delimiter"},
		{Spec{NoHeader: true}, "field"},
		{Spec{Optional: []string{"text"}}, "optional"},
		{Spec{Columns: []Column{{"a", "date"}}}, "columns"},
	} {
		if _, faults := NewParser(c.spec); len(faults) != 1 || faults[0].Key != c.key {
			t.Errorf("%+v: got %v, want a fault at %s", c.spec, faults, c.key)
		}
	}
}

func TestOneLineOf20MB(t *testing.T) {
	text := strings.Repeat("0123456789", 2e6)
	for name, data := range map[string]string{"a.jsonl": `{"text":"` + text + `"}`, "a.json": `[{"text":"` + text + `"}]`, "a.csv": "text\n" + text, "a.txt": text} {
		if got := readFrom(t, Spec{}, name, strings.NewReader(data), 0); len(got.Records) != 1 || got.Records[0].Text != text {
			t.Errorf("%s: %d records, %q", name, len(got.Records), got.Faults)
		}
	}
}

// endless repeats a text for ever.
type endless struct {
	text []byte
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestRecordLimit(t *testing.T) {
	got := readFrom(t, Spec{}, "a.txt", &endless{text: bytes.Repeat([]byte("words\n"), 1e4)}, 0)
	if len(got.Faults) != 1 || !strings.Contains(got.Faults[0], "over the limit of 256 MiB; set parse.format to paragraphs or lines") {
		t.Errorf("got %q", got.Faults)
	}
}

func TestAnArrayIsStreamed(t *testing.T) {
	p, _ := NewParser(Spec{})
	r, err := p.Open(codec.File{Name: "a.json", Data: io.MultiReader(strings.NewReader("["), &endless{text: []byte(`{"text":"a"},`)})}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	b, err := r.Next()
	if err != nil {
		t.Fatal(err)
	}
	if records, rejects := b.Decode(); len(records) < 1000 || rejects != nil {
		t.Errorf("%d records, %v", len(records), rejects)
	}
}

type failing struct{}

func (failing) Read([]byte) (int, error) { return 0, errors.New("the disk failed") }

func TestAFailedReadIsNoEnd(t *testing.T) {
	got := readFrom(t, Spec{Format: "lines"}, "a", io.MultiReader(strings.NewReader(strings.Repeat("word\n", 1e5)+"wo"), failing{}), 0)
	if len(got.Records) != 1e5 || !cmp.Equal(got.Faults, []string{"the disk failed"}) {
		t.Errorf("%d records, %q", len(got.Records), got.Faults)
	}
}
