package pretrained

import (
	"encoding/json"
	"slices"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/split"
)

// A class of transformers keeps only the vocabulary, the merges and the post-processor of
// tokenizer.json, and builds the other components from tokenizer_config.json and its own defaults.
type class struct {
	model  string
	tokens map[string]string // the defaults of the named special tokens
	build  func(*spec.Spec, *Folder)
	// finish, if set, replaces the post-processor once the special tokens have ids.
	finish func(*spec.Spec, *Folder, map[string]spec.AddedToken)
	needs  []string // the special tokens that finish uses
	// plainSpecials resets the flags of every special token.
	plainSpecials bool
}

const endOfText = "<|endoftext|>"

var robertaTokens = map[string]string{
	"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>",
	"pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
}

var classes = map[string]class{
	"GPT2Tokenizer": {
		model: "BPE", build: buildGPT2,
		tokens: map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText},
	},
	"GPTNeoXTokenizer": {
		model: "BPE",
		build: func(s *spec.Spec, f *Folder) {
			buildGPT2(s, f)
			s.Normalizers = []spec.Component{{"type": "NFC"}}
		},
		finish: setBorderTemplate,
		tokens: map[string]string{
			"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText, "pad_token": "<|padding|>",
		},
	},
	"RobertaTokenizer": {
		model: "BPE", build: buildGPT2, finish: finishRoberta, tokens: robertaTokens,
		needs: []string{"cls_token", "sep_token"},
	},
	"Qwen2Tokenizer":   qwen(split.QwenPattern),
	"Qwen3_5Tokenizer": qwen(split.QwenMarksPattern),
	"LlamaTokenizer": {
		model: "BPE", build: buildLlama,
		tokens: map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
	},
	"GemmaTokenizer": {
		model: "BPE", build: buildGemma,
		tokens: map[string]string{
			"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>",
		},
	},
	"BertTokenizer": {
		model: "WordPiece", build: buildBert, needs: []string{"cls_token", "sep_token"},
		finish: template("cls_token A sep_token", "cls_token A sep_token B:1 sep_token:1"),
		tokens: map[string]string{
			"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
		},
	},
	"XLMRobertaTokenizer": {
		model: "Unigram", build: buildXLMRoberta, tokens: robertaTokens, needs: []string{"bos_token", "eos_token"},
		finish: template("bos_token A eos_token", "bos_token A eos_token eos_token B eos_token"),
	},
}

func byteLevel(prefixSpace, regex bool) spec.Component {
	return spec.Component{"type": "ByteLevel", "add_prefix_space": prefixSpace, "trim_offsets": true, "use_regex": regex}
}

func metaspace(scheme string, split bool) spec.Component {
	return spec.Component{"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
}

func replace(old, with string) spec.Component {
	return spec.Component{"type": "Replace", "pattern": map[string]any{"String": old}, "content": with}
}

func buildGPT2(s *spec.Spec, f *Folder) {
	s.Model.Options = spec.Options{Type: "BPE"}
	s.Normalizers = nil
	s.PreTokenizers = []spec.Component{byteLevel(f.flag("add_prefix_space", false), true)}
	s.Decoders = []spec.Component{byteLevel(true, true)}
}

func qwen(pattern string) class {
	return class{
		model: "BPE", plainSpecials: true,
		tokens: map[string]string{"eos_token": endOfText, "unk_token": endOfText, "pad_token": endOfText},
		build: func(s *spec.Spec, f *Folder) {
			buildGPT2(s, f)
			s.Normalizers = []spec.Component{{"type": "NFC"}}
			s.PreTokenizers = []spec.Component{
				{"type": "Split", "pattern": map[string]any{"Regex": pattern}, "behavior": "Isolated", "invert": false},
				byteLevel(f.flag("add_prefix_space", false), false),
			}
		},
	}
}

func pieceDecoders() []spec.Component {
	return []spec.Component{replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}}
}

