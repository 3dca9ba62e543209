package records

import (
	"bytes"
	"errors"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

func (c *cutter) cutText(format string) {
	c.values = (*decoder).textValues
	switch format {
	case "lines":
		c.split, c.tooLong = splitLines, "break it into lines"
	case "paragraphs":
		c.split, c.tooLong = splitParagraphs, "set parse.format to lines"
	default:
		c.split, c.tooLong, c.unit = splitNothing, "set parse.format to paragraphs or lines", ""
	}
	// Git's test. A NUL further on is a character like any other.
	if sample := c.sample(); bytes.IndexByte(sample[:min(len(sample), 8000)], 0) >= 0 && c.spec.Format == "auto" {
		c.rejectAsBinary()
	}
}

// rejectAsBinary makes the file one rejected record, without reading the rest of it.
func (c *cutter) rejectAsBinary() {
	c.values = func(*decoder, []byte) error {
		return errors.New("this is a binary file, or text with NUL bytes; leave it out of fetch.paths or decompress.members, or set parse.format")
	}
	rejected := false
	c.split = func(data []byte, _ bool) (taken, start, end int, err error) {
		if !rejected {
			rejected, end = true, min(len(data), 64)
		}
		return len(data), 0, end, nil
	}
}

func splitNothing(data []byte, atEnd bool) (taken, start, end int, err error) {
	if !atEnd {
		return 0, 0, 0, nil
	}
	return len(data), 0, len(data), nil
}

// splitLines passes over blank lines, and over the byte-order marks that joining files leaves.
func splitLines(data []byte, atEnd bool) (taken, start, end int, err error) {
	end = bytes.IndexByte(data, '\n')
	if taken = end + 1; end < 0 {
		if !atEnd {
			return 0, 0, 0, nil
		}
		taken, end = len(data), len(data)
	}
	if bytes.HasPrefix(data, utf8Mark) {
		start = len(utf8Mark)
	}
	if isBlank(data[start:end]) {
		start = end
	}
	return taken, start, end, nil
}

func splitParagraphs(data []byte, atEnd bool) (taken, start, end int, err error) {
	for {
		n, from, to, _ := splitLines(data[taken:], atEnd)
		if n == 0 && !atEnd {
			return 0, 0, 0, nil
		}
		if from == to {
			return taken + n, start, end, nil
		}
		if taken == 0 {
			start = from
		}
		taken, end = taken+n, taken+to
	}
}

func isBlank(text []byte) bool {
	for _, c := range text {
		if !jsonscan.IsSpace(c) {
			return false
		}
	}
	return true
}

func (d *decoder) textValues(record []byte) error {
	v := jsonscan.Value{Kind: jsonscan.String, Text: d.scanner.Copy(record)}
	for slot := range d.slots {
		d.slots[slot] = v
	}
	return nil
}
