package stages

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
)

// parseGraph reads the folder "data", with more keys for decompress and parse.
func parseGraph(decompress, parse string) string {
	return fmt.Sprintf("fetch: {paths: [data]}\ndecompress: {in: fetch, %s}\nparse: {in: decompress, %s}\nsink: {in: parse}\n", decompress, parse)
}

func zstdOf(t *testing.T, data string) string {
	w, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	return string(w.EncodeAll([]byte(data), nil))
}

// tarOf takes each member's name and content, in turn.
func tarOf(t *testing.T, members ...string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for member := range slices.Chunk(members, 2) {
		if err := w.WriteHeader(&tar.Header{Name: member[0], Size: int64(len(member[1]))}); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write([]byte(member[1]))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestParseIgnoresChunksAndWorkers(t *testing.T) {
	s := newSandbox(t)
	var lines strings.Builder
	var many []string
	for i := range 4000 {
		many = append(many, fmt.Sprintf("%0100d", i))
		fmt.Fprintf(&lines, "{\"text\":%q}\n", many[i])
	}
	parquet, err := os.ReadFile(filepath.Join(checkout, "formats/records/testdata/pandas.parquet"))
	if err != nil {
		t.Fatal(err)
	}
	s.write("data/a.jsonl.zst", zstdOf(t, lines.String()))
	s.write("data/b.jsonl", lines.String())
	s.write("data/c.tar.zst", zstdOf(t, tarOf(t, "x/one.md", "# One\n", "empty.txt", "", "two.csv", "Text;n\ntwo;2\n", "t.parquet", string(parquet))))
	s.write("data/d.parquet", string(parquet))
	rows := []string{"plain", "a \"quote\", a \\ and\na line", "", "é猫한😀\u2028\t;", "null", "NA"}
	want := slices.Concat(many, many, []string{"# One\n", "two"}, rows, rows)
	for workers, size := range map[int]int{1: 1 << 20, 2: 333, 8: 5000} {
		withChunkBytes(t, size)
		o := s.run(parseGraph("", fmt.Sprint("workers: ", workers)))
		if diff := cmp.Diff(want, o.texts("sink")); diff != "" {
			t.Fatalf("chunks of %d:\n%.1000s", size, diff)
		}
		if d := o.docs("sink")[8001]; d.File != "data/c.tar.zst/two.csv" || d.Line != 2 {
			t.Errorf("got %+v", d)
		}
		if last := o.items["sink"][len(o.items["sink"])-1].(Docs); last.part() != 3 || o.fact("parse", "empty_files") != int64(1) {
			t.Errorf("part %d, facts %v", last.part(), o.stats["parse"].Facts)
		}
	}
}

func TestParseSkipsAndLimits(t *testing.T) {
	s := newSandbox(t)
	s.write("data/a.jsonl", "{\"text\":\"x\\ud83dy\"}\n{\"text\":null}\n{\"text\":\"b\"}\n{\"id\":4}\n{\"text\":\"\\ud83d\"}\n")
	s.refuses(parseGraph("", ""), "data/a.jsonl line 2", "on_error")
	if got := s.run(parseGraph("", "limit: 1")).texts("sink"); !slices.Equal(got, []string{"x\uFFFDy"}) {
		t.Errorf("got %q", got)
	}
	for limit, want := range map[int][3]int64{2: {2, 1, 1}, 9: {3, 2, 2}} {
		o := s.run(parseGraph("", fmt.Sprint("on_error: skip, limit: ", limit)))
		got := []any{int64(len(o.texts("sink"))), o.fact("parse", "skipped"), o.fact("parse", "replaced_characters")}
		if !slices.Equal(got, []any{want[0], want[1], want[2]}) || len(o.notices) != 1 {
			t.Errorf("limit %d: got %v and %q, want %v", limit, got, o.notices, want)
		}
		kept, err := os.ReadFile("run/skipped/parse.jsonl")
		if err != nil || int64(bytes.Count(kept, []byte("\n"))) != want[1] || !bytes.Contains(kept, []byte(`line 2","reason":"field \"text\" is null`)) {
			t.Errorf("kept %s, %v", kept, err)
		}
	}
}

func TestParseDescribesItsDocuments(t *testing.T) {
	s := newSandbox(t)
	s.write("data/a.jsonl", `{"q":"Why?","a":" So.","n":3,"m":{"t":"x"},"chat":[{"from":"human","value":"Hi"}]}`)
	o := s.run(parseGraph("", "prompt: q, completion: a, columns: {n: int, m.t: string}"))
	if diff := cmp.Diff(Info{Content: Prompts, Columns: []Column{{"m.t", "string"}, {"n", "int"}}}, o.infos["sink"], cmp.AllowUnexported(Info{})) +
		cmp.Diff([]Doc{{Text: "Why? So.", Prompt: 4, Columns: []any{"x", int64(3)}, File: "data/a.jsonl", Line: 1}}, o.docs("sink")); diff != "" {
		t.Error(diff)
	}
	o = s.run(parseGraph("", "messages: chat, columns: [n]"))
	if d := o.docs("sink")[0]; o.infos["sink"].Content != Messages || d.Text != `[{"role":"user","content":"Hi"}]` || d.Columns[0] != "3" {
		t.Errorf("got %+v", d)
	}
	s.refuses(parseGraph("", "field: q, messages: chat, columns: [text]"), "keep one", "a column of its own")
	s.refuses(parseGraph("", "tokenizer: gpt2"), "no effect without ids")
	s.refuses(parseGraph("", "ids: n"), `"tokenizer" is missing`)
}

func TestParseReadsTokenIDs(t *testing.T) {
	s := newSandbox(t)
	s.write("tok/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
	s.write("data/a.jsonl", `{"input_ids":[2,5,3]}`)
	graph := parseGraph("", "ids: input_ids, tokenizer: tok")
	s.refuses(graph, "set tokenizer_class")
	s.write("tok/config.json", `{"model_type":"bert"}`)
	o := s.run(graph)
	if info := o.infos["sink"]; info.Content != Tokens || info.Tokenizer == nil || !slices.Equal(o.docs("sink")[0].IDs, []int32{2, 5, 3}) {
		t.Errorf("got %+v, %+v", info, o.docs("sink"))
	}
	s.write("data/b.jsonl", `{"input_ids":[6]}`)
	s.refuses(graph, "data/b.jsonl line 1", "has only 6")
}

func TestDecompressChoosesMembers(t *testing.T) {
	s := newSandbox(t)
	s.write("data/a.tar", tarOf(t, "README.md", "read me", "train/a.txt", "a", "test/b.txt", "b"))
	for globs, want := range map[string][]string{`"*.txt"`: {"a", "b"}, `["train/**", README.md]`: {"read me", "a"}} {
		if got := s.run(parseGraph("members: "+globs, "")).texts("sink"); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", globs, got)
		}
	}
	s.refuses(parseGraph(`members: "*.jsonl"`, ""), "data/a.tar: no member matches", `"train/a.txt"`)
	s.refuses(parseGraph(`members: "[a"`, ""), "not a valid glob")
	s.write("data/b.txt", "plain")
	s.refuses(parseGraph(`members: "*.txt"`, ""), "data/b.txt: this is not an archive")
}

func TestACutFileCommitsNoCache(t *testing.T) {
	s := newSandbox(t)
	whole := zstdOf(t, strings.Repeat("{\"text\":\"a\"}\n", 1000))
	s.write("data/a.jsonl.zst", whole[:len(whole)-4])
	s.refuses("fetch: {paths: [data]}\ndecompress: {in: fetch}\nparse: {in: decompress}\ncache: {in: parse, dir: out}\n", "data/a.jsonl.zst", "cut short")
	if _, err := os.Stat("out"); !os.IsNotExist(err) {
		t.Errorf("the cache's folder exists: %v", err)
	}
	s.refuses("fetch: {paths: [data]}\nparse: {in: fetch}\nsink: {in: parse}\n", "add a decompress stage")
}

func TestParseKnowsOfShardsBeforeItReads(t *testing.T) {
	s := newSandbox(t)
	s.write("data/a.bin", "\x89HDF\r\n\x1a\n....")
	s.refuses(parseGraph("", ""), "data/a.bin: this is an HDF5 file", "set parse.format to hdf5")
	s.refuses(parseGraph("", "next_sentence: true"), "no effect without HDF5")
	s.refuses(parseGraph("", "format: hdf5, field: a"), "parse.field", "no effect on HDF5")
	s.refuses(parseGraph("", "format: hdf5, next_sentence: true"), `"tokenizer" is missing`)
	s.refuses("fetch: {paths: data}\ncache: {in: fetch}\nparse: {in: cache, format: hdf5}\n", "set next_sentence")
}
