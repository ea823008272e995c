// Quantizes weights, and fuses the residual or the gate into their matmul.
#include "linear.h"

#include <kiln/kiln.h>

#include <algorithm>
#include <cmath>

#include "must.h"

namespace llama {
namespace {

namespace kernels = kiln::kernels;
namespace tl = kiln::lang;
using kiln::BFloat16;

constexpr int kGroup = kernels::QuantizedMatrix::kGroup;

tl::Tile add_residual(const kernels::ProductBlock& block) {
  const tl::Tile &residual = block.extras[0], &rows = block.extras[1], &columns = block.extras[2];
  return block.sum + tl::load(residual + block.rows.to(tl::int64) * columns + block.columns,
                              {.mask = (block.rows < rows) & (block.columns < columns)});
}

}  // namespace

Linear::Linear(const Array& weights, int inputs)
    : inputs_(inputs), outputs_(static_cast<int>(weights.size() / inputs)), weights_(weights) {}

Linear Linear::with_four_bits(const kiln::Device& device, const std::vector<BFloat16>& weights,
                              int inputs) {
  if (inputs % kGroup != 0) return {must(device.upload(weights)), inputs};
  Linear linear({}, inputs);
  linear.outputs_ = static_cast<int>(weights.size() / inputs);
  // Each group's largest weight becomes -8, which is the far end of the 16 steps.
  std::vector<uint8_t> steps(weights.size());
  std::vector<BFloat16> scales(weights.size() / kGroup);
  for (size_t first = 0; first < weights.size(); first += kGroup) {
    const float largest = std::ranges::max(std::span(weights).subspan(first, kGroup), {},
                                           [](float weight) { return std::abs(weight); });
    const BFloat16 scale(largest == 0 ? 1 : largest / -8);
    scales[first % inputs / kGroup * linear.outputs_ + first / inputs] = scale;
    for (size_t at = first; at < first + kGroup; ++at) {
      steps[at] = static_cast<uint8_t>(std::clamp(std::lrint(weights[at] / scale), -8L, 7L) + 8);
    }
  }
  linear.words_ = must(device.upload(must(kernels::pack_weights(steps))));
  linear.scales_ = must(device.upload(scales));
  return linear;
}

void Linear::apply(const kiln::Stream& stream, const kernels::Prologue& prologue, const Array& x,
                   kernels::Output out, int rows, const Array* residual) const {
  static const kernels::Matmul plain;
  static const kernels::Matmul fused(add_residual,
                                     {{.dtype = tl::bfloat16, .is_pointer = true, .is_const = true},
                                      {.dtype = tl::int32, .is_general = true},
                                      {.dtype = tl::int32}});
  if (!residual) return multiply(plain, stream, prologue, x, {out, outputs_}, rows);
  multiply(fused, stream, prologue, x, {out, outputs_}, rows, {*residual, rows, outputs_});
}

void Linear::apply_gated(const kiln::Stream& stream, const kernels::Prologue& prologue,
                         const Array& x, kernels::Output out, int rows) const {
  static const kernels::Matmul gated({}, {}, kernels::Activation::silu);
  multiply(gated, stream, prologue, x, {out, outputs_ / 2}, rows);
}

void Linear::multiply(const kernels::Matmul& matmul, const kiln::Stream& stream,
                      const kernels::Prologue& prologue, const Array& x,
                      kernels::Matrix<kernels::Output> out, int rows,
                      const kernels::ExtraValues& extras) const {
  if (words_.size() != 0) {
    return must(matmul(stream, {x, inputs_}, kernels::QuantizedMatrix{words_.data(), scales_}, out,
                       rows, outputs_, inputs_, extras, prologue));
  }
  must(matmul(stream, {x, inputs_}, {kernels::constant(weights_), inputs_, true}, out, rows,
              outputs_, inputs_, extras, {.prologue = prologue}));
}

}  // namespace llama
