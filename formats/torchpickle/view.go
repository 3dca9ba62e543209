package torchpickle

import "fmt"

// maxExpanded is how large a tensor may be although its file is smaller. Zero strides repeat
// elements, as in an expanded mask, so a few bytes can claim any size.
const maxExpanded = 256 << 20

// view is a tensor's place in a storage.
type view struct {
	storage        storage
	dtype          dtype
	shape, strides []int64 // in elements
	start          int64   // of the first element, in bytes
	span           int64   // from there to the end of the last element, in bytes
	size           int64   // of the elements laid side by side, in bytes
}

// measure sets span and size, and checks them against the storage and the file.
func (v *view) measure(fileSize int64) error {
	for _, n := range v.shape {
		if n == 0 {
			return nil
		}
	}
	width, room := v.dtype.width, v.storage.size-v.start
	v.size, v.span = width, width
	for i, n := range v.shape {
		if n > max(fileSize, maxExpanded)/v.size {
			return fmt.Errorf("its shape %v is larger than the file", v.shape)
		}
		v.size *= n
		if n > 1 && v.strides[i]*width > room/(n-1) {
			v.span = room + 1
			break
		}
		v.span += (n - 1) * v.strides[i] * width
	}
	if v.span > room {
		return fmt.Errorf("its shape %v reaches past the %d bytes of its storage", v.shape, v.storage.size)
	}
	return nil
}

func (v *view) read(dst []byte) error {
	if v.size == 0 {
		return nil
	}
	// The trailing dimensions that lie side by side are copied as one run.
	outer, run := len(v.shape), v.dtype.width
	for outer > 0 && (v.shape[outer-1] == 1 || v.strides[outer-1]*v.dtype.width == run) {
		outer--
		run *= v.shape[outer]
	}
	if outer == 0 {
		_, err := v.storage.data.ReadAt(dst, v.start)
		return err
	}
	src := make([]byte, v.span)
	if _, err := v.storage.data.ReadAt(src, v.start); err != nil {
		return err
	}
	v.gather(dst, src, 0, outer)
	return nil
}

// gather fills dst with the dimensions from dim on. Those from outer on are contiguous.
func (v *view) gather(dst, src []byte, dim, outer int) {
	n := v.shape[dim]
	part, stride := int64(len(dst))/n, v.strides[dim]*v.dtype.width
	for i := range n {
		to, from := dst[i*part:(i+1)*part], src[i*stride:]
		if dim+1 == outer {
			copy(to, from)
		} else {
			v.gather(to, from, dim+1, outer)
		}
	}
}
