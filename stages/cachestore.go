package stages

import (
	"context"
	"fmt"

	"github.com/flow/flow/formats/shards"
	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/pipeline"
)

// blockBytes is the size at which a record batch is cut. The cuts depend on the items alone, never
// on the chunks that they came in, so the same data always gives the same shards. The order of
// batches is built on these cuts: changing the size needs a new cache format.
var blockBytes = 512 << 10

// chunkOf has the type of item for each thing that a cache can hold.
var chunkOf = map[string]Chunk{holdsFiles: Bytes{}, holdsDocs: Docs{}, holdsRows: Rows{}}

// storage moves one type of chunk into shards and out again.
type storage interface {
	columns() []shards.Column
	// fill writes the input, and counts its items for each part of the source.
	fill(ctx context.Context, in pipeline.In[Chunk], b *cache.Builder, byPart bool, sourceRows []int) error
	replay(ctx context.Context, env *pipeline.Env, c *cache.Cache, out pipeline.Out[Chunk]) error
}

func storageOf(items string, info Info) storage {
	switch items {
	case holdsFiles:
		return store[Bytes]{bytesSchema(), evenPieces(), func(part int, pieces []Bytes) (chunks []Chunk) {
			for _, piece := range pieces {
				piece.Part = part
				chunks = append(chunks, piece)
			}
			return chunks
		}}
	case holdsDocs:
		return store[Doc]{docSchema(info), func(c Chunk) []Doc { return c.(Docs).Items },
			func(part int, docs []Doc) []Chunk { return []Chunk{Docs{part, docs}} }}
	}
	return store[Row]{rowSchema(info), func(c Chunk) []Row { return c.(Rows).Items },
		func(part int, rows []Row) []Chunk { return []Chunk{Rows{part, rows}} }}
}

// evenPieces cuts files anew at fixed offsets.
func evenPieces() func(Chunk) []Bytes {
	var rest []byte
	return func(c Chunk) (pieces []Bytes) {
		b := c.(Bytes)
		for rest = append(rest, b.Data...); len(rest) > blockBytes; rest = rest[blockBytes:] {
			pieces = append(pieces, Bytes{Name: b.Name, Data: rest[:blockBytes]})
		}
		if b.Last {
			pieces, rest = append(pieces, Bytes{Name: b.Name, Data: rest, Last: true}), nil
		}
		return pieces
	}
}

type store[T any] struct {
	schema[T]
	items  func(Chunk) []T
	chunks func(part int, items []T) []Chunk
}

func (s store[T]) fill(ctx context.Context, in pipeline.In[Chunk], b *cache.Builder, byPart bool, sourceRows []int) error {
	var block []T
	var bytes, stored int
	var whole bool
	write := func() error {
		if len(block) == 0 {
			return nil
		}
		err := b.Write(s.encode(block))
		clear(block)
		block, bytes = block[:0], 0
		return err
	}
	part := -1
	err := in.Each(ctx, func(c Chunk) (err error) {
		if c.part() < part || c.part() >= len(sourceRows) {
			return fmt.Errorf("%s sent part %d after part %d, of %d; a stage must pass Part on as it got it", in.From(), c.part(), part, len(sourceRows))
		}
		if part < 0 || byPart && c.part() != part {
			if err := write(); err != nil {
				return err
			}
			if stored, whole, err = b.StartPart(c.part()); err != nil {
				return err
			}
		}
		part = c.part()
		items := s.items(c)
		sourceRows[part] += len(items)
		if whole {
			return nil
		}
		skip := min(stored, len(items))
		stored -= skip
		for i := skip; i < len(items); i++ {
			block = append(block, items[i])
			// Every item weighs something, so that a run of empty documents is cut too.
			if bytes += s.size(&items[i]) + 16; bytes >= blockBytes {
				if err := write(); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return write()
}

func (s store[T]) replay(ctx context.Context, env *pipeline.Env, c *cache.Cache, out pipeline.Out[Chunk]) error {
	part, partEnd := -1, 0
	nextPart := func(row int) {
		for row >= partEnd {
			part++
			partEnd += c.SourceRows[part]
		}
	}
	done, total := int64(0), c.Bytes()
	for _, b := range c.Blocks() {
		done += b.Bytes
		if nextPart(b.FirstRow); !out.WantsPart(part) {
			continue
		}
		items, err := s.read(c, b)
		if err != nil {
			return err
		}
		for row := b.FirstRow; len(items) > 0; {
			nextPart(row)
			n := min(len(items), partEnd-row)
			for _, chunk := range s.chunks(part, items[:n]) {
				if err := out.Send(ctx, chunk); err != nil {
					return err
				}
			}
			items, row = items[n:], row+n
		}
		env.Progress(done, total, "bytes", "")
	}
	env.Progress(total, total, "bytes", "")
	return nil
}
