package stages

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/pipeline"
)

// withSmallShards gives a corpus of a few hundred documents several blocks and shards a file.
func withSmallShards(t *testing.T) {
	block, shard := blockBytes, cache.ShardBytes
	blockBytes, cache.ShardBytes = 2<<10, 6<<10
	t.Cleanup(func() { blockBytes, cache.ShardBytes = block, shard })
}

const corpusDocs = 120

// corpusFile has empty and repeated documents, and a column with gaps.
func corpusFile(seed uint64) string {
	r := rand.New(rand.NewPCG(seed, 0))
	words := strings.Fields("the of a cache shard token river naïve 猫 42 and then")
	var file strings.Builder
	for i := range corpusDocs {
		var text []string
		for range i % 7 * r.IntN(25) {
			text = append(text, words[r.IntN(len(words))])
		}
		if i%5 == 0 {
			fmt.Fprintf(&file, "{\"text\":%q}\n", strings.Join(text, " "))
		} else {
			fmt.Fprintf(&file, "{\"text\":%q,\"n\":%d}\n", strings.Join(text, " "), i)
		}
	}
	return file.String()
}

// newCacheSandbox has three files in data/, the last compressed, and a tokenizer in tok/.
func newCacheSandbox(t *testing.T, extra ...pipeline.Kind) *sandbox {
	withSmallShards(t)
	s := newSandbox(t, extra...)
	enc, _ := zstd.NewWriter(nil)
	s.write("data/a.jsonl", corpusFile(1))
	s.write("data/c.jsonl", corpusFile(2))
	s.write("data/e.jsonl.zst", string(enc.EncodeAll([]byte(corpusFile(3)), nil)))
	s.succeeds(os.CopyFS("tok", os.DirFS(filepath.Join(checkout, "formats/tokenizer/testdata/opt"))))
	return s
}

func (s *sandbox) succeeds(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// editInPlace keeps the file's size, inode and time of modification.
func (s *sandbox) editInPlace(path string, edit func(string) string) {
	s.Helper()
	stat, err := os.Stat(path)
	s.succeeds(err)
	old, _ := os.ReadFile(path)
	now := edit(string(old))
	if len(now) != len(old) || now == string(old) {
		s.Fatalf("the edit of %s must change it and keep its size", path)
	}
	s.write(path, now)
	s.succeeds(os.Chtimes(path, stat.ModTime(), stat.ModTime()))
}

// folderOf reads every file of a folder.
func (s *sandbox) folderOf(dir string) map[string]string {
	s.Helper()
	all := map[string]string{}
	s.succeeds(filepath.WalkDir(dir, func(path string, e os.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			all[strings.TrimPrefix(path, dir)] = string(data)
		}
		return err
	}))
	return all
}

