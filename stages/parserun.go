package stages

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/flow/flow/formats/records"
	"github.com/flow/flow/pipeline"
)

// parseBlock is a block of records on its way to a worker.
type parseBlock struct {
	bytes  int
	decode func() parsed
}

// Size lets the runner bound the blocks that wait.
func (b parseBlock) Size() (records, bytes int) { return 0, b.bytes }

// parsed is what a worker makes of a block.
type parsed struct {
	docs Docs
	// repairs has each document's count of replaced characters, or is nil if there are none.
	repairs []int
	rejects []records.Reject
}

var errLimitReached = errors.New("the limit is reached")

func (s *parse) Run(ctx context.Context, env *pipeline.Env) error {
	tally := &parseTally{parse: s, env: env}
	feed := func(ctx context.Context, yield func(parseBlock) error) error {
		return eachFile(ctx, s.In, func(in *fileReader) error {
			if s.info.Labelled {
				return s.cutShard(env, in, yield)
			}
			return s.cut(env, in, yield)
		})
	}
	decode := func(b parseBlock) (parsed, error) { return b.decode(), nil }
	err := pipeline.Ordered(ctx, env, feed, func() func(parseBlock) (parsed, error) { return decode }, tally.emit)
	switch {
	case errors.Is(err, errLimitReached):
		return nil
	case err == nil && tally.sent == 0 && tally.firstSkip != nil:
		env.Notice("every record was skipped; the first: %v", tally.firstSkip)
	}
	return err
}

func (s *parse) cut(env *pipeline.Env, in *fileReader, yield func(parseBlock) error) error {
	file, part := in.file(), in.piece.Part
	r, err := s.parser.Open(file, records.Options{
		BlockBytes: chunkBytes, Vocabulary: s.vocabulary, Ignored: func(what string) { env.Count(what, 1) },
	})
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }() // It was only read.
	for {
		block, err := r.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		_, bytes := block.Size()
		if err := yield(parseBlock{bytes, func() parsed { return decodeBlock(block, part, file.Name) }}); err != nil {
			return err
		}
	}
}

func decodeBlock(b *records.Block, part int, file string) parsed {
	found, rejects := b.Decode()
	p := parsed{docs: Docs{Part: part, Items: make([]Doc, len(found))}, rejects: rejects}
	for i, r := range found {
		p.docs.Items[i] = Doc{Text: r.Text, Prompt: r.Prompt, IDs: r.IDs, Mask: r.Targets, Columns: r.Columns, File: file, Line: r.Line}
		if r.Repairs > 0 {
			if p.repairs == nil {
				p.repairs = make([]int, len(found))
			}
			p.repairs[i] = r.Repairs
		}
	}
	return p
}

// parseTally applies `limit` and `on_error`, in the order of the input.
type parseTally struct {
	*parse
	env       *pipeline.Env
	sent      int
	repaired  bool
	firstSkip *records.Reject
}

func (t *parseTally) emit(ctx context.Context, p parsed) error {
	n := len(p.docs.Items)
	last := t.Limit > 0 && t.sent+n >= t.Limit
	if last {
		n = t.Limit - t.sent
	}
	for _, r := range p.rejects {
		if last && r.After >= n {
			break
		}
		if err := t.reject(&r); err != nil {
			return err
		}
	}
	for i, repairs := range p.repairs[:min(n, len(p.repairs))] {
		if t.env.Count("replaced_characters", repairs); repairs > 0 && !t.repaired {
			t.repaired = true
			t.env.Notice("characters that cannot be decoded become U+FFFD, first in %s at line or row %d", p.docs.Items[i].File, p.docs.Items[i].Line)
		}
	}
	t.sent += n
	p.docs.Items = p.docs.Items[:n]
	if err := t.Out.Send(ctx, p.docs); err != nil || !last {
		return err
	}
	return errLimitReached
}

func (t *parseTally) reject(r *records.Reject) error {
	if t.OnError == "fail" {
		if t.sent+r.After == 0 {
			return r // The settings are the likelier cause, and skipping would drop everything.
		}
		return fmt.Errorf("%w (parse.on_error: skip passes over such records)", r)
	}
	if t.firstSkip == nil {
		t.firstSkip = r
	}
	return t.env.Reject(r.Place, r.Reason, r.Raw)
}
