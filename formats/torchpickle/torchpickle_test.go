package torchpickle

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestTensorsEqualPyTorchs(t *testing.T) {
	type tensor struct {
		Name, DType string
		Shape       []int64
		Hex         string
	}
	var want []tensor
	if err := json.Unmarshal(fixture(t, "want.json"), &want); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"zip.bin", "protocol4.bin", "legacy.bin"} {
		f, err := Open(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		var got []tensor
		for _, info := range f.Tensors() {
			data := make([]byte, info.Size)
			if err := f.Read(info.Name, data); err != nil {
				t.Fatal(err)
			}
			got = append(got, tensor{info.Name, info.DType, info.Shape, hex.EncodeToString(data)})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if f.Read("base", make([]byte, 3)) == nil || f.Read("absent", nil) == nil {
			t.Errorf("%s: a wrong buffer or name was accepted", name)
		}
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestRefusals(t *testing.T) {
	zipped, legacy := fixture(t, "zip.bin"), fixture(t, "legacy.bin")
	for want, data := range map[string][]byte{
		`"posix.getcwd"`:                   fixture(t, "code.bin"),
		`"torch.nn.modules.linear.Linear"`: fixture(t, "module.bin"),
		"larger than the file":             fixture(t, "huge.bin"),
		"cut short or damaged":             zipped[:len(zipped)-30],
		"cut short; download":              legacy[:len(legacy)-1],
		"reaches past":                     bytes.Replace(legacy, []byte("K\x04K\x05K\x06"), []byte("K\x05K\x05K\x06"), 1),
		"Git LFS pointer":                  []byte("version https://git-lfs.github.com/spec/v1\n"),
		"safetensors file":                 []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"),
		"not a file from torch.save":       nil,
	} {
		path := filepath.Join(t.TempDir(), "pytorch_model.bin")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want the path and %s", err, want)
		}
	}
}

// Whatever opens must be readable: every check belongs to Open.
func FuzzOpen(f *testing.F) {
	f.Add(fixture(f, "zip.bin"))
	f.Add(fixture(f, "legacy.bin"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var file File
		if file.index(bytes.NewReader(data), int64(len(data))) != nil {
			return
		}
		for _, tensor := range file.Tensors() {
			if tensor.Size > 1<<20 {
				continue
			}
			if err := file.Read(tensor.Name, make([]byte, tensor.Size)); err != nil {
				t.Fatal(err)
			}
		}
	})
}
