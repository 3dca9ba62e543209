// Package unidata holds Unicode properties as the reference tokenizers library sees them, which
// is not as Go does. It knows nothing of tokenizers themselves.
package unidata

//go:generate python3 make_tables.py

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

//go:embed tables.txt
var source string

// Props is a character's properties, with its combining class in the top byte.
type Props uint32

// The properties. Each is that of the part of the reference that uses it.
const (
	Letter       Props = 1 << iota // \p{L} in a split pattern
	Number                         // \p{N}
	Mark                           // \p{M}
	Space                          // \s, and white space everywhere else
	Numeric                        // a digit to the Digits pre-tokenizer
	Punctuation                    // to BERT and the Punctuation pre-tokenizer
	Word                           // \w around added tokens and to the Whitespace pre-tokenizer
	Unprintable                    // dropped by BERT
	Chinese                        // set apart by BERT
	Nonspacing                     // an accent to BERT
	Combining                      // an accent to StripAccents
	HasLower                       // in Tables.Lower
	HasCanonical                   // in Tables.Canonical, or a Hangul syllable
	HasCompat                      // in Tables.Compat
	Unstable                       // NFC changes it, or may join it to what comes before
	Extend                         // this and the rest decide grapheme borders
	Prepend
	Control
	Pictograph
	PictographExtend
	Consonant
	Linker
	ConjunctExtend

	// Ordered is the bits of the combining class.
	Ordered Props = 0xff << 24
)

// The Hangul syllables, which decompose by arithmetic.
const (
	FirstSyllable = 0xac00
	LastSyllable  = 0xd7a3
)

var setProps = map[string]Props{
	"Lu": Letter, "Ll": Letter, "Lt": Letter, "Lm": Letter, "Lo": Letter,
	"Nd": Number, "Nl": Number, "No": Number, "Mn": Mark, "Mc": Mark, "Me": Mark,
	"space": Space, "numeric": Numeric, "punctuation": Punctuation, "word": Word,
	"unprintable": Unprintable, "chinese": Chinese, "nonspacing": Nonspacing, "combining": Combining,
	"unstable": Unstable, "extend": Extend, "prepend": Prepend, "control": Control,
	"pictograph": Pictograph, "pictograph_extend": PictographExtend,
	"consonant": Consonant, "linker": Linker, "conjunct_extend": ConjunctExtend,
}

// Tables is all the data. It is never written after Load.
type Tables struct {
	Props     [unicode.MaxRune + 1]Props
	Lower     map[rune]string
	Canonical map[rune]string // full decompositions
	Compat    map[rune]string // where they differ from the canonical ones
	Composed  map[[2]rune]rune
	// Sets holds the first and last character of each range of a general category, "space" or
	// "regex_word".
	Sets map[string][][]rune
}

// Load returns the tables, parsing them on first use.
var Load = sync.OnceValue(func() *Tables {
	t := &Tables{Composed: map[[2]rune]rune{}, Sets: map[string][][]rune{}}
	for line := range strings.Lines(source) {
		if name, cells, _ := strings.Cut(line, " "); name != "#" {
			t.add(name, parseRows(cells))
		}
	}
	for r := FirstSyllable; r <= LastSyllable; r++ {
		t.Props[r] |= HasCanonical
	}
	return t
})

func (t *Tables) add(name string, rows [][]rune) {
	switch name {
	case "lower":
		t.Lower = t.mapping(rows, HasLower)
	case "canonical":
		t.Canonical = t.mapping(rows, HasCanonical)
	case "compat":
		t.Compat = t.mapping(rows, HasCompat)
	case "compose":
		for _, row := range rows {
			t.Composed[[2]rune(row)] = row[2]
		}
	case "order":
		for _, row := range rows {
			t.Props[row[0]] |= Props(row[1]) << 24
		}
	default:
		t.Sets[name] = rows
		if p := setProps[name]; p != 0 {
			for _, row := range rows {
				for r := row[0]; r <= row[1]; r++ {
					t.Props[r] |= p
				}
			}
		}
	}
}

func (t *Tables) mapping(rows [][]rune, has Props) map[rune]string {
	m := make(map[rune]string, len(rows))
	for _, row := range rows {
		m[row[0]] = string(row[1:])
		t.Props[row[0]] |= has
	}
	return m
}

func parseRows(cells string) (rows [][]rune) {
	for cell := range strings.FieldsSeq(cells) {
		row := make([]rune, 0, 2)
		for hex := range strings.SplitSeq(cell, ",") {
			r, err := strconv.ParseInt(hex, 16, 32)
			if err != nil {
				panic("unidata: tables.txt is damaged: " + err.Error())
			}
			row = append(row, rune(r))
		}
		rows = append(rows, row)
	}
	return rows
}

// IsSpace reports whether r is white space.
func (t *Tables) IsSpace(r rune) bool { return t.Props[r]&Space != 0 }
