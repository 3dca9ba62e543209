package hdf5

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// handle is hid_t, which has had 64 bits since HDF5 1.10. Zero stands for each kind's default.
type handle = int64

// library is the part of libhdf5's C interface that is in use. A negative result is a failure.
type library struct {
	setAuto func(stack handle, printer, data uintptr) int32
	walk    func(stack handle, direction int32, visit, data uintptr) int32
	release func(id handle) int32

	newList    func(class handle) handle
	useStdio   func(list handle) int32
	useLocks   func(list handle, use, ignoreFailure bool) int32 // nil before 1.10.7
	layout     func(list handle) int32
	chunk      func(list handle, rank int32, dims *uint64) int32
	externals  func(list handle) int32
	filters    func(list handle) int32
	filter     func(list handle, index uint32, flags *uint32, count *uintptr, values *uint32, size uintptr, name *byte, config *uint32) int32
	hasFilter  func(filter int32) int32
	openFile   func(path string, flags uint32, list handle) handle
	exists     func(file handle, name string, list handle) int32
	linkTarget func(file handle, name string, out *byte, size uintptr, list handle) int32

	openDataset  func(file handle, name string, list handle) handle
	typeOf       func(dataset handle) handle
	spaceOf      func(dataset handle) handle
	creationOf   func(dataset handle) handle
	read         func(dataset, memoryType, memorySpace, fileSpace, list handle, out *int32) int32
	classOf      func(datatype handle) int32
	extent       func(space handle, dims, most *uint64) int32
	newSpace     func(rank int32, dims, most *uint64) handle
	selectRegion func(space handle, operation int32, start, stride, count, block *uint64) int32

	fileAccess, int32Type handle

	mu sync.Mutex
	// noteCause is the callback with which walk sets cause.
	noteCause uintptr
	cause     string
}

// shared is loaded once, because a process has only so many callbacks and cannot unload safely.
var shared = sync.OnceValues(load)

// candidates lists the names under which systems install the library. Most have the name without a
// version only in their package for developers.
func candidates() (names []string) {
	plain := "libhdf5.so"
	if runtime.GOOS == "darwin" {
		plain = "libhdf5.dylib"
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		names = append(names, filepath.Join(prefix, "lib", plain))
	}
	if runtime.GOOS == "darwin" {
		return append(names, plain, "/opt/homebrew/lib/"+plain, "/usr/local/lib/"+plain)
	}
	for _, version := range []string{"", ".320", ".310", ".200", ".103", ".102", ".101", ".100"} {
		names = append(names, plain+version, "libhdf5_serial.so"+version)
	}
	return names
}

func load() (*library, error) {
	if path := os.Getenv("FLOW_LIBHDF5"); path != "" {
		l, err := loadFrom(path)
		if err != nil {
			return nil, fmt.Errorf("FLOW_LIBHDF5 must name the libhdf5 library file: %w", err)
		}
		return l, nil
	}
	return loadFirst(candidates())
}

func loadFirst(names []string) (*library, error) {
	found := ""
	for _, name := range names {
		l, err := loadFrom(name)
		if err == nil {
			return l, nil
		} else if _, absent := errors.AsType[purego.Dlerror](err); !absent {
			found = fmt.Sprintf(" (%v)", err)
		}
	}
	return nil, fmt.Errorf("reading HDF5 needs libhdf5 1.10 or later, which was not found%s; install libhdf5-dev with apt, "+
		"or hdf5 with conda, dnf or brew, or set FLOW_LIBHDF5 to the library file", found)
}

func loadFrom(name string) (*library, error) {
	so, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	l := &library{}
	var version func(major, minor, patch *uint32) int32
	var start func() int32
	bind := func(function any, symbol string) bool {
		address, err := purego.Dlsym(so, symbol)
		if err == nil {
			purego.RegisterFunc(function, address)
		}
		return err == nil
	}
	var major, minor, patch uint32
	if !bind(&version, "H5get_libversion") || version(&major, &minor, &patch) < 0 {
		return nil, fmt.Errorf("%s is not libhdf5", name)
	} else if major < 2 && minor < 10 {
		return nil, fmt.Errorf("%s is HDF5 %d.%d, which is older than 1.10", name, major, minor)
	}
	for symbol, function := range map[string]any{
		"H5open": &start, "H5Eset_auto2": &l.setAuto, "H5Ewalk2": &l.walk, "H5Idec_ref": &l.release,
		"H5Pcreate": &l.newList, "H5Pset_fapl_stdio": &l.useStdio, "H5Pget_layout": &l.layout, "H5Pget_chunk": &l.chunk,
		"H5Pget_external_count": &l.externals, "H5Pget_nfilters": &l.filters, "H5Pget_filter2": &l.filter, "H5Zfilter_avail": &l.hasFilter,
		"H5Fopen": &l.openFile, "H5Lexists": &l.exists, "H5Lget_val": &l.linkTarget,
		"H5Dopen2": &l.openDataset, "H5Dget_type": &l.typeOf, "H5Dget_space": &l.spaceOf, "H5Dget_create_plist": &l.creationOf, "H5Dread": &l.read,
		"H5Tget_class": &l.classOf, "H5Sget_simple_extent_dims": &l.extent, "H5Screate_simple": &l.newSpace, "H5Sselect_hyperslab": &l.selectRegion,
	} {
		if !bind(function, symbol) {
			return nil, fmt.Errorf("%s lacks the function %s", name, symbol)
		}
	}
	bind(&l.useLocks, "H5Pset_file_locking")
	if start() < 0 {
		return nil, fmt.Errorf("%s failed to start", name)
	}
	for symbol, constant := range map[string]*handle{"H5P_CLS_FILE_ACCESS_ID_g": &l.fileAccess, "H5T_NATIVE_INT32_g": &l.int32Type} {
		address, err := purego.Dlsym(so, symbol)
		if err != nil {
			return nil, fmt.Errorf("%s lacks the constant %s", name, symbol)
		}
		*constant = **(**handle)(unsafe.Pointer(&address))
	}
	l.noteCause = purego.NewCallback(func(_ uint32, e *stackEntry, _ uintptr) int32 {
		l.cause = cString(e.description)
		return 0
	})
	return l, nil
}

// stackEntry is H5E_error2_t.
type stackEntry struct {
	_           [3]handle
	_           uint32
	_, _        *byte
	description *byte
}

func cString(p *byte) string {
	n := 0
	for p != nil && *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// do runs f as the library's only user, since most builds are not thread-safe. Those that are keep
// their errors, and whether to print them, for each thread.
func (l *library) do(f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l.setAuto(0, 0, 0)
	return f()
}

// failure words the innermost cause of the call that has just failed.
func (l *library) failure() error {
	const towardsTheCause = 1 // H5E_WALK_DOWNWARD
	l.cause = "no reason given"
	l.walk(0, towardsTheCause, l.noteCause, 0)
	return fmt.Errorf("the file is cut short or damaged, so fetch it again (libhdf5: %.200s)", l.cause)
}
