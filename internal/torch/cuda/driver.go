// Package cuda compiles flow's own kernels with NVRTC and launches them through the driver. It needs
// no CUDA toolkit, and knows nothing of tensors.
package cuda

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// bind fills function variables from a shared library.
func bind(library string, functions map[string]any) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW)
	if err != nil {
		return err
	}
	for name, f := range functions {
		symbol, err := purego.Dlsym(handle, name)
		if err != nil {
			return err
		}
		purego.RegisterFunc(f, symbol)
	}
	return nil
}

var driver struct {
	start     func(flags uint32) int32
	device    func(device *int32, index int32) int32
	name      func(name []byte, size, device int32) int32
	attribute func(value *int32, which, device int32) int32
	memory    func(bytes *uint64, device int32) int32
	load      func(module *uintptr, image []byte) int32
	function  func(function *uintptr, module uintptr, name string) int32
	launch    func(function, gridX, gridY, gridZ, blockX, blockY, blockZ, shared, stream uintptr, args *unsafe.Pointer, extra uintptr) int32
}

var openDriver = sync.OnceValue(func() error {
	d := &driver
	if err := bind("libcuda.so.1", map[string]any{
		"cuInit": &d.start, "cuDeviceGet": &d.device, "cuDeviceGetName": &d.name, "cuDeviceGetAttribute": &d.attribute,
		"cuDeviceTotalMem_v2": &d.memory, "cuModuleLoadData": &d.load, "cuModuleGetFunction": &d.function, "cuLaunchKernel": &d.launch,
	}); err != nil {
		return fmt.Errorf("loading the NVIDIA driver: %w", err)
	}
	return failed("starting", d.start(0))
})

func failed(doing string, codes ...int32) error {
	for _, code := range codes {
		if code != 0 {
			return fmt.Errorf("%s: the NVIDIA driver gave error %d", doing, code)
		}
	}
	return nil
}

// Card describes a GPU.
type Card struct {
	Name       string
	Memory     int64
	Capability int // 90 for compute capability 9.0
}

// Describe returns the facts about one of the visible GPUs.
func Describe(index int) (Card, error) {
	if err := openDriver(); err != nil {
		return Card{}, err
	}
	const capabilityMajor, capabilityMinor = 75, 76
	var device, major, minor int32
	var memory uint64
	name := make([]byte, 256)
	if err := failed("finding the GPU", driver.device(&device, int32(index))); err != nil {
		return Card{}, err
	}
	err := failed("describing the GPU", driver.name(name, int32(len(name)), device), driver.memory(&memory, device),
		driver.attribute(&major, capabilityMajor, device), driver.attribute(&minor, capabilityMinor, device))
	return Card{unix.ByteSliceToString(name), int64(memory), int(10*major + minor)}, err
}

// A Kernel joins the default stream, which is libtorch's. A 32-bit argument is the low half of its word.
type Kernel func(blocks, threads int, args ...uint64) error

// Load finds a kernel in an image from Compile. Both it and the kernel need a thread that has used the GPU.
func Load(image []byte, name string) (Kernel, error) {
	if err := openDriver(); err != nil {
		return nil, err
	}
	var module, function uintptr
	if err := failed("loading the kernels", driver.load(&module, image)); err != nil {
		return nil, err
	}
	if err := failed("finding "+name, driver.function(&function, module, name)); err != nil {
		return nil, err
	}
	return func(blocks, threads int, args ...uint64) error {
		pointers := make([]unsafe.Pointer, len(args))
		for i := range args {
			pointers[i] = unsafe.Pointer(&args[i])
		}
		defer runtime.KeepAlive(pointers)
		return failed("launching "+name, driver.launch(function, uintptr(blocks), 1, 1, uintptr(threads), 1, 1, 0, 0, &pointers[0], 0))
	}, nil
}
