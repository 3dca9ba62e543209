package source

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/flow/flow/internal/download"
	"github.com/flow/flow/internal/hub"
	"github.com/flow/flow/internal/suggest"
)

// dataset is a file, folder or glob in a data set on the Hugging Face hub.
type dataset struct{ repo, revision, path string }

var datasetURL = regexp.MustCompile(`^(?i:hf)://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/[^/]+|refs/pr/\d+|[^/]+))?(?:/(.*))?$`)

func parseDataset(location string) (remote, error) {
	m := datasetURL.FindStringSubmatch(location)
	if m == nil {
		return nil, fmt.Errorf("%s: write hf://datasets/OWNER/NAME[@REVISION]/PATH", download.Shown(location))
	}
	revision, err := url.PathUnescape(m[2])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	if revision == "~parquet" {
		revision = "refs/convert/parquet"
	}
	if _, _, err := splitPattern(m[3]); err != nil {
		return nil, err
	}
	return dataset{m[1], revision, strings.Trim(m[3], "/")}, nil
}

func (d dataset) server() string { return download.Shown(hub.Endpoint()) }
func (d dataset) id() string {
	return fmt.Sprint(d.server(), " ", d.repo, "@", d.revision, " ", d.path)
}
func (d dataset) name(file string) string { return "hf://datasets/" + d.repo + "/" + file }
func (d dataset) single() (object, bool)  { return object{Name: d.name(d.path)}, !isGlob(d.path) }

// once runs ask for the first caller with a key, and gives its answer to all.
func once[T any](l *lister, key string, ask func() (T, error)) (T, error) {
	f, _ := l.hubs.LoadOrStore(key, sync.OnceValues(ask))
	return f.(func() (T, error))()
}

func (d dataset) list(ctx context.Context, l *lister, last []object, _ bool) ([]object, error) {
	if len(last) > 0 && last[0].Commit == d.revision {
		return last, nil // a commit never changes
	}
	if hub.Offline() {
		return nil, fmt.Errorf("%s has not been listed before, and %w", d.name(d.path), errForbidden)
	}
	repo, err := once(l, d.repo+"@"+d.revision, func() (*hub.Repo, error) {
		return hub.ResolveDataset(ctx, d.repo, d.revision, hub.Options{Notice: l.notice})
	})
	if err != nil {
		return nil, err
	}
	if len(last) > 0 && last[0].Commit == repo.Commit {
		return last, nil
	}
	files, err := d.pick(l, func(folder string, recursive bool) ([]hub.File, error) {
		return once(l, fmt.Sprint(repo.Pinned(), " ", recursive, " ", folder), func() ([]hub.File, error) {
			return repo.List(ctx, folder, recursive)
		})
	})
	objects := make([]object, len(files))
	for i, f := range files {
		objects[i] = object{Name: d.name(f.Path), Size: f.Size, Fingerprint: "git:" + f.Hash, Key: f.Path, Version: f.Hash, Commit: repo.Commit}
		if f.SHA256() != "" {
			objects[i].Fingerprint = sha256Prefix + f.Hash
		}
	}
	return objects, err
}

// pick lists as little of the repository as it can: some have a million files.
func (d dataset) pick(l *lister, list func(folder string, recursive bool) ([]hub.File, error)) ([]hub.File, error) {
	folder, p, _ := splitPattern(d.path)
	var seen []hub.File
	if p == "" && folder != "" {
		parent, _ := path.Split(folder)
		var err error
		if seen, err = list(strings.TrimSuffix(parent, "/"), false); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(seen, func(f hub.File) bool { return f.Path == d.path }); i >= 0 {
			return seen[i : i+1], nil
		}
	}
	below, err := list(folder, true)
	if err != nil {
		return nil, err
	}
	var files []hub.File
	for _, f := range below {
		if d.path == "" && f.Path == "README.md" {
			l.notice(d.name(f.Path) + " describes the data set, and is left out")
		} else if name, ok := within(folder, f.Path); ok && p.matches(name) {
			files = append(files, f)
		}
	}
	if len(files) > 0 {
		return files, nil
	}
	if seen = slices.Concat(seen, below); len(seen) == 0 {
		return nil, fmt.Errorf("no file matches %s", d.name(d.path))
	}
	var names []string
	for _, f := range seen[:min(len(seen), 5)] {
		names = append(names, f.Path)
	}
	return nil, fmt.Errorf("no file matches %s; the data set has files such as %s", d.name(d.path), suggest.List(names))
}

func (d dataset) fetch(ctx context.Context, l *lister, o object, progress func(done, total int64)) (string, error) {
	repo, err := hub.ResolveDataset(ctx, d.repo, o.Commit, hub.Options{Notice: l.notice})
	if err != nil {
		return "", err
	}
	file := hub.File{Path: o.Key, Size: o.Size, Hash: o.Version}
	local, err := repo.Download(ctx, file, progress)
	if want := o.sha256(); err == nil && want != file.SHA256() { // the user's sum of a file that the hub has none for
		var h hashed
		if h, err = hashFile(ctx, local, true, func(int) {}); err == nil && h.SHA256 != want {
			err = wrongSum(o.Name, h.SHA256, want)
		}
	}
	return local, err
}
