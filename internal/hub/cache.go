package hub

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/home"
)

// A repository's folder in the cache is laid out as huggingface_hub has it:
//
//	refs/REVISION            the commit, with no newline
//	blobs/ETAG               a file's content
//	snapshots/COMMIT/FILE    a relative link to its blob
//	.no_exist/COMMIT/FILE    empty: the commit has no such file
func (r *Repo) path(steps ...string) string {
	return filepath.Join(r.cache, r.folder(), filepath.Join(steps...))
}

func (r *Repo) folder() string { return r.kind() + "--" + strings.ReplaceAll(r.Name, "/", "--") }

func (r *Repo) readRef(revision string) string {
	text, _ := os.ReadFile(r.path("refs", revision))
	if commit := strings.TrimSpace(string(text)); commitHash.MatchString(commit) && exists(r.path("snapshots", commit)) {
		return commit
	}
	return ""
}

// writeRef makes the snapshot's folder too, since huggingface_hub takes a ref without one for damage.
func (r *Repo) writeRef(revision, commit string) {
	if os.MkdirAll(r.path("snapshots", commit), 0o777) == nil {
		note(r.path("refs", revision), commit)
	}
}

// note writes a file that only saves a request, so that a read-only cache is no error.
func note(path, text string) {
	if path != "" && os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = atomicfile.WriteBytes(path, []byte(text))
	}
}

// unconfirmed is where flow notes a 404 that came with no reason. A mirror may lack a file that the
// hub has, so that must not go into .no_exist, which every other program believes.
func (r *Repo) unconfirmed(file string) string {
	path, _ := home.Dir("hub", fmt.Sprintf("absent-%.6x", sha256.Sum256([]byte(r.endpoint))), r.folder(), r.Commit, file)
	return path
}

func (r *Repo) knownAbsent(file string) bool {
	return isFile(r.path(".no_exist", r.Commit, file)) || !r.fresh && isFile(r.unconfirmed(file))
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// link puts a blob into the snapshot under its name.
func (r *Repo) link(blob, file string) error {
	path := filepath.Join(r.Dir, file)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	temp := atomicfile.TempName(path)
	if os.Symlink(target, temp) != nil {
		return atomicfile.Link(blob, path)
	}
	return atomicfile.Rename(temp, path)
}
