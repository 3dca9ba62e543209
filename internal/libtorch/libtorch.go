// Package libtorch finds a libtorch on this machine, or installs one under $FLOW_CACHE. It owns
// where the headers and libraries are; it must not know how they are compiled against or loaded.
package libtorch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/flow/flow/internal/home"
)

// Pinned is the version that flow installs.
const Pinned = "2.14.1"

// Options says what kind of build is wanted.
type Options struct {
	// CUDA demands a CUDA build, even on a machine with no GPU, such as a login node.
	CUDA bool
	// CPU says that no GPU will be used, so that any build will do even where there is one.
	CPU bool
	// Own passes over $LIBTORCH and any installed PyTorch, and takes the pinned version.
	Own bool
	// Notice receives what the user should know, such as that an install has begun. It may be nil.
	Notice func(string)
}

// Install is a libtorch of a supported version. All its paths are absolute.
type Install struct {
	Version string   `json:"version"`
	Include []string `json:"include"`
	Lib     string   `json:"lib"`
	// CUDA is true if Lib holds libtorch_cuda. If not, libtorch itself may be absent too: link
	// with torch_cpu and c10 alone.
	CUDA bool `json:"cuda"`
	// Origin says, for a person, how it was found.
	Origin string `json:"origin"`
}

// Find returns the first fitting libtorch among $LIBTORCH, an earlier set-up and an installed
// PyTorch, and installs one if there is none. Once it has succeeded, it starts no process.
func Find(ctx context.Context, opts Options) (Install, error) {
	s, err := newSearch(opts)
	if err != nil {
		return Install{}, err
	}
	return s.find(ctx)
}

// Setup is Find, and remembers the answer for later processes, whatever their environment.
func Setup(ctx context.Context, opts Options) (Install, error) {
	s, err := newSearch(opts)
	if err != nil {
		return Install{}, err
	}
	found, err := s.find(ctx)
	if err != nil {
		return Install{}, err
	}
	return found, s.remember(setupRecord, found)
}

// Present is Find without installing or starting anything. It returns false if Find would have to.
func Present(opts Options) (Install, bool, error) {
	s, err := newSearch(opts)
	if err != nil {
		return Install{}, false, err
	}
	return s.present()
}

// HasGPU reports whether this process can see an NVIDIA GPU, without loading its driver.
func HasGPU() bool {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && (visible == "" || strings.HasPrefix(visible, "-")) {
		return false
	}
	devices, _ := filepath.Glob("/dev/nvidia[0-9]*")
	return len(devices) > 0 || exists("/dev/dxg") && exists("/usr/lib/wsl/lib/libcuda.so.1")
}

// search is one attempt to find a libtorch.
type search struct {
	Options
	wantCUDA bool
	// dir is flow's folder of installs. Its name holds the platform, since one home folder may
	// serve machines of two kinds.
	dir string
	// passedOver says why each libtorch that was met would not do.
	passedOver []string
}

func newSearch(opts Options) (*search, error) {
	if opts.CUDA && runtime.GOOS != "linux" {
		return nil, fmt.Errorf("libtorch has no CUDA build for %s", runtime.GOOS)
	}
	if opts.Notice == nil {
		opts.Notice = func(string) {}
	}
	dir, err := home.Dir("libtorch", runtime.GOOS+"-"+runtime.GOARCH)
	return &search{Options: opts, wantCUDA: opts.CUDA || !opts.CPU && HasGPU(), dir: dir}, err
}

func (s *search) find(ctx context.Context) (Install, error) {
	if found, ok, err := s.present(); ok || err != nil {
		return found, err
	}
	if !s.Own {
		if found, ok := s.first(originPyTorch, askPython(ctx)...); ok {
			// A cache that cannot be written only means asking again next time.
			_ = s.remember(pythonRecord, found)
			return found, nil
		}
	}
	return s.install(ctx)
}

const (
	originEnv     = "$LIBTORCH"
	originSetup   = "flow setup"
	originOwn     = "installed by flow"
	originPyTorch = "installed PyTorch"
)

func (s *search) present() (Install, bool, error) {
	if s.Own {
		found, ok := s.first(originOwn, s.finished(Pinned)...)
		return found, ok, nil
	}
	if root := os.Getenv("LIBTORCH"); root != "" {
		found, err := inspect(root)
		if err == nil && s.CUDA && !found.CUDA {
			err = fmt.Errorf("%s is a CPU build, and CUDA was asked for", root)
		}
		if err != nil {
			return Install{}, false, fmt.Errorf("$LIBTORCH: %w; point it elsewhere, or unset it to let flow find or install one", err)
		}
		found.Origin = originEnv
		return found, true, nil
	}
	chosen, err := s.recall(setupRecord)
	if err != nil {
		return Install{}, false, err
	}
	if found, ok := s.first(originSetup, chosen...); ok {
		return found, true, nil
	}
	if found, ok := s.first(originOwn, s.finished("")...); ok {
		return found, true, nil
	}
	asked, err := s.recall(pythonRecord)
	if err != nil {
		return Install{}, false, err
	}
	found, ok := s.first(originPyTorch, append(pythonRoots(), asked...)...)
	return found, ok, nil
}

// first returns the first of roots that holds a libtorch of the wanted kind.
func (s *search) first(origin string, roots ...string) (Install, bool) {
	for _, root := range roots {
		found, err := inspect(root)
		switch {
		case err != nil:
			s.passedOver = append(s.passedOver, err.Error())
		case s.wantCUDA && !found.CUDA:
			s.passedOver = append(s.passedOver, root+" is a CPU build")
		default:
			found.Origin = origin
			return found, true
		}
	}
	return Install{}, false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
