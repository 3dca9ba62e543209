package display

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/flow/flow/internal/redact"
	"github.com/flow/flow/pipeline"
)

const (
	barPeriod  = 200 * time.Millisecond
	linePeriod = 10 * time.Second
)

// Live shows progress and notices while a graph plans and runs: bars on a terminal, and plain lines
// elsewhere.
type Live struct {
	mu    sync.Mutex
	out   io.Writer
	group *mpb.Progress // nil unless out is a terminal
	bars  map[string]*bar
	shown map[string]pipeline.Progress

	stop    chan struct{}
	watcher sync.WaitGroup
}

type bar struct {
	*mpb.Bar
	text atomic.Value
}

// NewLive starts a display on out. The caller must call Close.
func NewLive(out io.Writer) *Live {
	l := &Live{out: out, bars: map[string]*bar{}, shown: map[string]pipeline.Progress{}, stop: make(chan struct{})}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		l.group = mpb.New(mpb.WithOutput(out), mpb.WithWidth(20), mpb.WithRefreshRate(barPeriod))
	}
	return l
}

// Notice prints one line above the bars.
func (l *Live) Notice(stage, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := stage + ": " + Plain(redact.URLs(text)) + "\n"
	if l.group != nil {
		if _, err := io.WriteString(l.group, line); err == nil {
			return
		}
	}
	_, _ = io.WriteString(l.out, line)
}

// Watch follows a run until Close.
func (l *Live) Watch(run *pipeline.Run) {
	period, show := linePeriod, l.printLine
	if l.group != nil {
		period, show = barPeriod, l.drawBar
	}
	l.watcher.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-l.stop:
				return
			case <-ticker.C:
				for _, s := range run.Stats() {
					show(s.Name, s.Progress, !s.Finished && s.Progress.Done < s.Progress.Total)
				}
			}
		}
	})
}

func (l *Live) printLine(stage string, p pipeline.Progress, active bool) {
	if active && p != l.shown[stage] {
		l.shown[stage] = p
		l.Notice(stage, progress(p))
	}
}

func (l *Live) drawBar(stage string, p pipeline.Progress, active bool) {
	b := l.bars[stage]
	if !active {
		if b != nil {
			b.Abort(true)
			delete(l.bars, stage)
		}
		return
	}
	if b == nil {
		b = &bar{}
		b.text.Store("")
		var err error
		b.Bar, err = l.group.Add(0, mpb.BarStyle().Build(),
			mpb.PrependDecorators(decor.Name(fmt.Sprintf("%-8s", stage))),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return b.text.Load().(string) })))
		if err != nil {
			return // The terminal is gone; the run goes on without it.
		}
		l.bars[stage] = b
	}
	b.text.Store(progress(p))
	b.SetTotal(p.Total, false)
	b.SetCurrent(p.Done)
}

// Close removes the bars.
func (l *Live) Close() {
	close(l.stop)
	l.watcher.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.group != nil {
		for _, b := range l.bars {
			b.Abort(true)
		}
		l.group.Wait()
		l.group = nil
	}
}
