package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"

	"github.com/flow/flow/internal/download"
)

var nextPage = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next"?`)

// List returns the files in a folder of the repository, in the hub's order: none if there is no
// such folder. The empty name is the top.
func (r *Repo) List(ctx context.Context, folder string, recursive bool) ([]File, error) {
	address := r.apiURL("tree", r.Commit)
	if folder != "" {
		address += "/" + url.PathEscape(folder)
	}
	address += fmt.Sprintf("?recursive=%t&expand=false", recursive)
	var files []File
	for seen := map[string]bool{}; ; {
		seen[address] = true
		req := r.request(address, r.metaTimeout)
		req.Impatient = r.cutOff.Load()
		body, header, err := download.Bytes(ctx, req)
		if entryAbsent(err) && len(seen) == 1 {
			return nil, nil
		} else if err != nil {
			return nil, r.explain(err, r.Commit)
		}
		var page []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		if err := json.Unmarshal(body, &page); err != nil {
			return nil, fmt.Errorf("%s: not a list of files: %w", download.Shown(address), err)
		}
		for _, entry := range page {
			if entry.LFS != nil {
				entry.OID = entry.LFS.OID
			}
			if entry.Type == "file" {
				files = append(files, File{entry.Path, entry.Size, entry.OID})
			}
		}
		link := nextPage.FindStringSubmatch(header.Get("Link"))
		if link == nil {
			return files, nil
		}
		// Only the cursor is taken: a mirror's link may name the hub, and a token must not follow it.
		here, _ := url.Parse(address)
		next, err := url.Parse(link[1])
		if err == nil {
			here.RawQuery = next.RawQuery
		}
		if address = here.String(); seen[address] {
			return nil, fmt.Errorf("%s: the list of files has no usable next page", download.Shown(address))
		}
	}
}
