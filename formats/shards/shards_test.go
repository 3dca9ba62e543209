package shards

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
)

var (
	columns = []Column{{Name: "ids", Type: "int32", List: true}, {Name: "text", Type: "string"}, {Name: "kept", Type: "bool"}}
	values  = []Values{
		{Data: []int32{5, 6, 7}, Offsets: []int32{0, 2, 3}},
		{Data: []string{"猫", ""}, Null: []bool{false, true}},
		{Data: []bool{true, false}},
	}
)

func written(t testing.TB) (*Reader, []byte, Block) {
	var file bytes.Buffer
	w, err := NewWriter(&file, columns)
	if err != nil {
		t.Fatal(err)
	}
	block, err := w.Write(2, values)
	r, errReader := NewReader(columns)
	if err := errors.Join(err, w.Close(), errReader); err != nil {
		t.Fatal(err)
	}
	return r, file.Bytes(), block
}

func TestEveryChangedByteIsNoticed(t *testing.T) {
	r, file, block := written(t)
	if got, err := r.Read(bytes.NewReader(file), block); err != nil || !reflect.DeepEqual(got, values) {
		t.Fatalf("got %v, %v", got, err)
	}
	for at := block.Offset; at < block.Offset+block.Bytes; at++ {
		changed := bytes.Clone(file)
		changed[at] ^= 1
		for _, data := range [][]byte{changed, file[:at]} {
			if _, err := r.Read(bytes.NewReader(data), block); !errors.Is(err, ErrDamaged) {
				t.Fatalf("byte %d: got %v", at, err)
			}
		}
	}
}

// FuzzRead gives any bytes the right checksum.
func FuzzRead(f *testing.F) {
	r, file, block := written(f)
	f.Add(file[block.Offset : block.Offset+block.Bytes])
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := r.Read(bytes.NewReader(data), Block{Bytes: int64(len(data)), Rows: 2, Checksum: checksum(data)})
		if err == nil && (len(got) != 3 || len(got[0].Offsets) != 3) || err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}
