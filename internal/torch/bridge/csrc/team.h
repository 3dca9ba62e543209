// How operators hand tensors to the loops under cpu/.
#pragma once
#include "bridge.h"
#include "cpu/loops.h"

namespace flow {

// loops are those that the calling thread's device chose.
const cpu::Loops& loops();

cpu::Type type_of(at::ScalarType type);

// as_rows returns t as [rows, rest] with contiguous rows, as a view where it can. It passes on an undefined tensor.
Tensor as_rows(const Tensor& t);

// matrix views a tensor from as_rows, or its transpose. It is absent for an undefined tensor.
cpu::Matrix matrix(const Tensor& t);

// as_floats returns t as contiguous fp32. It passes on an undefined tensor, for which floats gives null.
Tensor as_floats(const Tensor& t);
float* floats(const Tensor& t);

// empty_as is a contiguous tensor with t's shape.
Tensor empty_as(const Tensor& t, at::ScalarType type);

// zero_parts is where each share of x's rows adds up its columns.
Tensor zero_parts(const Tensor& x);

}  // namespace flow
