package libtorch

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// machine is a bare computer: nothing on PATH but what a test puts in bin, and no GPU.
type machine struct {
	*testing.T
	bin, calls string
}

func bare(t *testing.T) machine {
	m := machine{t, t.TempDir(), filepath.Join(t.TempDir(), "calls")}
	for _, name := range []string{"LIBTORCH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_EXE", "MAMBA_EXE", "CONDA_OVERRIDE_CUDA", "CUDA_VISIBLE_DEVICES"} {
		t.Setenv(name, "")
	}
	t.Setenv("FLOW_CACHE", t.TempDir())
	t.Setenv("PATH", m.bin)
	return m
}

func (m machine) write(path, text string) {
	m.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		m.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o777); err != nil {
		m.Fatal(err)
	}
}

func (m machine) libtorch(dir string, minor int, cuda bool) string {
	m.write(filepath.Join(dir, "lib", shared("torch_cpu")), "")
	if cuda {
		m.write(filepath.Join(dir, "lib", shared("torch_cuda")), "")
	}
	m.write(filepath.Join(dir, "include/c10/x.h"), "")
	m.write(filepath.Join(dir, "include/torch/headeronly/version.h"),
		fmt.Sprintf("#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR %d\n#define TORCH_VERSION_PATCH 1\n", minor))
	return dir
}

func (m machine) program(name, script string) {
	m.write(filepath.Join(m.bin, name), fmt.Sprintf("#!/bin/sh\nPATH=/usr/bin:/bin\necho %s $CONDA_OVERRIDE_CUDA \"$1 $*\" | head -1 >>'%s'\n%s\n", name, m.calls, script))
}

// conda installs a stand-in that copies a libtorch to its --prefix, and then runs after.
func (m machine) conda(name string, cuda bool, after string) {
	m.program(name, fmt.Sprintf("cp -R '%s' \"$5\"\n%s", m.libtorch(m.TempDir(), 14, cuda), after))
}

func (m machine) started() []string {
	text, _ := os.ReadFile(m.calls)
	return slices.Collect(strings.Lines(string(text)))
}

func (m machine) find(opts Options) Install {
	m.Helper()
	found, err := Find(m.Context(), opts)
	if err != nil {
		m.Fatal(err)
	}
	return found
}

func (m machine) refuses(opts Options, pieces ...string) {
	m.Helper()
	_, err := Find(m.Context(), opts)
	for _, piece := range pieces {
		if err == nil || !strings.Contains(err.Error(), piece) {
			m.Errorf("got error %v, want one with %q", err, piece)
		}
	}
}

func (m machine) installs() []string {
	dirs, _ := filepath.Glob(filepath.Join(os.Getenv("FLOW_CACHE"), "libtorch", "*", Pinned+"-*"))
	return dirs
}

func TestOrder(t *testing.T) {
	m := bare(t)
	want := func(origin, root string) {
		t.Helper()
		if found := m.find(Options{}); found.Origin != origin || found.Lib != filepath.Join(root, "lib") {
			t.Fatalf("found %+v, want %s in %s", found, origin, root)
		}
	}
	venv := filepath.Join(t.TempDir(), "env[1]")
	pytorch := m.libtorch(filepath.Join(venv, "lib/python3.12/site-packages/torch"), 11, false)
	t.Setenv("VIRTUAL_ENV", venv)
	want(originPyTorch, pytorch)

	m.conda("mamba", false, "")
	own := filepath.Dir(m.find(Options{Own: true}).Lib)
	want(originOwn, own)

	chosen := m.libtorch(t.TempDir(), 12, false)
	t.Setenv("LIBTORCH", chosen)
	if _, err := Setup(t.Context(), Options{}); err != nil {
		t.Fatal(err)
	}
	t.Setenv("LIBTORCH", venv)
	want(originEnv, pytorch)
	t.Setenv("LIBTORCH", "")
	want(originSetup, chosen)
	_ = os.RemoveAll(chosen)
	want(originOwn, own)
	if calls := m.started(); len(calls) != 1 {
		t.Errorf("started %q, want only the install", calls)
	}
}

func TestCondaTorchPackageLeadsToItsPrefix(t *testing.T) {
	m := bare(t)
	prefix, _ := filepath.EvalSymlinks(m.libtorch(t.TempDir(), 13, false))
	pkg := filepath.Join(prefix, "lib/python3.12/site-packages/torch")
	m.write(filepath.Join(pkg, "lib", "other"), "")
	if err := os.Symlink(filepath.Join(prefix, "lib", shared("torch_cpu")), filepath.Join(pkg, "lib", shared("torch_cpu"))); err != nil {
		t.Fatal(err)
	}
	t.Setenv("LIBTORCH", pkg)
	if found := m.find(Options{}); found.Version != "2.13.1" || found.Include[0] != filepath.Join(prefix, "include") {
		t.Errorf("found %+v", found)
	}
}

func TestWrongLIBTORCHIsNeverPassedOver(t *testing.T) {
	m := bare(t)
	m.conda("micromamba", false, "")
	headless := t.TempDir()
	m.write(filepath.Join(headless, "lib", shared("torch_cpu")), "")
	for root, piece := range map[string]string{
		"/no/such":                         "does not exist",
		t.TempDir():                        "holds no lib/",
		headless:                           "not its headers",
		m.libtorch(t.TempDir(), 10, false): "is libtorch 2.10.1, and flow needs 2.11",
	} {
		t.Setenv("LIBTORCH", root)
		m.refuses(Options{}, "$LIBTORCH", root, piece)
	}
}

