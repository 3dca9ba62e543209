//go:build reference

package hdf5

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/flow/flow/formats/codec"
)

func python(t *testing.T, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3"), args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// write has h5py write a shard, and returns the examples that went into it.
func write(t *testing.T, layout string, flags ...string) (path string, rows []Row) {
	path = filepath.Join(t.TempDir(), layout+".h5")
	for line := range bytes.Lines(python(t, append([]string{"testdata/make.py", path, layout}, flags...)...)) {
		row := Row{Number: len(rows) + 1}
		if err := json.Unmarshal(line, &row); err != nil {
			t.Fatal(err)
		}
		rows = append(rows, row)
	}
	return path, rows
}

func readAll(f codec.File) (rows []Row, paired bool, err error) {
	r, err := Open(f, 100)
	if err != nil {
		return nil, false, err
	}
	for {
		row, err := r.Next()
		if err == io.EOF {
			return rows, r.Paired(), r.Close()
		} else if err != nil {
			_ = r.Close()
			return rows, false, err
		}
		rows = append(rows, row)
	}
}

func TestBothLayoutsGiveTheirStoredLabels(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	var readers sync.WaitGroup
	for _, layout := range []string{"nvidia", "colossalai"} {
		path, want := write(t, layout, "--rows", "5003", "--length", "128") // several bands, the last one short
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range []codec.File{{Name: "on disk", Path: path}, {Name: "again", Path: path}, {Name: "streamed", Data: bytes.NewReader(data)}} {
			readers.Go(func() {
				if got, paired, err := readAll(f); err != nil || paired != (layout == "nvidia") || !reflect.DeepEqual(got, want) {
					t.Errorf("%s, %s: %d rows of %d, paired %t, %v", layout, f.Name, len(got), len(want), paired, err)
				}
			})
		}
	}
	readers.Wait()
}

// Each edit changes the tables t, or the options o of create_dataset or p of File, before the shard
// is written again. An empty message means that the rows stay the same.
var edits = map[string]string{
	`t = {k: v.astype(">i8") for k, v in t.items()}`:                           "",
	`t = {k: v.astype("u2") for k, v in t.items()}`:                            "",
	`t["input_mask"] = t["input_mask"].astype(bool)`:                           "",
	`t["next_sentence_labels"] = t["next_sentence_labels"][:, None]`:           "",
	`o = dict(compression="gzip", shuffle=True, fletcher32=True)`:              "",
	`p = dict(userblock_size=1024)`:                                            "",
	`p = dict(libver="v110"); o = dict(chunks=True); t["extra"] = [1.5]`:       "",
	`del t["input_mask"]`:                                                      `no dataset "input_mask"`,
	`del t["segment_ids"]`:                                                     `no dataset "segment_ids"`,
	`del t["masked_lm_ids"]`:                                                   `(64, 5), but without a dataset "masked_lm_ids"`,
	`t["input_mask"] = t["input_mask"][:, 1:]`:                                 `"input_mask" has the shape (64, 31), but "input_ids" has (64, 32)`,
	`t["next_sentence_labels"] = t["next_sentence_labels"][1:]`:                `has the shape (63), but "input_ids" has (64, 32)`,
	`t["next_sentence_labels"] = t["segment_ids"]`:                             "one number for each example",
	`t["masked_lm_ids"] = t["masked_lm_ids"][:, 1:]`:                           `but "masked_lm_positions" has (64, 5)`,
	`t["input_ids"] = t["input_ids"].ravel()`:                                  "a row of numbers for each example",
	`t["input_ids"] = t["input_ids"][None]`:                                    "(1, 64, 32), not a row of",
	`t["input_ids"] = 3`:                                                       "has the shape (), not a row of",
	`t["input_ids"] = t["input_ids"] + 0.5`:                                    "does not hold whole numbers",
	`t["input_ids"] = t["input_ids"].astype("i8"); t["input_ids"][2] += 2**32`: `row 3: "input_ids" holds the id`,
	`t["input_ids/inner"] = t.pop("input_ids")`:                                `"input_ids" is not a dataset`,
	`t["input_ids"] = h5py.ExternalLink(sys.argv[1], "input_ids")`:             "is a link",
	`o = dict(compression="lzf")`:                                              `compressed with "lzf"`,
}

const rewrite = `
import h5py, sys
for i, edit in enumerate(sys.argv[2:]):
    with h5py.File(sys.argv[1]) as f:
        t, o, p = {k: v[:] for k, v in f.items()}, {}, {}
    exec(edit)
    with h5py.File(sys.argv[1] + "+" * (i + 1), "w", **p) as f:
        for k, v in t.items():
            f.create_dataset(k, data=v, **o) if o else f.__setitem__(k, v)
`

func TestOtherWaysToWriteAShard(t *testing.T) {
	t.Setenv("HDF5_PLUGIN_PATH", t.TempDir())
	path, rows := write(t, "nvidia")
	var order []string
	for edit := range edits {
		order = append(order, edit)
	}
	python(t, append([]string{"-c", rewrite, path}, order...)...)
	for i, edit := range order {
		got, _, err := readAll(codec.File{Name: "a.h5", Path: path + strings.Repeat("+", i+1)})
		if want := edits[edit]; want == "" && (err != nil || !reflect.DeepEqual(got, rows)) {
			t.Errorf("%s: %d rows, %v", edit, len(got), err)
		} else if want != "" && (err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "a.h5")) {
			t.Errorf("%s: got %v, want %s", edit, err, want)
		}
	}
}

func TestACutOrDamagedShardIsNoticed(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	path, _ := write(t, "nvidia")
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	check := func(data []byte) {
		if _, _, err := readAll(codec.File{Name: "a.h5", Data: bytes.NewReader(data)}); err == nil || !strings.Contains(err.Error(), "cut short") || !strings.HasPrefix(err.Error(), "a.h5") {
			t.Errorf("%d bytes: %v", len(data), err)
		}
	}
	for n := len(data) - 1; n >= 0; n -= 211 {
		check(data[:n])
	}
	data[bytes.Index(data, []byte("\x78\x5e"))+100]++ // within the first chunk's zlib stream
	check(data)
}

func TestALargeShardIsNotHeldInMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.h5")
	// 1.2 GB of numbers, in chunks that were never written and so read as the fill value.
	python(t, "-c", `
import h5py, sys
with h5py.File(sys.argv[1], "w") as f:
    for name, fill in dict(input_ids=5, input_mask=1, masked_lm_positions=-1).items():
        f.create_dataset(name, (200000, 512), "i4", compression="gzip", fillvalue=fill)`, path)
	r, err := Open(codec.File{Name: "a.h5", Path: path}, 100)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	for range 50000 {
		if _, err := r.Next(); err != nil {
			t.Fatal(err)
		}
	}
	runtime.GC()
	var m runtime.MemStats
	if runtime.ReadMemStats(&m); m.HeapAlloc > 64<<20 {
		t.Errorf("%d MiB are in use", m.HeapAlloc>>20)
	}
}
