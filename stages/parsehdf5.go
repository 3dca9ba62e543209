package stages

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/formats/hdf5"
	"github.com/flow/flow/formats/records"
	"github.com/flow/flow/pipeline"
)

// recordKeys choose among the fields of records, which a shard of masked examples does not have.
var recordKeys = []string{
	"records", "field", "template", "prompt", "completion", "chat", "system", "messages", "ids", "targets",
	"columns", "optional", "encoding", "delimiter", "header", "quotes",
}

// planShards describes HDF5 shards. Whether they are sentence pairs is known only to the files.
func (s *parse) planShards(ctx context.Context, p *pipeline.Plan, first firstFile) error {
	for _, key := range recordKeys {
		if p.Given(key) {
			return p.Errorf(key, "has no effect on HDF5 shards, whose datasets have fixed names; remove it")
		}
	}
	s.info = Info{Content: Tokens, Labelled: true, Ended: true, Paired: s.NextSentence == "true"}
	if s.NextSentence == "auto" {
		if first.open == nil {
			return p.Errorf("", "the shards from %s cannot be seen before the run; set next_sentence to true if they have next-sentence labels, or else to false", s.In.From())
		}
		err := first.open(ctx, func(f codec.File) error {
			r, err := hdf5.Open(f, 0)
			if err != nil {
				return err
			}
			s.info.Paired = r.Paired()
			return r.Close()
		})
		if err != nil {
			return err
		}
	}
	p.Key("masked shards, paired", fmt.Sprint(s.info.Paired))
	return nil
}

// cutShard leaves the workers nothing to do: libhdf5 serves one caller at a time.
func (s *parse) cutShard(env *pipeline.Env, in *fileReader, yield func(parseBlock) error) error {
	file, part := in.file(), in.piece.Part
	r, err := hdf5.Open(file, s.vocabulary)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }() // It was only read.
	if r.Paired() != s.info.Paired && s.NextSentence != "false" {
		return fmt.Errorf(`%s: only some shards have the dataset "next_sentence_labels"; to read none of these labels, set parse.next_sentence to false`, file.Name)
	}
	for err == nil {
		p, bytes := parsed{docs: Docs{Part: part}}, 0
		for err == nil && bytes < chunkBytes {
			var row hdf5.Row
			row, err = r.Next()
			if bad, ok := errors.AsType[*hdf5.RowError](err); ok {
				p.rejects = append(p.rejects, records.Reject{Place: bad.Place, Reason: bad.Reason, Raw: bad.Raw, After: len(p.docs.Items)})
				bytes, err = bytes+len(bad.Raw), nil
			} else if err == nil {
				p.docs.Items = append(p.docs.Items, s.example(env, file.Name, row))
				bytes += 4 * (len(row.IDs) + len(row.Labels) + len(row.Segments))
			}
		}
		if err := yield(parseBlock{bytes: bytes, decode: func() parsed { return p }}); err != nil {
			return err
		}
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func (s *parse) example(env *pipeline.Env, file string, row hdf5.Row) Doc {
	d := Doc{IDs: row.IDs, Labels: row.Labels, File: file, Line: row.Number}
	if s.info.Paired {
		d.Segments, d.Next = row.Segments, row.Next
	} else if row.Segments[len(row.Segments)-1] != 0 {
		env.Count("segments_left_out", 1)
	}
	return d
}
