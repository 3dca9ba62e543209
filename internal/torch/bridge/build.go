// Package bridge compiles flow's C++ against a libtorch, caches the result, loads it and carries
// calls to it. It knows nothing of what the operators mean.
package bridge

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/internal/atomicfile"
)

//go:embed csrc
var embedded embed.FS

// Sources is the bridge's C++.
func Sources() fs.FS {
	sub, _ := fs.Sub(embedded, "csrc") // Fails only for a malformed name.
	return sub
}

// A Build is one shared library made from C++ sources and a libtorch.
type Build struct {
	Sources fs.FS
	Version string   // libtorch's
	Include []string // its header folders
	Lib     string   // its library folder
	CUDA    bool     // whether it is a CUDA build
	Cache   string   // where objects and libraries are kept
	Notice  func(string)
}

// A unit is one run of the compiler.
type unit struct {
	source string
	flags  []string
	key    string
}

// Library returns the path of the compiled library, and compiles what the cache lacks.
func (b Build) Library(ctx context.Context) (string, error) {
	// The same libtorch under another name must not cost another build.
	b.Lib, b.Include = realPath(b.Lib), slices.Clone(b.Include)
	for i, dir := range b.Include {
		b.Include[i] = realPath(dir)
	}
	units, err := b.units()
	if err != nil {
		return "", err
	}
	parts := b.linkFlags()
	for _, u := range units {
		parts = append(parts, u.key)
	}
	library := filepath.Join(b.Cache, "bridge-"+digest(parts...)+".so")
	if intact(library) {
		return library, nil
	}
	compiler, err := findCompiler()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(b.Cache, 0o777); err != nil {
		return "", fmt.Errorf("no folder for the libtorch bridge (%w); set FLOW_CACHE", err)
	}
	// The lock only saves work, so a file system without locks is no reason to stop.
	lock := flock.New(filepath.Join(b.Cache, "lock"))
	if locked, _ := lock.TryLockContext(ctx, 200*time.Millisecond); locked {
		defer func() { _ = lock.Unlock() }()
	}
	if intact(library) {
		return library, nil
	}
	if b.Notice != nil {
		b.Notice(fmt.Sprintf("compiling the bridge to libtorch %s, once; this takes a minute or so", b.Version))
	}
	return library, b.compile(ctx, compiler, units, library)
}

func realPath(dir string) string {
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		return real
	}
	return dir
}

