package pretrained

//go:generate python3 make_types.py

import (
	"cmp"
	_ "embed"
	"strings"
)

//go:embed model_types.txt
var modelTypes string

// generic is the class that takes tokenizer.json as it is, by the name that every version of
// transformers knows.
const generic = "PreTrainedTokenizerFast"

// aliases are the classes that are another under a second name.
var aliases = map[string]string{
	"PreTrainedTokenizer": generic, "TokenizersBackend": generic, "PythonBackend": generic,
	"MistralCommonBackend": generic, "BloomTokenizer": generic,
	"BartTokenizer": "RobertaTokenizer", "LongformerTokenizer": "RobertaTokenizer",
	"DistilBertTokenizer": "BertTokenizer", "ElectraTokenizer": "BertTokenizer",
}

// chooseClass follows AutoTokenizer, from the class that the folder names and its model type.
// Either may be empty.
func chooseClass(named, modelType string, byteLevel bool) string {
	named = strings.TrimSuffix(named, "Fast")
	registered, forced := "", false
	if _, rest, ok := strings.Cut(modelTypes, "\n"+modelType+" "); ok && modelType != "" {
		line, _, _ := strings.Cut(rest, "\n")
		registered, forced = strings.CutSuffix(line, " forced")
		registered = strings.TrimSuffix(registered, "Fast")
	}
	resolve := func(name string) string { return cmp.Or(aliases[name], name, generic) }
	switch {
	case named == "" || registered != "" && (forced || resolve(registered) == generic):
		return resolve(registered)
	case named == "LlamaTokenizer" && byteLevel:
		return generic
	}
	return resolve(named)
}
