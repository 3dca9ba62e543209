package hub

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flow/flow/internal/download"
	"github.com/flow/flow/internal/hub/hubtest"
)

func TestMain(m *testing.M) {
	download.Backoff = time.Millisecond
	os.Exit(m.Run())
}

type files = map[string]string

var model = files{"config.json": "{}", "vocab.txt": "a\nb\n", "model.safetensors": "safe", "pytorch_model.bin": "pickle"}

// load fetches a model as a training run does, and returns what it was told.
func load(t *testing.T, name string) (r *Repo, notices []string, err error) {
	r, err = Resolve(t.Context(), name, Options{Notice: func(text string) { notices = append(notices, text) }})
	if err == nil {
		_, err = r.Tokenizer(t.Context(), "tokenizer.json", "vocab.txt")
	}
	if err == nil {
		_, err = r.Weights(t.Context())
	}
	return r, notices, err
}

func mustLoad(t *testing.T, name string) (*Repo, []string) {
	t.Helper()
	r, notices, err := load(t, name)
	if err != nil {
		t.Fatal(err)
	}
	return r, notices
}

func refuses(t *testing.T, name string, pieces ...string) {
	t.Helper()
	_, _, err := load(t, name)
	for _, piece := range pieces {
		if err == nil || !strings.Contains(err.Error(), piece) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got error %v, want one with %q", name, err, piece)
		}
	}
}

