package hdf5

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flow/flow/formats/codec"
)

func TestRows(t *testing.T) {
	const no = NoLabel
	ids, mask := []int32{2, 4, 4, 0}, []int32{1, 1, 1, 0}
	want := Row{IDs: []int32{2, 4, 4}, Labels: []int32{no, 7, 0}, Segments: []int32{0, 0, 0}}
	for name, s := range map[string]storedRow{
		"NVIDIA":            {ids, mask, {2, 1, 0}, {0, 7, 0}},
		"padded with -1":    {ids, mask, {1, 2, -1}, {7, 0, -1}},
		"ColossalAI":        {ids, mask, {-1, 7, 0, -1}},
		"transformers' way": {ids, mask, {no, 7, 0, 0}},
		"ids as the mask":   {ids, ids, {-1, 7, 0, -1}},
	} {
		got, err := s.decode(8)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
	for want, s := range map[string]storedRow{
		"has no tokens":                   {ids, {0, 0, 0, 0}, {1}, {7}},
		"pad rows at their end":           {ids, {0, 1, 1, 1}, {1}, {7}},
		"holds 3, but the row has 3":      {ids, mask, {3}, {7}},
		"a label at position 3":           {ids, mask, {-1, 7, -1, 7}},
		`"masked_lm_ids" is missing`:      {ids, mask, {1, 2, 0, 0}},
		`"masked_lm_ids" holds the id 8`:  {ids, mask, {1}, {8}},
		`"input_ids" holds the id 9`:      {{2, 9, 3, 0}, mask, {1}, {7}},
		"holds -2, which is not a token":  {ids, mask, {-1, -2, -1, -1}},
		"holds -1, which is not a token ": {ids, mask, {1}, {7}, {0, -1, 0, 0}},
		"is 2, not 0 or 1":                {ids, mask, {1}, {7}, mask, {2}},
	} {
		if _, err := s.decode(8); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOtherFilesAreNamedWithoutTheLibrary(t *testing.T) {
	t.Setenv("FLOW_CACHE", t.TempDir())
	for want, data := range map[string]string{
		"not an HDF5 file":       "\x89HD",
		"Git LFS pointer":        "version https://git-lfs.github.com/spec/v1\n",
		"an HTML page":           "<html>",
		"add a decompress stage": "\x1f\x8b\x08....",
	} {
		if _, err := Open(codec.File{Name: "a.h5", Data: strings.NewReader(data)}, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAMissingLibrarySaysWhatToInstall(t *testing.T) {
	if _, err := loadFirst([]string{t.TempDir() + "/libhdf5.so"}); err == nil || !strings.Contains(err.Error(), "not found; install libhdf5-dev") {
		t.Errorf("got %v", err)
	}
	t.Setenv("FLOW_LIBHDF5", t.TempDir()+"/libhdf5.so")
	if _, err := load(); err == nil || !strings.Contains(err.Error(), "FLOW_LIBHDF5 must name") {
		t.Errorf("got %v", err)
	}
}

func FuzzRow(f *testing.F) {
	f.Add([]byte{2, 1, 1, 7, 0, 1, 3, 1, 0, 0, 1, 0}, true)
	f.Add([]byte{2, 1, 255, 0, 0, 1, 3, 1, 7, 0, 1, 0}, false)
	f.Fuzz(func(t *testing.T, data []byte, listed bool) {
		var s storedRow
		for i, b := range data[:len(data)-len(data)%datasetCount] {
			s[i%datasetCount] = append(s[i%datasetCount], int32(int8(b)))
		}
		if !listed {
			s[maskedIDs] = nil
		}
		row, err := s.decode(50)
		for i := 0; err == nil && i < len(row.IDs); i++ {
			if id, label := row.IDs[i], row.Labels[i]; id < 0 || id >= 50 || label >= 50 || label < 0 && label != NoLabel {
				t.Errorf("%v passed as %v", s, row)
			}
		}
	})
}
