package source

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const largestList = 256 << 20

// ReadList reads a file, local or remote, that names one location a line. A line may start with
// its file's sha256, as sha256sum prints it. Relative names are relative to the list.
func ReadList(ctx context.Context, location string, opts Options) ([]Entry, error) {
	files, err := List(ctx, []Entry{{Mirrors: []string{location}}}, opts)
	if err != nil {
		return nil, err
	}
	f := files[0]
	if len(files) > 1 {
		return nil, fmt.Errorf("a list is one file, but this names %d, the first being %s", len(files), f.Name)
	}
	tooLarge := fmt.Errorf("%s is over 256 MiB, so it is no list of files; data goes under paths", f.Name)
	if f.Size > largestList {
		return nil, tooLarge
	}
	local, err := f.Path(ctx, nil)
	if err != nil {
		return nil, err
	}
	var text []byte
	err = f.Read(local, 1<<20, func(data []byte, _ bool) error {
		if text = append(text, data...); len(text) > largestList {
			return tooLarge
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if f.local != nil {
		location = f.Name
	}
	return parseList(f.Name, location, text)
}

var summedLine = regexp.MustCompile(`^([0-9a-fA-F]{64})[ \t]+\*?(.+)$`)

func parseList(name, location string, text []byte) ([]Entry, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil || !utf8.Valid(text) || strings.ContainsRune(string(text), 0) {
		return nil, fmt.Errorf("%s is not plain text with one path a line; data goes under paths", name)
	}
	var entries []Entry
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if strings.HasPrefix(line, `{"`) || strings.HasPrefix(line, `["`) {
			return nil, fmt.Errorf("%s line %d is JSON, not a path; a list has one path a line, and data goes under paths", name, number)
		}
		var e Entry
		if m := summedLine.FindStringSubmatch(line); m != nil {
			e.SHA256, line = m[1], m[2]
		}
		target, err := relativeTo(location, line)
		if e.Mirrors = []string{target}; err == nil {
			err = e.Check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s line %d: %w", name, number, err)
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s lists no files", name)
	}
	return entries, nil
}

// relativeTo places a line of the list at location. A remote list never names a file of this machine.
func relativeTo(location, line string) (string, error) {
	list, err := parse(location)
	if err != nil {
		return "", err
	}
	if schemePrefix.MatchString(line) {
		if target, err := parse(line); err == nil && target == nil && list != nil {
			return "", fmt.Errorf("a remote list may not name the local file %s", line)
		}
		return line, nil
	}
	switch list := list.(type) {
	case nil:
		if line = localPath(line); filepath.IsAbs(line) {
			return line, nil
		}
		return filepath.Join(filepath.Dir(location), line), nil
	case web:
		ref, err := url.Parse(line)
		if err != nil || ref.Scheme != "" {
			ref = &url.URL{Path: line}
		}
		return list.url.ResolveReference(ref).String(), nil
	}
	prefix := schemePrefix.FindString(location)
	return prefix + path.Join(path.Dir(location[len(prefix):]), line), nil
}
