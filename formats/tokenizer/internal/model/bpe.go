package model

import (
	"errors"
	"unicode/utf8"
	"unsafe"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
	"github.com/flow/flow/formats/tokenizer/internal/wordcache"
)

const pieceCacheBytes = 2 << 20

// Reading is a rewriting of words that BPE does as it reads them, which saves a copy of the text.
type Reading struct {
	Bytes bool   // each byte is its stand-in character
	Space string // a space is this character
}

// BPE starts from a word's characters, and merges neighbours in the order of a list.
type BPE struct {
	*spec.Model
	reading  Reading
	pairs    *pairTable
	borders  *borders // nil where no cut is provably safe
	single   []int32  // the id of each byte, or of each character of the basic plane; or -1
	fallback *byteTokens
	unk      int32
}

// CanRead reports whether a model can do such rewriting itself.
func CanRead(m *spec.Model, r Reading) bool {
	if m.Type != "BPE" || m.Prefix != "" || m.Suffix != "" {
		return false
	}
	if !r.Bytes {
		return !m.IgnoreMerges
	}
	for _, char := range unidata.ByteChars {
		if m.Vocab.ID(string(char)) < 0 {
			return m.UnkToken == nil && !m.ByteFallback
		}
	}
	return true
}

// NewBPE builds a BPE model. The reading must be empty or one that CanRead allows.
func NewBPE(m *spec.Model, reading Reading) (*BPE, error) {
	if m.Dropout != nil && *m.Dropout != 0 {
		return nil, errors.New(`BPE dropout is not supported, because it makes ids random; set "dropout" to null`)
	}
	b := &BPE{Model: m, reading: reading, pairs: newPairTable(m.Merges), fallback: newByteTokens(m), unk: -1}
	b.indexSingles()
	if m.UnkToken != nil && !reading.Bytes && !b.spellsEverything() {
		var err error
		if b.unk, err = unknownID(m); err != nil {
			return nil, err
		}
	}
	b.borders = newBorders(b)
	return b, nil
}

func (b *BPE) indexSingles() {
	if b.reading.Bytes {
		for _, char := range unidata.ByteChars {
			b.single = append(b.single, b.Vocab.ID(string(char)))
		}
		return
	}
	if b.Prefix != "" || b.Suffix != "" {
		return
	}
	b.single = make([]int32, 1<<16)
	for r := range b.single {
		b.single[r] = -1
	}
	for id, token := range b.Vocab.All {
		if r, size := utf8.DecodeRuneInString(token); size == len(token) && size > 0 && int(r) < len(b.single) {
			b.single[r] = id
		}
	}
	if b.reading.Space != "" {
		b.single[' '] = b.Vocab.ID(b.reading.Space)
	}
}

// spellsEverything reports whether every character is a token or falls back to bytes.
func (b *BPE) spellsEverything() bool {
	for c := range 0xf5 {
		if b.fallback[c] < 0 && c != 0xc0 && c != 0xc1 && (c >= min(utf8.RuneSelf, len(b.single)) || b.single[c] < 0) {
			return false
		}
	}
	return true
}

// bpeWorker is one worker's memory.
type bpeWorker struct {
	*BPE
	merger
	text   []byte
	pieces *wordcache.Cache
}

// NewEncode implements Model.
func (b *BPE) NewEncode() Encode {
	w := &bpeWorker{BPE: b, merger: merger{pairs: b.pairs}}
	w.pieces = wordcache.New(pieceCacheBytes, w.encodePiece)
	return w.encode
}

func (w *bpeWorker) encode(ids []int32, word string) []int32 {
	if w.IgnoreMerges {
		if id := w.wholeToken(word); id >= 0 {
			return append(ids, id)
		}
	}
	if w.borders == nil {
		return w.encodePiece(ids, word)
	}
	// A run of Chinese or Japanese is one word that never comes again, but its pieces do.
	end := w.borders.pieceLength(word)
	if end == len(word) {
		return w.encodePiece(ids, word)
	}
	for {
		if ids, word = w.pieces.Append(ids, word[:end]), word[end:]; word == "" {
			return ids
		}
		end = w.borders.pieceLength(word)
	}
}

func (w *bpeWorker) wholeToken(word string) int32 {
	if !w.reading.Bytes {
		return w.Vocab.ID(word)
	}
	w.text = w.text[:0]
	for _, b := range []byte(word) {
		w.text = utf8.AppendRune(w.text, unidata.ByteChars[b])
	}
	return w.Vocab.ID(view(w.text))
}

func (w *bpeWorker) encodePiece(ids []int32, piece string) []int32 {
	start := len(ids)
	if w.reading.Bytes {
		for _, b := range []byte(piece) {
			if id := w.single[b]; id >= 0 {
				ids = append(ids, id)
			}
		}
	} else {
		ids = w.appendChars(ids, piece)
	}
	return ids[:start+w.merge(ids[start:])]
}

func (w *bpeWorker) appendChars(ids []int32, word string) []int32 {
	// As in the reference, an unknown token waits for the next known character, even past bytes.
	waiting := false
	for i, r := range word {
		id := int32(-1)
		if int(r) < len(w.single) {
			id = w.single[r]
		}
		if id < 0 {
			char := w.spelling(word, i, r)
			if id = w.Vocab.ID(char); id < 0 {
				var spelled bool
				if ids, spelled = w.fallback.spell(ids, char); !spelled && w.unk >= 0 {
					if waiting && !w.FuseUnk {
						ids = append(ids, w.unk)
					}
					waiting = true
				}
				continue
			}
		}
		if waiting {
			ids, waiting = append(ids, w.unk), false
		}
		ids = append(ids, id)
	}
	if waiting {
		ids = append(ids, w.unk)
	}
	return ids
}

// spelling returns the token for the character r at offset i of word.
func (w *bpeWorker) spelling(word string, i int, r rune) string {
	if r == ' ' && w.reading.Space != "" {
		return w.reading.Space
	}
	if w.text = w.text[:0]; i > 0 {
		w.text = append(w.text, w.Prefix...)
	}
	if w.text = utf8.AppendRune(w.text, r); i+utf8.RuneLen(r) == len(word) {
		w.text = append(w.text, w.Suffix...)
	}
	return view(w.text)
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
