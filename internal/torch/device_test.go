package torch

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/flow/flow/internal/libtorch"
)

func TestFailuresAreErrorsAndTheDeviceGoesOn(t *testing.T) {
	d := open(t, 1)
	for want, f := range map[string]func(*Scope){
		"no such operator":  func(s *Scope) { s.Op("no_such_thing") },
		"its overloads are": func(s *Scope) { s.Op("add.Nothing") },
		"was freed":         func(s *Scope) { x := s.Randn(2); x.Free(); s.Sum(x) },
		"must match":        func(s *Scope) { s.Add(s.Randn(2), s.Randn(3)) },
		"does not fit":      func(s *Scope) { s.Gated(s.Randn(2, 3), s.Randn(2, 4), SiLU) },
		"outside the":       func(s *Scope) { s.CrossEntropy(s.Randn(1, 2), s.Randn(3, 2), nil, []int64{3}) },
		"could not allocate": func(s *Scope) {
			s.Empty(Float32, 1<<50)
		},
	} {
		err := d.Do(func(s *Scope) error { f(s); return nil })
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrOutOfMemory) != (want == "could not allocate") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOpenRefusesWhatIsNotThere(t *testing.T) {
	for name, want := range map[string]string{"tpu": "unknown device", "cuda:99": "cuda"} {
		if name == "cuda:99" && !libtorch.HasGPU() {
			want = "set device to cpu"
		}
		if _, err := Open(t.Context(), DeviceOptions{Name: name}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestTheAllocatorFollowsThePeak(t *testing.T) {
	do(t, open(t, 1), func(s *Scope) {
		s.Trim()
		s.ResetPeak()
		before, random := s.Memory(), rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			s.Nested(func(s *Scope) {
				blocks := make([]*Tensor, 20)
				for i := range blocks {
					blocks[i] = s.Empty(Uint8, 1+random.IntN(8<<20))
					blocks[random.IntN(i+1)].Free()
				}
			})
		}
		after := s.Memory()
		if after.Allocated != before.Allocated || after.Reserved <= before.Reserved || after.Reserved-before.Reserved > (after.Peak-before.Allocated)*3/2 {
			t.Errorf("from %+v to %+v", before, after)
		}
		if s.Trim(); s.Memory().Reserved > before.Reserved {
			t.Errorf("after a trim: %+v", s.Memory())
		}
	})
}
