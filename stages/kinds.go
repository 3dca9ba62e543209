package stages

import "github.com/flow/flow/pipeline"

// Kinds returns the built-in stages, in the order of a typical graph.
func Kinds() []pipeline.Kind {
	return []pipeline.Kind{
		fetchKind, decompressKind, parseKind, filterKind, dedupKind, pairKind, tokenizeKind, splitKind, packKind, cacheKind,
		mixKind, batchKind, maskKind, stepKind, evalKind, sampleKind, probeKind, checkpointKind,
	}
}