// equalsFreshBuild compares the cache in out/ with the same graph's from nothing.
func (s *sandbox) equalsFreshBuild(graph string) {
	s.Helper()
	s.Setenv("FLOW_CACHE", s.TempDir())
	fresh := filepath.Join(s.TempDir(), "fresh")
	s.run(graph, "cache.dir="+fresh)
	if got, want := s.folderOf("out"), s.folderOf(fresh); !maps.Equal(got, want) {
		s.Errorf("the cache differs from a fresh build:\n%v\n%v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
	if left, _ := filepath.Glob(".*"); len(left) > 0 {
		s.Errorf("left behind: %v", left)
	}
}

func shardsIn(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.arrow"))
	return paths
}

var dataChain = []struct{ name, keys string }{
	{"fetch", "paths: data"}, {"decompress", ""}, {"parse", "columns: {n: int}, optional: n"}, {"filter", "max_length: 450"},
	{"dedup", ""}, {"tokenize", "tokenizer: tok"}, {"pack", "length: 48"},
}

// chainTo writes the data stages up to last, with the stage "cache" in out/ after the named one.
func chainTo(last, cached string, without ...string) (graph string) {
	in := ""
	for _, stage := range dataChain {
		if slices.Contains(without, stage.name) {
			continue
		}
		graph, in = graph+fmt.Sprintf("%s: {%s%s}\n", stage.name, in, stage.keys), "in: "+stage.name+", "
		if stage.name == cached {
			graph, in = graph+"cache: {"+in+"dir: out}\n", "in: cache, "
		}
		if stage.name == last {
			break
		}
	}
	return graph
}

// tokensGraph is cached file by file, and rowsGraph as a whole.
var tokensGraph, rowsGraph = chainTo("tokenize", "tokenize", "dedup", "filter"), chainTo("pack", "pack", "dedup", "filter")

func TestCacheAfterEachStage(t *testing.T) {
	for _, stage := range dataChain {
		t.Run(stage.name, func(t *testing.T) {
			s := newCacheSandbox(t)
			s.write("data/b.jsonl", "")
			s.write("data/d.jsonl", corpusFile(1))
			want := s.run(chainTo("pack", "") + "sink: {in: pack}").rows("sink")
			graph := chainTo("pack", stage.name) + "sink: {in: pack}"
			if stage.name == "pack" {
				graph = chainTo("pack", "pack") + "sink: {in: cache}"
			}
			for _, hit := range []bool{false, true} {
				o := s.run(graph)
				if !reflect.DeepEqual(o.rows("sink"), want) || len(want) < 100 {
					t.Errorf("hit %v: the rows differ from those without a cache", hit)
				}
				if o.fact("cache", "cached") != hit || o.stats["fetch"].Runs == hit || o.stats[stage.name].Finished == hit {
					t.Errorf("hit %v: %+v", hit, o.stats)
				}
			}
		})
	}
}

func TestCacheIsTheSameForAnyWorkersAndChunks(t *testing.T) {
	for _, last := range []string{"decompress", "parse", "tokenize", "pack"} {
		s := newCacheSandbox(t)
		var want map[string]string
		for _, c := range []struct{ workers, chunk int }{{1, 1 << 20}, {2, 1000}, {8, 601}, {8, 5000}} {
			withChunkBytes(t, c.chunk)
			graph := chainTo(last, last, "dedup")
			var sets []string
			for _, name := range []string{"fetch", "parse", "filter", "tokenize"} {
				if strings.Contains(graph, name+":") {
					sets = append(sets, fmt.Sprint(name, ".workers=", c.workers))
				}
			}
			s.run(graph, sets...)
			if got := s.folderOf("out"); want == nil {
				want = got
			} else if !maps.Equal(got, want) || len(shardsIn("out")) < 6 {
				t.Errorf("after %s: the cache differs with %+v", last, c)
			}
			s.succeeds(os.RemoveAll("out"))
		}
	}
}

func TestCacheRebuildsAfterAnEditInPlace(t *testing.T) {
	s := newCacheSandbox(t)
	s.run(tokensGraph)
	s.editInPlace("data/c.jsonl", func(old string) string { return strings.Replace(old, "river", "rover", 1) })
	o := s.run(tokensGraph)
	if why := fmt.Sprint(o.fact("cache", "why")); why != "[data/c.jsonl changed]" || o.stats["tokenize"].Records != corpusDocs {
		t.Errorf("%s; tokenized %d documents", why, o.stats["tokenize"].Records)
	}
	s.editInPlace("tok/merges.txt", func(old string) string {
		lines := strings.Split(old, "\n")
		lines[1], lines[2] = lines[2], lines[1]
		return strings.Join(lines, "\n")
	})
	o = s.run(tokensGraph)
	if why := fmt.Sprint(o.fact("cache", "why")); !strings.HasPrefix(why, "[tokenize tokenizer was") || o.stats["tokenize"].Records != 3*corpusDocs {
		t.Errorf("%s; tokenized %d documents", why, o.stats["tokenize"].Records)
	}
	s.equalsFreshBuild(tokensGraph)
}

func TestCacheHitsAfterAMove(t *testing.T) {
	s := newCacheSandbox(t)
	s.run(rowsGraph)
	s.run(rowsGraph, "cache.dir=null")
	home := filepath.Join(t.TempDir(), "moved")
	s.succeeds(os.Rename(os.Getenv("FLOW_CACHE"), home))
	t.Setenv("FLOW_CACHE", home)
	for _, dir := range []string{"out", "data", "tok"} {
		s.succeeds(os.Rename(dir, dir+"2"))
	}
	for _, dir := range []string{"out2", "null"} {
		if o := s.run(rowsGraph, "cache.dir="+dir, "fetch.paths=data2", "tokenize.tokenizer=tok2", "tokenize.workers=5"); o.stats["fetch"].Runs {
			t.Errorf("dir %s: %v", dir, o.fact("cache", "why"))
		}
	}
}

func TestCacheTokenizesOnlyAnAddedFile(t *testing.T) {
	for _, dir := range []string{"out", "null"} {
		s := newCacheSandbox(t)
		graph := chainTo("pack", "tokenize", "dedup", "filter") + "rows: {use: cache, in: pack}\nsink: {in: rows}"
		s.run(graph, "cache.dir="+dir)
		s.write("data/b.jsonl", corpusFile(4))
		o := s.run(graph, "cache.dir="+dir)
		if n := o.stats["tokenize"].Records; n != corpusDocs {
			t.Errorf("tokenized %d documents", n)
		}
		if want := s.run(chainTo("pack", "", "dedup", "filter") + "sink: {in: pack}"); !reflect.DeepEqual(o.rows("sink"), want.rows("sink")) {
			t.Error("the rows differ from those without a cache")
		}
		s.succeeds(os.Remove("data/a.jsonl"))
		if o = s.run(graph, "cache.dir="+dir); o.stats["fetch"].Records != 0 || o.fact("cache", "documents") != 3*corpusDocs {
			t.Errorf("after removing a file: %+v", o.stats)
		}
	}
}

// Each cache wants another file, and the first is a goal as well as an input.
func TestCachesInAChainAndOnBranchesKeepTheirOwnParts(t *testing.T) {
	s := newCacheSandbox(t)
	graph := chainTo("tokenize", "parse", "dedup", "filter") + `split: {in: tokenize, parts: {a: 0.5, b: 0.5}}
		a: {use: cache, in: split.a, dir: a}
		b: {use: cache, in: split.b, dir: b}`
	s.run(graph)
	want := s.folderOf("a")
	s.succeeds(os.Remove(shardsIn("a")[0]))
	g, err := pipeline.Load("graph.yaml", s.kinds)
	s.succeeds(err)
	run, err := g.Plan(t.Context(), pipeline.Options{Until: "cache"})
	s.succeeds(err)
	s.succeeds(run.Start(t.Context()))
	for _, stats := range run.Stats() {
		if stats.Name == "tokenize" && stats.Records != corpusDocs || stats.Name == "parse" && stats.Runs {
			t.Errorf("%+v", stats)
		}
	}
	if !maps.Equal(s.folderOf("a"), want) {
		t.Error("the repaired cache differs")
	}
}

func TestCacheWithoutInput(t *testing.T) {
	s := newCacheSandbox(t)
	want := s.run(chainTo("pack", "tokenize") + "sink: {in: pack}")
	s.succeeds(os.RemoveAll("data"))
	s.succeeds(os.RemoveAll("tok"))
	const graph = "cache: {dir: out}\npack: {in: cache, length: 48}\nsink: {in: pack}"
	if got := s.run(graph); !reflect.DeepEqual(got.rows("sink"), want.rows("sink")) {
		t.Error("the rows differ")
	}
	s.refuses("cache: {dir: nowhere}", "graph.yaml:2:16", "nowhere is not a flow cache")
	s.refuses("cache: {}", `give "in"`)
	s.refuses("cache: {dir: out}\ndecompress: {in: cache}", "takes file contents", "gives documents")
	s.editInPlace("out/tokenizer/tokenizer.json", func(old string) string { return strings.ReplaceAll(old, "<pad>", "<dap>") })
	s.refuses(graph, "out/tokenizer is not the tokenizer that made the cache")
}

func TestCacheCutsBatchesByBytes(t *testing.T) {
	s := newCacheSandbox(t)
	s.write("data/b.jsonl", strings.Repeat(`{"text":"`+strings.Repeat("x", 1500)+"\"}\n", 50)+strings.Repeat("{\"text\":\"\"}\n", 2000))
	s.run(chainTo("parse", "parse"))
	c, err := cache.Open("out")
	s.succeeds(err)
	for _, b := range c.Blocks() {
		if b.Bytes > int64(2*blockBytes) {
			t.Errorf("a batch of %d rows has %d bytes", b.Rows, b.Bytes)
		}
	}
}

func TestCacheDamageIsNamedAndRepaired(t *testing.T) {
	flip := func(old string) string {
		return old[:len(old)/2] + string([]byte{old[len(old)/2] ^ 1}) + old[len(old)/2+1:]
	}
	graph := tokensGraph + "sink: {in: cache}"
	for name, damage := range map[string]func(s *sandbox, shard string){
		"cut shard":     func(s *sandbox, shard string) { s.succeeds(os.Truncate(shard, 100)) },
		"missing shard": func(s *sandbox, shard string) { s.succeeds(os.Remove(shard)) },
		"flipped byte": func(s *sandbox, shard string) {
			s.editInPlace(shard, flip)
			s.refuses(graph, shard, "fails its checksum", "run the graph that built it again")
			s.refuses("cache: {dir: out}", shard, "damaged")
		},
		"manifest":          func(s *sandbox, _ string) { s.editInPlace("out/flow.json", flip) },
		"missing manifest":  func(s *sandbox, _ string) { s.succeeds(os.Remove("out/flow.json")) },
		"missing state":     func(s *sandbox, _ string) { s.succeeds(os.Remove("out/state.json")) },
		"missing tokenizer": func(s *sandbox, _ string) { s.succeeds(os.RemoveAll("out/tokenizer")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newCacheSandbox(t)
			s.run(graph)
			damage(s, shardsIn("out")[1])
			if o := s.run(graph); !strings.Contains(name, "manifest") && (o.stats["tokenize"].Records > corpusDocs || len(o.notices) != 1) {
				t.Errorf("tokenized %d documents; notices %q", o.stats["tokenize"].Records, o.notices)
			}
			s.equalsFreshBuild(graph)
		})
	}
}

func TestCacheOfANewerFormatIsRefused(t *testing.T) {
	s := newCacheSandbox(t)
	s.run(tokensGraph)
	s.editInPlace("out/flow.json", func(old string) string { return strings.Replace(old, `"format":1`, `"format":2`, 1) })
	before := s.folderOf("out")
	s.refuses(tokensGraph, "out/flow.json was written by a newer flow", "upgrade")
	s.refuses("cache: {dir: out}", "newer flow")
	if cache.Remove("out") == nil || !maps.Equal(before, s.folderOf("out")) {
		t.Error("the cache was changed")
	}
}

func TestCacheReplacesOnlyItsOwnFolder(t *testing.T) {
	s := newCacheSandbox(t)
	for _, name := range []string{"notes.txt", "flow.json", "state.json", "tokenizer/vocab.json", "data-00000-of-00001.arrow"} {
		s.write("out/"+name, "mine")
		s.refuses(tokensGraph, "cache.dir", "which flow did not write")
		s.succeeds(os.RemoveAll("out"))
	}
	s.write("out", "a file")
	s.refuses(tokensGraph, "cache.dir", "not a directory")
	s.succeeds(os.Remove("out"))

	s.succeeds(os.Mkdir("real", 0o777))
	s.succeeds(os.Symlink("real", "out"))
	s.run(tokensGraph)
	s.run(rowsGraph)
	if stat, _ := os.Lstat("out"); stat.Mode()&os.ModeSymlink == 0 || len(shardsIn("real")) == 0 {
		t.Error("the link was replaced, not its folder")
	}
	s.write("out/notes.txt", "mine")
	s.run(rowsGraph)
	s.refuses(tokensGraph, `holds "notes.txt"`)

	s.refuses(tokensGraph+"other: {use: cache, in: parse, dir: ./out/}", "other.dir", "cache uses the folder out")
	s.refuses(tokensGraph+"other: {use: cache, in: parse, dir: out/text}", "none inside another")
	inside := strings.Replace(chainTo("fetch", "fetch"), "dir: out", "dir: data/out", 1)
	s.run(inside)
	s.refuses(inside, "lies in the cache's folder")
}

func TestCacheOfNothingLeavesNothing(t *testing.T) {
	s := newCacheSandbox(t)
	s.refuses(strings.Replace(chainTo("filter", "filter"), "max_length: 450", "min_length: 9999", 1), "no data: filter gave no documents")
	if left, _ := filepath.Glob("*out*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// greetings is a source that says nothing of its parts or its content.
type greetings struct{ Out pipeline.Out[Docs] }

func (g *greetings) Run(ctx context.Context, _ *pipeline.Env) error {
	return g.Out.Send(ctx, Docs{Items: []Doc{{Text: "hello"}, {}}})
}

func TestCacheAfterACustomSource(t *testing.T) {
	s := newSandbox(t, pipeline.Define("greetings", greetings{}))
	for _, hit := range []bool{false, true} {
		o := s.run("greetings: {}\ncache: {in: greetings}\nsink: {in: cache}")
		if !slices.Equal(o.texts("sink"), []string{"hello", ""}) || o.stats["greetings"].Runs == hit {
			t.Errorf("hit %v: got %q", hit, o.texts("sink"))
		}
	}
}
