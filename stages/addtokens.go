package stages

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/formats/records"
)

// readTokens returns the value of `add_tokens`: a list as it is, or the entries of a file.
func readTokens(value any) (tokens []string, err error) {
	switch v := value.(type) {
	case nil:
		return nil, nil
	case string:
		if tokens, err = readTokenFile(v); errors.Is(err, os.ErrNotExist) {
			err = fmt.Errorf("%w; one token is written as a list: [%q]", err, v)
		}
	case []any:
		for _, item := range v {
			token, ok := item.(string)
			if !ok || token == "" {
				return nil, fmt.Errorf("entry %d (%v) is no token; put each in quotes", len(tokens)+1, item)
			}
			tokens = append(tokens, token)
		}
	default:
		err = errors.New("want a list of tokens, or the path of a file with them")
	}
	if err == nil && len(tokens) == 0 {
		err = errors.New("has no tokens; remove the key")
	}
	return tokens, err
}

func readTokenFile(path string) (tokens []string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	spec := records.Spec{Format: "lines"}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json", ".pkl", ".pickle":
		spec = records.Spec{Field: "."}
	}
	parser, faults := records.NewParser(spec)
	if len(faults) > 0 {
		return nil, faults[0]
	}
	reader, err := parser.Open(codec.File{Name: path, Data: f, Path: path}, records.Options{})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for {
		block, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return tokens, nil
		} else if err != nil {
			return nil, err
		}
		found, rejects := block.Decode()
		if len(rejects) > 0 {
			return nil, &rejects[0]
		}
		for _, r := range found {
			tokens = append(tokens, r.Text)
		}
	}
}
