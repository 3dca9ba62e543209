package source

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flow/flow/internal/hub/hubtest"
)

// site serves files by path, or by the query key "file".
type site struct {
	*httptest.Server
	mu       sync.Mutex
	files    map[string]string
	etag     func(content string) string
	modified time.Time
	gets     int
}

func newSite(t *testing.T, files map[string]string) *site {
	s := &site{files: files, etag: func(content string) string { return fmt.Sprintf(`"%x"`, content) }}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		content, ok := s.files[r.URL.Path[1:]+r.URL.Query().Get("file")]
		if !ok {
			http.NotFound(w, r)
			return
		}
		if r.Method == http.MethodGet {
			s.gets++
		}
		w.Header().Set("ETag", s.etag(content))
		http.ServeContent(w, r, "", s.modified, strings.NewReader(content))
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) put(name, content string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[name] = content
	if !s.modified.IsZero() {
		s.modified = s.modified.Add(time.Second)
	}
}

func (s *site) downloads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.gets
}

func TestWebNoticesChangesAndWorksOffline(t *testing.T) {
	for _, c := range []struct {
		name                string
		etag, dated         bool
		onListing, afterTwo int
	}{{"etag", true, false, 0, 1}, {"date", false, true, 1, 1}, {"neither", false, false, 1, 3}} {
		t.Run(c.name, func(t *testing.T) {
			p, s := newPlace(t), newSite(t, map[string]string{"a.txt": "one"})
			if !c.etag {
				s.etag = func(string) string { return `W/"always the same"` }
			}
			if c.dated {
				s.modified = time.Now().Add(-time.Hour)
			}
			e := at(s.URL + "/a.txt")
			before := p.list(e)[0].Fingerprint
			if s.downloads() != c.onListing {
				t.Errorf("listing made %d downloads", s.downloads())
			}
			p.reads("one", e)
			if f := p.reads("one", e)[0]; f.Fingerprint != before || s.downloads() != c.afterTwo {
				t.Errorf("%s became %s, in %d downloads", before, f.Fingerprint, s.downloads())
			}
			s.put("a.txt", "two")
			after := p.reads("two", e)[0].Fingerprint
			s.Close()
			if f := p.reads("two", e)[0]; after == before || f.Fingerprint != after {
				t.Errorf("fingerprints: %s, %s, offline %s", before, after, f.Fingerprint)
			}
			p.told("cannot be reached")
			p.refuses(at(s.URL+"/b.txt"), s.URL+"/b.txt", "refused")
		})
	}
}

func TestWebChangeAfterListingAndRemoval(t *testing.T) {
	p, s := newPlace(t), newSite(t, map[string]string{"a": "one"})
	f := p.list(at(s.URL + "/a"))[0]
	s.put("a", "two")
	_, err := p.read(f)
	p.failed(err, "changed on the server")
	p.reads("two", at(s.URL+"/a"))
	clear(s.files)
	p.refuses(at(s.URL+"/a"), "404")
}

func TestOneETagOnTwoFiles(t *testing.T) {
	p, s := newPlace(t), newSite(t, map[string]string{"a": "one", "b": "two"})
	s.etag = func(string) string { return `"time-size"` }
	p.reads("one two", at(s.URL+"/a"), at(s.URL+"/b"))
	p.reads("one two", at(s.URL+"/?file=a"), at(s.URL+"/?file=b"))
}

func TestMirrorsShareAChecksum(t *testing.T) {
	p, s, dead := newPlace(t, "here"), newSite(t, map[string]string{"a": "here", "bad": "else"}), newSite(t, nil)
	dead.Close()
	p.refuses(summed("here", s.URL+"/bad"), "has sha256")
	remote := p.reads("here", summed("here", "missing", dead.URL+"/a", s.URL+"/404", s.URL+"/a", s.URL+"/bad"))[0]
	p.told("next mirror")
	local := p.reads("here", summed("here", "here"))[0]
	kept := p.reads("here", summed("here", dead.URL+"/never-seen"))[0]
	if remote.Fingerprint != local.Fingerprint || kept.Fingerprint != local.Fingerprint {
		t.Errorf("fingerprints: %s, %s, %s", remote.Fingerprint, local.Fingerprint, kept.Fingerprint)
	}
}

