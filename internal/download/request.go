// Package download is flow's HTTP client. It owns retries, timeouts, resuming and checksums, and
// keeps credentials out of messages, files and other hosts. It must not know what it downloads.
package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Request names a resource and says how to ask for it.
type Request struct {
	URL string
	// Token is sent as a bearer token to URL's own scheme, host and port, and to no other.
	Token string
	// Stall is how long the server may stay silent. Zero means a minute.
	Stall time.Duration
	// Impatient gives up early, for a caller that has a cached answer to fall back on.
	Impatient bool
	// Notice is told of long waits. It may be nil.
	Notice func(string)
	// Get, if set, makes File's requests, for a protocol that signs its own. URL is then only shown.
	Get func(ctx context.Context, header http.Header) (*http.Response, error)
}

// Meta is what a server says of a resource.
type Meta struct {
	// Header is that of the last answer.
	Header http.Header
	// Size is -1 if the server does not say.
	Size int64
}

// Shown returns a URL as messages and files may hold it: with no user, password or query.
func Shown(rawURL string) string {
	scheme, rest, ok := strings.Cut(rawURL, "://")
	if !ok {
		return rawURL
	}
	if u, err := url.Parse(rawURL); err == nil {
		return scheme + "://" + u.Host + u.EscapedPath()
	}
	// A password with a bare slash or hash is the usual reason for a URL not to parse.
	rest, _, _ = strings.Cut(rest[strings.LastIndex(rest, "@")+1:], "?")
	return scheme + "://" + rest
}

var transport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DisableCompression = true // sizes, ranges and checksums are those of the stored bytes
	t.MaxIdleConnsPerHost = 16
	return t
}()

// Probe asks about a resource without downloading it.
func Probe(ctx context.Context, r Request) (Meta, error) {
	meta, err := r.meta(ctx, http.MethodHead, nil, true)
	switch Status(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		// A signed link is good for GET alone, and some servers know nothing else.
		meta, err = r.meta(ctx, http.MethodGet, http.Header{"Range": {"bytes=0-0"}}, true)
		if Status(err) == http.StatusRequestedRangeNotSatisfiable { // an empty file
			return r.meta(ctx, http.MethodGet, nil, true)
		}
	}
	return meta, err
}

// Head asks URL's own host about a resource. A redirect to another host is an answer, not followed.
func Head(ctx context.Context, r Request) (Meta, error) {
	return r.meta(ctx, http.MethodHead, nil, false)
}

func (r Request) meta(ctx context.Context, method string, header http.Header, leaveHost bool) (meta Meta, err error) {
	err = r.retry(ctx, func() (bool, error) {
		resp, err := r.send(ctx, method, header, leaveHost)
		if err != nil {
			return false, err
		}
		meta = Meta{resp.Header, -1}
		if resp.StatusCode < 300 {
			_, meta.Size = extent(resp)
		}
		_ = resp.Body.Close()
		return false, nil
	})
	return meta, err
}

// Bytes returns a small resource, such as a page of an API's answer, and its header.
func Bytes(ctx context.Context, r Request) (body []byte, header http.Header, err error) {
	const most = 256 << 20
	err = r.retry(ctx, func() (bool, error) {
		resp, err := r.send(ctx, http.MethodGet, nil, true)
		if err != nil {
			return false, err
		}
		defer func() { _ = resp.Body.Close() }()
		header = resp.Header
		if body, err = io.ReadAll(io.LimitReader(resp.Body, most+1)); len(body) > most {
			err = fmt.Errorf("%s: the answer is over 256 MiB", Shown(r.URL))
		}
		return false, err
	})
	return body, header, err
}

// sameOrigin reports whether two URLs have one scheme, host and port.
func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// send makes one request. A status of 400 or more is a *StatusError. The body fails if it stalls.
func (r Request) send(ctx context.Context, method string, header http.Header, leaveHost bool) (*http.Response, error) {
	stall := cmp.Or(r.Stall, time.Minute)
	if r.Impatient && r.Stall == 0 {
		stall = 10 * time.Second
	}
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watched{ctx: ctx, cancel: cancel, stall: stall, url: Shown(r.URL)}
	w.timer = time.AfterFunc(stall, func() { cancel(fmt.Errorf("no answer for %v", stall)) })
	resp, err := r.do(ctx, method, header, leaveHost)
	if err != nil {
		err = w.explain(err)
		w.timer.Stop()
		cancel(nil)
		return nil, err
	}
	w.body, resp.Body = resp.Body, w
	if resp.StatusCode >= 400 || resp.StatusCode >= 300 && leaveHost {
		defer func() { _ = w.Close() }()
		return nil, &StatusError{URL: w.url, Code: resp.StatusCode, Header: resp.Header}
	}
	return resp, nil
}

func (r Request) do(ctx context.Context, method string, header http.Header, leaveHost bool) (*http.Response, error) {
	if r.Get != nil {
		return r.Get(ctx, header)
	}
	req, err := http.NewRequestWithContext(ctx, method, r.URL, nil)
	if err != nil || req.URL.Host == "" {
		return nil, permanent{errors.New("not a valid URL; write special characters as %XX")}
	}
	for name, values := range header {
		req.Header[name] = values
	}
	req.Header.Set("User-Agent", "flow")
	req.Header.Set("Accept-Encoding", "identity")
	if r.Token != "" {
		req.Header.Set("Authorization", "Bearer "+r.Token)
	} else if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > 10 {
			return permanent{errors.New("more than 10 redirects")}
		}
		next.Header.Del("Referer") // it would carry a signed query
		// Go's own rule would let the token reach subdomains and other ports.
		if !sameOrigin(next.URL, req.URL) {
			if !leaveHost {
				return http.ErrUseLastResponse
			}
			next.Header.Del("Authorization")
		}
		return nil
	}}
	return client.Do(req)
}

// watched is a response body whose request is cancelled when a read takes too long.
type watched struct {
	body   io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	stall  time.Duration
	url    string
}

func (w *watched) Read(p []byte) (int, error) {
	w.timer.Reset(w.stall)
	n, err := w.body.Read(p)
	w.timer.Stop() // a slow disk is no stall
	if err != nil && err != io.EOF {
		err = w.explain(err)
	}
	return n, err
}

func (w *watched) Close() error {
	w.timer.Stop()
	defer w.cancel(nil)
	return w.body.Close()
}

// extent returns where a response's body starts in the resource, and the resource's size or -1.
func extent(resp *http.Response) (start, size int64) {
	if resp.StatusCode != http.StatusPartialContent {
		return 0, resp.ContentLength
	}
	span, total, _ := strings.Cut(strings.TrimPrefix(resp.Header.Get("Content-Range"), "bytes "), "/")
	first, _, _ := strings.Cut(span, "-")
	return number(first), number(total)
}

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return -1
	}
	return n
}
