package tokenizer

import (
	"errors"
	"fmt"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

// Pairer joins two texts into one input of limited length. It is safe for concurrent use.
type Pairer struct {
	layout  []spec.Piece
	room    int
	cutLeft bool
}

// Pairer returns a Pairer for inputs of at most maxLength ids, special tokens included.
func (t *Tokenizer) Pairer(maxLength int) (*Pairer, error) {
	if spec.Count(t.pair, spec.FirstText) != 1 || spec.Count(t.pair, spec.SecondText) != 1 {
		return nil, errors.New(`the "pair" template of the tokenizer's post_processor must hold texts A and B once each`)
	}
	special := len(t.pair) - 2
	if maxLength < special+2 {
		return nil, fmt.Errorf("a length of %d is too short for two texts and %d special tokens; the least is %d",
			maxLength, special, special+2)
	}
	return &Pairer{t.pair, maxLength - special, t.folder.CutLeft}, nil
}

// Room returns how many ids of the two texts fit beside the special tokens.
func (p *Pairer) Room() int { return p.room }

// Join returns the ids and token types of tokenizer(a, b, truncation=True, max_length=maxLength),
// given each text's ids from Encoder.AppendBare.
func (p *Pairer) Join(a, b []int32) (ids, types []int32) {
	keepA, keepB := p.lengths(len(a), len(b))
	if p.cutLeft {
		a, b = a[len(a)-keepA:], b[len(b)-keepB:]
	}
	size := keepA + keepB + len(p.layout) - 2
	ids, types = make([]int32, 0, size), make([]int32, 0, size)
	for _, piece := range p.layout {
		switch piece.ID {
		case spec.FirstText:
			ids = append(ids, a[:keepA]...)
		case spec.SecondText:
			ids = append(ids, b[:keepB]...)
		default:
			ids = append(ids, piece.ID)
		}
		for len(types) < len(ids) {
			types = append(types, int32(piece.Type))
		}
	}
	return ids, types
}

// lengths cuts the longer text first. If both must be cut, the longer gets the odd id, and on a
// tie the second.
func (p *Pairer) lengths(a, b int) (keepA, keepB int) {
	if a > b {
		keepB = min(b, p.room/2)
		return min(a, p.room-keepB), keepB
	}
	keepA = min(a, p.room/2)
	return keepA, min(b, p.room-keepA)
}
