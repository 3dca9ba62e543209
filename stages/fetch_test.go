package stages

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flow/flow/internal/source"
)

func TestFetchSendsPieces(t *testing.T) {
	s := newSandbox(t, fetchKind)
	withChunkBytes(t, 4)
	s.write("d/a.txt", "abcdefgh")
	s.write("d/b.txt", "")
	s.write("e/c.txt", "ijklm")
	s.write("e/shards", "c.txt\n")
	for _, workers := range []string{"1", "8"} {
		o := s.run("fetch: {paths: [[gone, d]], list: e/shards}\nsink: {in: fetch}", "fetch.workers="+workers)
		var got []string
		for _, item := range o.items["sink"] {
			b := item.(Bytes)
			got = append(got, fmt.Sprintf("%d %s %s %t", b.Part, b.Name, b.Data, b.Last))
			if _, err := os.Stat(b.Path); err != nil {
				t.Error(err)
			}
		}
		want := []string{"0 d/a.txt abcd false", "0 d/a.txt efgh true", "1 d/b.txt  true", "2 e/c.txt ijkl false", "2 e/c.txt m true"}
		if bar := o.stats["fetch"].Progress; !slices.Equal(got, want) || bar.Done != 13 || bar.Total != 13 {
			t.Errorf("got %q, progress %+v", got, bar)
		}
	}
}

func TestFetchRefusals(t *testing.T) {
	s := newSandbox(t, fetchKind)
	s.refuses("fetch: {}", "names no files")
	s.refuses("fetch: {paths: [a, b], sha256: abc}", "fetch.sha256", "1 checksums for 2 entries")
	s.refuses("fetch: {paths: a, sha256: abc}", "fetch.sha256", "64 hexadecimal")
	s.refuses(`fetch: {paths: "htps://host/a"}`, "fetch.paths", `did you mean "https"`)
	s.refuses(`fetch: {paths: "*.jsonl"}`, "no file matches *.jsonl")
}

func TestFetchDownloadsAheadAndStopsOnFailure(t *testing.T) {
	s := newSandbox(t, fetchKind)
	asked := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		switch r.Method + " " + r.URL.Path {
		case "GET /a": // fails, but only once the next download is under way
			select {
			case <-asked:
				w.WriteHeader(http.StatusGone)
			case <-time.After(20 * time.Second):
			}
		case "GET /b":
			close(asked)
			select {
			case <-r.Context().Done():
			case <-time.After(20 * time.Second):
				t.Error("the next download outlived the failure")
			}
		}
	}))
	defer server.Close()
	s.refuses(fmt.Sprintf("fetch: {paths: [%q, %q], workers: 2}\nsink: {in: fetch}", server.URL+"/a", server.URL+"/b"), "/a: 410")
}

func TestFetchPartsIgnoreThePlaceButNotTheFormat(t *testing.T) {
	content := func(name string) string { return partOf([]*source.File{{Name: name, Fingerprint: "x"}}).Content }
	if content("old.d/a.jsonl.zst") != content("https://host/b-v1.2.JSONL.zst") || content("a.jsonl.zst") == content("a.txt.zst") || content("x.d/a") != "x" {
		t.Error(content("old.d/a.jsonl.zst"), content("https://host/b-v1.2.JSONL.zst"), content("a.txt.zst"), content("x.d/a"))
	}
}

func TestFetchGroupsManySmallFiles(t *testing.T) {
	var files []*source.File
	for i := range 5000 {
		files = append(files, &source.File{Name: fmt.Sprintf("d/%04d.txt", i), Size: 100, Fingerprint: fmt.Sprint(i)})
	}
	files[77].Size = 1 << 30
	keys := func(files []*source.File) (keys []string) {
		groups := groupFiles(files)
		if !slices.Equal(slices.Concat(groups...), files) {
			t.Fatal("grouping lost or moved a file")
		}
		for _, group := range groups {
			keys = append(keys, partOf(group).Content)
		}
		return keys
	}
	before := keys(files)
	if len(before) < 40 || len(before) > 160 || !slices.Contains(before, "77 .txt") || len(keys(files[:256])) != 256 {
		t.Errorf("%d parts: %s", len(before), strings.Join(before, " "))
	}
	after := keys(slices.Insert(files, 1000, &source.File{Name: "d/0999b.txt", Fingerprint: "new"}))
	if fresh := slices.DeleteFunc(after, func(key string) bool { return slices.Contains(before, key) }); len(fresh) == 0 || len(fresh) > 2 {
		t.Errorf("one more file changed %d parts", len(fresh))
	}
}
