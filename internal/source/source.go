// Package source turns paths, globs and URLs into files, in a fixed order. Listing gives each file
// a fingerprint of its content without downloading it; reading gives those bytes or fails. It must
// not know what the files hold, or anything of stages.
package source

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/internal/download"
	"github.com/flow/flow/internal/suggest"
)

// Entry is one location, or several mirrors of which the first that exists serves.
type Entry struct {
	Mirrors []string
	// SHA256, if set, is the checksum of the entry's only file.
	SHA256 string
}

// Options says how to list.
type Options struct {
	// Workers is how many local files are hashed at once. Zero means one for each core.
	Workers int
	// Notice and Progress may be nil, and may be called from any goroutine.
	Notice   func(string)
	Progress func(name string, done, total int64)
}

// File is one listed file.
type File struct {
	// Name is for people, and holds no credentials.
	Name string
	// Size is 0 if a server did not say.
	Size int64
	// Fingerprint changes whenever the content does.
	Fingerprint string

	local  *localFile
	remote *remoteFile
}

var (
	schemePrefix = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)
	sha256Hex    = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
)

// Check finds the faults in an entry that need no file or server to see.
func (e Entry) Check() error {
	if len(e.Mirrors) == 0 {
		return errors.New("a list of mirrors is empty")
	}
	if e.SHA256 != "" && !sha256Hex.MatchString(e.SHA256) {
		return fmt.Errorf("%q is not a sha256, which has 64 hexadecimal digits", e.SHA256)
	}
	for _, location := range e.Mirrors {
		if _, err := parse(location); err != nil {
			return err
		}
	}
	return nil
}

// parse returns the remote that a location names, or nil for a local path.
func parse(location string) (remote, error) {
	scheme := ""
	if m := schemePrefix.FindStringSubmatch(location); m != nil {
		scheme = strings.ToLower(m[1])
	}
	switch scheme {
	case "", "file":
		if location == "" {
			return nil, errors.New("a path is empty")
		}
		return nil, nil
	case "http", "https":
		return parseWeb(location)
	case "hf":
		return parseDataset(location)
	case "s3":
		return parseBucket(location)
	}
	return nil, fmt.Errorf("%s: unknown scheme %q; %s", download.Shown(location), scheme, suggest.Fix(scheme, []string{"http", "https", "hf", "s3"}))
}

// lister is one call of List.
type lister struct {
	Options
	// down holds the error of each server that did not answer, and told each notice given, so
	// that a list of a thousand shards is one wait and one notice.
	down, told sync.Map
	// hubs holds what the hub said of each data set, so that all its files are of one commit.
	hubs sync.Map
}

func newLister(opts Options) *lister {
	if opts.Workers == 0 {
		opts.Workers = runtime.GOMAXPROCS(0)
	}
	if opts.Progress == nil {
		opts.Progress = func(string, int64, int64) {}
	}
	return &lister{Options: opts}
}

func (l *lister) notice(text string) {
	if _, before := l.told.LoadOrStore(text, true); !before && l.Notice != nil {
		l.Notice(text)
	}
}

// List returns the files of the entries: entry by entry, and within one by name, byte by byte.
// A file that several entries name is listed once.
func List(ctx context.Context, entries []Entry, opts Options) ([]*File, error) {
	l := newLister(opts)
	found, errs := make([][]*File, len(entries)), make([]error, len(entries))
	var g errgroup.Group
	g.SetLimit(16)
	for i, e := range entries {
		g.Go(func() error {
			found[i], errs[i] = l.entry(ctx, e)
			return nil
		})
	}
	_ = g.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := some(errs); err != nil {
		return nil, err
	}
	var files, repeats []*File
	seen := map[string]*File{}
	for _, group := range found {
		for _, f := range group {
			first, ok := seen[f.identity()]
			if !ok {
				seen[f.identity()] = f
				files = append(files, f)
				continue
			}
			repeats = append(repeats, f)
			if f.local != nil && f.local.want != "" {
				first.local.want = f.local.want
			}
		}
	}
	if len(repeats) > 0 {
		l.notice(fmt.Sprintf("files named more than once are read once: %d, the first being %s", len(repeats), repeats[0].Name))
	}
	return files, l.fingerprint(ctx, files)
}

func (f *File) identity() string {
	if f.local != nil {
		return f.local.abs
	}
	return f.Name + " " + f.Fingerprint
}

// some joins the first few errors.
func some(errs []error) error {
	const most = 5
	var kept []error
	for _, err := range errs {
		if err != nil {
			kept = append(kept, err)
		}
	}
	if len(kept) > most {
		kept = append(kept[:most], fmt.Errorf("and %d more", len(kept)-most))
	}
	return errors.Join(kept...)
}

func (l *lister) entry(ctx context.Context, e Entry) ([]*File, error) {
	if err := errors.Join(ctx.Err(), e.Check()); err != nil {
		return nil, err
	}
	sum := strings.ToLower(e.SHA256)
	var errs []error
	var unreachable []remote
	for _, location := range e.Mirrors {
		var files []*File
		r, err := parse(location)
		if err != nil {
			return nil, err
		} else if r == nil {
			files, err = listLocal(ctx, location, sum)
		} else {
			files, err = l.listRemote(ctx, r, sum)
		}
		if err == nil && sum != "" && len(files) != 1 {
			return nil, fmt.Errorf("%s names %d files, but a sha256 is for one; name each, or use a list file", download.Shown(location), len(files))
		}
		if err == nil {
			for _, failure := range errs {
				if offline(failure) {
					l.notice(fmt.Sprintf("%v; taking the next mirror", failure))
				}
			}
			return files, nil
		}
		if errs = append(errs, err); offline(err) {
			unreachable = append(unreachable, r)
		}
	}
	for _, r := range unreachable {
		if files := l.lastListing(r, sum); files != nil {
			l.notice(fmt.Sprintf("%s cannot be reached; using its files as they were last seen", r.server()))
			return files, nil
		}
	}
	if len(errs) > 1 {
		return nil, fmt.Errorf("none of the %d mirrors serves:\n%w", len(errs), errors.Join(errs...))
	}
	return nil, errs[0]
}