func TestPythonIsAskedOnce(t *testing.T) {
	m := bare(t)
	hidden := m.libtorch(t.TempDir(), 12, false)
	m.program("python3", "echo "+hidden)
	for range 2 {
		if found := m.find(Options{}); found.Lib != filepath.Join(hidden, "lib") {
			t.Errorf("found %+v", found)
		}
	}
	if calls := m.started(); len(calls) != 1 {
		t.Errorf("started %q", calls)
	}
}

func TestNoWayToInstall(t *testing.T) {
	m := bare(t)
	t.Setenv("CONDA_PREFIX", m.libtorch(t.TempDir(), 4, false))
	m.refuses(Options{}, "is libtorch 2.4.1", "micromamba, mamba, conda or pip", "LIBTORCH")
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	m := bare(t)
	m.conda("conda", false, "echo no space left; exit 1")
	m.program("pip3", `[ "$1" = --version ] || { echo no matching distribution; exit 1; }`)
	m.refuses(Options{}, "conda: exit status 1", "no space left", "pip: exit status 1", "no matching distribution")
	if left := m.installs(); len(left) > 0 {
		t.Errorf("left %q", left)
	}
}

func TestManyAtOnceInstallOnce(t *testing.T) {
	m := bare(t)
	m.conda("micromamba", false, "sleep 0.2")
	libs, notices := make([]string, 4), make(chan string, 99)
	var wg sync.WaitGroup
	for i := range libs {
		wg.Go(func() {
			found, err := Find(t.Context(), Options{Notice: func(text string) { notices <- text }})
			if libs[i] = found.Lib; err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	calls := m.started()
	if len(slices.Compact(libs)) != 1 || len(calls) != 1 || !strings.Contains(calls[0], "--override-channels -c conda-forge libtorch="+Pinned+"=cpu*") {
		t.Errorf("found %q after %q", libs, calls)
	}
	if len(notices) == 0 {
		t.Error("installed without saying so")
	}
}

func TestKilledInstallNeedsNoCleanup(t *testing.T) {
	if os.Getenv("INSTALL_AND_BE_KILLED") != "" {
		_, _ = Find(context.Background(), Options{})
		return
	}
	m := bare(t)
	m.conda("micromamba", false, "kill -9 $PPID")
	victim := exec.Command(os.Args[0], "-test.run=^TestKilledInstallNeedsNoCleanup$")
	victim.Env = append(os.Environ(), "INSTALL_AND_BE_KILLED=1")
	if err := victim.Run(); err == nil || len(m.installs()) != 1 {
		t.Fatalf("the install was not cut short: %v, %q", err, m.installs())
	}
	if _, ok, _ := Present(Options{}); ok {
		t.Fatal("took an unfinished install for whole")
	}
	// Another host's may still be at work, unless it is old.
	busy := filepath.Join(filepath.Dir(m.installs()[0]), Pinned+"-cpu-otherhost-a")
	m.libtorch(busy, 14, false)
	stale := m.libtorch(busy+"b", 14, false)
	_ = os.Chtimes(stale, time.Time{}, time.Now().Add(-48*time.Hour))

	m.conda("micromamba", false, "")
	want := []string{filepath.Dir(m.find(Options{}).Lib), busy}
	if got := m.installs(); !slices.Equal(got, want) {
		t.Errorf("have %q, want %q", got, want)
	}
}

func TestCUDAOnALoginNode(t *testing.T) {
	m := bare(t)
	if runtime.GOOS != "linux" {
		m.refuses(Options{CUDA: true}, "no CUDA build")
		return
	}
	cpu := m.libtorch(t.TempDir(), 14, false)
	t.Setenv("LIBTORCH", cpu)
	m.refuses(Options{CUDA: true}, "is a CPU build")
	t.Setenv("LIBTORCH", "")
	t.Setenv("CONDA_PREFIX", cpu)
	m.conda("micromamba", false, "")
	m.refuses(Options{CUDA: true}, "without CUDA")
	m.conda("micromamba", true, "")
	if found, call := m.find(Options{CUDA: true}), m.started()[1]; !found.CUDA || !strings.HasPrefix(call, "micromamba 13.0") || !strings.Contains(call, "=cuda*") {
		t.Errorf("found %+v after %q", found, call)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	m := bare(t)
	s, _ := newSearch(Options{})
	m.write(filepath.Join(s.dir, setupRecord), `{"format": 2}`)
	m.refuses(Options{}, "newer flow")
}

func TestNarrow(t *testing.T) {
	all := []string{"nvidia-cublas==1", `cuda-toolkit[cudart,cufft,cupti]==13.0.2; platform_system == "Linux"`}
	for _, c := range []struct{ needed, want []string }{
		{[]string{"libc10.so", "libc.so.6"}, nil},
		{[]string{"libc10.so", "libcupti.so.13", "libcudart.so.13"}, []string{`cuda-toolkit[cupti,cudart]==13.0.2; platform_system == "Linux"`}},
		{[]string{"libcudart.so.13", "libcublas.so.13"}, all},
	} {
		if got := narrow(all, c.needed); !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, want %q", c.needed, got, c.want)
		}
	}
}
