package download

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/flow/flow/internal/redact"
)

// Backoff is the wait before the first retry. It doubles with each. Tests shorten it.
var Backoff = 500 * time.Millisecond

const (
	attempts    = 6
	longestWait = 10 * time.Minute
)

// StatusError is a server's refusal.
type StatusError struct {
	// URL holds no credentials.
	URL    string
	Code   int
	Header http.Header
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s: %d %s", e.URL, e.Code, http.StatusText(e.Code))
}

// Status returns the HTTP status of a refusal, and 0 for any other error.
func Status(err error) int {
	if e, ok := errors.AsType[*StatusError](err); ok {
		return e.Code
	}
	return 0
}

// NetworkError is a request that got no answer, or only a part of one.
type NetworkError struct {
	URL   string
	Cause error
}

// Error is redacted because the library's errors quote the URLs of redirects.
func (e *NetworkError) Error() string { return e.URL + ": " + redact.URLs(e.Cause.Error()) }

// Unavailable reports whether err says nothing about the resource, since the server could not be
// reached or could not answer. Such a request is retried, and a cached answer may stand in for it.
func Unavailable(err error) bool {
	code := Status(err)
	_, network := errors.AsType[*NetworkError](err)
	return network || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests ||
		code >= 500 && code != http.StatusNotImplemented
}

// permanent marks a failure that no retry would cure.
type permanent struct{ error }

func (w *watched) explain(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL, which may be signed
	}
	if _, ok := errors.AsType[permanent](err); ok {
		return fmt.Errorf("%s: %w", w.url, err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s: %w; behind a proxy, name its certificate in SSL_CERT_FILE", w.url, err)
	}
	if Status(err) != 0 {
		return err
	}
	if cause := context.Cause(w.ctx); cause != nil {
		err = cause
	}
	return &NetworkError{w.url, err}
}

// retry calls try until it succeeds, fails for good, or has failed several times in a row without
// getting any further.
func (r Request) retry(ctx context.Context, try func() (advanced bool, err error)) error {
	for failures := 0; ; {
		advanced, err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !Unavailable(err) {
			return err
		}
		if advanced {
			failures = 0
		}
		// Jitter keeps the ranks of one job from coming back together.
		wait := max(Backoff<<failures+rand.N(Backoff), askedWait(err))
		failures++
		if failures == attempts || wait > longestWait || failures == 3 && noRoute(err) ||
			r.Impatient && (failures == 2 || wait > 2*time.Second || noRoute(err)) {
			return err
		}
		if wait > 3*time.Second && r.Notice != nil {
			r.Notice(fmt.Sprintf("%v; trying again in %v", err, wait.Round(time.Second)))
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// noRoute recognises a machine that is offline, or a wrong address: not worth a long wait.
func noRoute(err error) bool {
	e, ok := errors.AsType[*NetworkError](err)
	if !ok {
		return false
	}
	_, dns := errors.AsType[*net.DNSError](e.Cause)
	return dns || errors.Is(e.Cause, syscall.ECONNREFUSED) || errors.Is(e.Cause, syscall.ENETUNREACH)
}

// spentLimit matches a policy with no requests remaining in a header such as `"api";r=0;t=55`.
var spentLimit = regexp.MustCompile(`\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait is how long the server asked to be left alone.
func askedWait(err error) time.Duration {
	e, ok := errors.AsType[*StatusError](err)
	if !ok {
		return 0
	}
	after := strings.TrimSpace(e.Header.Get("Retry-After"))
	if at, err := http.ParseTime(after); err == nil {
		return time.Until(at)
	}
	seconds := number(after)
	if m := spentLimit.FindStringSubmatch(e.Header.Get("RateLimit")); m != nil {
		seconds = max(seconds, number(m[1]))
	}
	return time.Duration(max(0, min(seconds, 1<<20))) * time.Second
}
