package download

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// ErrChanged means that the server's file is no longer the version that was wanted.
var ErrChanged = errors.New("changed on the server since it was listed; run again")

// Want says which version of a file is wanted. Each field may be left out.
type Want struct {
	// SHA256 is in lower-case hex.
	SHA256 string
	Size   int64
	// ETag is as the header has it, with its quotes.
	ETag string
	// Progress gets the bytes on disk so far, and the total or -1.
	Progress func(done, total int64)
}

// File downloads a resource to path, which must stand for one version of it: if path exists, there
// is nothing to do. The file appears whole or not at all. A broken or killed download goes on from
// where it stopped, and several processes may ask for one path at once.
func File(ctx context.Context, r Request, path string, want Want) error {
	if exists(path) {
		return nil
	}
	p, err := claim(ctx, path)
	if err != nil {
		return err
	}
	defer p.release()
	if exists(path) {
		return nil
	}
	t := &transfer{Request: r, want: want, partial: p, sum: sha256.New()}
	if want.SHA256 != "" {
		if _, err := io.Copy(t.sum, io.NewSectionReader(p.file, 0, p.size)); err != nil {
			return err
		}
	}
	for {
		t.resumed, t.furthest = false, p.size
		if err = r.retry(ctx, func() (bool, error) { return t.attempt(ctx) }); err != nil {
			return err
		}
		if err = t.verify(); err == nil {
			return p.commit()
		}
		// The fault may lie in the piece from before the break, so that gets a second chance.
		if wiped := t.restart(""); wiped != nil || !t.resumed {
			return err
		}
		t.noRanges = true
	}
}

type transfer struct {
	Request
	want    Want
	partial *partial
	sum     hash.Hash
	// furthest is the most that any attempt got, so that a server which always starts over and
	// always breaks off is not tried for ever.
	furthest          int64
	resumed, noRanges bool
}

func (t *transfer) restart(validator string) error {
	t.sum.Reset()
	return t.partial.reset(validator)
}

func (t *transfer) attempt(ctx context.Context) (advanced bool, err error) {
	p := t.partial
	header := http.Header{}
	// With neither a validator nor a checksum, nothing would show two versions spliced together.
	if p.size > 0 && !t.noRanges && (p.validator != "" || t.want.SHA256 != "") {
		header.Set("Range", fmt.Sprintf("bytes=%d-", p.size))
		if p.validator != "" {
			header.Set("If-Range", p.validator)
		}
	}
	resp, err := t.send(ctx, http.MethodGet, header, true)
	if Status(err) == http.StatusRequestedRangeNotSatisfiable && len(header) > 0 {
		return t.again(ctx)
	}
	if Status(err) == http.StatusPreconditionFailed {
		err = fmt.Errorf("%s: %w", Shown(t.URL), ErrChanged)
	}
	if err != nil {
		return false, err
	}
	defer func() { _ = resp.Body.Close() }()

	start, total := extent(resp)
	etag := resp.Header.Get("ETag")
	if t.want.ETag != "" && etag != "" && strings.TrimPrefix(etag, "W/") != t.want.ETag || t.want.Size > 0 && total >= 0 && total != t.want.Size {
		return false, fmt.Errorf("%s: %w", Shown(t.URL), ErrChanged)
	}
	now := Validator(resp.Header)
	switch {
	case start == 0:
		if err := t.restart(now); err != nil {
			return false, err
		}
	case len(header) == 0:
		return false, fmt.Errorf("%s: the server sent a part of the file when asked for all of it", Shown(t.URL))
	case start != p.size || now != "" && p.validator != "" && now != p.validator: // it ignored If-Range
		return t.again(ctx)
	default:
		t.resumed = true
	}
	err = t.copy(resp.Body, total)
	if err == nil && p.size < max(total, t.want.Size) {
		err = &NetworkError{Shown(t.URL), io.ErrUnexpectedEOF}
	}
	advanced = p.size > t.furthest
	t.furthest = max(t.furthest, p.size)
	return advanced, err
}

// again drops what is on disk and asks for the whole file.
func (t *transfer) again(ctx context.Context) (bool, error) {
	if err := t.restart(""); err != nil {
		return false, err
	}
	return t.attempt(ctx)
}

func (t *transfer) copy(body io.Reader, total int64) error {
	buf := make([]byte, 256<<10)
	for {
		n, err := body.Read(buf)
		if wrote := t.partial.append(buf[:n]); wrote != nil {
			return fmt.Errorf("saving %s: %w", Shown(t.URL), wrote)
		}
		if t.want.SHA256 != "" {
			t.sum.Write(buf[:n])
		}
		if t.want.Progress != nil {
			t.want.Progress(t.partial.size, total)
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (t *transfer) verify() error {
	if got := hex.EncodeToString(t.sum.Sum(nil)); t.want.SHA256 != "" && got != t.want.SHA256 {
		return fmt.Errorf("%s has sha256 %s, not the expected %s", Shown(t.URL), got, t.want.SHA256)
	}
	if t.want.Size > 0 && t.partial.size != t.want.Size {
		return fmt.Errorf("%s: %w", Shown(t.URL), ErrChanged)
	}
	return nil
}

// StrongETag returns the header's ETag, with its quotes, if it changes with every byte of the file.
func StrongETag(h http.Header) string {
	if etag := h.Get("ETag"); !strings.HasPrefix(etag, "W/") && strings.Trim(etag, `"`) != "" {
		return etag
	}
	return ""
}

// Validator returns a value that changes whenever the file does: its strong ETag, or else its time
// of change, if that lies far enough back that a second edit could not share it.
func Validator(h http.Header) string {
	if etag := StrongETag(h); etag != "" {
		return etag
	}
	modified, err1 := http.ParseTime(h.Get("Last-Modified"))
	now, err2 := http.ParseTime(h.Get("Date"))
	if err1 == nil && err2 == nil && now.Sub(modified) >= 2*time.Second {
		return h.Get("Last-Modified")
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
