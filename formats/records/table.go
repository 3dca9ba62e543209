package records

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// dialect is how a table spells its rows. encoding/csv cannot say where a row ends without
// decoding it, which would leave nothing for the workers to share.
type dialect struct {
	delimiter []byte
	quotes    bool
	// padded is true if a space follows each delimiter.
	padded bool
}

// cell is a cell's text as the file has it, without the enclosing quotes.
type cell struct {
	text   []byte
	quoted bool
}

func (c cell) appendTo(out []byte) []byte {
	text := c.text
	for c.quoted {
		i := bytes.IndexByte(text, '"')
		if i < 0 {
			break
		}
		out, text = append(out, text[:i+1]...), text[i+2:]
	}
	return append(out, text...)
}

var (
	errOpenQuote  = errors.New("a quoted cell never ends, so the file is cut short or damaged; if quotes are ordinary characters in it, set parse.quotes to false")
	errStrayQuote = errors.New("a quoted cell goes on after its closing quote; double the quotes inside it or, if quotes are ordinary characters in this file, set parse.quotes to false")
)

// scan appends the cells of the row that starts data, and returns the bytes taken, or 0 if it must
// see more. Line ends are LF by now. A row with a stray quote ends with the line of that quote.
func (d dialect) scan(cells []cell, data []byte, atEnd bool) (_ []cell, taken int, err error) {
	i, lineEnd := 0, -1
	if bytes.HasPrefix(data, utf8Mark) {
		i = len(utf8Mark)
	}
	for {
		var c cell
		if c.quoted = d.quotes && i < len(data) && data[i] == '"'; c.quoted {
			n := closingQuote(data[i+1:])
			if n < 0 && atEnd {
				return cells, 0, errOpenQuote
			} else if n < 0 {
				return cells, 0, nil
			}
			c.text, i = data[i+1:i+1+n], i+n+2
		}
		if lineEnd < i {
			if n := bytes.IndexByte(data[i:], '\n'); n >= 0 {
				lineEnd, taken = i+n, i+n+1
			} else if lineEnd, taken = len(data), len(data); !atEnd {
				return cells, 0, nil
			}
		}
		text, _, more := bytes.Cut(data[i:lineEnd], d.delimiter)
		if !c.quoted {
			c.text = text
		} else if !isBlank(text) {
			return cells, taken, errStrayQuote
		}
		if cells = append(cells, c); !more {
			return cells, taken, nil
		}
		if i += len(text) + len(d.delimiter); d.padded && i < lineEnd && data[i] == ' ' {
			i++
		}
	}
}

// closingQuote returns the offset of the first quote that is not doubled, or -1.
func closingQuote(data []byte) int {
	for i := 0; ; i += 2 {
		n := bytes.IndexByte(data[i:], '"')
		if n < 0 {
			return -1
		}
		if i += n; i+1 == len(data) || data[i+1] != '"' {
			return i
		}
	}
}

// filled counts the cells that hold something.
func filled(cells []cell) (n int) {
	for _, c := range cells {
		if !isBlank(c.text) {
			n++
		}
	}
	return n
}

// isEmptyRow is false for a lone "", which is how a table of one column spells an empty text.
func isEmptyRow(cells []cell) bool {
	return filled(cells) == 0 && (len(cells) != 1 || !cells[0].quoted)
}

// table is a file's dialect and where its wanted columns are.
type table struct {
	dialect
	// header is the header's line, to know it again in files that were joined. It may be empty.
	header []byte
	// least and most bound a row's cells, since the header may end in cells without a name.
	least, most int
	// positions has each slot's column, or -1 for an optional one that is absent.
	positions []int
}

func (t *table) splitter(ignored func(string)) splitter {
	var cells []cell
	return func(data []byte, atEnd bool) (taken, start, end int, err error) {
		cells, taken, err = t.scan(cells[:0], data, atEnd)
		if taken == 0 {
			return 0, 0, 0, err
		}
		row := bytes.TrimSuffix(data[:taken], newline)
		switch {
		case err == nil && isEmptyRow(cells):
			return taken, 0, 0, nil
		case t.least > 1 && bytes.Equal(bytes.TrimPrefix(row, utf8Mark), t.header):
			ignored("repeated_headers")
			return taken, 0, 0, nil
		}
		return taken, 0, len(row), nil
	}
}

func (t *table) values(d *decoder, row []byte) (err error) {
	if d.cells, _, err = t.scan(d.cells[:0], row, true); err != nil {
		return err
	}
	if n := len(d.cells); n < t.least {
		return fmt.Errorf("the row has %d cells where the table has %d; quote cells that hold a line break, or set parse.delimiter (now %q)", n, t.least, t.delimiter)
	} else if n > t.most && filled(d.cells[t.most:]) > 0 {
		return fmt.Errorf("the row has %d cells where the table has %d; quote cells that hold %q, or set parse.delimiter", n, t.most, t.delimiter)
	}
	for slot, at := range t.positions {
		d.slots[slot] = jsonscan.Value{}
		if at >= 0 {
			c := d.cells[at]
			text := c.appendTo(d.scanner.Room(len(c.text))[:0])
			d.slots[slot] = jsonscan.Value{Kind: jsonscan.String, Text: d.scanner.Keep(len(text))}
		}
	}
	return nil
}
