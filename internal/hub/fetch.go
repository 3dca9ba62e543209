package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/internal/download"
)

// File is a file of a repository.
type File struct {
	Path string
	Size int64
	// Hash is the sha256 of a large file, and the Git object name of a small one.
	Hash string
}

// SHA256 returns the file's checksum, if the hub gave it.
func (f File) SHA256() string {
	if sha256Hex.MatchString(f.Hash) {
		return f.Hash
	}
	return ""
}

var (
	sha256Hex = regexp.MustCompile(`^[0-9a-f]{64}$`)
	blobName  = regexp.MustCompile(`^\w[\w.=+-]*$`)
)

// Has reports whether a file is in Dir now.
func (r *Repo) Has(file string) bool { return isFile(filepath.Join(r.Dir, file)) }

// Fetch brings files into Dir, and returns Dir. An optional file may be absent. If each file is
// there already or known to be absent, it makes no request.
func (r *Repo) Fetch(ctx context.Context, required, optional []string) (string, error) {
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(required, optional))))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return "", fmt.Errorf("%s names the file %q, which is outside it", r.Name, name)
		}
	}
	if r.Commit != "" {
		missing := slices.DeleteFunc(names, func(name string) bool { return r.Has(name) || r.knownAbsent(name) })
		if err := r.fetchMissing(ctx, missing, required); err != nil {
			return "", err
		}
	}
	for _, name := range required {
		if !r.Has(name) {
			return "", r.lacks(name)
		}
	}
	return r.Dir, nil
}

func (r *Repo) lacks(what string) error {
	switch {
	case r.Commit == "":
		return fmt.Errorf("the folder %s has no %s", r.Name, what)
	case r.offline:
		return fmt.Errorf("%s has no %s in %s, and HF_HUB_OFFLINE forbids fetching it", r.Pinned(), what, r.cache)
	case r.cutOff.Load():
		return fmt.Errorf("%s has no %s in %s, and the hub cannot be reached", r.Pinned(), what, r.cache)
	}
	return fmt.Errorf("%s has no %s", r.Pinned(), what)
}

func (r *Repo) fetchMissing(ctx context.Context, missing, required []string) error {
	if len(missing) == 0 {
		return nil
	}
	needed := slices.ContainsFunc(missing, func(name string) bool { return slices.Contains(required, name) })
	// A copy that another program cached may not say which files the commit lacks.
	canDoWithout := !needed && !r.fresh && exists(r.Dir)
	if !r.offline && !r.cutOff.Load() {
		files, err := r.describe(ctx, missing, canDoWithout)
		if err == nil {
			return r.downloadAll(ctx, files)
		}
		if _, silent := errors.AsType[*download.NetworkError](err); !silent || !canDoWithout {
			return r.explain(err, r.Commit)
		}
		r.cutOff.Store(true)
	}
	if canDoWithout {
		r.opts.Notice(fmt.Sprintf("%s: offline, so taking these uncached files not to exist: %s", r.Name, strings.Join(missing, ", ")))
	}
	return nil
}

// describe asks the hub about each name, and returns those that exist.
func (r *Repo) describe(ctx context.Context, names []string, impatient bool) ([]File, error) {
	files := make([]File, len(names))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for i, name := range names {
		g.Go(func() (err error) {
			files[i], err = r.head(ctx, name, impatient)
			return err
		})
	}
	err := g.Wait()
	return slices.DeleteFunc(files, func(f File) bool { return f.Path == "" }), err
}

func (r *Repo) head(ctx context.Context, name string, impatient bool) (File, error) {
	req := r.request(r.fileURL(r.Commit, name), r.metaTimeout)
	req.Impatient = impatient
	meta, err := download.Head(ctx, req)
	switch {
	case entryAbsent(err) && errorCode(err) == "":
		if exists(r.Dir) { // else the commit itself may be what is missing
			note(r.unconfirmed(name), "")
		}
		return File{}, nil
	case entryAbsent(err):
		note(r.path(".no_exist", r.Commit, name), "")
		return File{}, nil
	case err != nil:
		return File{}, err
	}
	// For a large file the plain headers describe the redirect, and the linked ones the file.
	etag := cmp.Or(meta.Header.Get("X-Linked-Etag"), meta.Header.Get("ETag"))
	f := File{Path: name, Size: max(0, meta.Size), Hash: strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)}
	if size, err := strconv.ParseInt(meta.Header.Get("X-Linked-Size"), 10, 64); err == nil {
		f.Size = size
	}
	if commit := meta.Header.Get("X-Repo-Commit"); commit != "" && commit != r.Commit {
		return File{}, fmt.Errorf("%s: asked for commit %s, the hub served %s", r.Name, r.Commit, commit)
	}
	return f, nil
}

func (r *Repo) downloadAll(ctx context.Context, files []File) error {
	var mu sync.Mutex
	var done, total int64
	for _, f := range files {
		total += f.Size
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for _, f := range files {
		var last int64
		g.Go(func() error {
			_, err := r.Download(ctx, f, func(now, _ int64) {
				mu.Lock()
				defer mu.Unlock()
				done, last = done+now-last, now
				if r.opts.Progress != nil {
					r.opts.Progress(f.Path, done, max(done, total))
				}
			})
			return err
		})
	}
	return g.Wait()
}

// Download brings a listed file into Dir, and returns its path. progress may be nil.
func (r *Repo) Download(ctx context.Context, f File, progress func(done, total int64)) (string, error) {
	if !filepath.IsLocal(f.Path) || !blobName.MatchString(f.Hash) {
		return "", fmt.Errorf("%s: the hub gave no usable name and ETag for %q; check HF_ENDPOINT and any proxy", r.Name, f.Path)
	}
	path, blob := filepath.Join(r.Dir, f.Path), r.path("blobs", f.Hash)
	if r.Has(f.Path) {
		return path, nil
	}
	if r.offline && !exists(blob) {
		return "", r.lacks(f.Path)
	}
	want := download.Want{SHA256: f.SHA256(), Size: f.Size, Progress: progress}
	if err := download.File(ctx, r.request(r.fileURL(r.Commit, f.Path), r.fileTimeout), blob, want); err != nil {
		return "", r.explain(err, r.Commit)
	}
	return path, r.link(blob, f.Path)
}
