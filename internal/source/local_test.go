package source

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	"github.com/flow/flow/internal/download"
)

func TestMain(m *testing.M) {
	download.Backoff = time.Millisecond
	os.Exit(m.Run())
}

// place is a working folder and a cache of a test's own.
type place struct {
	*testing.T
	mu      sync.Mutex
	notices []string
	hashed  int64
}

func newPlace(t *testing.T, files ...string) *place {
	t.Chdir(t.TempDir())
	t.Setenv("FLOW_CACHE", t.TempDir())
	p := &place{T: t}
	for _, name := range files {
		p.write(name, name)
	}
	return p
}

func (p *place) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *place) write(name, text string) {
	p.Helper()
	p.must(os.MkdirAll(filepath.Dir(name), 0o777))
	p.must(os.WriteFile(name, []byte(text), 0o666))
}

func at(mirrors ...string) Entry { return Entry{Mirrors: mirrors} }

func summed(content string, mirrors ...string) Entry {
	return Entry{mirrors, fmt.Sprintf("%X", sha256.Sum256([]byte(content)))}
}

func (p *place) try(entries ...Entry) ([]*File, error) {
	p.notices, p.hashed = nil, 0
	return List(p.Context(), entries, Options{
		Notice:   func(text string) { p.mu.Lock(); p.notices = append(p.notices, text); p.mu.Unlock() },
		Progress: func(_ string, done, _ int64) { p.mu.Lock(); p.hashed = max(p.hashed, done); p.mu.Unlock() },
	})
}

func (p *place) list(entries ...Entry) []*File {
	p.Helper()
	files, err := p.try(entries...)
	p.must(err)
	return files
}

func (p *place) read(f *File) (string, error) {
	path, err := f.Path(p.Context(), nil)
	if err != nil {
		return "", err
	}
	var text []byte
	err = f.Read(path, 3, func(data []byte, _ bool) error {
		text = append(text, data...)
		return nil
	})
	return string(text), err
}

// reads checks the contents of the entry's files, joined by spaces, and returns the files.
func (p *place) reads(want string, entries ...Entry) []*File {
	p.Helper()
	files := p.list(entries...)
	var texts []string
	for _, f := range files {
		text, err := p.read(f)
		p.must(err)
		texts = append(texts, text)
	}
	if got := strings.Join(texts, " "); got != want {
		p.Errorf("%v: read %q, want %q", entries, got, want)
	}
	return files
}

func (p *place) failed(err error, pieces ...string) {
	p.Helper()
	for _, piece := range pieces {
		if err == nil || !strings.Contains(err.Error(), piece) || strings.Contains(err.Error(), "hunter2") {
			p.Errorf("got error %v, want one with %q", err, piece)
		}
	}
}

// refuses checks that listing, or else reading, fails with a message that has the pieces.
func (p *place) refuses(e Entry, pieces ...string) {
	p.Helper()
	files, err := p.try(e)
	if err == nil {
		_, err = p.read(files[0])
	}
	p.failed(err, pieces...)
}

func (p *place) told(piece string) {
	p.Helper()
	if !strings.Contains(strings.Join(p.notices, "\n"), piece) {
		p.Errorf("got notices %q, want one with %q", p.notices, piece)
	}
}

func TestOrderAndPatterns(t *testing.T) {
	p := newPlace(t, "d/b.txt", "d/a/z.txt", "d/a.txt", "d/B.md", "d/.hidden.txt", "d/.git/x.txt", "odd[1].txt", "e/x.txt")
	p.must(os.Symlink("..", "e/up"))
	p.must(os.Symlink("../d/a", "e/linked"))
	for location, want := range map[string]string{
		"d":                 "d/B.md d/a.txt d/a/z.txt d/b.txt",
		"./d/*.txt":         "d/a.txt d/b.txt",
		"d/**/*.txt":        "d/a.txt d/a/z.txt d/b.txt",
		"d/*.{md,txt}":      "d/B.md d/a.txt d/b.txt",
		"d/a*":              "d/a.txt d/a/z.txt",
		"{d/a,e}/?.txt":     "d/a/z.txt e/x.txt",
		"d/.*.txt":          "d/.hidden.txt",
		"d/{.git,a}/*":      "d/.git/x.txt d/a/z.txt",
		"d/.git":            "d/.git/x.txt",
		"odd[1].txt":        "odd[1].txt",
		`odd\[*`:            "odd[1].txt",
		"e/l*/*":            "d/a/z.txt",
		"**/x.txt":          "e/x.txt",
		"e/linked/../b.txt": "d/b.txt",
	} {
		p.reads(want, at(location))
	}
	p.reads("e/x.txt d/b.txt d/a.txt", at("missing", "e/x.txt", "d"), at("d/b.txt"), at("./d/*.txt"))
	p.told("read once: 1, the first being ./d/b.txt")
}

