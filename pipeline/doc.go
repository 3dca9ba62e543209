// Package pipeline loads a graph of stages from YAML and runs it. It knows nothing of text or
// models.
//
// A stage is one struct. Its fields of type [In] and [Out] are its ports, and its fields with a
// `yaml` tag are its keys. A key takes these further tags:
//
//	help:"..."       one sentence, shown by `flow stages`
//	enum:"a,b"       the values allowed
//	min:"1" max:"9"  the range allowed
//	flow:"required"  the key must be given
//	flow:"nokey"     the value is no part of cache keys, as for a location whose content is added by [Plan.Key]
//	flow:"free"      the value may change when a training run resumes
//
// A list key also takes a single value, a map of texts also takes a list of names, and a block with
// the key `type` also takes just the type. A block that is a pointer is optional, and gets its
// defaults from a SetDefaults method.
//
// An input is named by the key `in`, or by its `port` tag. The tag `flow:"optional"` lets it stay
// unconnected, a slice of inputs takes a list, and `flow:"free"` lets it change on a resume. An
// output is named by its field in lower case, or by its key in an [Outs]. An output tagged
// `flow:"same"` carries whatever type the stage's input does.
//
// A stage lives through three phases. [Load] decodes its keys and calls its [Checker], which must
// be quick. [Graph.Plan] calls its [Planner] after those of its inputs; that may look at files, but
// does not do the work. [Run.Start] calls Run on a goroutine of its own, unless a cache downstream
// makes that needless. The runner closes a stage's outputs when Run returns nil. The first error or
// panic cancels every stage, and no output is closed then, so no stage can take a failure upstream
// for the end of its input.
package pipeline
