// The matmul of 4-bit weights, and their packing.
#include "matmul/parts.h"

namespace kiln::kernels {
namespace {

// Word w of each four holds weights 2w and 2w + 1 of each eight of their 32, one in either half.
// A matrix unit wants just those pairs in one thread, and each takes a shift and a mask.
Tile dequantize(const Tile& words, const Tile& scales) {
  const int columns = words.shape()[0];
  const int chunks = words.shape()[1] / 4;
  // The bits of a power of two whose last place is 1, to which a weight is added by `|`.
  const bool is_half = scales.dtype() == tl::float16;
  const int one_half = is_half ? 0x6400 : 0x4300;
  const float zero = is_half ? 1024 + 8 : 128 + 8;
  const Tile shifts = tl::reshape(4 * tl::arange(0, 4), {1, 1, 4, 1});
  const Tile pairs =
      (tl::reshape(words, {columns, chunks, 1, 4}) >> shifts & 0x000F'000F) | (one_half * 0x1'0001);
  const Tile halves =
      tl::expand_dims(pairs, 4) >> tl::reshape(16 * tl::arange(0, 2), {1, 1, 1, 1, 2});
  const Tile weights = halves.to(tl::int16).to(scales.dtype(), {.bitcast = true}) - zero;
  const Tile groups = tl::reshape(weights, {columns, scales.shape()[1], QuantizedMatrix::kGroup});
  return tl::reshape(groups * tl::expand_dims(scales, 2), {columns, 32 * chunks});
}

}  // namespace

// The product is computed transposed: only its left operand may come from registers, and only its
// right may be as narrow as a few tokens.
void quantized_matmul_kernel(const MatmulConfig& config, const Epilogue& epilogue,
                             Parameters& parameters) {
  const auto [a, a_stride, words, scales, c, c_stride, m, n, k] = parameters.take<9>();
  const int bm = config.block_m, bn = config.block_n, bk = config.block_k;
  constexpr int kGroup = QuantizedMatrix::kGroup;
  const Splits splits(config, parameters, m, k, 2 * bk);
  const Blocks inputs(a, a_stride, k, m, bk, bm, true);
  const Tile words_each = k / kGroup * (kGroup / 8);
  const Blocks packed(words, words_each, n, words_each, bn, bk / 8, false, {}, config.reads_b_once);
  const Blocks factors(scales, n, n, k / kGroup, bn, bk / kGroup, true);
  const int joined = config.joined_columns;
  const Blocks out(c, c_stride, splits.rows(), n / joined, bm, bn / joined, config.c_transposed);
  const Tile down = tl::cdiv(m, bm);
  const Tile split = tl::program_id(0) % splits.count;
  const Tile row = tl::program_id(0) / splits.count % down * bm;
  const Tile column = tl::program_id(0) / splits.count / down * bn;
  // With two sums, one block of weights is dequantized while the other is multiplied.
  std::array sums = {tl::zeros({bn, bm}, tl::float32), tl::zeros({bn, bm}, tl::float32)};
  for (const Tile& pair : tl::range(splits.first(split) / bk, tl::cdiv(splits.end(split), bk), 2)) {
    for (int half : {0, 1}) {
      const Tile step = pair + half;
      const Tile weights = dequantize(packed.load(column, step * (bk / 8)),
                                      factors.load(column, step * (bk / kGroup)));
      sums[half] = tl::dot(weights, inputs.load(step * bk, row), {.acc = sums[half]});
    }
  }
  Tile block = tl::trans(sums[0] + sums[1]);
  if (!config.is_split) block = finish(epilogue, block, row, column, parameters.rest());
  out.store(splits.row(split) + row, column / joined, block);
}

absl::StatusOr<std::vector<int32_t>> pack_weights(std::span<const uint8_t> weights) {
  if (weights.size() % 32 != 0) return invalid("pack_weights", "the count is no multiple of 32");
  if (std::ranges::any_of(weights, [](uint8_t weight) { return weight > 15; })) {
    return invalid("pack_weights", "a weight is above 15");
  }
  std::vector<int32_t> words(weights.size() / 8, 0);
  for (size_t at = 0; at < weights.size(); ++at) {
    const size_t shift = at % 32 / 8 * 4 + at % 2 * 16;
    words[at / 32 * 4 + at % 8 / 2] |= static_cast<int32_t>(uint32_t{weights[at]} << shift);
  }
  return words;
}

}  // namespace kiln::kernels
