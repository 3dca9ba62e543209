package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/flow/flow/internal/download"
	"github.com/flow/flow/internal/home"
)

// remote is a location on a server.
type remote interface {
	// server names the host, for people.
	server() string
	// id tells locations apart, and stays the same when only credentials change. It is never saved.
	id() string
	// single returns the location as one file, if it has no wildcard.
	single() (object, bool)
	// list asks the server. last is its earlier answer, if any; summed says that the caller has a
	// checksum and needs no fingerprint.
	list(ctx context.Context, l *lister, last []object, summed bool) ([]object, error)
	// fetch returns a local copy of a listed object.
	fetch(ctx context.Context, l *lister, o object, progress func(done, total int64)) (string, error)
}

// object is a remote file, in the form that is saved for use offline.
type object struct {
	Name        string `json:"name"`
	Size        int64  `json:"size"`
	Fingerprint string `json:"fingerprint"`
	// Key and Version mean something to the remote alone.
	Key     string `json:"key,omitempty"`
	Version string `json:"version,omitempty"`
	Commit  string `json:"commit,omitempty"`
}

type listing struct {
	Format  int      `json:"format"`
	Objects []object `json:"objects"`
}

const (
	sha256Prefix = "sha256:"
	listings     = "downloads/listings"
)

// versionPrint is a fingerprint from a server's own mark of a version. The place is part of it,
// since such a mark need not differ between files: nginx makes it of the time and the size.
func versionPrint(place, version string, size int64) string {
	return fmt.Sprintf("etag:%.16x", sha256.Sum256(fmt.Appendf(nil, "%s\n%s\n%d", place, version, size)))
}

func (o object) sha256() string {
	if sum, ok := strings.CutPrefix(o.Fingerprint, sha256Prefix); ok {
		return sum
	}
	return ""
}

// downloadPath is where the content with a fingerprint is kept.
func downloadPath(fingerprint string) (string, error) {
	return home.Dir("downloads", strings.ReplaceAll(fingerprint, ":", "-"))
}

// downloaded returns the kept copy of the content with a fingerprint, and its size.
func downloaded(fingerprint string) (path string, size int64, ok bool) {
	path, err := downloadPath(fingerprint)
	if err != nil {
		return "", 0, false
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, false
	}
	return path, info.Size(), true
}

// errForbidden stands in for the answer of a server that the user has ruled out.
var errForbidden = errors.New("HF_HUB_OFFLINE is set")

func offline(err error) bool { return download.Unavailable(err) || errors.Is(err, errForbidden) }

func listingKey(r remote, sum string) string { return r.id() + "\n" + sum }

func (l *lister) listRemote(ctx context.Context, r remote, sum string) ([]*File, error) {
	if o, ok := r.single(); ok && sum != "" {
		o.Fingerprint = sha256Prefix + sum
		// Known content that is here already: no server has anything to add.
		if _, o.Size, ok = downloaded(o.Fingerprint); ok {
			return l.files(r, []object{o}), nil
		}
	}
	last, err := readRecord[listing](listings, listingKey(r, sum))
	if err != nil {
		return nil, err
	}
	if failure, down := l.down.Load(r.server()); down {
		return nil, failure.(error)
	}
	objects, err := r.list(ctx, l, last.Objects, sum != "")
	if err != nil {
		if _, silent := errors.AsType[*download.NetworkError](err); silent {
			l.down.Store(r.server(), err)
		}
		return nil, err
	}
	slices.SortFunc(objects, func(a, b object) int { return strings.Compare(a.Name, b.Name) })
	if sum != "" && len(objects) == 1 {
		if stated := objects[0].sha256(); stated != "" && stated != sum {
			return nil, wrongSum(objects[0].Name, stated, sum)
		}
		objects[0].Fingerprint = sha256Prefix + sum
	}
	if !slices.Equal(objects, last.Objects) && (sum == "" || len(objects) == 1) {
		writeRecord(listings, listingKey(r, sum), listing{recordFormat, objects})
	}
	return l.files(r, objects), nil
}

func (l *lister) lastListing(r remote, sum string) []*File {
	last, _ := readRecord[listing](listings, listingKey(r, sum))
	return l.files(r, last.Objects)
}

func (l *lister) files(r remote, objects []object) (files []*File) {
	for _, o := range objects {
		files = append(files, &File{Name: o.Name, Size: o.Size, Fingerprint: o.Fingerprint, remote: &remoteFile{r, l, o}})
	}
	return files
}

type remoteFile struct {
	from   remote
	lister *lister
	object
}

func (f *remoteFile) fetch(ctx context.Context, progress func(done, total int64)) (string, error) {
	if path, _, ok := downloaded(f.Fingerprint); ok {
		return path, nil
	}
	return f.from.fetch(ctx, f.lister, f.object, progress)
}

// save downloads an object to its place among the downloads.
func save(ctx context.Context, req download.Request, o object, etag string, progress func(done, total int64)) (string, error) {
	path, err := downloadPath(o.Fingerprint)
	if err != nil {
		return "", err
	}
	want := download.Want{SHA256: o.sha256(), Size: o.Size, Progress: progress}
	if want.SHA256 == "" {
		want.ETag = etag
	}
	return path, download.File(ctx, req, path, want)
}
