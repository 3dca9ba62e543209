//go:build reference

package hub

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/hub/hubtest"
)

func python(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.Command(cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3"), "-c", "import huggingface_hub as h\n"+script)
	// To huggingface_hub, an empty variable is not an unset one.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasSuffix(pair, "=") })
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func TestPythonReadsOurCache(t *testing.T) {
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	r, err := Resolve(t.Context(), "distilbert/distilgpt2", Options{})
	if err == nil {
		_, err = r.Tokenizer(t.Context(), "merges.txt", "added_tokens.json")
	}
	if err != nil {
		t.Fatal(err)
	}
	got := python(t, `print(h.hf_hub_download("distilbert/distilgpt2", "merges.txt", local_files_only=True), h.scan_cache_dir().warnings)`)
	if want := filepath.Join(r.Dir, "merges.txt") + " []"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	hubtest.New(t).Push("org/m", "main", model)
	mustLoad(t, "org/m")
	got = python(t, `print(open(h.try_to_load_from_cache("org/m", "model.safetensors")).read(), h.try_to_load_from_cache("org/m", "tokenizer.json") is h._CACHED_NO_EXIST)`)
	if got != "safe True" {
		t.Errorf("got %s", got)
	}
}

func TestWeReadPythonsCache(t *testing.T) {
	h := hubtest.New(t)
	h.Push("org/m", "main", model)
	h.Push("datasets/org/d", "main", files{"a/1.txt": "1", "a/b/2.gz": "22", "a/3.gz": "333", "4.txt": "4"})
	listed := python(t, `
for name in "config.json generation_config.json tokenizer.json vocab.txt model.safetensors".split():
    try:
        h.hf_hub_download("org/m", name)
    except h.errors.EntryNotFoundError:
        pass
for f in h.list_repo_tree("org/d", "a", recursive=True, repo_type="dataset"):
    if hasattr(f, "blob_id"):
        print(f.path, f.lfs.sha256 if f.lfs else f.blob_id)`)

	d, err := ResolveDataset(t.Context(), "org/d", "", Options{})
	if err != nil {
		t.Fatal(err)
	}
	found, err := d.List(t.Context(), "a", true)
	var lines []string
	for _, f := range found {
		lines = append(lines, f.Path+" "+f.Hash)
	}
	if got := strings.Join(lines, "\n"); got != listed || len(lines) != 3 {
		t.Errorf("listed (%v)\n%s\nwant\n%s", err, got, listed)
	}

	t.Setenv("HF_HUB_OFFLINE", "1")
	if _, notices := mustLoad(t, "org/m"); len(notices) > 0 {
		t.Errorf("did not understand the cache: %q", notices)
	}
}
