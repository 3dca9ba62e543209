package cache

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/flow/flow/internal/atomicfile"
)

const (
	stateName = "state.json"
	infoName  = "dataset_info.json"
)

// writeDatasetsFiles adds the two files that datasets.load_from_disk needs.
func writeDatasetsFiles(dir string, m *Manifest) error {
	var files []map[string]string
	for _, s := range m.Shards() {
		files = append(files, map[string]string{"filename": s.File})
	}
	state := map[string]any{
		"_data_files": files, "_fingerprint": m.Key[:16], "_format_columns": nil, "_format_kwargs": map[string]any{},
		"_format_type": nil, "_output_all_columns": false, "_split": nil,
	}
	if err := atomicfile.WriteJSON(filepath.Join(dir, stateName), state); err != nil {
		return err
	}
	// The features are written in the order of the columns, which a Go map would lose. "Sequence" is
	// the spelling of a list that every version of datasets reads.
	var features [][]byte
	for _, c := range m.Columns {
		name, err := json.Marshal(c.Name)
		if err != nil {
			return err
		}
		feature := fmt.Sprintf(`{"dtype":%q,"_type":"Value"}`, c.Type)
		if c.List {
			feature = `{"feature":` + feature + `,"_type":"Sequence"}`
		}
		features = append(features, fmt.Appendf(nil, "%s:%s", name, feature))
	}
	return atomicfile.WriteJSON(filepath.Join(dir, infoName), map[string]any{
		"description": "", "citation": "", "homepage": "", "license": "",
		"features": json.RawMessage(fmt.Appendf(nil, "{%s}", bytes.Join(features, []byte(",")))),
	})
}
