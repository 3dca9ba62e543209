package display

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// wrapAt is the length past which a row's phrases go on in the next.
const wrapAt = 80

// Table prints rows in aligned columns.
func Table(w io.Writer, rows [][]string) {
	var aligned strings.Builder
	t := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(t, strings.Join(row, "\t"))
	}
	_ = t.Flush()
	for line := range strings.Lines(aligned.String()) {
		_, _ = fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// Wrapped returns table rows that have the given cells and then the phrases, continued on further
// rows where they are long.
func Wrapped(cells []string, phrases []string) (rows [][]string) {
	line := ""
	flush := func() {
		rows = append(rows, append(cells, line))
		cells, line = make([]string, len(cells)), ""
	}
	for _, phrase := range phrases {
		if line != "" && len(line)+len(phrase) > wrapAt {
			flush()
		}
		if line != "" {
			line += ", "
		}
		line += phrase
	}
	flush()
	return rows
}
