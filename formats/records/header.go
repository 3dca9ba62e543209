package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxTitleRows is how far down a header is looked for.
const maxTitleRows = 50

// errNoHeader matches the error for a table in which no row names the wanted columns.
var errNoHeader = errors.New("no header")

type noHeaderError struct{ error }

func (noHeaderError) Is(target error) bool { return target == errNoHeader }

// sepLine is how a file tells Excel its delimiter.
var sepLine = regexp.MustCompile(`(?i)^"?sep=([^"\n])"?[,;\t]*\n`)

// headerRow is a row near the top of a file, read in one dialect.
type headerRow struct {
	dialect
	names      []string
	start, end int
	above      int // rows above it that are not empty
}

// cutTable finds the delimiter and the header, and leaves the cutter at the first row of data.
func (c *cutter) cutTable(format string) error {
	delimiters := [][]byte{{','}, {';'}, {'\t'}, {'|'}}
	if format == "tsv" {
		delimiters[0], delimiters[2] = delimiters[2], delimiters[0]
	}
	if m := sepLine.FindSubmatch(c.sample()); m != nil {
		delimiters = [][]byte{bytes.Clone(m[1])}
		c.drop(len(m[0]))
	}
	if len(c.delimiter) > 0 {
		delimiters = [][]byte{c.delimiter}
	}
	if c.spec.NoHeader {
		delimiters = delimiters[:1] // Data cannot tell a delimiter from punctuation.
	}
	var rows []headerRow
	for _, delimiter := range delimiters {
		rows = append(rows, c.possibleHeaders(dialect{delimiter: delimiter, quotes: !c.spec.NoQuotes})...)
	}
	if len(rows) == 0 {
		if c.err == io.EOF && len(bytes.Trim(c.buf, " \t\n,;")) == 0 {
			c.Ignored("empty_files")
			c.buf, c.split = c.buf[:0], splitNothing
			return nil
		}
		return noHeaderError{fmt.Errorf("%s: the first %d KiB hold no whole row; check its quotes, or set parse.format", c.name, sniffBytes>>10)}
	}
	header := c.chooseHeader(rows)
	c.drop(header.start)
	t, err := c.newTable(header)
	if err != nil {
		return lineError(c.name, c.line, err)
	}
	if !c.spec.NoHeader {
		t.header = bytes.Clone(bytes.TrimSuffix(c.buf[:header.end-header.start], newline))
		c.drop(header.end - header.start)
	}
	for range header.above {
		c.Ignored("title_rows")
	}
	c.split, c.values, c.tooLong = t.splitter(c.Ignored), t.values, "a quote may be left open; see parse.quotes"
	return nil
}

// possibleHeaders returns the first row, and each later one that has only a title above it: rows
// that are narrower, or set off by an empty one. Any row of data might hold the word "text".
func (c *cutter) possibleHeaders(d dialect) (rows []headerRow) {
	sample := c.sample()
	at, above, widest := 0, 0, 0
	for range maxTitleRows {
		atEnd := c.err == io.EOF && len(c.buf) <= sniffBytes
		d.padded = true
		cells, n, err := d.scan(nil, sample[at:], atEnd)
		if n == 0 {
			break
		}
		row := headerRow{dialect: d, start: at, end: at + n, above: above}
		spaced := bytes.Count(sample[at:at+n], append(slices.Clone(d.delimiter), ' '))
		row.padded = !c.spec.NoHeader && len(cells) > 1 && spaced >= len(cells)-1
		at += n
		if err == nil && filled(cells) == 0 {
			widest = 0
			continue
		}
		for i, cell := range cells {
			name := strings.TrimSpace(string(cell.appendTo(nil)))
			if c.spec.NoHeader {
				name = strconv.Itoa(i)
			}
			row.names = append(row.names, name)
		}
		if err == nil && filled(cells) > widest {
			rows = append(rows, row)
		}
		if c.spec.NoHeader {
			break
		}
		above, widest = above+1, max(widest, filled(cells))
	}
	return rows
}

// chooseHeader takes the row that names the most wanted columns, then the highest, then the widest.
// If none names any, the message shows the highest row with more cells than a title has.
func (c *cutter) chooseHeader(rows []headerRow) headerRow {
	rank := func(row headerRow) []int {
		found := 0
		for _, f := range c.fields {
			if len(positionsOf(f.name, row.names)) > 0 {
				found++
			}
		}
		if found == 0 {
			return []int{0, min(len(row.names), 2), -row.start, len(row.names)}
		}
		return []int{found, 0, -row.start, len(row.names)}
	}
	return slices.MaxFunc(rows, func(a, b headerRow) int { return slices.Compare(rank(a), rank(b)) })
}

func (c *cutter) newTable(header headerRow) (*table, error) {
	t := &table{dialect: header.dialect, least: len(header.names), most: len(header.names)}
	for t.least > 1 && header.names[t.least-1] == "" {
		t.least--
	}
	for _, f := range c.fields {
		at := positionsOf(f.name, header.names)
		switch {
		case len(at) == 1:
			t.positions = append(t.positions, at[0])
		case len(at) > 1:
			return nil, fmt.Errorf("columns %d and %d are both named %q; rename one", at[0]+1, at[1]+1, f.name)
		case f.optional:
			t.positions = append(t.positions, -1)
		default:
			return nil, noHeaderError{missingColumn(f, header.names)}
		}
	}
	return t, nil
}

func missingColumn(f field, names []string) error {
	var shown []string
	for _, name := range names {
		shown = append(shown, fmt.Sprintf("%.60s", name))
	}
	err := f.notAmong(shown)
	if _, number := strconv.Atoi(f.name); !utf8.ValidString(strings.Join(names, "")) {
		return fmt.Errorf("%w, or parse.encoding, since the header is not UTF-8", err)
	} else if len(names) == 1 {
		return fmt.Errorf("%w, or parse.delimiter if that is several names", err)
	} else if number == nil {
		return fmt.Errorf("%w, or set parse.header to false if that row is data", err)
	}
	return err
}

// positionsOf finds the columns with a name: exactly, or else whatever their case and spacing.
func positionsOf(name string, names []string) (at []int) {
	for _, form := range []func(string) string{strings.TrimSpace, foldName} {
		want := form(name)
		for i, have := range names {
			if want != "" && form(have) == want {
				at = append(at, i)
			}
		}
		if len(at) > 0 {
			break
		}
	}
	return at
}

func foldName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '\uFEFF' {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFC.String(name))
}
