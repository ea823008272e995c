// A linear layer, whose weights are bfloat16 or 4 bits wide.
#pragma once

#include <kiln/kernels.h>

#include <vector>

namespace llama {

using Array = kiln::Buffer<kiln::BFloat16>;

class Linear {
 public:
  // `weights` has a row for each output.
  Linear(const Array& weights, int inputs);
  // Only rows of whole groups of 128 can have four bits. Others stay as they are.
  static Linear with_four_bits(const kiln::Device& device,
                               const std::vector<kiln::BFloat16>& weights, int inputs);

  // out = prologue(x) * transpose(weights), plus the residual if there is one.
  void apply(const kiln::Stream& stream, const kiln::kernels::Prologue& prologue, const Array& x,
             kiln::kernels::Output out, int rows, const Array* residual = nullptr) const;
  // The same for weights whose rows alternate between gates and values: out = silu(gates) * values.
  void apply_gated(const kiln::Stream& stream, const kiln::kernels::Prologue& prologue,
                   const Array& x, kiln::kernels::Output out, int rows) const;

  const Array& weights() const { return weights_; }

 private:
  void multiply(const kiln::kernels::Matmul& matmul, const kiln::Stream& stream,
                const kiln::kernels::Prologue& prologue, const Array& x,
                kiln::kernels::Matrix<kiln::kernels::Output> out, int rows,
                const kiln::kernels::ExtraValues& extras = {}) const;

  int inputs_, outputs_;
  Array weights_;
  kiln::Buffer<int32_t> words_;
  Array scales_;
};

}  // namespace llama
