// The activation functions, as tile code.
#pragma once

#include <kiln/kernels/rows.h>

#include <numbers>

#include "kernel_set.h"

namespace kiln::kernels {

inline Tile activate(Activation activation, const Tile& x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  if (activation == Activation::silu) return x * tl::sigmoid(x);
  if (activation == Activation::gelu) return 0.5 * x * (1 + tl::erf(x / sqrt2));
  // (1 + tanh(y)) / 2 is sigmoid(2 y).
  return x * tl::sigmoid(2 * sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x));
}

}  // namespace kiln::kernels
