package source

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// pattern picks files below a folder, by their slash-separated names within it. The empty pattern
// takes them all. A pattern that matches a folder takes the files in it. Hidden names are taken
// only where a step of the pattern spells out their dot.
type pattern string

func isGlob(location string) bool { return strings.ContainsAny(location, "*?[{") }

// splitPattern parts a location into the folder before its first wildcard, and the rest.
func splitPattern(location string) (folder string, p pattern, err error) {
	if !isGlob(location) {
		return location, "", nil
	}
	folder, rest := doublestar.SplitPattern(location)
	if !doublestar.ValidatePattern(rest) {
		return "", "", fmt.Errorf(`%s: a bracket or brace is not closed; write \[ for a bracket in a name`, location)
	}
	if folder == "." {
		folder = ""
	}
	return folder, pattern(strings.TrimRight(rest, "/")), nil
}

func (p pattern) matches(name string) bool {
	if slices.ContainsFunc(strings.Split(name, "/"), p.hides) {
		return false
	}
	for ; p != "" && name != "." && name != "/"; name = path.Dir(name) {
		if doublestar.MatchUnvalidated(string(p), name) {
			return true
		}
	}
	return p == ""
}

func (p pattern) hides(step string) bool {
	if !strings.HasPrefix(step, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(string(p), "/"), func(own string) bool {
		if !strings.HasPrefix(own, ".") && !strings.HasPrefix(own, "{") {
			return false
		}
		// Of a choice such as {.github,*}, only the words with a dot count.
		for word := range strings.SplitSeq(strings.Trim(own, "{}"), ",") {
			if ok, _ := doublestar.Match(word, step); ok && strings.HasPrefix(word, ".") {
				return true
			}
		}
		ok, _ := doublestar.Match(own, step)
		return ok && own[0] == '.'
	})
}

// enters reports whether a folder could hold a match, which spares a walk the others.
func (p pattern) enters(folder string) bool {
	steps := strings.Split(folder, "/")
	if slices.ContainsFunc(steps, p.hides) {
		return false
	}
	if p == "" {
		return true
	}
	for i, own := range strings.Split(string(p), "/") {
		if i == len(steps) || strings.Contains(own, "**") {
			break
		}
		if !doublestar.ValidatePattern(own) { // braces that span a slash
			break
		}
		if !doublestar.MatchUnvalidated(own, steps[i]) {
			return false
		}
	}
	return true
}

// literalPrefix is what every match starts with.
func (p pattern) literalPrefix() string {
	if i := strings.IndexAny(string(p), `*?[{\`); i >= 0 {
		return string(p[:i])
	}
	return string(p)
}

// within returns name as seen from folder, and whether it lies there.
func within(folder, name string) (string, bool) {
	if folder == "" {
		return name, true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}