func TestWalkNeverSkipsAMatch(t *testing.T) {
	steps := func(choices ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(choices), 1, 4), func(s []string) string { return strings.Join(s, "/") })
	}
	rapid.Check(t, func(t *rapid.T) {
		glob := steps("a", "b", "*", "**", "?", "[ab]", "{a,b/a}", "a*").Draw(t, "glob")
		name := steps("a", "b", "ab").Draw(t, "name")
		p := pattern(glob)
		if doublestar.MatchUnvalidated(glob, name) && !p.matches(name) {
			t.Fatal("no match")
		}
		for folder := filepath.Dir(name); p.matches(name) && folder != "."; folder = filepath.Dir(folder) {
			if !p.enters(folder) {
				t.Fatalf("does not enter %s", folder)
			}
		}
	})
}

func TestNothingToRead(t *testing.T) {
	p := newPlace(t, "data/a.jsonl", "data/b.jsonl", "empty/.keep", "links/a")
	p.must(os.Symlink("gone", "links/b"))
	p.must(syscall.Mkfifo("pipe", 0o666))
	p.refuses(at("data/a.jsnol"), "does not exist", `did you mean "a.jsonl"`)
	p.refuses(at("dtaa/*.jsonl"), "the folder dtaa does not exist", `did you mean "data"`)
	p.refuses(at("data/*.zst"), "no file matches data/*.zst", `"a.jsonl"`)
	p.refuses(at("data/[a"), "not closed")
	p.refuses(at("empty"), "has no files")
	p.refuses(at("links"), "links/b is a broken link")
	p.refuses(at("links/b"), "broken link to gone")
	p.refuses(at("pipe"), "is a pipe")
	p.refuses(at("x", "y"), "none of the 2 mirrors", "x does not exist", "y does not exist")
	p.refuses(at(""), "empty")
	p.refuses(at("ftp://me:hunter2@host/x"), `unknown scheme "ftp"`)
	p.refuses(at("s3://me:hunter2@bucket/x"), "takes no host or credentials")
	p.refuses(at("hf://org/name"), "hf://datasets/OWNER/NAME")
	p.refuses(at("https://host/*.gz"), "cannot expand a wildcard")
	p.refuses(summed("x", "data"), "names 2 files")
	p.refuses(summed("x", "data/a.jsonl"), "data/a.jsonl has sha256")
	p.refuses(Entry{[]string{"data"}, "abc"}, "64 hexadecimal")
}

func TestSavedDataset(t *testing.T) {
	p := newPlace(t, "d/train/1.arrow", "d/train/0.arrow", "d/train/cache-x.arrow", "d/train/dataset_info.json", "app/a")
	p.write("d/dataset_dict.json", `{"splits": ["train"]}`)
	p.write("d/train/state.json", `{"_data_files": [{"filename": "1.arrow"}, {"filename": "0.arrow"}]}`)
	p.reads("d/train/1.arrow d/train/0.arrow", at("d/train"))
	p.refuses(at("d"), "d/train")
	p.write("d/train/state.json", `{"_data_files": [{"filename": "../../app/a"}]}`)
	p.refuses(at("d/train"), "not a file of that folder")
	p.write("d/train/state.json", `{"_data_f`)
	p.refuses(at("d/train"), "damaged")
	p.write("app/state.json", "{}")
	p.reads("app/a {}", at("app"))
}

