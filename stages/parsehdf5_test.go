//go:build reference

package stages

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// maskedShard has h5py write a shard, and returns the examples that went into it.
func maskedShard(s *sandbox, name, layout string) (docs []Doc) {
	s.write(name, "")
	out, err := exec.CommandContext(s.Context(), cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3"),
		filepath.Join(checkout, "formats/hdf5/testdata/make.py"), name, layout).Output()
	if err != nil {
		s.Fatal(err)
	}
	for line := range bytes.Lines(out) {
		d := Doc{File: name, Line: len(docs) + 1}
		if err := json.Unmarshal(line, &d); err != nil {
			s.Fatal(err)
		}
		if layout != "nvidia" {
			d.Segments = nil
		}
		docs = append(docs, d)
	}
	return docs
}

func TestParseReadsMaskedShards(t *testing.T) {
	s := newSandbox(t)
	withChunkBytes(t, 1000)
	vocabulary := "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
	for i := 5; i < 100; i++ {
		vocabulary += fmt.Sprintln(i)
	}
	s.write("tok/vocab.txt", vocabulary)
	s.write("tok/config.json", `{"model_type":"bert"}`)
	s.write("small/vocab.txt", strings.TrimSuffix(vocabulary, "99\n"))
	s.write("small/config.json", `{"model_type":"bert"}`)
	graph := parseGraph("", "tokenizer: tok")
	check := func(o *outcome, want []Doc, paired bool) {
		t.Helper()
		info := o.infos["sink"]
		if !reflect.DeepEqual(o.docs("sink"), want) || info.Content != Tokens || !info.Labelled || !info.Ended || info.Paired != paired || info.Tokenizer == nil {
			t.Errorf("got %+v and %d documents, want %d", info, len(o.docs("sink")), len(want))
		}
	}
	want := maskedShard(s, "data/a.h5", "colossalai")
	check(s.run(graph), want, false)
	want = maskedShard(s, "data/a.h5", "nvidia")
	check(s.run(graph), want, true)
	check(s.run(graph, "parse.limit=7"), want[:7], true)

	s.refuses(parseGraph("", "tokenizer: small"), "data/a.h5 row ", "has only 99")
	o := s.run(parseGraph("", "tokenizer: small, on_error: skip"))
	kept, err := os.ReadFile("run/skipped/parse.jsonl")
	if n := bytes.Count(kept, []byte("\n")); err != nil || n == 0 || n+len(o.docs("sink")) != len(want) {
		t.Errorf("%d skipped and %d read, %v", n, len(o.docs("sink")), err)
	}

	maskedShard(s, "data/b.hdf5", "colossalai")
	s.refuses(graph, "data/b.hdf5: only some shards", "next_sentence")
	if o := s.run(graph, "parse.next_sentence=false"); len(o.docs("sink")) != 128 || o.infos["sink"].Paired || o.fact("parse", "segments_left_out") != int64(64) {
		t.Errorf("%d documents, %v", len(o.docs("sink")), o.stats["parse"].Facts)
	}

	shard, err := os.ReadFile("data/a.h5")
	if err != nil {
		t.Fatal(err)
	}
	s.write("packed.tar.zst", zstdOf(t, tarOf(t, "README", "read me", "a", string(shard))))
	for i := range want {
		want[i].File = "packed.tar.zst/a"
	}
	check(s.run(parseGraph("members: a", "tokenizer: tok, format: hdf5"), "fetch.paths=packed.tar.zst"), want, true)
}
