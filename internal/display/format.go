// Package display shows a run to a person: progress on stderr, and tables of facts. It knows stages
// only by their measurements.
package display

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/flow/flow/pipeline"
)

// Plain makes text from data or a model safe for a terminal. Line breaks and tabs stay.
func Plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Bytes writes a size in decimal units.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// Duration writes a time to about three digits.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Fact writes a fact as "name value".
func Fact(f pipeline.Fact) string {
	name, size := strings.CutSuffix(f.Name, "_bytes")
	name = strings.ReplaceAll(name, "_", " ")
	if n, ok := f.Value.(int64); ok && size {
		return name + " " + Bytes(n)
	}
	if name, ok := strings.CutSuffix(name, " percent"); ok {
		return name + " " + value(f.Value) + "%"
	}
	return name + " " + value(f.Value)
}

func value(v any) string {
	switch v := v.(type) {
	case int:
		return humanize.Comma(int64(v))
	case int64:
		return humanize.Comma(v)
	case float64:
		if math.Abs(v) >= 1e4 && math.Abs(v) < 1e15 {
			return humanize.Comma(int64(math.Round(v)))
		}
		return strconv.FormatFloat(v, 'g', 5, 64)
	case map[string]float64:
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(v)) {
			pairs = append(pairs, key+" "+value(v[key]))
		}
		return "(" + strings.Join(pairs, ", ") + ")"
	case []string:
		return fmt.Sprintf("%q", v)
	}
	return Plain(fmt.Sprint(v))
}

// progress writes how far a stage is, its rate, and the time left.
func progress(p pipeline.Progress) string {
	text := fmt.Sprintf("%s/%s %s", value(p.Done), value(p.Total), p.Unit)
	rate := fmt.Sprintf("%.3g/s", p.Rate)
	if p.Unit == "bytes" {
		text, rate = Bytes(p.Done)+"/"+Bytes(p.Total), Bytes(int64(p.Rate))+"/s"
	}
	if p.Rate > 0 {
		left := time.Duration(min(float64(p.Total-p.Done)/p.Rate, 1e9) * float64(time.Second))
		text += ", " + rate + ", " + left.Round(time.Second).String() + " left"
	}
	if p.Note != "" {
		text += ", " + strings.ReplaceAll(Plain(p.Note), "\n", " ")
	}
	return text
}
