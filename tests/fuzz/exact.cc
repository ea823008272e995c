// Each operation first makes its operands small enough, then works out its result's bound.
#include "exact.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln::fuzz {
namespace {

// Small, so that several operations can follow before the next cut.
constexpr double kBoundAfterCut = 8;

// The low bits of an integer, as a float that is within `limit`.
Value low_bits(const Tile& integer, DType dtype, double limit) {
  const int half = std::bit_floor(static_cast<unsigned>(std::clamp(limit, 1.0, kBoundAfterCut)));
  return {((integer.to(tl::int32) & (2 * half - 1)) - half).to(dtype), static_cast<double>(half)};
}

Value combine_floats(Choices& choices, const Value& left, const Value& right) {
  const double room = capacity(left.tile.dtype());
  const int operation = choices.below(6);
  const double larger = std::max(left.bound, right.bound);
  if (operation == 5) return {tl::minimum(left.tile, right.tile), larger};
  if (operation == 4 || room < 2) return {tl::maximum(left.tile, right.tile), larger};
  if (operation == 3) {
    const Value first = fit(left, room / std::clamp(right.bound, 1.0, std::sqrt(room)));
    const Value second = fit(right, room / std::max(first.bound, 1.0));
    return {first.tile * second.tile, first.bound * second.bound};
  }
  const Value first = fit(left, room / 2);
  const Value second = fit(right, room / 2);
  return {operation == 2 ? first.tile - second.tile : first.tile + second.tile,
          first.bound + second.bound};
}

Tile combine_integers(Choices& choices, const Tile& left, const Tile& right) {
  switch (choices.below(left.dtype() == tl::int1 ? 3 : 14)) {
    case 0: return left ^ right;
    case 1: return left & right;
    case 2: return left | right;
    case 3: return left - right;
    case 4: return left * right;
    case 5: return tl::minimum(left, right);
    case 6: return tl::maximum(left, right);
    case 7: return left << (right & 7);
    case 8: return left >> (right & 7);
    case 9: return left / ((right & 7) + 1);
    case 10: return left % ((right & 63) + 1);
    default: return left + right;
  }
}

}  // namespace

double capacity(DType dtype) {
  switch (dtype) {
    case tl::float8e4b15: return 1;
    case tl::float8e5:
    case tl::float8e5b16: return 8;
    case tl::float8e4nv:
    case tl::float8e4b8: return 16;
    case tl::bfloat16: return 256;
    case tl::float16: return 2048;
    // Two digits short, which matrix units lose when they align their terms.
    case tl::float32: return 1 << 22;
    default: return 1 << 30;
  }
}

Value fit(const Value& value, double limit) {
  const DType dtype = value.tile.dtype();
  if (!is_float(dtype) || value.bound <= limit) return value;
  return low_bits(value.tile, dtype, limit);
}

Value convert(const Value& value, DType dtype) {
  const tl::Type from = value.tile.dtype();
  const tl::Type to = dtype;
  if (from == to) return value;
  if (dtype == tl::int1) return {from.is_floating() ? value.tile > 0 : (value.tile & 1).to(dtype)};
  if (!to.is_floating()) {
    const bool holds_it = to.is_int_signed() && value.bound < std::ldexp(1, to.bit_width() - 1);
    return {from.is_floating() && !holds_it ? value.tile.to(tl::int32).to(dtype)
                                            : value.tile.to(dtype)};
  }
  const double bound = from.is_floating() ? value.bound : std::ldexp(1, from.bit_width()) - 1;
  if (bound <= capacity(dtype)) return {value.tile.to(dtype), bound};
  return low_bits(value.tile, dtype, capacity(dtype));
}

Value transform(Choices& choices, const Value& value) {
  const Tile& tile = value.tile;
  if (tile.dtype() == tl::int1) return {!tile};
  switch (choices.below(3)) {
    case 0: return {-tile, value.bound};
    case 1: return {tl::abs(tile), value.bound};
    default: return {is_float(tile.dtype()) ? tl::floor(tile) : ~tile, value.bound};
  }
}

Value combine(Choices& choices, const Value& left, const Value& right) {
  if (is_float(left.tile.dtype())) return combine_floats(choices, left, right);
  return {combine_integers(choices, left.tile, right.tile)};
}

Tile compare(Choices& choices, const Tile& left, const Tile& right) {
  switch (choices.below(6)) {
    case 0: return left < right;
    case 1: return left <= right;
    case 2: return left > right;
    case 3: return left >= right;
    case 4: return left == right;
    default: return left != right;
  }
}

DType accumulator_dtype(DType operand) {
  if (!is_float(operand)) return tl::int32;
  return operand == tl::float64 ? tl::float64 : tl::float32;
}

Factors::Factors(const Value& first, const Value& second, double limit) {
  // A dot may round float32 to tf32, which has the digits of float16.
  const double digits = capacity(tl::float16);
  const double each_product = limit / first.tile.shape().back();
  right = fit(second, std::min(digits, std::sqrt(each_product)));
  left = fit(first, std::min(digits, each_product / std::max(right.bound, 1.0)));
}

}  // namespace kiln::fuzz
