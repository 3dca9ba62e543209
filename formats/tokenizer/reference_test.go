//go:build reference

package tokenizer

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/flow/flow/internal/chat/published"
)

var realNames = []string{
	"gpt2", "opt", "roberta", "bert-uncased", "bert-cased", "bert-multilingual", "xlm-roberta",
	"smollm2", "llama2", "llama3", "qwen3", "gemma",
}

var addedInTests = []string{"Flowword", "naïve", "the", "<think>"}

func loadReal(t testing.TB, name string, add ...string) (*Tokenizer, string) {
	folder := published.Folder(t, name, Files)
	return load(t, folder, add...), folder
}

// TestPublished compares real tokenizers with the reference. With FLOW_TEST_CORPUS set it takes
// 100,000 random strings and every character, which is minutes of the reference's time.
func TestPublished(t *testing.T) {
	o := startOracle(t)
	texts := slices.Concat(fixtureTexts(t), randomTexts(1, 3000))
	for _, name := range append(slices.Clone(realNames), "gemma3", "qwen2_5") {
		t.Run(name, func(t *testing.T) {
			tok, folder := loadReal(t, name)
			enc := tok.NewEncoder()
			o.compare(t, tok, enc, question{Folder: folder, Texts: texts})
			o.compareDecoding(t, tok, question{Folder: folder, Texts: randomTexts(2, 300)})
			if os.Getenv("FLOW_TEST_CORPUS") != "" {
				o.compare(t, tok, enc, question{Folder: folder, Texts: randomTexts(3, 100_000)})
				o.compare(t, tok, enc, question{Folder: folder, Texts: everyCharacter()})
			}
		})
	}
}

// TestSavedForReference checks that the reference adds tokens as we do, and reads what we save.
func TestSavedForReference(t *testing.T) {
	o := startOracle(t)
	texts := slices.Concat(fixtureTexts(t), randomTexts(4, 1000))
	check := func(t *testing.T, folder string, add []string) {
		tok, saved := load(t, folder, add...), t.TempDir()
		must(t, tok.Save(saved))
		o.compare(t, tok, tok.NewEncoder(), question{Folder: folder, Add: add, Texts: texts})
		o.compare(t, tok, tok.NewEncoder(), question{Folder: saved, Texts: texts})
		if got := o.ask(t, question{Want: "template", Folder: saved, Texts: []string{""}})[0]; got != tok.ChatTemplate() {
			t.Errorf("the saved chat template is %q, want %q", got, tok.ChatTemplate())
		}
	}
	for _, name := range []string{"opt", "bert-uncased", "xlm-roberta", "smollm2", "llama2", "llama3", "qwen3", "gemma"} {
		t.Run(name, func(t *testing.T) { check(t, published.Folder(t, name, Files), addedInTests) })
	}
	for _, c := range readCases(t) {
		t.Run(c.Name, func(t *testing.T) { check(t, c.folder(t), c.Add) })
	}
}

func TestPairsAreTruncatedAsInTheReference(t *testing.T) {
	o, texts := startOracle(t), slices.DeleteFunc(randomTexts(6, 1000), func(text string) bool { return text == "" })[:800]
	for _, name := range []string{"bert-uncased", "roberta", "xlm-roberta"} {
		tok, folder := loadReal(t, name)
		enc := tok.NewEncoder()
		for _, length := range []int{15, 32} {
			pairer, err := tok.Pairer(length)
			must(t, err)
			for i, want := range o.askAfresh(t, question{Want: "pairs", Folder: folder, Texts: texts, Length: length}) {
				ids, types := pairer.Join(enc.AppendBare(nil, texts[2*i]), enc.AppendBare(nil, texts[2*i+1]))
				if got := spell(append(ids, types...)); got != want {
					t.Fatalf("%s, %+q\n got %s\nwant %s", name, texts[2*i:2*i+2], got, want)
				}
			}
		}
	}
}

// TestCorpus compares every document of the .jsonl.zst files that FLOW_TEST_CORPUS matches, or else
// the checkout's own files. The reference's answers are kept, so a stopped run goes on.
func TestCorpus(t *testing.T) {
	o := startOracle(t)
	type subject struct {
		tok    *Tokenizer
		enc    *Encoder
		folder string
	}
	var subjects []subject
	for _, name := range realNames {
		// As subtests, so that -run can choose among them.
		t.Run(name, func(t *testing.T) {
			tok, folder := loadReal(t, name)
			subjects = append(subjects, subject{tok, tok.NewEncoder(), folder})
		})
	}
	documents, bytes := 0, 0
	for texts := range corpus(t) {
		for _, s := range subjects {
			o.compare(t, s.tok, s.enc, question{Folder: s.folder, Texts: texts, NoOffsets: true})
		}
		documents, bytes = documents+len(texts), bytes+len(strings.Join(texts, ""))
		t.Logf("%d documents, %d MB compared for %d tokenizers", documents, bytes/1e6, len(subjects))
	}
}

// corpus yields documents in groups of a few megabytes.
func corpus(t testing.TB) iter.Seq[[]string] {
	glob := os.Getenv("FLOW_TEST_CORPUS")
	if glob == "" {
		return slices.Values([][]string{ownFiles(t)})
	}
	paths, err := filepath.Glob(glob)
	if err != nil || paths == nil {
		t.Fatalf("FLOW_TEST_CORPUS=%s matches no file", glob)
	}
	return func(yield func([]string) bool) {
		for _, path := range paths {
			texts, start, size := readDocuments(t, path), 0, 0
			for i, text := range texts {
				if size += len(text); size > 4<<20 || i == len(texts)-1 {
					if !yield(texts[start : i+1]) {
						return
					}
					start, size = i+1, 0
				}
			}
		}
	}
}

func readDocuments(t testing.TB, path string) (texts []string) {
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	z, err := zstd.NewReader(f)
	must(t, err)
	defer z.Close()
	for lines := json.NewDecoder(z); ; {
		var record struct{ Text string }
		err := lines.Decode(&record)
		if errors.Is(err, io.EOF) {
			return texts
		}
		must(t, err)
		texts = append(texts, record.Text)
	}
}

// ownFiles returns this package's source, and the text that the tiny tokenizers learn from.
func ownFiles(t testing.TB) (texts []string) {
	must(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err != nil || ext != ".go" && ext != ".py" && filepath.Base(path) != "prose.txt" {
			return err
		}
		data, err := os.ReadFile(path)
		texts = append(texts, string(data))
		return err
	}))
	return texts
}

// BenchmarkCold encodes the whole corpus on one core, with a new encoder each time.
func BenchmarkCold(b *testing.B) {
	texts := slices.Concat(slices.Collect(corpus(b))...)
	for _, name := range realNames {
		b.Run(name, func(b *testing.B) {
			tok, _ := loadReal(b, name)
			size := 0
			for _, text := range texts {
				size += len(text)
			}
			b.SetBytes(int64(size))
			var ids []int32
			for b.Loop() {
				enc := tok.NewEncoder()
				for _, text := range texts {
					ids = enc.Append(ids[:0], text)
				}
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, name := range realNames {
		b.Run(name, func(b *testing.B) {
			folder := published.Folder(b, name, Files)
			b.ReportAllocs()
			for b.Loop() {
				load(b, folder)
			}
		})
	}
}
