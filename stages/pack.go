package stages

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/flow/flow/pipeline"
)

var packKind = pipeline.Define("pack", pack{EOS: "true"}).WithRevision(1).Serial().
	WithHelp("Turns tokenized documents into training rows, with no padding.")

type pack struct {
	In       pipeline.In[Docs]
	Out      pipeline.Out[Rows]
	Length   int    `yaml:"length" flow:"required" min:"2" max:"16777216" help:"Most tokens in a row."`
	Mode     string `yaml:"mode" enum:"concat,fit,single" help:"concat fills rows in order (the default for text), fit packs whole documents tightly (the default for chats, prompts and pairs), single puts one in a row."`
	Overflow string `yaml:"overflow" enum:"split,truncate,drop,fail" help:"What happens to a document longer than a row. The default is split, but truncate with single and for chats and prompts, and fail for pairs and masked shards."`
	EOS      string `yaml:"eos" help:"true ends each text with the tokenizer's EOS token, false adds nothing, and anything else names the token to use."`

	info Info
	// eos is empty or the one id that ends a document, and bos what starts a continued piece.
	eos, bos []int32
	// suffix is what the tokenizer puts after a text, which the reference keeps when it truncates.
	suffix []int32
}

func (s *pack) Plan(_ context.Context, p *pipeline.Plan) error {
	s.info = InfoOf(s.In)
	if s.info.Content != Tokens {
		return p.Errorf("in", "pack takes tokens, but %s gives %s; put tokenize before it", s.In.From(), s.info.Content)
	}
	if err := s.chooseMode(p); err != nil {
		return err
	}
	special := s.info.Tokenizer.Special()
	if s.bos = special.Prefix; !s.info.Masked {
		s.suffix = special.Suffix
	}
	if added := len(s.bos) + len(s.suffix); added >= s.Length {
		return p.Errorf("length", "the tokenizer adds %d tokens to each text, which leaves no room in a row", added)
	}
	out := s.info
	out.RowLength, out.Hashed, out.rows, out.tokens = s.Length, false, 0, 0
	s.Out.SetInfo(out)
	return s.chooseEOS(p)
}

func (s *pack) chooseMode(p *pipeline.Plan) error {
	mode, overflow, parted := "concat", "split", ""
	switch {
	case s.info.Masked:
		mode, overflow, parted = "fit", "truncate", "answers from their prompts"
	case s.info.whole():
		mode, overflow, parted = "fit", "fail", "tokens from their pairs and labels"
	case s.Mode == "single":
		overflow = "truncate"
	}
	switch s.Mode, s.Overflow = cmp.Or(s.Mode, mode), cmp.Or(s.Overflow, overflow); {
	case parted != "" && s.Mode == "concat":
		return p.Errorf("mode", "concat would part %s; use fit or single", parted)
	case parted != "" && s.Overflow != overflow && s.Overflow != "drop" && s.Overflow != "fail":
		return p.Errorf("overflow", "%s would part %s; use drop or fail, or remove the key", s.Overflow, parted)
	case s.info.PairLength > s.Length:
		return p.Errorf("length", "is less than pair.length, %d; raise it", s.info.PairLength)
	}
	return nil
}

func (s *pack) chooseEOS(p *pipeline.Plan) error {
	special := s.info.Tokenizer.Special()
	switch {
	case s.info.Ended && p.Given("eos"):
		return p.Errorf("eos", "has no effect on chats, pairs and masked shards, which end as they should; remove it")
	case s.info.Ended, s.EOS == "false":
	case s.EOS != "true":
		id, ok := s.info.Tokenizer.ID(s.EOS)
		if !ok {
			return p.Errorf("eos", "the tokenizer has no token %q; give true, false or one of its tokens", s.EOS)
		}
		s.eos = []int32{id}
	case special.EOS >= 0:
		s.eos = []int32{special.EOS}
	case len(special.Suffix) > 0:
		s.eos = special.Suffix[len(special.Suffix)-1:]
	default:
		return p.Errorf("eos", "the tokenizer names no EOS token; give the token that ends a document, or false")
	}
	return nil
}

func (s *pack) Run(ctx context.Context, env *pipeline.Env) error {
	w := &rowWriter{info: s.info, length: s.Length, send: func(rows Rows) error { return s.Out.Send(ctx, rows) }}
	var layout interface {
		add(piece)
		flush()
	}
	switch s.Mode {
	case "concat":
		layout = &concat{w, s.bos}
	case "fit":
		layout = &fit{w: w}
	default:
		layout = single{w}
	}
	err := s.In.Each(ctx, func(docs Docs) error {
		var counts packCounts
		for i := range docs.Items {
			if err := s.cut(&docs.Items[i], docs.Part, &counts, layout.add); err != nil {
				return err
			}
		}
		env.Count("documents", len(docs.Items))
		env.Count("dropped_empty", counts.empty)
		env.Count("dropped_too_long", counts.tooLong)
		env.Count("dropped_without_answer", counts.unanswered)
		env.Count("truncated", counts.truncated)
		env.Count("tokens_lost", counts.lost)
		return w.err
	})
	if err != nil {
		return err
	}
	layout.flush()
	w.flush()
	env.Count("continued_pieces", w.continued)
	return w.err
}

type packCounts struct{ empty, tooLong, unanswered, truncated, lost int }

// cut ends a document and applies `overflow` to it. Only concat gets a piece longer than a row.
func (s *pack) cut(d *Doc, part int, counts *packCounts, add func(piece)) error {
	p := piece{ids: d.IDs, mask: d.Mask, segments: d.Segments, labels: d.Labels, next: d.Next, columns: d.Columns, part: part}
	// OPT starts a text with the id that also ends one, so an empty text still needs its EOS.
	if n := len(d.IDs); len(s.eos) > 0 && (n <= len(s.bos) || d.IDs[n-1] != s.eos[0]) {
		p.tail = s.eos
	}
	if p.len() > s.Length {
		switch s.Overflow {
		case "fail":
			return fmt.Errorf("%shas %d tokens, more than a row's %d; raise pack.length, or set pack.overflow", d.place(), p.len(), s.Length)
		case "drop":
			counts.tooLong++
			counts.lost += p.len()
			return nil
		case "truncate":
			counts.truncated++
			counts.lost += p.len() - s.Length
			p, _ = p.split(s.Length-len(s.suffix), nil)
			p.tail = s.suffix
		}
	}
	switch {
	case p.len() == 0:
		counts.empty++
	case s.info.Masked && len(p.tail) == 0 && !slices.Contains(p.mask[1:], true):
		counts.unanswered++
	default:
		for s.Mode != "concat" && p.len() > s.Length {
			var first piece
			first, p = p.split(s.Length, s.bos)
			add(first)
		}
		add(p)
	}
	return nil
}

// place starts a message about a document.
func (d *Doc) place() string {
	switch {
	case d.File == "":
		return "a document "
	case d.Line == 0:
		return d.File + ": the document "
	}
	return fmt.Sprintf("%s line %d: the document ", d.File, d.Line)
}
