package source

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/download"
)

// web is one file at an http or https URL.
type web struct{ url *url.URL }

func parseWeb(location string) (remote, error) {
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return nil, fmt.Errorf("%s is not a valid URL; write special characters as %%XX", download.Shown(location))
	}
	if strings.Contains(u.Path, "*") {
		return nil, fmt.Errorf("%s: a web server cannot expand a wildcard; name each file, or put them in a list file", download.Shown(location))
	}
	return web{u}, nil
}

// signature matches the query keys with which S3, CloudFront, Google and Azure sign a link.
var signature = regexp.MustCompile(`(?i)^(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id|` +
	`sig|se|st|sp|spr|sv|sr|sk(oid|tid|t|e|s|v)|token|access_token)$`)

func (w web) id() string {
	var kept []string
	for pair := range strings.SplitSeq(w.url.RawQuery, "&") {
		if key, _, _ := strings.Cut(pair, "="); !signature.MatchString(key) {
			kept = append(kept, pair)
		}
	}
	return w.name() + "?" + strings.Join(kept, "&")
}

func (w web) name() string           { return download.Shown(w.url.String()) }
func (w web) server() string         { return w.url.Host }
func (w web) single() (object, bool) { return object{Name: w.name()}, true }

func (w web) request(l *lister) download.Request {
	return download.Request{URL: w.url.String(), Notice: l.notice}
}

func (w web) list(ctx context.Context, l *lister, last []object, summed bool) ([]object, error) {
	req := w.request(l)
	req.Impatient = len(last) > 0
	meta, err := download.Probe(ctx, req)
	if status := download.Status(err); status == http.StatusUnauthorized || status == http.StatusForbidden {
		return nil, fmt.Errorf("%w; if it needs a login, put user:password@ in the URL; if it is a signed link, it may have expired", err)
	} else if err != nil {
		return nil, err
	}
	o := object{Name: w.name(), Size: max(0, meta.Size), Version: download.Validator(meta.Header)}
	switch {
	case summed:
	case download.StrongETag(meta.Header) != "":
		o.Fingerprint, o.Key = versionPrint(w.id(), o.Version, o.Size), o.Version
	case len(last) == 1 && o.Version != "" && last[0].Version == o.Version && (meta.Size < 0 || last[0].Size == o.Size):
		o = last[0]
	default:
		err = w.downloadAndHash(ctx, l, &o)
	}
	return []object{o}, err
}

// downloadAndHash is for a server that has no ETag: only the content can then tell its version.
func (w web) downloadAndHash(ctx context.Context, l *lister, o *object) error {
	// With a time of change the name is stable, so that a killed download is taken up again.
	staging, err := downloadPath("unhashed-" + versionPrint(w.id(), o.Version, o.Size))
	if err != nil {
		return err
	}
	if o.Version == "" {
		staging += rand.Text()[:12]
	}
	want := download.Want{Size: o.Size, Progress: func(done, total int64) { l.Progress(o.Name, done, max(done, total)) }}
	var h hashed
	var path string
	for range 3 { // another process may move the staged file away
		if err = download.File(ctx, w.request(l), staging, want); err != nil {
			return err
		}
		if h, err = hashFile(ctx, staging, true, func(int) {}); !os.IsNotExist(err) {
			break
		}
	}
	if err == nil {
		o.Size, o.Fingerprint = h.Size, sha256Prefix+h.SHA256
		path, err = downloadPath(o.Fingerprint)
	}
	if err == nil {
		err = atomicfile.Rename(staging, path)
	}
	if _, _, ok := downloaded(o.Fingerprint); ok && os.IsNotExist(err) {
		return nil
	}
	return err
}

func (w web) fetch(ctx context.Context, l *lister, o object, progress func(done, total int64)) (string, error) {
	return save(ctx, w.request(l), o, o.Key, progress)
}
