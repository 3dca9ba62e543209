// Package hubtest is a Hugging Face hub for tests, on loopback. It answers as the hub does closely
// enough for huggingface_hub, and knows nothing of flow's client.
package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Hub serves repositories. Its fields may be set between requests.
type Hub struct {
	*httptest.Server
	// Token, if set, gates every repository.
	Token string
	// Mirror leaves out the API and the reasons for a 404, as some mirrors do.
	Mirror bool
	// Corrupt makes the CDN serve other bytes of the right length.
	Corrupt bool

	cdn      *httptest.Server
	mu       sync.Mutex
	refs     map[string]string // by "repo@revision"; a data set's repo starts with "datasets/"
	commits  map[string]map[string]string
	large    map[string]string
	requests []string
}

// New starts a hub, and points the environment at it and at empty caches.
func New(t *testing.T) *Hub {
	h := &Hub{refs: map[string]string{}, commits: map[string]map[string]string{}, large: map[string]string{}}
	h.Server = httptest.NewServer(http.HandlerFunc(h.serve))
	h.cdn = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if r.Header.Get("Authorization") != "" {
			t.Error("the token reached the CDN")
		}
		content := h.large[r.URL.Path[1:]]
		if h.Corrupt {
			content = strings.Repeat("?", len(content))
		}
		w.Header().Set("ETag", `"the CDN's own"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}))
	t.Cleanup(h.Close)
	t.Cleanup(h.cdn.Close)
	for _, name := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		t.Setenv(name, "")
	}
	home := t.TempDir()
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_TOKEN_PATH", home+"/token")
	t.Setenv("FLOW_CACHE", t.TempDir())
	return h
}

// Push makes files the whole content of a branch, and returns the commit. Files named .json, .md
// or .txt are kept in Git, and the others on the CDN.
func (h *Hub) Push(repo, branch string, files map[string]string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	commit := fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, repo, files)))
	h.refs[repo+"@"+branch], h.refs[repo+"@"+commit], h.commits[commit] = commit, commit, files
	return commit
}

// Requests returns "METHOD path" for each request since the last call.
func (h *Hub) Requests() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := h.requests
	h.requests = nil
	return requests
}

var (
	route = regexp.MustCompile(`^/(api/)?(?:models/)?((?:datasets/)?[^/]+/[^/]+)/(resolve|revision|tree)/([^/]+)/?(.*)$`)
	inGit = regexp.MustCompile(`\.(json|md|txt)$`)
)

func (h *Hub) serve(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, r.Method+" "+r.URL.Path)
	m := route.FindStringSubmatch(r.URL.EscapedPath())
	if m == nil || h.Mirror && m[1] != "" {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	repo, action := m[2], m[3]
	revision, _ := url.PathUnescape(m[4])
	path, _ := url.PathUnescape(m[5])
	commit := h.refs[repo+"@"+revision]
	switch {
	case h.refs[repo+"@main"] == "":
		h.refuse(w, http.StatusUnauthorized, "RepoNotFound")
	case h.Token != "" && r.Header.Get("Authorization") != "Bearer "+h.Token:
		h.refuse(w, http.StatusUnauthorized, "GatedRepo")
	case commit == "":
		h.refuse(w, http.StatusNotFound, "RevisionNotFound")
	case action == "revision":
		_ = json.NewEncoder(w).Encode(map[string]string{"id": strings.TrimPrefix(repo, "datasets/"), "sha": commit})
	case action == "tree":
		h.tree(w, r, h.commits[commit], path)
	default:
		h.file(w, r, commit, path)
	}
}

func (h *Hub) refuse(w http.ResponseWriter, status int, code string) {
	if h.Mirror {
		clear(w.Header())
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func gitName(content string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func largeName(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (h *Hub) file(w http.ResponseWriter, r *http.Request, commit, path string) {
	w.Header().Set("X-Repo-Commit", commit)
	content, ok := h.commits[commit][path]
	switch {
	case !ok:
		h.refuse(w, http.StatusNotFound, "EntryNotFound")
	case inGit.MatchString(path):
		w.Header().Set("ETag", `"`+gitName(content)+`"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	default:
		h.large[largeName(content)] = content
		w.Header().Set("X-Linked-Etag", `"`+largeName(content)+`"`)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		// By another name, since huggingface_hub tells hosts apart without their ports.
		http.Redirect(w, r, strings.Replace(h.cdn.URL, "127.0.0.1", "localhost", 1)+"/"+largeName(content)+"?Signature=SECRET", http.StatusFound)
	}
}

// tree answers two entries to a page, so that every listing has to follow links.
func (h *Hub) tree(w http.ResponseWriter, r *http.Request, files map[string]string, folder string) {
	if folder != "" {
		folder += "/"
	}
	query := r.URL.Query()
	entries := map[string]any{}
	for path, content := range files {
		name, ok := strings.CutPrefix(path, folder)
		if !ok {
			continue
		}
		if step, _, deep := strings.Cut(name, "/"); deep {
			entries[folder+step] = map[string]any{"type": "directory", "path": folder + step, "oid": gitName(step), "size": 0}
			if !strings.EqualFold(query.Get("recursive"), "true") {
				continue
			}
		}
		entry := map[string]any{"type": "file", "path": path, "size": len(content), "oid": gitName(content)}
		if !inGit.MatchString(path) {
			entry["oid"], entry["lfs"] = gitName("pointer"), map[string]any{"oid": largeName(content), "size": len(content), "pointerSize": 7}
		}
		entries[path] = entry
	}
	if len(entries) == 0 {
		h.refuse(w, http.StatusNotFound, "EntryNotFound")
		return
	}
	paths := slices.Sorted(maps.Keys(entries))
	slices.Reverse(paths) // no order is promised
	start, _ := strconv.Atoi(query.Get("cursor"))
	if start+2 < len(paths) {
		query.Set("cursor", fmt.Sprint(start+2))
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, h.URL, r.URL.EscapedPath(), query.Encode()))
	}
	var page []any
	for _, path := range paths[start:min(start+2, len(paths))] {
		page = append(page, entries[path])
	}
	_ = json.NewEncoder(w).Encode(page)
}
