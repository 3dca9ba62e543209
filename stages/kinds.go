package stages

import "github.com/flow/flow/pipeline"

// Kinds returns the built-in stages, in the order of a typical graph.
func Kinds() []pipeline.Kind {
	return []pipeline.Kind{filterKind, dedupKind, splitKind}
}
