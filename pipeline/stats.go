package pipeline

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Stats is what one stage has done so far.
type Stats struct {
	Name, Kind string
	// Runs is false for a stage that a cache downstream makes needless.
	Runs, Finished bool
	// Busy is the time spent working, per worker. Starved is the time spent waiting for input, and
	// Blocked the time spent waiting for a reader.
	Busy, Starved, Blocked time.Duration
	// Records and Bytes count what the stage has sent.
	Records, Bytes int64
	Progress       Progress
	Facts          []Fact
}

// Progress is a stage's last call of [Env.Progress].
type Progress struct {
	Done, Total int64
	Unit, Note  string
	// Rate is in units a second since the first call.
	Rate float64
}

// Fact is a value from [Env.Report] or [Env.Count].
type Fact struct {
	Name  string
	Value any
}

// Stats returns the measurements of the stages that the goals depend on, each after its inputs. It
// may be called before, during and after Start.
func (r *Run) Stats() []Stats {
	all := make([]Stats, len(r.nodes))
	for i, n := range r.nodes {
		m := &n.meter
		s := Stats{
			Name: n.name, Kind: n.kind.name, Runs: n.runs.Load(), Records: m.records.Load(), Bytes: m.bytes.Load(),
			Starved: m.starved.get(), Blocked: m.blocked.get(),
		}
		m.mu.Lock()
		s.Finished, s.Progress, s.Facts = !m.ended.IsZero(), m.progress, slices.Clone(m.facts)
		if worked := m.worked.get(); worked > 0 {
			s.Busy = worked / time.Duration((&Env{node: n}).Workers())
		} else if s.Finished {
			s.Busy = max(0, m.ended.Sub(m.began)-s.Starved-s.Blocked)
		}
		m.mu.Unlock()
		all[i] = s
	}
	return all
}

type meter struct {
	records, bytes           atomic.Int64
	starved, blocked, worked stopwatch
	rejects                  rejects

	mu           sync.Mutex
	began, ended time.Time
	facts        []Fact
	progress     Progress
	firstDone    int64
	firstTime    time.Time
}

type stopwatch struct {
	total atomic.Int64
	trace func(time.Time, time.Duration)
}

func (s *stopwatch) since(start time.Time) {
	length := time.Since(start)
	if s.total.Add(int64(length)); s.trace != nil {
		s.trace(start, length)
	}
}

func (s *stopwatch) get() time.Duration { return time.Duration(s.total.Load()) }

func (m *meter) trace(stage string, to func(stage, state string, start time.Time, length time.Duration)) {
	for state, s := range map[string]*stopwatch{"starved": &m.starved, "blocked": &m.blocked, "working": &m.worked} {
		if to != nil {
			s.trace = func(start time.Time, length time.Duration) { to(stage, state, start, length) }
		}
	}
}

func (m *meter) begin() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.began = time.Now()
}

func (m *meter) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended = time.Now()
}

func (m *meter) running() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ended.IsZero()
}

func (m *meter) advance(p Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Unit != m.progress.Unit || p.Total != m.progress.Total || p.Done < m.progress.Done {
		m.firstDone, m.firstTime = p.Done, time.Now()
	} else if p.Done > m.firstDone {
		p.Rate = float64(p.Done-m.firstDone) / time.Since(m.firstTime).Seconds()
	}
	m.progress = p
}

func (m *meter) update(name string, f func(old any) any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.facts, func(f Fact) bool { return f.Name == name })
	if i < 0 {
		i, m.facts = len(m.facts), append(m.facts, Fact{Name: name})
	}
	m.facts[i].Value = f(m.facts[i].Value)
}
