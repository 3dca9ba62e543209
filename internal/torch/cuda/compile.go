package cuda

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/flow/flow/internal/torch/bridge"
)

// Source is the text of the kernels.
//
//go:embed loss.cu
var Source string

// NVRTC takes over the handlers of SIGINT and SIGTERM, so it runs in a copy of this program, which this
// variable turns into a compiler before its main starts. It holds the architecture and NVRTC's path.
const childVariable = "FLOW_INTERNAL_NVRTC"

func init() {
	architecture, library, isChild := strings.Cut(os.Getenv(childVariable), " ")
	if !isChild {
		return
	}
	image, err := runNVRTC(library, architecture)
	if err == nil {
		_, err = os.Stdout.Write(image)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Compile returns the kernels for a compute capability, from the folder cache if it has them. lib is
// libtorch's library folder, with which NVRTC comes.
func Compile(ctx context.Context, lib, cache string, capability int) ([]byte, error) {
	library, err := findNVRTC(lib)
	if err != nil {
		return nil, err
	}
	request := fmt.Sprintf("sm_%d %s", capability, library)
	stored := filepath.Join(cache, fmt.Sprintf("kernels-%016x.cubin", xxh3.HashString(request+Source)))
	if image, ok := bridge.Stored(stored); ok {
		return image, nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	child := exec.CommandContext(ctx, self)
	// NVRTC loads its built-ins by name.
	search := strings.TrimSuffix(filepath.Dir(library)+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	child.Env, child.Stderr = append(os.Environ(), childVariable+"="+request, "LD_LIBRARY_PATH="+search), &complaints
	image, err := child.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", library, err, bytes.TrimSpace(complaints.Bytes()))
	}
	return image, bridge.Store(stored, image)
}

// findNVRTC looks where conda and PyPI put it, and then in a toolkit.
func findNVRTC(lib string) (string, error) {
	for _, dir := range []string{lib, lib + "/../targets/*/lib", lib + "/../../nvidia/*/lib", "/usr/local/cuda/lib64"} {
		if found, _ := filepath.Glob(filepath.Join(dir, "libnvrtc.so.*")); len(found) > 0 {
			return found[len(found)-1], nil
		}
	}
	return "", errors.New("there is no libnvrtc with the libtorch in " + lib)
}

func runNVRTC(library, architecture string) ([]byte, error) {
	var (
		create             func(program *uintptr, source, name string, headers int32, texts, names uintptr) int32
		compile            func(program uintptr, n int32, options **byte) int32
		logSize, imageSize func(program uintptr, size *int) int32
		log, image         func(program uintptr, to []byte) int32
		program            uintptr
	)
	if err := bind(library, map[string]any{
		"nvrtcCreateProgram": &create, "nvrtcCompileProgram": &compile, "nvrtcGetProgramLogSize": &logSize,
		"nvrtcGetProgramLog": &log, "nvrtcGetCUBINSize": &imageSize, "nvrtcGetCUBIN": &image,
	}); err != nil {
		return nil, err
	}
	read := func(size func(uintptr, *int) int32, get func(uintptr, []byte) int32) []byte {
		var n int
		if size(program, &n) != 0 || n == 0 {
			return nil
		}
		if data := make([]byte, n); get(program, data) == 0 {
			return data
		}
		return nil
	}
	option, err := unix.BytePtrFromString("--gpu-architecture=" + architecture)
	if err != nil {
		return nil, err
	}
	code := create(&program, Source, "loss.cu", 0, 0, 0)
	if code == 0 {
		code = compile(program, 1, &option)
	}
	if result := read(imageSize, image); code == 0 && result != nil {
		return result, nil
	}
	return nil, fmt.Errorf("NVRTC gave error %d for %s: %s", code, architecture, unix.ByteSliceToString(read(logSize, log)))
}