func buildLlama(s *spec.Spec, f *Folder) {
	s.Model.Options = spec.Options{Type: "BPE", FuseUnk: true, ByteFallback: true}
	s.Normalizers, s.Decoders = nil, pieceDecoders()
	scheme := "never"
	if f.flag("add_prefix_space", true) {
		if scheme = "first"; f.flag("legacy", false) {
			scheme = "always"
		}
		s.Decoders = append(s.Decoders, spec.Component{"type": "Strip", "content": " ", "start": 1.0, "stop": 0.0})
	}
	s.PreTokenizers = []spec.Component{metaspace(scheme, false)}
}

func buildGemma(s *spec.Spec, f *Folder) {
	s.Model.Options = spec.Options{Type: "BPE", FuseUnk: true, ByteFallback: true, UnkToken: new(f.Named["unk_token"])}
	s.Normalizers, s.Decoders = []spec.Component{replace(" ", "▁")}, pieceDecoders()
	s.PreTokenizers = []spec.Component{
		{"type": "Split", "pattern": map[string]any{"String": " "}, "behavior": "MergedWithPrevious", "invert": false},
	}
}

func buildBert(s *spec.Spec, f *Folder) {
	s.Model.Options = spec.Options{Type: "WordPiece", UnkToken: new(f.Named["unk_token"]), Prefix: "##", MaxWordChars: new(100)}
	lower := f.flag("do_lower_case", true)
	s.Normalizers = []spec.Component{{
		"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": f.flag("tokenize_chinese_chars", true),
		"strip_accents": f.flag("strip_accents", lower), "lowercase": lower,
	}}
	s.PreTokenizers = []spec.Component{{"type": "BertPreTokenizer"}}
	s.Decoders = []spec.Component{{"type": "WordPiece", "prefix": "##", "cleanup": true}}
}

func buildXLMRoberta(s *spec.Spec, f *Folder) {
	s.Model.Options = spec.Options{Type: "Unigram", UnkID: new(int32(3))}
	s.Normalizers = slices.DeleteFunc(s.Normalizers, func(c spec.Component) bool { return c.Type() != "Precompiled" })
	s.Normalizers = s.Normalizers[:min(1, len(s.Normalizers))]
	scheme := "never"
	if f.flag("add_prefix_space", true) {
		scheme = "always"
	}
	s.PreTokenizers = []spec.Component{{"type": "WhitespaceSplit"}, metaspace(scheme, true)}
	s.Decoders = []spec.Component{metaspace(scheme, true)}
}

func template(single, pair string) func(*spec.Spec, *Folder, map[string]spec.AddedToken) {
	return func(s *spec.Spec, _ *Folder, tokens map[string]spec.AddedToken) { s.SetTemplate(single, pair, tokens) }
}

func finishRoberta(s *spec.Spec, f *Folder, tokens map[string]spec.AddedToken) {
	cls, sep := tokens["cls_token"], tokens["sep_token"]
	s.Processor, _ = json.Marshal(spec.Component{
		"type": "RobertaProcessing", "cls": []any{cls.Content, cls.ID}, "sep": []any{sep.Content, sep.ID},
		"trim_offsets": f.flag("trim_offsets", true), "add_prefix_space": f.flag("add_prefix_space", false),
	})
}

// setBorderTemplate applies add_bos_token and add_eos_token, which transformers ignores in a
// folder that has a tokenizer.json.
func setBorderTemplate(s *spec.Spec, f *Folder, tokens map[string]spec.AddedToken) {
	first, second := "A", "B:1"
	if _, ok := tokens["bos_token"]; ok && !f.hasJSON && f.flag("add_bos_token", false) {
		first, second = "bos_token "+first, "bos_token:1 "+second
	}
	if _, ok := tokens["eos_token"]; ok && !f.hasJSON && f.flag("add_eos_token", false) {
		first, second = first+" eos_token", second+" eos_token:1"
	}
	s.SetTemplate(first, first+" "+second, tokens)
}
