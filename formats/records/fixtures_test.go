package records

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

var (
	columnarFixtures = []string{"snappy.parquet", "zstd-v2.parquet", "lz4.parquet", "polars.parquet", "pandas.parquet", "stream.arrow", "lz4.feather", "polars.arrow"}
	pickleFixtures   = []string{"protocol0.pkl", "protocol1.pkl", "protocol2.pkl", "protocol3.pkl", "protocol4.pkl", "protocol5.pkl", "columns.pkl", "appended.pkl"}
	textFixtures     = []string{"rows.jsonl", "pandas.csv", "pandas.tsv", "pandas.json"}
	everyColumn      = []Column{{"n", "int"}, {"score", "float"}, {"ok", "bool"}, {"meta.title", ""}, {"meta.tags.1", ""}}
)

func TestEveryWriterGivesTheSameDocuments(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	type message struct{ Role, Content string }
	var texts, ids []Record
	var chats [][]message
	for line := range strings.Lines(fixture(t, "rows.jsonl")) {
		var row struct {
			Text  string
			N     *int64
			Score float64
			OK    bool
			Meta  struct {
				Title string
				Tags  []string
			}
			IDs  []int32
			Chat []message
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		columns := []any{nil, row.Score, row.OK, row.Meta.Title, row.Meta.Tags[1]}
		if row.N != nil {
			columns[0] = *row.N
		}
		texts, ids, chats = append(texts, Record{Text: row.Text, Columns: columns}), append(ids, Record{IDs: row.IDs}), append(chats, row.Chat)
	}
	for _, names := range [][]string{textFixtures, columnarFixtures, pickleFixtures} {
		for _, name := range names {
			get := func(spec Spec) []Record {
				got := read(t, spec, name, fixture(t, name))
				if got.Faults != nil {
					t.Errorf("%q", got.Faults)
				}
				for i := range got.Records {
					got.Records[i].Line = 0
				}
				return got.Records
			}
			var gotChats [][]message
			for _, r := range get(Spec{Messages: "chat"}) {
				var chat []message
				if err := json.Unmarshal([]byte(r.Text), &chat); err != nil {
					t.Fatal(err)
				}
				gotChats = append(gotChats, chat)
			}
			if diff := cmp.Diff(texts, get(Spec{Columns: everyColumn})) + cmp.Diff(ids, get(Spec{IDs: "ids"})) + cmp.Diff(chats, gotChats); diff != "" {
				t.Errorf("%s:\n%.1500s", name, diff)
			}
		}
	}
}

func TestBinaryFormats(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	want := result{Records: []Record{{Text: "a|b|1", Line: 1}, {Text: "x\uFFFDy|d|0", Line: 2, Repairs: 1}}}
	if diff := cmp.Diff(want, read(t, Spec{Template: "{0}|{1}|{2}"}, "unnamed", fixture(t, "pairs.pkl"))); diff != "" {
		t.Error(diff)
	}
	if got := read(t, Spec{Template: "{day} {score}"}, "unnamed", fixture(t, "snappy.parquet")); len(got.Records) != 6 || got.Records[4].Text != "2020-01-02 1.0" {
		t.Errorf("got %v", got)
	}
	if got := read(t, Spec{}, "joined", strings.Repeat(fixture(t, "stream.arrow"), 2)); len(got.Records) != 12 || got.Faults != nil {
		t.Errorf("got %v", got)
	}
	for name, want := range map[string]string{
		"frame.pkl":      `frame.pkl: the pickle names the Python code "pandas.`,
		"snappy.parquet": `snappy.parquet: no field "body" (it has "text", "n",`,
		"stream.arrow":   `stream.arrow: no field "body" (it has "text", "n",`,
		"columns.pkl":    `columns.pkl row 1: no field "body" (it has "text", "n",`,
	} {
		if got := read(t, Spec{Field: "body"}, name, fixture(t, name)); got.Faults == nil || !strings.HasPrefix(got.Faults[0], want) {
			t.Errorf("got %q, want %s", got.Faults, want)
		}
	}
}

func TestEveryCutOfABinaryFileIsNoticed(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	for name, step := range map[string]int{"snappy.parquet": 97, "stream.arrow": 4, "lz4.feather": 97, "protocol4.pkl": 1} {
		data := fixture(t, name)
		for n := 0; n < len(data); n += step {
			if got := readFrom(t, Spec{}, name, strings.NewReader(data[:n]), 100); len(got.Faults) != 1 || !strings.HasPrefix(got.Faults[0], name) {
				t.Fatalf("%s cut to %d of %d bytes: %q", name, n, len(data), got.Faults)
			}
		}
	}
}

func TestAPickleThatExpandsIsRefused(t *testing.T) {
	// Each level is a tuple of the level below, twice.
	data := "\x80\x04X\x00\x00\x10\x00" + strings.Repeat("a", 1<<20) + strings.Repeat("2\x86", 60) + "."
	if got := readFrom(t, Spec{}, "a.pkl", strings.NewReader(data), 0); len(got.Faults) != 1 || !strings.Contains(got.Faults[0], "over the limit") {
		t.Errorf("got %q", got.Faults)
	}
}

func fuzzFixtures(f *testing.F, names []string) {
	f.Setenv("FLOW_CACHE", f.TempDir())
	for i, name := range names {
		f.Add(uint8(i), []byte(fixture(f, name)))
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		name := names[int(which)%len(names)]
		for _, spec := range []Spec{{Columns: everyColumn}, {Messages: "chat"}, {IDs: "ids"}, {IDs: "ids", Targets: "ids"}, {Prompt: "chat", Completion: "text", Chat: true, System: "meta.title"}} {
			checkSane(t, name, readFrom(t, spec, name, bytes.NewReader(data), 64))
		}
	})
}

func FuzzColumnar(f *testing.F) { fuzzFixtures(f, columnarFixtures) }
func FuzzPickle(f *testing.F)   { fuzzFixtures(f, pickleFixtures) }
func FuzzText(f *testing.F)     { fuzzFixtures(f, textFixtures) }
