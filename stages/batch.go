package stages

import (
	"context"
	"fmt"
	"iter"
	"sort"
	"sync"

	"github.com/flow/flow/pipeline"
)

var batchKind = pipeline.Define("batch", batch{Shuffle: true}).WithRevision(1).Serial().
	WithHelp("Groups the rows of a cache or a mix into batches, in an order that depends on the seed alone.")

type batch struct {
	In       pipeline.In[Dataset]
	Out      pipeline.Out[Batches]
	Size     int  `yaml:"size" flow:"required" min:"1" help:"Rows in one optimizer step, over all devices together."`
	Shuffle  bool `yaml:"shuffle" help:"Takes the rows in a new order each epoch."`
	ByFile   bool `yaml:"by_file" help:"Goes through the input files in order, shuffling only within each."`
	DropLast bool `yaml:"drop_last" help:"Leaves out an epoch's last batch if it is short."`

	seed uint64
}

func (s *batch) Plan(_ context.Context, p *pipeline.Plan) error {
	info, err := rowsInfo(p, s.In)
	if err != nil {
		return err
	}
	if s.ByFile && info.mixed {
		return p.Errorf("by_file", "a mix has no order of files; remove the key")
	}
	if s.Shuffle {
		s.seed = uint64(p.Seed())
	}
	info.byFile = !info.mixed && (s.ByFile || !s.Shuffle)
	info.batchSize, info.batches = s.Size, s.count(info.rows)
	if info.rows > 0 {
		p.Report("batches_per_epoch", info.batches)
	}
	s.Out.SetInfo(info)
	return nil
}

// rowsInfo returns the Info of a dataset, which must hold rows.
func rowsInfo(p *pipeline.Plan, in pipeline.In[Dataset]) (Info, error) {
	info := InfoOf(in)
	if info.RowLength == 0 {
		return info, p.Errorf("in", "%s does not hold rows; put pack before the cache", in.From())
	}
	return info, nil
}

func (s *batch) count(rows int) int {
	if s.DropLast {
		return rows / s.Size
	}
	return (rows + s.Size - 1) / s.Size
}

func (s *batch) Run(ctx context.Context, env *pipeline.Env) error {
	data, err := s.In.Recv(ctx)
	if err != nil {
		return err
	}
	b := Batches{data: data, order: ordering{s.seed, s.Shuffle, s.ByFile}, size: s.Size, perEpoch: s.count(data.rows)}
	if b.perEpoch == 0 {
		return fmt.Errorf("no data: %s has %d rows, and drop_last leaves out a batch of fewer than %d; lower size", s.In.From(), data.rows, s.Size)
	}
	env.Report("batches_per_epoch", b.perEpoch)
	if s.DropLast {
		env.Count("rows_left_out_per_epoch", data.rows%s.Size)
	}
	return s.Out.Send(ctx, b)
}

// Batches is an endless sequence of batches, epoch after epoch, that can be opened at any one. The
// batch stage sends it once.
type Batches struct {
	data           Dataset
	order          ordering
	size, perEpoch int
}

// PortName words the type for messages about ports.
func (Batches) PortName() string { return "batches (from batch)" }

// PerEpoch returns the number of batches in an epoch.
func (b Batches) PerEpoch() int { return b.perEpoch }

// mapRows returns the batches with f applied to each row. f gets the row's place, must depend on
// nothing else that changes, and must not write to the row's slices.
func (b Batches) mapRows(f func(row Row, epoch, index int) Row) Batches {
	open := b.data.open
	b.data.open = func(o ordering) cursor {
		next := open(o)
		return func(epoch, index int) (Row, error) {
			row, err := next(epoch, index)
			if err != nil {
				return row, err
			}
			return f(row, epoch, index), nil
		}
	}
	return b
}

// Read yields the batches from..to-1, counted from 0, reading a few ahead. An error is the last
// thing yielded.
func (b Batches) Read(ctx context.Context, from, to int) iter.Seq2[[]Row, error] {
	type result struct {
		rows []Row
		err  error
	}
	return func(yield func([]Row, error) bool) {
		var reader sync.WaitGroup
		defer reader.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ahead := make(chan result, 2)
		reader.Go(func() {
			next := b.data.open(b.order)
			for n := from; n < to; n++ {
				var r result
				r.rows, r.err = b.batch(next, n)
				select {
				case ahead <- r:
				case <-ctx.Done():
					return
				}
			}
		})
		for range to - from {
			var r result
			select {
			case r = <-ahead:
			case <-ctx.Done():
				r.err = ctx.Err()
			}
			if !yield(r.rows, r.err) || r.err != nil {
				return
			}
		}
	}
}

func (b Batches) batch(next cursor, n int) (rows []Row, err error) {
	first, end := b.rowsOf(n)
	rows = make([]Row, end-first)
	for i := 0; i < len(rows) && err == nil; i++ {
		rows[i], err = next(n/b.perEpoch, first+i)
	}
	return rows, err
}

func (b Batches) rowsOf(n int) (first, end int) {
	first = n % b.perEpoch * b.size
	return first, min(first+b.size, b.data.rows)
}

// endsFile reports whether batch n is the last with rows of some input file.
func (b Batches) endsFile(n int) bool {
	first, end := b.rowsOf(n)
	return (n+1)%b.perEpoch == 0 || b.data.fileEnds[sort.SearchInts(b.data.fileEnds, first+1)] <= end
}
