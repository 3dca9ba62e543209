package hub

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/flow/flow/internal/download"
)

// settings are the environment variables of huggingface_hub, with its meanings.
type settings struct {
	endpoint, cache, token   string
	offline                  bool
	metaTimeout, fileTimeout time.Duration
}

// Endpoint returns the address of the hub in use.
func Endpoint() string {
	return strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

// Offline reports whether the user has forbidden requests to the hub.
func Offline() bool {
	return isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
}

func readSettings() (settings, error) {
	// Under ~/.cache on macOS too.
	home := cmp.Or(envPath("HF_HOME"), filepath.Join(cmp.Or(envPath("XDG_CACHE_HOME"), expandHome("~/.cache")), "huggingface"))
	s := settings{
		endpoint:    Endpoint(),
		cache:       cmp.Or(envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		offline:     Offline(),
		metaTimeout: seconds("HF_HUB_ETAG_TIMEOUT"),
		fileTimeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if strings.HasPrefix(s.cache, "~") {
		return s, errors.New("no home folder for the Hugging Face cache; set HF_HOME")
	}
	if !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		saved, _ := os.ReadFile(cmp.Or(envPath("HF_TOKEN_PATH"), filepath.Join(home, "token")))
		s.token = strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), string(saved)))
	}
	var err error
	s.cache, err = filepath.Abs(s.cache)
	return s, err
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func seconds(name string) time.Duration {
	n, _ := strconv.Atoi(os.Getenv(name))
	return time.Duration(max(0, min(n, 24*60*60))) * time.Second
}

func envPath(name string) string { return expandHome(os.ExpandEnv(os.Getenv(name))) }

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}

func (r *Repo) request(address string, stall time.Duration) download.Request {
	return download.Request{URL: address, Token: r.token, Stall: stall, Notice: r.opts.Notice}
}

func (r *Repo) kind() string {
	if r.dataset {
		return "datasets"
	}
	return "models"
}

func (r *Repo) repoURL() string {
	if r.dataset {
		return r.endpoint + "/datasets/" + r.Name
	}
	return r.endpoint + "/" + r.Name
}

func (r *Repo) fileURL(revision, file string) string {
	return r.repoURL() + "/resolve/" + url.PathEscape(revision) + "/" + (&url.URL{Path: file}).EscapedPath()
}

func (r *Repo) apiURL(escaped ...string) string {
	return strings.Join(append([]string{r.endpoint, "api", r.kind(), r.Name}, escaped...), "/")
}
