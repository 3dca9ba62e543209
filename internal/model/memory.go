package model

import "github.com/flow/flow/internal/torch"

// SavedBytes is the most that one block holds for its backward pass, for each token. It follows what the
// operators of package torch save.
func (m *Model) SavedBytes(compute torch.DType) int64 {
	queries, keys := m.Heads*m.HeadDim, m.KVHeads*m.HeadDim
	values := queries + 2*keys + m.Inner
	if m.HeadNorms {
		values += queries + keys
	}
	if m.Gated {
		values += m.Inner
	}
	// A layer holds its input only if it or its adapter trains, and some inputs are held anyway.
	shared := map[Part]Part{Key: Query, Value: Query, Gate: Up}
	held := map[Part]bool{Down: m.rectified && !m.Gated}
	for _, l := range m.Linears {
		input, isShared := shared[l.Part]
		if !isShared {
			input = l.Part
		}
		switch {
		case l.stage != m.Stages[len(m.Stages)-1]:
		case l.adapted && m.adapter.Dropout > 0:
			values += l.In
		case (l.adapted || !l.Weight.Frozen) && !held[input]:
			values, held[input] = values+l.In, true
		}
	}
	// The stream is held at both norms. In an encoder it is also held between the blocks.
	stream := 2 * m.Hidden
	if m.Encoder && compute != torch.Float32 {
		stream += m.Hidden
	}
	return int64(4*stream + compute.Size()*values)
}