func (b Build) compile(ctx context.Context, compiler []string, units []unit, library string) error {
	dir, err := os.MkdirTemp("", "flow-bridge-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, b.Sources); err != nil {
		return err
	}
	// produce runs the compiler and files what it wrote under target.
	produce := func(ctx context.Context, target string, args []string) error {
		out := filepath.Join(dir, filepath.Base(target))
		cmd := exec.CommandContext(ctx, compiler[0], slices.Concat(compiler[1:], args, []string{"-o", out})...)
		cmd.Dir, cmd.WaitDelay = dir, time.Second
		if log, err := cmd.CombinedOutput(); err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("%s could not build the bridge to libtorch %s in %s (%w); it takes a C++20 compiler, named by CXX, and libtorch 2.11 or later:\n%s",
				compiler[0], b.Version, b.Lib, err, firstErrors(log)))
		}
		data, err := os.ReadFile(out)
		if err != nil {
			return err
		}
		return Store(target, data)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8)) // Each compiler takes up to a gigabyte.
	var objects []string
	for _, u := range units {
		object := filepath.Join(b.Cache, digest(u.key, strings.Join(compiler, " "))+".o")
		objects = append(objects, object)
		if !intact(object) {
			group.Go(func() error { return produce(groupCtx, object, append(u.flags, "-c", u.source)) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return produce(ctx, library, append(objects, b.linkFlags()...))
}

// instructionSets are the forms in which the loops under cpu/ are compiled. A device picks one
// when it opens, so one library serves every node of a cluster.
func instructionSets() [][]string {
	sets := [][]string{{"-DFLOW_ISA=portable"}}
	if runtime.GOARCH == "amd64" {
		const avx2 = " -mavx2 -mfma -mf16c"
		const avx512 = avx2 + " -mavx512f -mavx512bw -mavx512dq -mavx512vl"
		sets = append(sets,
			strings.Fields("-DFLOW_ISA=avx2"+avx2),
			strings.Fields("-DFLOW_ISA=avx512"+avx512),
			strings.Fields("-DFLOW_ISA=avx512bf16 -mavx512bf16"+avx512))
	}
	return sets
}

func (b Build) units() ([]unit, error) {
	common := []string{"-std=c++20", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-w"}
	withTorch := append(slices.Clone(common), "-O1")
	for _, dir := range b.Include {
		withTorch = append(withTorch, "-I"+dir)
	}
	var units []unit
	err := fs.WalkDir(b.Sources, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".cpp" {
			return err
		}
		text, err := b.withHeaders(name, map[string]bool{})
		if err != nil {
			return err
		}
		add := func(libtorch string, flags []string) {
			key := digest(runtime.GOOS, runtime.GOARCH, libtorch, strings.Join(flags, " "), text)
			units = append(units, unit{name, slices.Clip(flags), key})
		}
		if path.Dir(name) != "cpu" {
			add(b.identity(), withTorch)
			return nil
		}
		for _, set := range instructionSets() {
			add("", slices.Concat(common, []string{"-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing"}, set))
		}
		return nil
	})
	return units, err
}

var localInclude = regexp.MustCompile(`(?m)^#include "(.+)"`)

// withHeaders returns a file's text, followed by that of the headers of ours that it reaches.
func (b Build) withHeaders(name string, seen map[string]bool) (string, error) {
	if seen[name] {
		return "", nil
	}
	seen[name] = true
	data, err := fs.ReadFile(b.Sources, name)
	if err != nil {
		return "", err
	}
	text := string(data)
	for _, match := range localInclude.FindAllStringSubmatch(text, -1) {
		header, err := b.withHeaders(path.Join(path.Dir(name), match[1]), seen)
		if err != nil {
			return "", err
		}
		text += header
	}
	return text, nil
}

// identity changes when libtorch is replaced in place, even by another build of the same version.
func (b Build) identity() string {
	id := b.Version + " " + b.Lib
	for _, name := range []string{"libtorch_cpu.so", "libtorch_cpu.dylib"} {
		if info, err := os.Stat(filepath.Join(b.Lib, name)); err == nil {
			id += fmt.Sprint(" ", info.Size())
		}
	}
	return id
}

func (b Build) linkFlags() []string {
	flags := []string{"-shared", "-L" + b.Lib, "-Xlinker", "-rpath", "-Xlinker", b.Lib}
	if b.CUDA {
		// Nothing names a symbol of libtorch.so, but loading it is what brings in CUDA.
		flags = append(flags, "-Wl,--no-as-needed", "-ltorch")
	}
	return append(flags, "-ltorch_cpu", "-lc10")
}

func findCompiler() ([]string, error) {
	if words := strings.Fields(os.Getenv("CXX")); len(words) > 0 {
		found, err := exec.LookPath(words[0])
		if err != nil {
			return nil, fmt.Errorf("CXX names no C++ compiler (%w); correct it or unset it", err)
		}
		words[0], err = filepath.Abs(found)
		return words, err
	}
	for _, name := range []string{"c++", "g++", "clang++"} {
		if found, err := exec.LookPath(name); err == nil {
			return []string{found}, nil
		}
	}
	return nil, errors.New("training needs a C++ compiler, and there is no c++, g++ or clang++ on PATH; " +
		"install one (apt install g++, dnf install gcc-c++, xcode-select --install) or set CXX")
}

// firstErrors cuts a compiler's output down to its start, from the first error on.
func firstErrors(log []byte) string {
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	first := max(0, slices.IndexFunc(lines, func(l string) bool { return strings.Contains(l, "error") }))
	return strings.Join(lines[first:min(len(lines), first+20)], "\n")
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", xxh3.HashString128(strings.Join(parts, "\x00")).Bytes())
}

// checksum is what follows the content of each cached file. Linkers and loaders ignore it. Being
// in the same file, it cannot be parted from the content by a crash or by a second writer.
func checksum(content []byte) []byte {
	return fmt.Appendf(nil, "\nflow1 %016x\n", xxh3.Hash(content))
}

// Store writes a file to the cache.
func Store(path string, content []byte) error {
	return atomicfile.WriteBytes(path, slices.Concat(content, checksum(content)))
}

// Stored returns what Store wrote, or false if the file is missing, cut short or damaged.
func Stored(path string) ([]byte, bool) {
	data, err := os.ReadFile(path)
	n := len(data) - len(checksum(nil))
	if err != nil || n < 0 || !bytes.Equal(data[n:], checksum(data[:n])) {
		return nil, false
	}
	return data[:n], true
}

func intact(path string) bool {
	_, ok := Stored(path)
	return ok
}
