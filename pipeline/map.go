package pipeline

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// Map applies f to each item on the stage's workers, and sends the results in the input's order.
func Map[A, B any](ctx context.Context, env *Env, in In[A], out Out[B], f func(A) (B, error)) error {
	return Ordered(ctx, env, in.Each, func() func(A) (B, error) { return f }, out.Send)
}

// Ordered is Map in its general form. feed yields the items. newWorker is called once for each
// worker that gets an item, so that a worker can own a cache or a buffer. emit gets the results in
// the order of the items, on one goroutine. An error of feed or of a worker is returned only after
// every earlier result has been emitted, so that which error wins does not depend on timing.
func Ordered[A, B any](ctx context.Context, env *Env,
	feed func(ctx context.Context, yield func(A) error) error,
	newWorker func() func(A) (B, error),
	emit func(context.Context, B) error,
) error {
	type job struct {
		item   A
		weight int64
		result B
		err    error
		done   chan struct{}
	}
	workers := env.Workers()
	limit := int64(workers) * linkBytes
	budget := semaphore.NewWeighted(limit)
	todo, order := make(chan *job, 2*workers), make(chan *job, 2*workers)
	g, ctx := errgroup.WithContext(ctx)

	var feedErr error
	g.Go(func() error {
		defer close(order)
		defer close(todo)
		feedErr = protect(func() error {
			return feed(ctx, func(item A) error {
				_, bytes := sizeOf(item)
				j := &job{item: item, weight: min(int64(bytes), limit), done: make(chan struct{})}
				if err := budget.Acquire(ctx, j.weight); err != nil {
					return err
				}
				for _, queue := range []chan *job{order, todo} {
					select {
					case queue <- j:
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				return nil
			})
		})
		return nil
	})
	for range workers {
		g.Go(func() error {
			var work func(A) (B, error)
			for j := range todo {
				if ctx.Err() != nil {
					break
				}
				start := time.Now()
				j.err = protect(func() (err error) {
					if work == nil {
						work = newWorker()
					}
					j.result, err = work(j.item)
					return err
				})
				env.node.meter.worked.since(start)
				j.item = *new(A)
				close(j.done)
			}
			return nil
		})
	}
	g.Go(func() error {
		for j := range order {
			select {
			case <-j.done:
			case <-ctx.Done():
				return ctx.Err()
			}
			if j.err != nil {
				return j.err
			}
			if err := protect(func() error { return emit(ctx, j.result) }); err != nil {
				return err
			}
			budget.Release(j.weight)
		}
		return feedErr
	})
	return g.Wait()
}
