package hdf5

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

// NoLabel marks a position with nothing to predict, as in transformers.
const NoLabel = -100

// Row is one example, without its padding.
type Row struct {
	// Number counts the shard's rows from 1.
	Number int
	// IDs are the tokens after masking. Labels has, for each, the token to predict there or NoLabel,
	// and Segments its token type, which is 0 if the shard has none.
	IDs, Labels, Segments []int32
	// Next is 0 if the second sentence follows the first, and 1 if it is random.
	Next int32
}

// RowError is a row that gives no example.
type RowError struct {
	// Place is the file and the row, such as "a.h5 row 7".
	Place, Reason string
	// Raw is the stored row, as JSON.
	Raw []byte
}

func (e *RowError) Error() string { return e.Place + ": " + e.Reason }

// storedRow has a row of each dataset that the shard has.
type storedRow [datasetCount][]int32

func (s *storedRow) json() []byte {
	named := map[string][]int32{}
	for i, values := range s {
		if values != nil {
			named[datasetNames[i]] = values
		}
	}
	text, _ := json.Marshal(named) // Numbers always have a spelling.
	return text
}

func (s *storedRow) decode(vocabulary int) (Row, error) {
	n, err := s.length()
	if err != nil {
		return Row{}, err
	}
	all := make([]int32, 3*n)
	row := Row{IDs: all[:n:n], Labels: all[n : 2*n : 2*n], Segments: all[2*n:]}
	copy(row.IDs, s[inputIDs])
	copy(row.Segments, s[segmentIDs])
	for i, id := range row.IDs {
		if err := checkID(inputIDs, id, vocabulary); err != nil {
			return Row{}, err
		} else if segment := row.Segments[i]; segment < 0 || segment > math.MaxInt8 {
			return Row{}, fmt.Errorf("%q holds %d, which is not a token type", datasetNames[segmentIDs], segment)
		}
		row.Labels[i] = NoLabel
	}
	if s[nextSentence] != nil {
		if row.Next = s[nextSentence][0]; row.Next != 0 && row.Next != 1 {
			return Row{}, fmt.Errorf("%q is %d, not 0 or 1", datasetNames[nextSentence], row.Next)
		}
	}
	if s[maskedIDs] != nil {
		return row, s.listedLabels(row.Labels, vocabulary)
	}
	return row, s.alignedLabels(row.Labels, vocabulary)
}

// length is the number of tokens before the padding.
func (s *storedRow) length() (int, error) {
	mask := s[inputMask]
	n := len(mask)
	for n > 0 && mask[n-1] == 0 {
		n--
	}
	if n == 0 {
		return 0, fmt.Errorf("%q is all zeros, so the row has no tokens", datasetNames[inputMask])
	}
	// One of ColossalAI's writers stores the ids as the mask, and 0 can also be a token.
	if at := slices.Index(mask[:n], 0); at >= 0 && !slices.Equal(mask, s[inputIDs]) {
		return 0, fmt.Errorf("%q has a 0 at position %d, before the last token; pad rows at their end", datasetNames[inputMask], at)
	}
	return n, nil
}

// listedLabels reads NVIDIA's layout: the masked positions and their tokens, both padded with zeros.
func (s *storedRow) listedLabels(labels []int32, vocabulary int) error {
	positions := s[maskedPositions]
	for len(positions) > 0 && positions[len(positions)-1] <= 0 {
		positions = positions[:len(positions)-1]
	}
	for i, at := range positions {
		if at < 0 || int(at) >= len(labels) {
			return fmt.Errorf("%q holds %d, but the row has %d tokens", datasetNames[maskedPositions], at, len(labels))
		}
		if err := checkID(maskedIDs, s[maskedIDs][i], vocabulary); err != nil {
			return err
		}
		labels[at] = s[maskedIDs][i]
	}
	return nil
}

// alignedLabels reads ColossalAI's layout: a label for each token, which is -1 where there is none.
func (s *storedRow) alignedLabels(labels []int32, vocabulary int) error {
	stored := s[maskedPositions]
	if slices.Min(stored[:len(labels)]) >= 0 {
		return errors.New(`"masked_lm_positions" has no -1, so it holds positions and not labels, and the dataset "masked_lm_ids" is missing`)
	}
	for at, label := range stored {
		switch {
		case label == -1, label == NoLabel, label == 0 && at >= len(labels):
		case at >= len(labels):
			return fmt.Errorf("%q has a label at position %d, but the row has %d tokens", datasetNames[maskedPositions], at, len(labels))
		default:
			if err := checkID(maskedPositions, label, vocabulary); err != nil {
				return err
			}
			labels[at] = label
		}
	}
	return nil
}

func checkID(dataset int, id int32, vocabulary int) error {
	if id >= 0 && (vocabulary <= 0 || int(id) < vocabulary) {
		return nil
	} else if id < 0 {
		return fmt.Errorf("%q holds %d, which is not a token id", datasetNames[dataset], id)
	}
	return fmt.Errorf("%q holds the id %d, but the tokenizer has only %d; set parse.tokenizer to the one that made the ids", datasetNames[dataset], id, vocabulary)
}
