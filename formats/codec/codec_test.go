package codec

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
)

var streams = []string{"a.jsonl.zst", "a.jsonl.gz", "a.jsonl.xz", "a.jsonl.bz2"}

func text() string {
	var b strings.Builder
	for i := range 60 {
		fmt.Fprintf(&b, "{\"text\":\"line %d\"}\n", i)
	}
	return b.String()
}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// list returns each file's name and content, in turn.
func list(name string, data []byte, opt Options) (got []string, err error) {
	err = Walk(File{Name: name, Data: iotest.HalfReader(bytes.NewReader(data))}, opt, func(f File) error {
		content, err := io.ReadAll(f.Data)
		got = append(got, f.Name, string(content))
		return err
	})
	return got, err
}

func expect(t *testing.T, name string, data []byte, opt Options, want ...string) {
	t.Helper()
	got, err := list(name, data, opt)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%s: %v\n%s", name, err, diff)
	}
}

func gzipped(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

func plainTar(t testing.TB) []byte {
	r, err := gzip.NewReader(bytes.NewReader(fixture(t, "a.tar.gz")))
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryFrameAndMemberIsRead(t *testing.T) {
	for _, name := range append(streams, "long.jsonl.zst") {
		data := fixture(t, name)
		expect(t, "misnamed.txt", data, Options{}, "misnamed.txt", text())
		expect(t, name, slices.Concat(data, data), Options{}, name, text()+text())
	}
	skippable, frame := []byte("\x5a\x2a\x4d\x18\x03\x00\x00\x00abc"), fixture(t, "a.jsonl.zst")
	expect(t, "a", slices.Concat(skippable, frame, skippable, frame, skippable), Options{}, "a", text()+text())
	expect(t, "a", append(fixture(t, "a.jsonl.gz"), 0, 0, 0), Options{}, "a", text())
	expect(t, "a.gz", gzipped(nil), Options{}, "a.gz", "")
	expect(t, "a.gz", gzipped(frame), Options{}, "a.gz", text())
}

func TestPlainFilesPass(t *testing.T) {
	for name, content := range map[string]string{
		"a.txt": "BZh9 is text", "empty.jsonl": "", "a.html": "<html>", "a.md": "<!-- x -->", "a.html.gz": "<html>", "served.jsonl.gz": text(),
	} {
		expect(t, name, []byte(content), Options{}, name, content)
	}
}

func TestArchives(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	members := func(in string) []string {
		return []string{in + "/b.txt", "bee", in + "/dir/a.jsonl.gz", text(), in + "/up.txt", "up"}
	}
	for _, name := range []string{"a.tar.gz", "a.tar.xz", "a.tar.bz2"} {
		var left []string
		expect(t, name, fixture(t, name), Options{LeftOut: func(_, why string) { left = append(left, why) }}, members(name)...)
		if want := []string{"macOS metadata", "link or device"}; !slices.Equal(left, want) {
			t.Errorf("left out: %q", left)
		}
	}
	expect(t, "a", bytes.Repeat(plainTar(t), 2), Options{}, slices.Repeat(members("a"), 2)...)
	expect(t, "a.zip", fixture(t, "a.zip"), Options{},
		slices.Concat([]string{"a.zip/dir/a.jsonl", text()}, members("a.zip/in.tgz"), []string{"a.zip/z.txt", "zed"})...)
	expect(t, "a.zip", fixture(t, "a.zip"), Options{Keep: func(m string) bool { return m == "in.tgz/b.txt" }}, "a.zip/in.tgz/b.txt", "bee")
	if left, err := os.ReadDir(filepath.Join(os.Getenv("FLOW_CACHE"), "tmp")); err != nil || len(left) > 0 {
		t.Errorf("the spool left %v, %v", left, err)
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	check := func(name string, data []byte, from, to int) {
		for n := from; n < to; n++ {
			if _, err := list(name, data[:n], Options{}); err == nil || !strings.HasPrefix(err.Error(), name) {
				t.Errorf("%s cut to %d of %d bytes: %v", name, n, len(data), err)
			}
		}
	}
	for _, name := range append(streams, "a.tar.gz", "a.zip") {
		data := fixture(t, name)
		check(name, data, 0, len(data))
		if name != "a.zip" {
			check(name, slices.Concat(data, data), len(data)+1, len(data)+20)
		}
	}
	data := plainTar(t)
	check("a.tar", data, 1, len(bytes.TrimRight(data, "\x00"))+tarBlock)
}

func TestRefusals(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	flipped := fixture(t, "a.jsonl.zst")
	flipped[len(flipped)-1]++
	nested := []byte("x")
	for range maxLayers + 1 {
		nested = gzipped(nested)
	}
	var office bytes.Buffer
	w := zip.NewWriter(&office)
	_, _ = w.Create("[Content_Types].xml")
	_ = w.Close()
	for want, data := range map[string][]byte{
		"Git LFS pointer":      []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
		"an HTML page":         []byte("\n<!DOCTYPE html><title>404</title>"),
		"an XML document":      []byte(`<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>`),
		"lz4 data":             []byte("\x04\x22\x4d\x18...."),
		"zstd data is damaged": flipped,
		"gzip data is damaged": append(fixture(t, "a.jsonl.gz"), "and some trailing words"...),
		"limit of 2 GiB":       []byte("\x28\xb5\x2f\xfd\x00\xb0\x01\x00\x00"),
		"more than 8 layers":   nested,
		"export it as CSV":     office.Bytes(),
	} {
		if _, err := list("x.jsonl.zst", data, Options{}); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "x.jsonl.zst: ") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestExpansionLimit(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	bomb := bytes.Repeat(encoder.EncodeAll(make([]byte, 8<<20), nil), 50)
	walk := func(limit int64) error {
		return Walk(File{Name: "bomb.zst", Data: bytes.NewReader(bomb)}, Options{MaxExpansion: limit}, func(File) error { return nil })
	}
	if err := walk(0); err == nil || !strings.Contains(err.Error(), "max_expansion") {
		t.Errorf("got %v", err)
	}
	if err := walk(1e6); err != nil {
		t.Error(err)
	}
}

func TestAFailedReadIsNotCalledDamage(t *testing.T) {
	failure := errors.New("the disk failed")
	for _, name := range append(streams, "a.tar.gz") {
		data := bytes.Repeat(fixture(t, name), 8)
		r := io.MultiReader(bytes.NewReader(data[:len(data)-20]), iotest.ErrReader(failure))
		if err := Walk(File{Name: name, Data: r}, Options{}, func(File) error { return nil }); !errors.Is(err, failure) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzWalk(f *testing.F) {
	f.Setenv("FLOW_CACHE", f.TempDir())
	for _, name := range append(streams, "a.tar.gz", "a.zip") {
		f.Add(fixture(f, name))
	}
	f.Add(plainTar(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		err := Walk(File{Name: "in", Data: bytes.NewReader(data)}, Options{}, func(f File) error {
			if slices.Contains(strings.Split(f.Name, "/"), "..") {
				t.Errorf("member %q points outside", f.Name)
			}
			return nil
		})
		if err != nil && !strings.HasPrefix(err.Error(), "in") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
