package download

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	Backoff = time.Millisecond
	os.Exit(m.Run())
}

var (
	first  = bytes.Repeat([]byte("0123456789"), 1000)
	second = bytes.Repeat([]byte("abcdefghij"), 1000)
)

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// script is a server that gives its answers in turn, and the last from then on.
type script struct {
	*httptest.Server
	mu   sync.Mutex
	seen []http.Header
}

func serve(t *testing.T, answers ...http.HandlerFunc) *script {
	s := &script{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		answer := answers[min(len(s.seen), len(answers)-1)]
		s.seen = append(s.seen, r.Header)
		s.mu.Unlock()
		answer(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *script) headers(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.seen {
		values = append(values, h.Get(name))
	}
	return values
}

func whole(data []byte, etag string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", etag)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

// without answers as a server that does not know a request header.
func without(header string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.Header.Del(header)
		next(w, r)
	}
}

// cut sends 4000 bytes, and then hangs or breaks the connection.
func cut(data []byte, etag string, hang bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", etag)
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:4000])
		w.(http.Flusher).Flush()
		if hang {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func expect(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
		t.Errorf("the file has %d bytes (%v), not the %d wanted", len(got), err, len(want))
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestFile(t *testing.T) {
	const rest = "bytes=4000-"
	type answers = []http.HandlerFunc
	for name, c := range map[string]struct {
		answers answers
		want    Want
		result  []byte
		ranges  []string
	}{
		"retries":               {answers{status(408), status(429), status(500), status(503), whole(first, `"a"`)}, Want{}, first, make([]string, 5)},
		"resumes":               {answers{cut(first, `"a"`, false), whole(first, `"a"`)}, Want{SHA256: sum(first)}, first, []string{"", rest}},
		"stalls":                {answers{cut(first, `"a"`, true), whole(first, `"a"`)}, Want{}, first, []string{"", rest}},
		"200 to a range":        {answers{cut(first, `"a"`, false), without("Range", whole(first, `"a"`))}, Want{SHA256: sum(first)}, first, []string{"", rest}},
		"changed in the break":  {answers{cut(first, `"a"`, false), whole(second, `"b"`)}, Want{}, second, []string{"", rest}},
		"If-Range ignored":      {answers{cut(first, `"a"`, false), without("If-Range", whole(second, `"b"`))}, Want{}, second, []string{"", rest, ""}},
		"shrunk in the break":   {answers{cut(first, `"a"`, false), whole(second[:9], `"a"`)}, Want{}, second[:9], []string{"", rest, ""}},
		"weak ETag, no resume":  {answers{cut(first, `W/"a"`, false), whole(second, `W/"a"`)}, Want{}, second, []string{"", ""}},
		"bad start, good retry": {answers{cut(first, "", false), whole(second, "")}, Want{SHA256: sum(second)}, second, []string{"", rest, ""}},
		"empty":                 {answers{whole(nil, `"a"`)}, Want{SHA256: sum(nil)}, nil, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			s, path := serve(t, c.answers...), filepath.Join(t.TempDir(), "f")
			r := Request{URL: s.URL}
			if name == "stalls" {
				r.Stall = time.Second
			}
			if err := File(t.Context(), r, path, c.want); err != nil {
				t.Fatal(err)
			}
			expect(t, path, c.result)
			if got := s.headers("Range"); !slices.Equal(got, c.ranges) {
				t.Errorf("asked for %q, want %q", got, c.ranges)
			}
		})
	}
}

func TestFailures(t *testing.T) {
	for name, c := range map[string]struct {
		answer   http.HandlerFunc
		want     Want
		piece    string
		requests int
	}{
		"404":           {status(404), Want{}, "404 Not Found", 1},
		"503":           {status(503), Want{}, "503", attempts},
		"always cut":    {cut(first, "", false), Want{}, "unexpected EOF", attempts},
		"checksum":      {whole(first, ""), Want{SHA256: sum(second)}, "has sha256 " + sum(first), 1},
		"another ETag":  {whole(first, `"b"`), Want{ETag: `"a"`}, "changed on the server", 1},
		"another size":  {whole(first, ""), Want{Size: 5}, "changed on the server", 1},
		"redirect loop": {http.RedirectHandler("/f?sig=SECRET", http.StatusFound).ServeHTTP, Want{}, "redirects", 11},
	} {
		t.Run(name, func(t *testing.T) {
			s, path := serve(t, c.answer), filepath.Join(t.TempDir(), "f")
			err := File(t.Context(), Request{URL: strings.Replace(s.URL, "//", "//me:SECRET@", 1) + "/f?sig=SECRET"}, path, c.want)
			if err == nil || !strings.Contains(err.Error(), c.piece) || !strings.Contains(err.Error(), s.URL+"/f") || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("got %v, want %q and no secret", err, c.piece)
			}
			if got := len(s.headers("Range")); exists(path) || got != c.requests {
				t.Errorf("file exists: %t; %d requests, want %d", exists(path), got, c.requests)
			}
		})
	}
}

func TestALaterCallResumes(t *testing.T) {
	s, path := serve(t, cut(first, `"a"`, true), whole(first, `"a"`)), filepath.Join(t.TempDir(), "f")
	ctx, cancel := context.WithCancel(t.Context())
	err := File(ctx, Request{URL: s.URL}, path, Want{Progress: func(done, _ int64) {
		if done == 4000 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || exists(path) {
		t.Fatalf("got %v", err)
	}
	if err := File(t.Context(), Request{URL: s.URL}, path, Want{SHA256: sum(first)}); err != nil {
		t.Fatal(err)
	}
	expect(t, path, first)
	if span, tag := s.headers("Range"), s.headers("If-Range"); len(span) != 2 || span[1] != "bytes=4000-" || tag[1] != `"a"` {
		t.Errorf("asked for %q if %q", span, tag)
	}
}

func TestManyAtOnceDownloadOnce(t *testing.T) {
	s, path := serve(t, whole(first, `"a"`)), filepath.Join(t.TempDir(), "f")
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if err := File(t.Context(), Request{URL: s.URL}, path, Want{}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	expect(t, path, first)
	if n := len(s.headers("Range")); n != 1 {
		t.Errorf("%d requests", n)
	}
}

func TestCredentialsStayOnTheirHost(t *testing.T) {
	other := serve(t, whole(first, `"a"`)) // the same address, another port
	for _, user := range []string{"", "me:pw@"} {
		own := serve(t, http.RedirectHandler("/moved", http.StatusTemporaryRedirect).ServeHTTP, http.RedirectHandler(other.URL, http.StatusFound).ServeHTTP)
		r := Request{URL: strings.Replace(own.URL, "//", "//"+user, 1) + "/?sig=1"}
		if user == "" {
			r.Token = "hf_x"
		}
		if body, _, err := Bytes(t.Context(), r); err != nil || !bytes.Equal(body, first) {
			t.Fatal(err)
		}
		if got := own.headers("Authorization"); len(got) != 2 || got[0] == "" || got[1] != got[0] {
			t.Errorf("its own host got %q", got)
		}
	}
	if leaked := strings.Join(append(other.headers("Authorization"), other.headers("Referer")...), ""); leaked != "" {
		t.Errorf("the other host got %q", leaked)
	}
}

func TestProbeWithoutHEAD(t *testing.T) {
	for _, data := range [][]byte{first, nil} {
		meta, err := Probe(t.Context(), Request{URL: serve(t, status(403), whole(data, `"a"`)).URL})
		if err != nil || meta.Size != int64(len(data)) || StrongETag(meta.Header) != `"a"` {
			t.Errorf("got %+v, %v", meta, err)
		}
	}
}

func TestAskedWait(t *testing.T) {
	for _, c := range []struct {
		name, value string
		want        time.Duration
	}{
		{"Retry-After", "7", 7 * time.Second},
		{"Retry-After", "soon", 0},
		{"Retry-After", time.Now().Add(3 * time.Hour).UTC().Format(http.TimeFormat), 3 * time.Hour},
		{"Ratelimit", `"api";r=0;t=55`, 55 * time.Second},
		{"Ratelimit", `"api";r=40;t=55`, 0},
	} {
		got := askedWait(&StatusError{Header: http.Header{c.name: {c.value}}})
		if got > c.want || got < c.want*99/100 {
			t.Errorf("%s: %s: waits %v", c.name, c.value, got)
		}
	}
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(429)
	}, whole(first, ""))
	start := time.Now()
	if _, _, err := Bytes(t.Context(), Request{URL: s.URL}); err != nil || time.Since(start) < time.Second {
		t.Errorf("came back after %v: %v", time.Since(start), err)
	}
}

func TestShown(t *testing.T) {
	for in, want := range map[string]string{
		"https://u:p@h:1/a%20b?sig=x#f": "https://h:1/a%20b",
		"https://u:p/w#d@h/a?sig=x":     "https://h/a",
		"https://u:123/w@h/a":           "https://u:123/w@h/a", // a valid URL whose path has an @
		"data/a?.txt":                   "data/a?.txt",
	} {
		if got := Shown(in); got != want {
			t.Errorf("%s: got %s", in, got)
		}
	}
}