func names(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func write(t *testing.T, path, text string) {
	t.Helper()
	_ = os.MkdirAll(filepath.Dir(path), 0o777)
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

func TestLayout(t *testing.T) {
	commit := hubtest.New(t).Push("org/m", "main", model)
	r, _ := mustLoad(t, "org/m")
	root := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--org--m")
	if r.Dir != filepath.Join(root, "snapshots", commit) || !slices.Equal(names(r.Dir), []string{"config.json", "model.safetensors", "vocab.txt"}) {
		t.Errorf("%s holds %q", r.Dir, names(r.Dir))
	}
	if target, _ := os.Readlink(filepath.Join(r.Dir, "model.safetensors")); target != fmt.Sprintf("../../blobs/%x", sha256.Sum256([]byte("safe"))) {
		t.Errorf("the weights link to %q", target)
	}
	if ref, _ := os.ReadFile(filepath.Join(root, "refs", "main")); string(ref) != commit {
		t.Errorf("the ref is %q", ref)
	}
	if got := names(filepath.Join(root, ".no_exist", commit)); !slices.Equal(got, []string{"generation_config.json", "tokenizer.json"}) {
		t.Errorf("noted as absent: %q", got)
	}
}

func TestPinnedNeedsNoNetworkAndBranchesMove(t *testing.T) {
	for _, mirror := range []bool{false, true} {
		h := hubtest.New(t)
		h.Mirror = mirror
		h.Push("org/m", "main", model)
		old, _ := mustLoad(t, "org/m")
		next := h.Push("org/m", "main", files{"config.json": "{ }", "vocab.txt": "c", "model.safetensors": "safe"})
		h.Requests()
		if r, notices := mustLoad(t, old.Pinned()); r.Dir != old.Dir || len(notices) > 0 {
			t.Errorf("got %s, %q", r.Dir, notices)
		}
		if requests := h.Requests(); len(requests) > 0 {
			t.Errorf("mirror %t: asked %q", mirror, requests)
		}
		if r, _ := mustLoad(t, "org/m"); r.Commit != next {
			t.Errorf("still at %s", r.Commit)
		}
		if requests := h.Requests(); slices.Contains(requests, "GET /org/m/resolve/"+next+"/model.safetensors") {
			t.Error("downloaded unchanged weights again")
		}
		if mirror && exists(old.path(".no_exist")) {
			t.Error("a mirror's gap was recorded as the hub's")
		}
	}
}

func TestOffline(t *testing.T) {
	h := hubtest.New(t)
	commit := h.Push("org/m", "main", model)
	r, _ := mustLoad(t, "org/m")
	h.Requests()

	t.Setenv("HF_HUB_OFFLINE", "1")
	mustLoad(t, "org/m")
	refuses(t, "org/other", "HF_HUB_OFFLINE")
	refuses(t, "org/other@"+commit, "HF_HUB_OFFLINE")
	if requests := h.Requests(); len(requests) > 0 {
		t.Errorf("asked %q", requests)
	}

	t.Setenv("HF_HUB_OFFLINE", "0")
	h.Close()
	if r, notices := mustLoad(t, "org/m"); r.Commit != commit || len(notices) != 1 || !strings.Contains(notices[0], "as cached") {
		t.Errorf("got %s, %q", r.Commit, notices)
	}
	refuses(t, "org/other", "cannot be reached")
	_ = os.RemoveAll(r.path(".no_exist"))
	if _, notices := mustLoad(t, r.Pinned()); len(notices) == 0 || !strings.Contains(notices[0], "tokenizer.json") {
		t.Errorf("did without files in silence: %q", notices)
	}
	_ = os.Remove(filepath.Join(r.Dir, "model.safetensors"))
	refuses(t, "org/m", "no weights", "cannot be reached")
}

func TestWeights(t *testing.T) {
	h := hubtest.New(t)
	const index = `{"weight_map": {"a": "1.x", "b": "2.x", "c": "1.x"}}`
	for i, c := range []struct {
		extra files
		want  string
	}{
		{files{"model.safetensors.index.json": index, "1.x": "1", "2.x": "2", "pytorch_model.bin": "p"}, "1.x 2.x config.json model.safetensors.index.json vocab.txt"},
		{files{"pytorch_model.bin": "p", "tf_model.h5": "t"}, "config.json pytorch_model.bin vocab.txt"},
		{files{"pytorch_model.bin.index.json": index, "1.x": "1", "2.x": "2"}, "1.x 2.x config.json pytorch_model.bin.index.json vocab.txt"},
		{files{"model.safetensors.index.json": index, "1.x": "1"}, "error: has no 2.x"},
		{files{"model.safetensors.index.json": `{"weight_map": {"a": "../../x"}}`}, "error: outside it"},
		{files{"model.safetensors.index.json": `[]`}, "error: no weight_map"},
		{files{"model.gguf": "g"}, "error: has no weights"},
	} {
		name := fmt.Sprint("org/m", i)
		c.extra["config.json"], c.extra["vocab.txt"] = "{}", "a"
		h.Push(name, "main", c.extra)
		if piece, fails := strings.CutPrefix(c.want, "error: "); fails {
			refuses(t, name, piece)
		} else if r, _ := mustLoad(t, name); strings.Join(names(r.Dir), " ") != c.want {
			t.Errorf("fetched %q, want %s", names(r.Dir), c.want)
		}
	}
}

func TestAdapterWithProgress(t *testing.T) {
	for _, mirror := range []bool{false, true} {
		h := hubtest.New(t)
		h.Mirror = mirror
		h.Push("org/a", "main", model)
		h.Push("org/a", "refs/pr/1", files{"adapter_config.json": "{}", "adapter_model.safetensors": "weights"})
		var last string
		r, err := Resolve(t.Context(), "org/a@refs/pr/1", Options{Progress: func(file string, done, total int64) { last = fmt.Sprint(file, " ", done, total) }})
		if err != nil {
			t.Fatal(err)
		}
		if is, err := r.IsAdapter(t.Context()); !is {
			t.Fatal("not an adapter: ", err)
		}
		if _, err := r.Adapter(t.Context()); err != nil || last != "adapter_model.safetensors 7 7" {
			t.Errorf("got %v after %q", err, last)
		}
	}
}

func TestTokens(t *testing.T) {
	h := hubtest.New(t)
	h.Push("org/m", "main", model)
	h.Token = "hf_SECRET"
	refuses(t, "org/m", "gated", h.URL+"/org/m", "set HF_TOKEN")
	t.Setenv("HF_TOKEN_PATH", "")
	write(t, filepath.Join(os.Getenv("HF_HOME"), "token"), "hf_SECRET\n")
	mustLoad(t, "org/m")
	t.Setenv("HF_TOKEN", "hf_SECRET_other")
	refuses(t, "org/m", "gated", "your token")
}

func TestWrongNames(t *testing.T) {
	h := hubtest.New(t)
	h.Push("org/m", "main", model)
	t.Chdir(t.TempDir())
	write(t, "runs/first/model/vocab.txt", "a")
	refuses(t, "./runs/frist/model", `no folder "./runs/frist/model"`, `did you mean "first"`)
	refuses(t, "runs/first/model/vocab.txt", "is a file")
	refuses(t, "runs/first/model", "the folder runs/first/model has no config.json")
	refuses(t, "https://me:SECRET@host/org/m", "is a URL")
	refuses(t, "org/m@../x", "not a revision")
	if requests := h.Requests(); len(requests) > 0 {
		t.Errorf("asked %q", requests)
	}
	refuses(t, "runs/frist", "not on the hub", "no folder", `did you mean "first"`)
	refuses(t, "org/m@v9", `no revision "v9"`)
	h.Mirror = true
	refuses(t, "org/m@v9", "check the name and the revision")
}

func TestCorruptDownloadIsNotKept(t *testing.T) {
	h := hubtest.New(t)
	h.Push("org/m", "main", model)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	h.Corrupt = true
	refuses(t, "org/m", "model.safetensors has sha256")
	h.Corrupt = false
	r, _ := mustLoad(t, "org/m")
	if got, _ := os.ReadFile(filepath.Join(r.Dir, "model.safetensors")); string(got) != "safe" || !strings.HasPrefix(r.Dir, os.Getenv("HF_HUB_CACHE")) {
		t.Errorf("got %q in %s", got, r.Dir)
	}
}
