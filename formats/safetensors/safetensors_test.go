package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

type stored struct {
	DType string
	Shape []int64
	Data  string
}

func readAll(t rapid.TB, path string) (map[string]stored, map[string]string) {
	r, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	all := map[string]stored{}
	for _, tensor := range r.Tensors() {
		section, err := r.Data(tensor.Name)
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(section)
		if err != nil {
			t.Fatal(err)
		}
		all[tensor.Name] = stored{tensor.DType, tensor.Shape, string(data)}
	}
	return all, r.Metadata()
}

func TestReadsTheReferenceLibrarysFile(t *testing.T) {
	got, metadata := readAll(t, "testdata/reference.safetensors")
	want := map[string]stored{
		"matrix": {"F32", []int64{2, 2}, "\x00\x00\x80\x3f\x00\x00\x00\xc0\x00\x00\x00\x3f\x00\x00\x80\x40"},
		"half":   {"BF16", []int64{2}, "\x80\x3f\x00\xc0"},
		"scalar": {"I64", []int64{}, "\x07\x00\x00\x00\x00\x00\x00\x00"},
		"empty":  {"F32", []int64{0, 3}, ""},
	}
	if diff := cmp.Diff(want, got); diff != "" || metadata["format"] != "pt" {
		t.Fatal(diff, metadata)
	}
}

func TestRoundTrip(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.safetensors")
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]stored{}
		var tensors []Tensor
		var data, file bytes.Buffer
		for i := range rapid.IntRange(0, 5).Draw(t, "count") {
			tensor := Tensor{
				Name:  fmt.Sprint(rapid.String().Draw(t, "name"), i),
				DType: rapid.SampledFrom([]string{"F32", "BF16", "I8", "I64"}).Draw(t, "dtype"),
				Shape: rapid.SliceOfN(rapid.Int64Range(0, 3), 0, 3).Draw(t, "shape"),
			}
			n, _ := tensor.bytes()
			content := rapid.SliceOfN(rapid.Byte(), int(n), int(n)).Draw(t, "data")
			data.Write(content)
			tensors = append(tensors, tensor)
			want[tensor.Name] = stored{tensor.DType, tensor.Shape, string(content)}
		}
		w, err := NewWriter(&file, tensors, nil)
		if err != nil {
			t.Fatal(err)
		}
		if data.Len() > 0 && w.Close() == nil {
			t.Fatal("Close accepted a file with no data")
		}
		if _, err := w.Write(data.Bytes()); err != nil || w.Close() != nil {
			t.Fatal(err, w.Close())
		}
		if _, err := w.Write([]byte{0}); err == nil {
			t.Fatal("Write accepted a byte too many")
		}
		if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		got, _ := readAll(t, path)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func file(header string, dataBytes int) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("x", dataBytes)
}

func f32(name, shape, offsets string) string {
	return fmt.Sprintf(`%q:{"dtype":"F32","shape":[%s],"data_offsets":[%s]}`, name, shape, offsets)
}

var broken = []struct{ content, want string }{
	{"", "not a safetensors file"},
	{"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
	{"<!DOCTYPE html><html>", "HTML page"},
	{"\xff\xff\xff\xff\xff\xff\xff\xff{}", "not a safetensors file"},
	{"\xff\xff\x00\x00\x00\x00\x00\x00{}", "cut short"},
	{file("{"+f32("a", "2", "0,8")+"}", 7), "cut short"},
	{file("{"+f32("a", "2", "0,8")+"}", 9), "1 bytes follow"},
	{file("{"+f32("a", "3", "0,8")+"}", 8), "takes 12 bytes"},
	{file("{"+f32("a", "2", "-8,0")+"}", 8), "starts at offset -8"},
	{file("{"+f32("a", "2", "0,8")+","+f32("b", "2", "4,12")+"}", 12), "starts at offset 4"},
	{file("{"+f32("a", "1", "0,4")+","+f32("a", "1", "4,8")+"}", 8), "comes twice"},
	{file("{"+f32("a", "4611686018427387904,4", "0,0")+"}", 0), "impossible shape"},
	{file("{"+f32("a", "-1,-1", "0,4")+"}", 4), "impossible shape"},
	{file("{"+f32("a", "1", "0")+"}", 4), "two data_offsets"},
	{file(`{"a":{"dtype":"F5","shape":[],"data_offsets":[0,1]}}`, 1), `dtype "F5"`},
	{file(`{"a":`, 0), "broken header"},
	{file(`{}{}`, 0), "text follows"},
}

func TestRefusesBrokenFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.safetensors")
	for _, c := range broken {
		if err := os.WriteFile(path, []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want the path and %q", c.content, err, c.want)
		}
	}
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(file("{"+f32("a", "2", "0,8")+"}", 8)))
	for _, c := range broken {
		f.Add([]byte(c.content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		var r Reader
		if r.readHeader(bytes.NewReader(content), int64(len(content))) != nil {
			return
		}
		for name, e := range r.entries {
			if e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] || r.start+e.Offsets[1] > int64(len(content)) {
				t.Fatalf("tensor %q lies outside the file", name)
			}
		}
	})
}
