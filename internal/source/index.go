package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/home"
)

// settle is how old a file's last change must be for its stamp to vouch for its content. Until
// then a second edit could get the same timestamps: some file systems count in steps of two seconds.
var settle = 2500 * time.Millisecond

// stamp is what changes when a file does. No program can set ctime back, as it can mtime.
type stamp struct {
	Size  int64  `json:"size"`
	MTime int64  `json:"mtime"`
	CTime int64  `json:"ctime"`
	Inode uint64 `json:"inode"`
}

func stampOf(info fs.FileInfo) stamp {
	s := info.Sys().(*syscall.Stat_t)
	return stamp{info.Size(), info.ModTime().UnixNano(), changeTime(s), s.Ino}
}

// hashed is a file's hashes, with its stamp when they were taken.
type hashed struct {
	stamp
	XXH3   string `json:"xxh3"`
	SHA256 string `json:"sha256,omitempty"`
}

// index remembers the hashes of one folder's files, by name.
type index struct {
	Format int               `json:"format"`
	Folder string            `json:"folder"`
	Files  map[string]hashed `json:"files"`
	dirty  bool
}

const recordFormat = 1

// recordPath names a record under $FLOW_CACHE by a hash, since its subject may hold a secret.
func recordPath(kind, subject string) (string, error) {
	return home.Dir(kind, fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(subject))))
}

// readRecord fills v from a record. One that is absent or damaged leaves v empty: it only saves work.
func readRecord[T any](kind, subject string) (v T, err error) {
	path, err := recordPath(kind, subject)
	if err != nil {
		return v, err
	}
	text, _ := os.ReadFile(path)
	var head struct{ Format int }
	if json.Unmarshal(text, &head) == nil && head.Format > recordFormat {
		return v, fmt.Errorf("%s was written by a newer flow (format %d); upgrade flow or delete that file", path, head.Format)
	}
	if json.Unmarshal(text, &v) != nil {
		return *new(T), nil
	}
	return v, nil
}

// writeRecord saves a record if it can: a read-only cache is slower, not wrong.
func writeRecord(kind, subject string, v any) {
	if path, err := recordPath(kind, subject); err == nil && os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = atomicfile.WriteJSON(path, v)
	}
}

// fingerprint fills in the local files, hashing those that the index does not vouch for.
func (l *lister) fingerprint(ctx context.Context, files []*File) error {
	files = slices.DeleteFunc(slices.Clone(files), func(f *File) bool { return f.local == nil })
	indexes := map[string]*index{}
	for _, f := range files {
		if folder, _ := filepath.Split(f.local.abs); indexes[folder] == nil {
			known, err := readRecord[index]("stat", folder)
			if err != nil {
				return err
			}
			if known.Files == nil {
				known.Files = map[string]hashed{}
			}
			indexes[folder] = &index{Format: recordFormat, Folder: folder, Files: known.Files}
		}
	}
	// Saved after a failure or Ctrl-C too, so that a large corpus is never hashed twice.
	defer func() {
		for _, ix := range indexes {
			ix.save()
		}
	}()

	var mu sync.Mutex
	var stale []*File
	var total int64
	// A stat is all waiting on a network file system.
	err := each(ctx, files, 16, func(_ context.Context, f *File) error {
		info, err := os.Stat(f.local.abs)
		if err != nil {
			return err
		}
		folder, name := filepath.Split(f.local.abs)
		if known := indexes[folder].Files[name]; known.stamp == stampOf(info) && (f.local.want == "" || known.SHA256 != "") {
			return f.accept(known)
		}
		mu.Lock()
		defer mu.Unlock()
		stale, total = append(stale, f), total+info.Size()
		return nil
	})
	if err != nil {
		return err
	}
	var done atomic.Int64
	return each(ctx, stale, l.Workers, func(ctx context.Context, f *File) error {
		began := time.Now()
		h, err := hashFile(ctx, f.local.abs, f.local.want != "", func(n int) { l.Progress(f.Name, done.Add(int64(n)), total) })
		if err != nil {
			return err
		}
		if began.Sub(time.Unix(0, h.CTime)) > settle {
			folder, name := filepath.Split(f.local.abs)
			mu.Lock()
			indexes[folder].Files[name], indexes[folder].dirty = h, true
			mu.Unlock()
		}
		return f.accept(h)
	})
}

func (f *File) accept(h hashed) error {
	f.local.hashed, f.Size, f.Fingerprint = h, h.Size, "xxh3:"+h.XXH3
	if want := f.local.want; want != "" {
		// The same fingerprint as a download of it has.
		if f.Fingerprint = sha256Prefix + want; h.SHA256 != want {
			return wrongSum(f.Name, h.SHA256, want)
		}
	}
	return nil
}

func wrongSum(name, got, want string) error {
	return fmt.Errorf("%s has sha256 %s, not the expected %s", name, got, want)
}

// save drops the files that are gone, so that the index does not grow for ever.
func (ix *index) save() {
	if !ix.dirty {
		return
	}
	if entries, err := os.ReadDir(ix.Folder); err == nil {
		present := make(map[string]bool, len(entries))
		for _, e := range entries {
			present[e.Name()] = true
		}
		maps.DeleteFunc(ix.Files, func(name string, _ hashed) bool { return !present[name] })
	}
	writeRecord("stat", ix.Folder, ix)
}

func each(ctx context.Context, files []*File, workers int, do func(context.Context, *File) error) error {
	g, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(workers, len(files)) {
		g.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(files)); i = next.Add(1) - 1 {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := do(ctx, files[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

var hashBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func hashFile(ctx context.Context, path string, withSHA256 bool, advance func(int)) (hashed, error) {
	file, err := os.Open(path)
	if err != nil {
		return hashed{}, err
	}
	defer func() { _ = file.Close() }()
	before, err := file.Stat()
	if err != nil {
		return hashed{}, err
	}
	buf := hashBuffers.Get().(*[256 << 10]byte)
	defer hashBuffers.Put(buf)
	quick, slow := xxh3.New(), sha256.New()
	for err == nil {
		var n int
		if n, err = file.Read(buf[:]); err == nil {
			_, _ = quick.Write(buf[:n])
			if withSHA256 {
				slow.Write(buf[:n])
			}
			advance(n)
			err = ctx.Err()
		}
	}
	if err != io.EOF {
		return hashed{}, err
	}
	after, err := file.Stat()
	if err != nil {
		return hashed{}, err
	}
	if after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return hashed{}, changed(path)
	}
	h := hashed{stamp: stampOf(before), XXH3: sum128(quick)}
	if withSHA256 {
		h.SHA256 = hex.EncodeToString(slow.Sum(nil))
	}
	return h, nil
}

func sum128(h *xxh3.Hasher) string {
	sum := h.Sum128().Bytes()
	return hex.EncodeToString(sum[:])
}