// editUnseen changes a file and keeps its size, mtime and inode.
func (p *place) editUnseen(name, text string) {
	info, err := os.Stat(name)
	p.must(err)
	p.write(name, text)
	p.must(os.Chtimes(name, time.Time{}, info.ModTime()))
}

func TestIndex(t *testing.T) {
	p := newPlace(t)
	defer func(old time.Duration) { settle = old }(settle)
	settle = time.Hour
	p.write("a", "one")
	before := p.list(at("a"))[0].Fingerprint
	if p.list(at("a")); p.hashed != 3 {
		t.Error("trusted the stamp of a file that had only just changed")
	}
	settle = 30 * time.Millisecond
	time.Sleep(2 * settle)
	p.list(at("a"))
	if f := p.list(at("a"))[0]; p.hashed != 0 || f.Fingerprint != before {
		t.Errorf("hashed %d bytes of an unchanged file, to %s", p.hashed, f.Fingerprint)
	}
	p.reads("one", summed("one", "a"))

	p.editUnseen("a", "two")
	if p.list(at("a"))[0].Fingerprint == before {
		t.Error("missed an edit with the same size and mtime")
	}
	p.write("moved/b", "one")
	if p.list(at("moved"))[0].Fingerprint != before {
		t.Error("the same content has another fingerprint elsewhere")
	}

	records, _ := filepath.Glob(filepath.Join(os.Getenv("FLOW_CACHE"), "stat", "*"))
	for _, record := range records {
		p.write(record, `{"format": 1, "files": {"a`)
	}
	p.reads("two", at("a"))
	for _, record := range records {
		p.write(record, `{"format": 2}`)
	}
	p.refuses(at("a"), "newer flow")
}

func TestChangeAfterListing(t *testing.T) {
	p := newPlace(t, "edited", "grown", "gone", "touched")
	files := p.list(at("edited"), at("grown"), at("gone"), at("touched"))
	p.editUnseen("edited", "EDITED")
	p.write("grown", "grown more")
	p.must(os.Remove("gone"))
	p.write("touched", "touched")
	for i, want := range []string{"edited changed", "grown changed", "gone was removed"} {
		path, _ := files[i].Path(t.Context(), nil)
		p.failed(files[i].Read(path, 2, func(_ []byte, last bool) error {
			if last {
				t.Error("a changed file was passed on whole")
			}
			return nil
		}), want)
	}
	_, err := p.read(files[3])
	p.must(err)
}

func TestListFile(t *testing.T) {
	p := newPlace(t, "d/a b.txt", "d/c.txt", "e/1.txt", "e/2.txt")
	text := fmt.Sprintf("# shards\r\nc.txt\r\n\r\n%x *a b.txt\r\n../e/*.txt", sha256.Sum256([]byte("d/a b.txt")))
	wide := "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		p.write("d/list", saved)
		entries, err := ReadList(t.Context(), "d/list", Options{})
		p.must(err)
		if files := p.reads("d/c.txt d/a b.txt e/1.txt e/2.txt", entries...); !strings.HasPrefix(files[1].Fingerprint, "sha256:") {
			t.Error("the checksum was dropped")
		}
	}
	for text, piece := range map[string]string{"# none\n": "lists no files", "a\nftp://x": "d/list line 2", `{"text":"a"}`: "is JSON", "\x28\xb5\x2f\xfd\x00": "not plain text"} {
		p.write("d/list", text)
		_, err := ReadList(t.Context(), "d/list", Options{})
		p.failed(err, piece)
	}
}

func FuzzRemoteListNamesNoLocalFile(f *testing.F) {
	for _, seed := range []string{"a.gz\n/etc/passwd\n~/x", "file:///etc/passwd", "file:x", "//other/x", "../../../x", "%zz"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, location := range []string{"https://host/d/list", "s3://bucket/d/list", "hf://datasets/o/n@refs/pr/1/list"} {
			entries, _ := parseList("list", location, text)
			if slices.ContainsFunc(entries, func(e Entry) bool { r, _ := parse(e.Mirrors[0]); return r == nil }) {
				t.Errorf("%s gave %v", location, entries)
			}
		}
	})
}
