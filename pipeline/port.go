package pipeline

import (
	"context"
	"errors"
	"io"
	"reflect"
	"time"

	"golang.org/x/sync/semaphore"
)

// A link holds a few items, and fewer if they are large, so that memory is bounded in bytes.
const (
	linkItems = 8
	linkBytes = 4 << 20
)

// Sizer is an item that knows how many records and about how many bytes it holds. The runner uses
// that to bound memory and to report rates.
type Sizer interface {
	Size() (records, bytes int)
}

// Lockstep marks an item whose sender must wait for it: Send returns only when every reader has
// dealt with the item and asked for the next.
type Lockstep interface {
	Lockstep()
}

// In is an input port. One goroutine at a time may read it.
type In[T any] struct{ link *link }

// Out is an output port. Every connected stage gets each item, so none may change one.
type Out[T any] struct{ port *port }

// Outs is a set of outputs whose names a stage's Checker fills in.
type Outs[T any] map[string]Out[T]

// Recv returns the next item, or io.EOF after the last.
func (in In[T]) Recv(ctx context.Context) (T, error) {
	v, err := in.link.recv(ctx)
	item, _ := v.(T)
	return item, err
}

// Each calls f with every item, until the input ends or f fails.
func (in In[T]) Each(ctx context.Context, f func(T) error) error {
	for {
		item, err := in.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := f(item); err != nil {
			return err
		}
	}
}

// Connected reports whether an optional input was named in the graph.
func (in In[T]) Connected() bool { return in.link != nil }

// Info returns what the stage upstream said about its items when it planned.
func (in In[T]) Info() any { return in.link.from.info }

// Key returns what decides the items, known once the stage upstream has planned.
func (in In[T]) Key() Lineage { return in.link.from.lineage }

// Carries returns the type of the items, which says more than T if that is an interface.
func (in In[T]) Carries() reflect.Type { return in.link.from.item }

// From returns the name of the stage upstream.
func (in In[T]) From() string { return in.link.from.node.name }

// Send passes an item to every reader, waiting while one is full. With no reader it is dropped.
func (out Out[T]) Send(ctx context.Context, item T) error { return out.port.send(ctx, item) }

// SetInfo describes the items to the stages downstream. Call it from Plan. By default an output has
// the Info of the stage's first input.
func (out Out[T]) SetInfo(info any) { out.port.info = info }

// Wanted reports, during Run, whether any running stage reads the output.
func (out Out[T]) Wanted() bool { return len(out.port.readers) > 0 }

// WantsPart reports, during Run, whether a part has to be sent. It need not be if every cache
// downstream has it already. It waits until those caches know.
func (out Out[T]) WantsPart(part int) bool { return out.port.wantsPart(part) }

type port struct {
	node    *node
	name    string
	item    reflect.Type
	same    bool
	info    any
	lineage Lineage
	readers []*link // only those of stages that will run
}

type link struct {
	from   *port
	to     *node
	key    string
	items  chan message
	budget *semaphore.Weighted
	// held is closed to release the sender of the Lockstep item that was received last.
	held chan struct{}
	// left is cancelled when the reader has returned.
	left  context.Context
	leave context.CancelFunc
}

type message struct {
	item   any
	weight int64
	held   chan struct{}
}

func newLink(from *port, to *node, key string) *link {
	l := &link{from: from, to: to, key: key, items: make(chan message, linkItems), budget: semaphore.NewWeighted(linkBytes)}
	l.left, l.leave = context.WithCancel(context.Background())
	return l
}

func sizeOf(item any) (records, bytes int) {
	if s, ok := item.(Sizer); ok {
		return s.Size()
	}
	return 1, 0
}

func (p *port) send(ctx context.Context, item any) error {
	records, bytes := sizeOf(item)
	p.node.meter.records.Add(int64(records))
	p.node.meter.bytes.Add(int64(bytes))
	defer p.node.meter.blocked.since(time.Now())
	for _, l := range p.readers {
		l.send(ctx, item, int64(min(bytes, linkBytes)))
	}
	return ctx.Err()
}

// send gives up when ctx ends or the reader has left.
func (l *link) send(ctx context.Context, item any, weight int64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.left, cancel)()
	m := message{item: item, weight: weight}
	if _, ok := item.(Lockstep); ok {
		m.held = make(chan struct{})
	}
	if l.budget.Acquire(ctx, weight) != nil {
		return
	}
	select {
	case l.items <- m:
	case <-ctx.Done():
		return
	}
	if m.held != nil {
		select {
		case <-m.held:
		case <-ctx.Done():
		}
	}
}

func (l *link) recv(ctx context.Context) (any, error) {
	if l.held != nil {
		close(l.held)
		l.held = nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	defer l.to.meter.starved.since(time.Now())
	select {
	case m, ok := <-l.items:
		if !ok {
			return nil, io.EOF
		}
		l.budget.Release(m.weight)
		l.held = m.held
		return m.item, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// inlet and outlet let the loader find and connect ports whatever their item type.
type inlet interface {
	itemType() reflect.Type
	connect(*link)
}

type outlet interface {
	itemType() reflect.Type
	open(*port)
}

func (In[T]) itemType() reflect.Type  { return reflect.TypeFor[T]() }
func (Out[T]) itemType() reflect.Type { return reflect.TypeFor[T]() }
func (in *In[T]) connect(l *link)     { in.link = l }
func (out *Out[T]) open(p *port)      { out.port = p }
