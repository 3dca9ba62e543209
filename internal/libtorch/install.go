package libtorch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/flow/flow/internal/atomicfile"
)

// installer is one way to put the pinned libtorch into a folder that does not exist yet.
type installer struct {
	name string
	run  func(ctx context.Context, dir string, cuda bool) error
}

// installers lists the ways at hand, conda's first: its CPU build is much the smaller download.
func installers(ctx context.Context) []installer {
	var ways []installer
	// conda and micromamba are often shell functions, which leave only these variables behind.
	for _, name := range []string{"micromamba", os.Getenv("MAMBA_EXE"), "mamba", "conda", os.Getenv("CONDA_EXE")} {
		if path, err := exec.LookPath(name); err == nil {
			ways = append(ways, installer{filepath.Base(path), conda(path).install})
			break
		}
	}
	if p, ok := findPip(ctx); ok {
		ways = append(ways, installer{"pip", p.install})
	}
	return ways
}

func (s *search) install(ctx context.Context) (Install, error) {
	kind, reasons := "CPU", ""
	if s.wantCUDA {
		kind = "CUDA"
	}
	if len(s.passedOver) > 0 {
		reasons = " (" + strings.Join(slices.Compact(slices.Sorted(slices.Values(s.passedOver))), "; ") + ")"
	}
	ways := installers(ctx)
	if err := ctx.Err(); err != nil {
		return Install{}, err
	}
	if len(ways) == 0 {
		return Install{}, fmt.Errorf("training needs libtorch 2.%d or later for %s, and none was found%s; "+
			"put micromamba, mamba, conda or pip on PATH so that flow can install it, or set LIBTORCH to a libtorch folder",
			oldestMinor, kind, reasons)
	}
	if err := os.MkdirAll(s.dir, 0o777); err != nil {
		return Install{}, fmt.Errorf("no place to install libtorch: %w; set FLOW_CACHE to a folder that you can write", err)
	}
	unlock, locked, err := s.lock(ctx)
	if err != nil {
		return Install{}, err
	}
	defer unlock()
	if found, ok := s.first(originOwn, s.finished(Pinned)...); ok {
		return found, nil
	}
	s.sweep(locked)

	var failures []error
	for _, way := range ways {
		s.Notice(fmt.Sprintf("installing libtorch %s for %s with %s into %s; this happens once%s", Pinned, kind, way.name, s.dir, reasons))
		dir := filepath.Join(s.dir, fmt.Sprintf("%s-%s%s%s", Pinned, strings.ToLower(kind), hostTag(), strings.ToLower(rand.Text()[:6])))
		found, err := s.installWith(ctx, way, dir)
		if err == nil {
			return found, nil
		}
		_ = os.RemoveAll(dir)
		if ctx.Err() != nil {
			return Install{}, ctx.Err()
		}
		failures = append(failures, fmt.Errorf("%s: %w", way.name, err))
		reasons = " (" + way.name + " failed)"
	}
	return Install{}, fmt.Errorf("could not install libtorch %s for %s; run `flow setup` on a machine with a network, or set LIBTORCH to a libtorch folder\n%w",
		Pinned, kind, errors.Join(failures...))
}

func (s *search) installWith(ctx context.Context, way installer, dir string) (Install, error) {
	if err := way.run(ctx, dir, s.wantCUDA); err != nil {
		return Install{}, err
	}
	found, err := inspect(dir)
	if err != nil {
		return Install{}, err
	}
	if s.wantCUDA && !found.CUDA {
		return Install{}, errors.New("it installed a build without CUDA; check which index or channel it is set to use")
	}
	found.Origin = originOwn
	return found, atomicfile.WriteBytes(filepath.Join(dir, doneMarker), []byte(way.name+"\n"))
}

// lock waits for any other install. It only saves work: each install has a folder of its own, so
// where the file system has no locks, all go ahead.
func (s *search) lock(ctx context.Context) (unlock func(), locked bool, err error) {
	lock := flock.New(filepath.Join(s.dir, "lock"))
	locked, err = lock.TryLock()
	if !locked && err == nil {
		s.Notice("waiting for another process to install libtorch")
		locked, _ = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if !locked {
		return func() {}, false, ctx.Err()
	}
	return func() { _ = lock.Unlock() }, true, nil
}

// sweep removes what killed installs left. The lock proves an install dead only on this host,
// since on some network file systems every host is granted it; the others' get a day.
func (s *search) sweep(locked bool) {
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries {
		dir := filepath.Join(s.dir, e.Name())
		info, err := e.Info()
		if err != nil || !e.IsDir() || exists(filepath.Join(dir, doneMarker)) {
			continue
		}
		if locked && strings.Contains(e.Name(), hostTag()) || time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(dir)
		}
	}
}

func hostTag() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("-%08x-", crc32.ChecksumIEEE([]byte(host)))
}

// command runs a package manager, and on failure returns the end of what it printed.
func command(ctx context.Context, env []string, argv ...string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	return fmt.Errorf("%w\n    %s", err, strings.Join(lines[max(0, len(lines)-12):], "\n    "))
}

// conda is the path of micromamba, mamba or conda, which take the same arguments.
type conda string

func (c conda) install(ctx context.Context, dir string, cuda bool) error {
	build := "cpu*"
	var env []string
	if cuda {
		build = "cuda*"
		// The solver refuses a CUDA build where it sees no driver, as on a login node.
		if !HasGPU() && os.Getenv("CONDA_OVERRIDE_CUDA") == "" {
			env = []string{"CONDA_OVERRIDE_CUDA=13.0"}
		}
	}
	return command(ctx, env, string(c), "create", "--yes", "--quiet", "--prefix", dir,
		"--override-channels", "-c", "conda-forge", "libtorch="+Pinned+"="+build)
}
