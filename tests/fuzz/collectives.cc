// Expressions that combine the elements of different threads: reductions, scans, sorts and dots.
#include <algorithm>

#include "generator.h"

namespace kiln::fuzz {
namespace {

// Sorting networks grow faster than any other code.
constexpr int kLongestSort = 32;
constexpr int kMostSorted = 512;

using Pair = std::array<Tile, 2>;

// Narrow floats cannot hold a sum of many terms.
Wanted wide_enough(const Wanted& wanted, int terms) {
  return is_float(wanted.dtype) && capacity(wanted.dtype) < terms ? wanted.with(tl::float32)
                                                                  : wanted;
}

}  // namespace

Value Generator::reduce(const Wanted& wanted) {
  const int axis = choices_.between(0, wanted.rank());
  const int terms = any_extent(wanted.elements());
  Wanted source = wide_enough(wanted, terms).smaller();
  source.shape.insert(source.shape.begin() + axis, terms);
  const int kind = choices_.by_weight({4, 2, 1, 1, 1});
  if (kind == 4) source.dtype = tl::int32;
  const Value value = expression(source);
  switch (kind) {
    case 0: {
      const Value small = fit(value, capacity(source.dtype) / terms);
      return {small.tile.sum({.axis = axis}), small.bound * terms};
    }
    case 1: return {value.tile.max({.axis = axis}), value.bound};
    case 2: return {value.tile.min({.axis = axis}), value.bound};
    case 3: return {value.tile.argmax({.axis = axis})};
    default: break;
  }
  // Inputs of unequal widths pass through one buffer.
  const Pair inputs = {value.tile.to(tl::int8), value.tile.to(tl::int64)};
  const auto [narrow, wide] = tl::reduce(inputs, axis, [](const Pair& left, const Pair& right) {
    return Pair{left[0] ^ right[0], left[1] + right[1]};
  });
  return {narrow + wide};
}

Value Generator::scan(const Wanted& wanted) {
  const int axis = choices_.below(wanted.rank());
  const int terms = wanted.shape[axis];
  const bool reverse = choices_.chance(40);
  if (!choices_.chance(40)) {
    const Wanted source = wide_enough(wanted, terms).smaller();
    const Value small = fit(expression(source), capacity(source.dtype) / terms);
    return {small.tile.cumsum({.axis = axis, .reverse = reverse}), small.bound * terms};
  }
  // A linear recurrence, which shows any change of order. Odd factors never lose a term.
  const Tile tile = expression(wanted.with(tl::int32).smaller()).tile;
  const auto compose = [](const Pair& first, const Pair& second) {
    return Pair{first[0] * second[0], first[1] * second[0] + second[1]};
  };
  return {tl::associative_scan(Pair{tile | 1, tile}, axis, compose, {.reverse = reverse})[1]};
}

Value Generator::sort_or_count(const Wanted& wanted) {
  if (wanted.rank() == 1 && choices_.chance(50)) {
    const Tile samples = expression({{any_extent(1)}, tl::int32, wanted.size - 1}).tile;
    return {(samples % (wanted.shape[0] + 2)).histogram(wanted.shape[0])};
  }
  const int dim = choices_.below(wanted.rank());
  if (wanted.shape[dim] > kLongestSort || wanted.elements() > kMostSorted) return load(wanted);
  const Value source = expression(wanted.smaller());
  return {source.tile.sort({.dim = dim, .descending = choices_.chance(50)}), source.bound};
}

DType Generator::operand_dtype(DType accumulator) {
  if (accumulator == tl::float64) return accumulator;
  if (!is_float(accumulator)) return choices_.one_of({tl::int8, tl::int8, tl::uint8});
  return choices_.one_of({tl::float16, tl::float16, tl::float16, tl::float16, tl::float16,
                          tl::bfloat16, tl::bfloat16, tl::float32, tl::float32, tl::float8e4nv,
                          tl::float8e5, tl::float8e4b8});
}

std::array<Value, 2> Generator::dot_operands(const Wanted& result) {
  const Choices::Part part(choices_);
  const int last = result.rank() - 1;
  const int depth =
      any_extent(result.elements() / std::min(result.shape[last], result.shape[last - 1]));
  const Wanted each = result.with(operand_dtype(result.dtype)).half();
  const auto operand = [&](const Wanted& wanted) {
    const Choices::Part own_part(choices_);
    return choices_.chance(55) ? expression(wanted) : values_.emplace_back(load(wanted));
  };
  return {operand(each.with_extent(last, depth)), operand(each.with_extent(last - 1, depth))};
}

Value Generator::dot(const Wanted& wanted) {
  const bool keeps_kind = wanted.dtype == tl::float64 || choices_.chance(60);
  const Wanted result = wanted.with(keeps_kind ? accumulator_dtype(wanted.dtype) : tl::float32);
  const auto [left, right] = dot_operands(result.smaller());
  const double room = is_float8(left.tile.dtype()) ? kFloat8SumCapacity : capacity(tl::float32);
  const Factors factors(left, right, room / 2);
  const Value start = choices_.chance(30) ? fit(expression(result.half().smaller()), room / 2)
                                          : Value{tl::zeros(result.shape, result.dtype)};
  const tl::DotOptions options{
      .acc = start.tile,
      .input_precision = static_cast<tl::InputPrecision>(choices_.by_weight({4, 1, 2}))};
  return {tl::dot(factors.left.tile, factors.right.tile, options), factors.bound() + start.bound};
}

Value Generator::dot_scaled(const Wanted& wanted) {
  constexpr int kGroup = 32;
  // Scales of 2 and 4 make whole numbers of e2m1's halves.
  constexpr int kScaleOfTwo = 128;
  constexpr double kScaledBound = 4 * 6;
  struct Format {
    tl::ScaledFormat format;
    DType dtype;
    int packing = 1;
  };
  const int depth = choices_.one_of({32, 64, 128});
  std::vector<Tile> tiles;
  std::vector<tl::ScaledFormat> formats;
  for (const int side : {0, 1}) {
    const Choices::Part part(choices_);
    const Format format = choices_.one_of<Format>({{tl::ScaledFormat::e4m3, tl::float8e4nv},
                                                   {tl::ScaledFormat::e2m1, tl::uint8, 2},
                                                   {tl::ScaledFormat::e5m2, tl::float8e5},
                                                   {tl::ScaledFormat::bf16, tl::bfloat16}});
    if (wanted.shape[side] * depth > 64 * threads_) return load(wanted);
    formats.push_back(format.format);
    tiles.push_back(
        load(wanted.with(format.dtype).with_extent(1 - side, depth / format.packing)).tile);
    tiles.push_back((load({{wanted.shape[side], depth / kGroup}, tl::uint8}).tile & 1) +
                    kScaleOfTwo);
  }
  return {tl::dot_scaled(tiles[0], tiles[1], formats[0], tiles[2], tiles[3], formats[1]),
          kScaledBound * kScaledBound * depth};
}

}  // namespace kiln::fuzz
