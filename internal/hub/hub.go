// Package hub turns the name of a model or data set into a local folder, through the Hugging Face
// hub and its standard cache. It owns the hub's protocol and the cache's layout; of the files it
// knows only their names.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/flow/flow/internal/download"
	"github.com/flow/flow/internal/suggest"
)

// Options says where to report. Either function may be nil, and may be called from any goroutine.
type Options struct {
	Notice func(string)
	// Progress gets the bytes done and to do over all the files of one call, and the current file.
	Progress func(file string, done, total int64)
}

// Repo is a local folder, or a repository of the hub at one commit.
type Repo struct {
	// Name is the folder as it was given, or the repository's name without a revision.
	Name string
	// Commit is empty for a local folder.
	Commit string
	// Dir is the folder, or the commit's snapshot, which holds only what has been fetched.
	Dir string

	settings
	opts    Options
	dataset bool
	// fresh is true if the hub has just named the commit, so that it is known to be in reach.
	fresh bool
	// cutOff is set once the hub has failed to answer.
	cutOff atomic.Bool
}

var (
	repoName   = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	commitHash = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// Resolve finds a model: a local folder if there is one of that name, else name[@revision] on the
// hub. A revision that is a commit needs no network.
func Resolve(ctx context.Context, name string, opts Options) (*Repo, error) {
	local := expandHome(name)
	info, err := os.Stat(local)
	switch {
	case err == nil && info.IsDir():
		return &Repo{Name: name, Dir: local}, nil
	case err == nil:
		return nil, fmt.Errorf("%s is a file; name the folder that holds it", name)
	case errors.Is(err, os.ErrPermission):
		return nil, err
	case strings.Contains(name, "://"):
		return nil, fmt.Errorf("%s is a URL; name a folder, or a model as owner/name[@revision]", download.Shown(name))
	}
	id, revision, _ := strings.Cut(name, "@")
	if !validName(id) {
		return nil, fmt.Errorf("no folder %q%s", name, nearby(local))
	}
	r, err := resolve(ctx, id, revision, false, opts)
	if err != nil && ctx.Err() == nil && revision == "" {
		err = fmt.Errorf("%w (there is no folder of that name either%s)", err, nearby(local))
	}
	return r, err
}

// ResolveDataset finds a data set on the hub. The revision may be empty.
func ResolveDataset(ctx context.Context, id, revision string, opts Options) (*Repo, error) {
	if !validName(id) {
		return nil, fmt.Errorf("%q is not a data set's name, which is owner/name", id)
	}
	return resolve(ctx, id, revision, true, opts)
}

// Pinned returns a name that Resolve will always take to the same files.
func (r *Repo) Pinned() string {
	if r.Commit == "" {
		return r.Name
	}
	return r.Name + "@" + r.Commit
}

func validName(id string) bool {
	return repoName.MatchString(id) && !strings.Contains(id, "--") && !strings.Contains(id, "..")
}

// nearby offers a folder whose name is close to that of the first missing step of path.
func nearby(path string) string {
	path = filepath.Clean(path)
	for filepath.Dir(path) != path && !exists(filepath.Dir(path)) {
		path = filepath.Dir(path)
	}
	entries, _ := os.ReadDir(filepath.Dir(path))
	var names []string
	for _, e := range entries {
		if !e.Type().IsRegular() {
			names = append(names, e.Name())
		}
	}
	if fix := suggest.Fix(filepath.Base(path), names); strings.HasPrefix(fix, "did you mean") {
		return "; " + fix
	}
	return ""
}

func resolve(ctx context.Context, id, revision string, dataset bool, opts Options) (*Repo, error) {
	revision = cmp.Or(revision, "main")
	if !filepath.IsLocal(revision) {
		return nil, fmt.Errorf("%s: %q is not a revision", id, revision)
	}
	if opts.Notice == nil {
		opts.Notice = func(string) {}
	}
	s, err := readSettings()
	if err != nil {
		return nil, err
	}
	r := &Repo{Name: id, settings: s, opts: opts, dataset: dataset, Commit: revision}
	if !commitHash.MatchString(revision) {
		if r.Commit, err = r.follow(ctx, revision); err != nil {
			return nil, err
		}
	}
	r.Dir = r.path("snapshots", r.Commit)
	return r, nil
}

// follow returns the commit of a branch or tag: the hub's answer, or else its last one.
func (r *Repo) follow(ctx context.Context, revision string) (string, error) {
	last := r.readRef(revision)
	if r.offline {
		if last == "" {
			return "", fmt.Errorf("%s@%s is not in %s, and HF_HUB_OFFLINE forbids fetching it", r.Name, revision, r.cache)
		}
		return last, nil
	}
	commit, err := r.askCommit(ctx, revision, last != "")
	switch {
	case err == nil:
		r.fresh = true
		if commit != last {
			r.writeRef(revision, commit)
		}
		return commit, nil
	case download.Unavailable(err) && last != "":
		_, silent := errors.AsType[*download.NetworkError](err)
		r.cutOff.Store(silent)
		r.opts.Notice(fmt.Sprintf("the hub cannot be reached (%v); using %s as cached, at commit %.8s", err, r.Name, last))
		return last, nil
	}
	return "", r.explain(err, revision)
}

// askCommit prefers a file's header to the API, which mirrors often lack. The hub itself names the
// commit even if the file is absent.
func (r *Repo) askCommit(ctx context.Context, revision string, impatient bool) (commit string, err error) {
	if !r.dataset {
		for _, file := range []string{configFile, "tokenizer_config.json", adapterConfigFile} {
			req := r.request(r.fileURL(revision, file), r.metaTimeout)
			req.Impatient = impatient
			meta, err := download.Head(ctx, req)
			if refusal, ok := errors.AsType[*download.StatusError](err); ok && entryAbsent(err) {
				meta.Header = refusal.Header
			} else if err != nil {
				return "", err
			}
			if commit := meta.Header.Get("X-Repo-Commit"); commitHash.MatchString(commit) {
				return commit, nil
			}
		}
	}
	req := r.request(r.apiURL("revision", url.PathEscape(revision)), r.metaTimeout)
	req.Impatient = impatient
	body, _, err := download.Bytes(ctx, req)
	if err != nil {
		return "", err
	}
	var info struct{ SHA string }
	if json.Unmarshal(body, &info) != nil || !commitHash.MatchString(info.SHA) {
		return "", fmt.Errorf("%s does not answer as a hub does; check HF_ENDPOINT and any proxy", download.Shown(r.endpoint))
	}
	return info.SHA, nil
}

func errorCode(err error) string {
	if refusal, ok := errors.AsType[*download.StatusError](err); ok {
		return refusal.Header.Get("X-Error-Code")
	}
	return ""
}

// entryAbsent reports whether a refusal may mean only that one file is not there. Mirrors give no code.
func entryAbsent(err error) bool {
	code := errorCode(err)
	return download.Status(err) == http.StatusNotFound && (code == "" || code == "EntryNotFound")
}

// explain words a failed request for a person. The cause stays wrapped.
func (r *Repo) explain(err error, revision string) error {
	access := "set HF_TOKEN"
	if r.token != "" {
		access = "check that your token is valid and may read it"
	}
	status := download.Status(err)
	switch code := errorCode(err); {
	case code == "GatedRepo":
		return fmt.Errorf("%s is gated: accept its terms at %s, and %s", r.Name, download.Shown(r.repoURL()), access)
	case code == "RevisionNotFound":
		return fmt.Errorf("%s has no revision %q on the hub", r.Name, revision)
	case code == "RepoNotFound" || status == http.StatusUnauthorized:
		// To a stranger, the hub answers 401 for a missing repository as for a private one.
		return fmt.Errorf("%s is not on the hub; check the name, and if it is private, %s", r.Name, access)
	case status == http.StatusNotFound:
		return fmt.Errorf("%s@%s is not at %s; check the name and the revision", r.Name, revision, download.Shown(r.endpoint))
	case status == http.StatusForbidden:
		return fmt.Errorf("%s refuses access to %s (403 Forbidden); if it is gated or private, %s", download.Shown(r.endpoint), r.Name, access)
	case download.Unavailable(err):
		return fmt.Errorf("%s is not fully cached, and the hub cannot be reached: %w", r.Name, err)
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
