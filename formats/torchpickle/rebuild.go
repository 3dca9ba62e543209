package torchpickle

import (
	"errors"
	"fmt"

	"github.com/flow/flow/internal/pickle"
)

type dtype struct {
	name  string
	width int64
}

// dtypes maps PyTorch's storage classes, and the dtypes too new to have one.
var dtypes = map[string]dtype{
	"torch.DoubleStorage": {"F64", 8}, "torch.FloatStorage": {"F32", 4},
	"torch.HalfStorage": {"F16", 2}, "torch.BFloat16Storage": {"BF16", 2},
	"torch.LongStorage": {"I64", 8}, "torch.IntStorage": {"I32", 4},
	"torch.ShortStorage": {"I16", 2}, "torch.CharStorage": {"I8", 1},
	"torch.ByteStorage": {"U8", 1}, "torch.BoolStorage": {"BOOL", 1},
	"torch.storage.UntypedStorage": {"U8", 1},
	"torch.float8_e4m3fn":          {"F8_E4M3", 1}, "torch.float8_e5m2": {"F8_E5M2", 1},
	"torch.uint16": {"U16", 2}, "torch.uint32": {"U32", 4}, "torch.uint64": {"U64", 8},
}

func dtypeOf(v pickle.Value) (dtype, bool) {
	g, _ := v.(pickle.Global)
	if g.Module == "torch.cuda" { // Early versions named the device in the class.
		g.Module = "torch"
	}
	d, ok := dtypes[g.String()]
	return d, ok
}

func allowed(g pickle.Global) bool {
	switch g.String() {
	case "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3",
		"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
		"torch._tensor._rebuild_from_type_v2", "torch.Tensor", "torch.Size", "torch.device":
		return true
	}
	_, ok := dtypeOf(g)
	return ok
}

// storageRef is the persistent id ("storage", class, key, device, elements[, view]).
type storageRef struct {
	key   string
	dtype dtype
	start int64 // in elements; only the old format's views of storages have one
}

func parseStorageRef(v pickle.Value) (ref storageRef, ok bool) {
	p, _ := v.(pickle.Persistent)
	id, _ := p.ID.(pickle.Tuple)
	if len(id) < 5 {
		return ref, false
	}
	if ref.dtype, ok = dtypeOf(id[1]); !ok {
		return ref, false
	}
	if len(id) > 5 && id[5] != nil {
		window, _ := id[5].(pickle.Tuple)
		if len(window) != 3 {
			return ref, false
		}
		if ref.start, ok = count(window[1]); !ok {
			return ref, false
		}
	}
	ref.key, ok = pickle.Text(id[2])
	return ref, ok
}

const (
	maxDimensions = 16
	// maxElements keeps the sums and products of sizes far from overflow.
	maxElements = 1 << 48
)

func count(v pickle.Value) (int64, bool) {
	n, ok := v.(int64)
	return n, ok && n >= 0 && n <= maxElements
}

func counts(v pickle.Value) ([]int64, bool) {
	items, ok := pickle.Items(v)
	if !ok || len(items) > maxDimensions {
		return nil, false
	}
	out := make([]int64, len(items))
	for i, item := range items {
		if out[i], ok = count(item); !ok {
			return nil, false
		}
	}
	return out, true
}

var errDescription = errors.New("its description is damaged")

// unwrap strips what PyTorch puts around a parameter, or around a tensor with attributes.
func unwrap(call *pickle.Call) *pickle.Call {
	if call.Func.Name == "_rebuild_from_type_v2" && len(call.Args) == 4 {
		name, _ := call.Args[0].(pickle.Global)
		args, _ := call.Args[2].(pickle.Tuple)
		return &pickle.Call{Func: name, Args: args}
	}
	if len(call.Args) > 0 {
		if inner, ok := call.Args[0].(*pickle.Call); ok {
			return inner
		}
	}
	return call
}

// view interprets a call of _rebuild_tensor(storage, offset, shape, strides, ...) or a successor.
func (c *container) view(call *pickle.Call) (view, error) {
	call = unwrap(unwrap(call))
	args := call.Args
	if len(args) < 4 {
		return view{}, errDescription
	}
	ref, okRef := parseStorageRef(args[0])
	offset, okOffset := count(args[1])
	shape, okShape := counts(args[2])
	strides, okStrides := counts(args[3])
	if !okRef || !okOffset || !okShape || !okStrides || len(shape) != len(strides) {
		return view{}, errDescription
	}
	v := view{dtype: ref.dtype, shape: shape, strides: strides}
	flagsAt := 6
	if call.Func.Name == "_rebuild_tensor_v3" {
		ok := len(args) > 6
		if ok {
			v.dtype, ok = dtypeOf(args[6])
		}
		if !ok {
			return view{}, errDescription
		}
		flagsAt = 7
	}
	if len(args) > flagsAt {
		if flags, _ := args[flagsAt].(*pickle.Dict); flags != nil && len(flags.Keys) > 0 {
			return view{}, errors.New("it is a negated or conjugated view; clone it before saving")
		}
	}
	var ok bool
	if v.storage, ok = c.storages[ref.key]; !ok {
		return view{}, fmt.Errorf("the file lacks its storage %.40q", ref.key)
	}
	v.start = ref.start*ref.dtype.width + offset*v.dtype.width
	return v, v.measure(c.size)
}
