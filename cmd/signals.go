package cmd

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/flow/flow/pipeline"
)

// signals turns Ctrl-C, SIGTERM and a closed terminal into an orderly stop.
type signals struct {
	incoming chan os.Signal
	mu       sync.Mutex
	first    syscall.Signal
	// stop is what a signal does now: it cancels the command, unless a run has taken over.
	stop func()
}

func watchSignals(cancel context.CancelCauseFunc) *signals {
	s := &signals{incoming: make(chan os.Signal, 2), stop: func() { cancel(pipeline.ErrStopped) }}
	signal.Notify(s.incoming, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(s.incoming, syscall.SIGHUP)
	}
	go func() {
		for received := range s.incoming {
			s.mu.Lock()
			// Only a person's second Ctrl-C cuts a save short; schedulers repeat SIGTERM by themselves.
			if s.first != 0 && received == syscall.SIGINT {
				os.Exit(128 + int(syscall.SIGINT))
			}
			if s.first == 0 {
				s.first = received.(syscall.Signal)
				s.stop()
			}
			s.mu.Unlock()
		}
	}()
	return s
}

// handOver makes a signal call stop, until restore is called.
func (s *signals) handOver(stop func()) (restore func()) {
	// Ctrl-C also ends a `tee` that the output is piped to. Writing to it must not kill the save.
	signal.Ignore(syscall.SIGPIPE)
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.stop
	s.stop = stop
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.stop = old; s.first != 0 {
			old()
		}
	}
}

// exitCode returns 128+N after signal N, and otherwise 0.
func (s *signals) exitCode() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.first == 0 {
		return 0
	}
	return 128 + int(s.first)
}

func (s *signals) close() {
	signal.Stop(s.incoming)
	close(s.incoming)
}
