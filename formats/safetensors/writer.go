package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// Writer streams a file, so that no more than one tensor need be in memory.
type Writer struct {
	w    io.Writer
	left int64
}

// NewWriter writes the header. The caller then writes the tensors' bytes in the order given, in pieces
// of any size, and calls Close. Wider dtypes should come first, which keeps every tensor aligned.
func NewWriter(w io.Writer, tensors []Tensor, metadata map[string]string) (*Writer, error) {
	header := make(map[string]any, len(tensors)+1)
	if len(metadata) > 0 {
		header[metadataKey] = metadata
	}
	var end int64
	for _, t := range tensors {
		n, err := t.bytes()
		if err != nil {
			return nil, err
		}
		if _, twice := header[t.Name]; twice || t.Name == metadataKey {
			return nil, fmt.Errorf("the tensor name %q is taken", t.Name)
		}
		header[t.Name] = entry{DType: t.DType, Shape: append([]int64{}, t.Shape...), Offsets: []int64{end, end + n}}
		end += n
	}
	text, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)); err != nil {
		return nil, err
	}
	return &Writer{w: w, left: end}, nil
}

// Write appends tensor bytes.
func (w *Writer) Write(p []byte) (int, error) {
	if int64(len(p)) > w.left {
		return 0, fmt.Errorf("safetensors: %d bytes more than the header lists", int64(len(p))-w.left)
	}
	n, err := w.w.Write(p)
	w.left -= int64(n)
	return n, err
}

// Close fails if bytes are missing. It does not close the underlying writer.
func (w *Writer) Close() error {
	if w.left != 0 {
		return fmt.Errorf("safetensors: %d bytes fewer than the header lists", w.left)
	}
	return nil
}
