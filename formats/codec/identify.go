package codec

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// HeadSize is how much of a file's start Identify and CheckPlain look at.
const HeadSize = 512

var magics = []struct{ prefix, kind string }{
	{"\x28\xb5\x2f\xfd", "zstd"}, {"\x1f\x8b\x08", "gzip"}, {"\xfd7zXZ\x00", "xz"},
	{"PK\x03\x04", "zip"}, {"PK\x05\x06", "zip"},
}

// foreign lists what flow can name but not read.
var foreign = []struct{ prefix, kind string }{
	{"\x04\x22\x4d\x18", "lz4"}, {"7z\xbc\xaf\x27\x1c", "7z"}, {"Rar!\x1a\x07", "RAR"},
	{"\x1f\x9d", "compress (.Z)"}, {"LZIP\x01", "lzip"}, {"\xff\x06\x00\x00sNaPpY", "Snappy"},
	{"\x5d\x00\x00", "lzma"},
}

var (
	archiveSuffixes = []string{".tar", ".zip", ".tgz", ".tzst", ".txz", ".tbz2"}
	codecSuffixes   = []string{".zst", ".zstd", ".gz", ".gzip", ".xz", ".bz2"}
	packedSuffixes  = slices.Concat(archiveSuffixes, codecSuffixes)
	// dataSuffixes name files that cannot begin with markup.
	dataSuffixes = []string{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather", ".pkl", ".pickle", ".h5", ".hdf5"}
)

// Identify returns "zstd", "gzip", "xz", "bzip2", "tar" or "zip" for a file that starts with
// head, and "" for any other.
func Identify(head []byte) string {
	// First, because a tar starts with a member's name, which could spell any magic.
	if isTarHeader(head) {
		return "tar"
	}
	for _, m := range magics {
		if bytes.HasPrefix(head, []byte(m.prefix)) {
			return m.kind
		}
	}
	switch {
	case len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18": // a skippable frame
		return "zstd"
	case len(head) >= 5 && string(head[:3]) == "BZh" && head[3] >= '1' && head[3] <= '9':
		// Text can start with those four, so the mark of a block or of the end must follow.
		mark := string(head[4:min(10, len(head))])
		if strings.HasPrefix("1AY&SY", mark) || strings.HasPrefix("\x17rE8P\x90", mark) {
			return "bzip2"
		}
	}
	return ""
}

// IsHDF5 reports whether head starts with the signature of HDF5.
func IsHDF5(head []byte) bool { return bytes.HasPrefix(head, []byte("\x89HDF\r\n\x1a\n")) }

// isTarHeader goes by the checksum, because the oldest tar format has no magic.
func isTarHeader(head []byte) bool {
	if len(head) < tarBlock || bytes.IndexByte(head[:tarBlock], 0) < 0 {
		return false
	}
	want, err := strconv.ParseInt(strings.Trim(string(head[148:156]), " \x00"), 8, 32)
	if err != nil {
		return false
	}
	var sum int64
	for i, c := range head[:tarBlock] {
		if i >= 148 && i < 156 {
			c = ' '
		}
		sum += int64(c)
	}
	return sum == want
}

// isCut reports whether head is the whole of a packed file that ends before it can be identified.
func isCut(name string, head []byte) bool {
	if !hasSuffix(name, packedSuffixes) || len(head) >= HeadSize {
		return false
	}
	if hasSuffix(name, archiveSuffixes) {
		return true
	}
	for _, m := range magics {
		if strings.HasPrefix(m.prefix, string(head)) {
			return true
		}
	}
	return len(head) <= 4 && strings.HasPrefix("BZh", string(head[:min(3, len(head))]))
}

var markup = regexp.MustCompile(`(?is)^\x{FEFF}?\s*<(!doctype html|html|head|body|!--|\?xml|error>)`)

// CheckPlain returns an error if a file that Identify does not know only stands in for the data:
// a Git LFS pointer, a server's error page under a data file's name, or a packing that flow
// cannot undo.
func CheckPlain(name string, head []byte) error {
	if bytes.HasPrefix(head, []byte("version https://git-lfs.github.com/spec/")) {
		return fmt.Errorf("%s: this is a Git LFS pointer, not the data; run `git lfs pull` in its repository", name)
	}
	for _, m := range foreign {
		if bytes.HasPrefix(head, []byte(m.prefix)) {
			return fmt.Errorf("%s: this is %s data, which flow does not read; repack it with zstd, gzip, xz, bzip2, tar or zip", name, m.kind)
		}
	}
	if !hasSuffix(name, packedSuffixes) && !hasSuffix(name, dataSuffixes) {
		return nil
	}
	inner := plainName(name)
	if inner != name && path.Ext(inner) != "" && !hasSuffix(inner, dataSuffixes) && !hasSuffix(inner, archiveSuffixes) {
		return nil // such as page.html.gz
	}
	if m := markup.FindSubmatch(head); m != nil {
		what := "an HTML page"
		if tag := strings.ToLower(string(m[1])); tag == "?xml" || tag == "error>" {
			what = "an XML document"
		}
		return fmt.Errorf("%s: this is %s, not the data, probably a server's error or login page; check the address and fetch it again", name, what)
	}
	return nil
}

// Suffix returns the suffix that tells a file's format, in lower case: .jsonl for a.JSONL.zst.
func Suffix(name string) string {
	if strings.Contains(name, "://") {
		name, _, _ = strings.Cut(name, "?")
	}
	return strings.ToLower(path.Ext(plainName(name)))
}

// plainName returns name without the suffixes of codecs: a.jsonl for a.jsonl.zst.
func plainName(name string) string {
	for hasSuffix(name, codecSuffixes) {
		name = strings.TrimSuffix(name, path.Ext(name))
	}
	return name
}

func hasSuffix(name string, suffixes []string) bool {
	ext := path.Ext(name)
	for _, s := range suffixes {
		if strings.EqualFold(ext, s) {
			return true
		}
	}
	return false
}
