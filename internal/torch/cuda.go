package torch

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/flow/flow/internal/home"
	"github.com/flow/flow/internal/torch/cuda"
)

// gpu holds the fast operators of a CUDA device. Each is compared with libtorch's plain ones before its
// first use, and gives way to them if it fails or differs.
type gpu struct {
	flash   bool // the card has flash attention
	load    func(name string) (cuda.Kernel, error)
	kernels map[DType]cuda.Kernel
	trusted map[string]bool
}

func (s *Scope) startCUDA(ctx context.Context, index int) error {
	d := s.device
	card, err := cuda.Describe(index)
	if err != nil {
		return err
	}
	const ampere = 80
	d.info.Model, d.info.TotalMemory, d.info.FastBF16 = card.Name, card.Memory, card.Capability >= ampere
	cache, err := home.Dir("bridge")
	if err != nil {
		return err
	}
	image, err := cuda.Compile(ctx, d.lib.Lib, cache, card.Capability)
	d.UseGPUCode(card.Capability >= ampere, func(name string) (cuda.Kernel, error) {
		if err != nil {
			return nil, err
		}
		return cuda.Load(image, name)
	})
	return ctx.Err()
}

// UseGPUCode has the fused operators run as they do on CUDA. flash says whether there is flash attention,
// and load, which may be nil, finds our kernels. Tests call it on the CPU, with package standin.
func (d *Device) UseGPUCode(flash bool, load func(string) (cuda.Kernel, error)) {
	d.loops, d.products = false, nil
	d.gpu = gpu{flash, load, map[DType]cuda.Kernel{}, map[string]bool{}}
}

// trust runs check the first time that it is asked about an operator.
func (s *Scope) trust(operator string, check func(*Scope) error) bool {
	trusted, known := s.device.gpu.trusted[operator]
	if known {
		return trusted
	}
	was := s.integer("flow::set_grad_mode", true) != 0
	defer s.call("flow::set_grad_mode", was)
	err := s.Try(check)
	if errors.Is(err, ErrOutOfMemory) {
		panic(failure{err}) // That says nothing about the operator.
	} else if err != nil {
		s.device.notice(fmt.Sprintf("%s gives way to libtorch's slower operators: %v", operator, err))
	}
	s.device.gpu.trusted[operator] = err == nil
	return err == nil
}

// specimen is a tensor that looks random, and leaves the generator alone.
func (s *Scope) specimen(dtype DType, salt float64, shape ...int) *Tensor {
	t := s.Empty(Float32, shape...)
	count := s.Op("arange", t.Len(), Float32, nil, s.device.info.Name)
	return s.Cast(s.Reshape(s.Op("sin", s.Scale(s.Op("pow.Tensor_Scalar", count, 1.5), salt)), shape...), dtype)
}

// agree allows a few roundings of the type dtype, relative to the largest value.
func (s *Scope) agree(what string, got, want *Tensor, dtype DType) error {
	peak := func(t *Tensor) float64 { return s.Item(s.Op("max", s.Op("abs", t))) }
	tolerance := map[DType]float64{Float32: 1e-5, Float16: 0x1p-8, BFloat16: 0x1p-5}[dtype]
	if off := peak(s.Sub(s.wide(got), s.wide(want))) / peak(want); off > tolerance || math.IsNaN(off) {
		return fmt.Errorf("its %s is off by %.2g of the largest value", what, off)
	}
	return nil
}

func (s *Scope) flashWorks(dtype DType, width int, dropout bool) bool {
	if !s.device.gpu.flash || dtype == Float32 || width%8 != 0 || width > 256 {
		return false
	}
	name := fmt.Sprintf("flash attention in %v with heads of %d", dtype, width)
	if dropout {
		name += " and dropout"
	}
	return s.trust(name, func(s *Scope) error {
		docs := s.Documents([]int{70, 1, 37})
		run := func(attend func(s *Scope, q, k, v *Tensor, docs *Documents, opts AttentionOptions) *Tensor, opts AttentionOptions) []*Tensor {
			q, k, v := s.Leaf(s.specimen(dtype, 1, 108, 4, width)), s.Leaf(s.specimen(dtype, 2, 108, 2, width)), s.Leaf(s.specimen(dtype, 3, 108, 2, width))
			opts.Scale, opts.Keys = 0.25, docs
			y := attend(s, q, k, v, docs, opts)
			s.Backward(y, s.specimen(dtype, 4, y.shape...))
			return []*Tensor{y, s.Grad(q), s.Grad(k), s.Grad(v)}
		}
		if dropout { // Some cards refuse it for wide heads, and only in the backward pass.
			run((*Scope).attendPacked, AttentionOptions{Dropout: 0.1})
		}
		var errs []error
		for _, opts := range []AttentionOptions{{}, {Causal: true}, {Causal: true, Window: 9}} {
			got, want := run((*Scope).attendPacked, opts), run((*Scope).attendEach, opts)
			for i, what := range []string{"result", "queries' gradient", "keys' gradient", "values' gradient"} {
				errs = append(errs, s.agree(what, got[i], want[i], dtype))
			}
		}
		return errors.Join(errs...)
	})
}

// lossKernel returns nil if there is none to trust.
func (s *Scope) lossKernel(dtype DType) cuda.Kernel {
	g := &s.device.gpu
	if g.load == nil {
		return nil
	}
	s.trust(fmt.Sprint("the loss kernel for ", dtype), func(s *Scope) error {
		const vocabulary = 8*lossThreads + 13
		got := s.pad(s.Scale(s.specimen(dtype, 1, 3, vocabulary), 8), 3, roundUp(vocabulary, 8))
		want, targets := s.Clone(got), s.FromInts([]int64{0, 77, vocabulary - 1})
		kernel, err := g.load(fmt.Sprint("loss_", dtype))
		if err != nil {
			return err
		}
		losses := s.launchLoss(kernel, got, vocabulary, targets, true, 3)
		err = errors.Join(s.agree("loss", losses, s.plainLoss(want, vocabulary, targets, true, 3), Float32), s.agree("gradient", got, want, dtype))
		if err == nil {
			g.kernels[dtype] = kernel
		}
		return err
	})
	return g.kernels[dtype]
}

const lossThreads = 512

func (s *Scope) launchLoss(kernel cuda.Kernel, logits *Tensor, vocabulary int, targets *Tensor, backward bool, scale float64) *Tensor {
	losses := s.Empty(Float32, targets.Len())
	address := func(t *Tensor) uint64 { return uint64(s.integer("flow::device_address", t)) }
	var writes uint64
	if backward {
		writes = 1
	}
	err := kernel(logits.Dim(0), lossThreads, address(logits), address(targets), address(losses),
		uint64(logits.Dim(1)), uint64(vocabulary), writes, uint64(math.Float32bits(float32(scale))))
	if err != nil {
		panic(failure{err})
	}
	return losses
}