func TestSecretsAreNotKept(t *testing.T) {
	p, s := newPlace(t), newSite(t, map[string]string{"d/a": "one", "d/list": "a\n"})
	base := strings.Replace(s.URL, "//", "//me:hunter2@", 1)
	first := p.reads("one", at(base+"/d/a?X-Amz-Signature=hunter21"))[0]
	second := p.reads("one", at(base+"/d/a?X-Amz-Signature=hunter22"))[0]
	if first.Name != s.URL+"/d/a" || first.Fingerprint != second.Fingerprint {
		t.Errorf("%+v, then signed anew %+v", first, second)
	}
	p.refuses(at(base+"/d/b?key=hunter2"), "404")
	entries, err := ReadList(t.Context(), base+"/d/list?key=hunter2", Options{})
	p.must(err)
	p.reads("one", entries...)
	p.must(filepath.WalkDir(os.Getenv("FLOW_CACHE"), func(path string, _ fs.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); strings.Contains(path+string(text), "hunter2") {
			t.Errorf("%s holds a secret", path)
		}
		return err
	}))
}

func TestDataset(t *testing.T) {
	p, h := newPlace(t), hubtest.New(t)
	const root = "hf://datasets/org/d"
	files := map[string]string{".gitattributes": "git", "README.md": "card", "list.txt": "data/b c.gz\n",
		"data/a.gz": "a", "data/b c.gz": "b", "data/c.txt": "c", "data/more/d.gz": "d"}
	old := h.Push("datasets/org/d", "main", files)
	h.Push("datasets/org/d", "refs/convert/parquet", map[string]string{"default/0.parquet": "p"})

	listed := p.list(at(root + "/data/*.gz"))
	if requests := h.Requests(); slices.ContainsFunc(requests, func(r string) bool { return strings.Contains(r, "resolve") }) {
		t.Errorf("listing asked %q", requests)
	}
	if listed[0].Name != root+"/data/a.gz" || listed[0].Fingerprint != fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("a"))) {
		t.Errorf("listed %+v", listed[0])
	}
	for location, want := range map[string]string{
		"/data/*.gz": "a b", "/**/*.gz": "a b d", "/data": "a b c d", "/data/more/": "d", "/data/c.txt": "c", "/README.md": "card",
		"@refs/convert/parquet/default": "p", "@refs%2Fconvert%2Fparquet/*/*": "p", "@~parquet": "p", "": "a b c d data/b c.gz\n",
	} {
		p.reads(want, at(root+location))
	}
	entries, err := ReadList(t.Context(), root+"/list.txt", Options{})
	p.must(err)
	p.reads("b", entries...)
	p.reads("c", summed("c", root+"/data/c.txt"))
	p.refuses(summed("x", root+"/data/c.txt"), "has sha256")
	p.refuses(summed("x", root+"/data/a.gz"), "has sha256")
	p.refuses(at(root+"/data/*.zst"), "no file matches", "data/c.txt")
	p.refuses(at(root+"/nothing/x"), "no file matches")
	p.refuses(at(root+"@v9/data"), `no revision "v9"`)
	p.refuses(at("hf://datasets/org/none"), "not on the hub")

	h.Push("datasets/org/d", "main", map[string]string{"data/a.gz": "new"})
	p.reads("new", at(root+"/data/*.gz"))
	p.reads("a b", at(root+"@"+old+"/data/*.gz"))
	h.Requests()
	p.reads("a b", at(root+"@"+old+"/data/*.gz"))
	t.Setenv("HF_HUB_OFFLINE", "1")
	p.reads("new", at(root+"/data/*.gz"))
	p.refuses(at(root+"/other"), "HF_HUB_OFFLINE")
	if requests := h.Requests(); len(requests) > 0 {
		t.Errorf("asked %q", requests)
	}
	t.Setenv("HF_HUB_OFFLINE", "")
	h.Close()
	p.reads("new", at(root+"/data/*.gz"))
	p.told("cannot be reached")
}

func TestInstanceRoleIsOptIn(t *testing.T) {
	// The providers are only named here, never asked.
	for value, want := range map[string]bool{"": false, "0": false, "1": true} {
		t.Setenv("FLOW_S3_INSTANCE_ROLE", value)
		got := false
		for _, provider := range s3Credentials() {
			got = got || strings.HasSuffix(fmt.Sprintf("%T", provider), ".IAM")
		}
		if got != want {
			t.Errorf("with %q, the instance's role is used: %t", value, got)
		}
	}
}
