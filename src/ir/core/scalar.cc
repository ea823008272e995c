// Integer and float arithmetic on bit patterns.
#include "ir/core/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/ops/math.h"

namespace kiln::ir {
namespace {

// Wide enough for both int64 and uint64.
__extension__ using Wide = __int128;

Wide widen(DType dtype, uint64_t bits) {
  return is_signed(dtype) ? Wide{decode_integer(dtype, bits)} : Wide{bits};
}

template <class Number>
bool holds(Predicate predicate, Number left, Number right) {
  switch (predicate) {
    case Predicate::eq: return left == right;
    case Predicate::ne: return left != right;
    case Predicate::lt: return left < right;
    case Predicate::le: return left <= right;
    case Predicate::gt: return left > right;
    case Predicate::ge: break;
  }
  return left >= right;
}

uint64_t reverse_bits(uint64_t bits, int width) {
  uint64_t reversed = 0;
  for (int bit = 0; bit < width; ++bit) reversed = reversed << 1 | (bits >> bit & 1);
  return reversed;
}

Wide evaluate_integer(const Op& op, DType dtype, uint64_t left_bits, uint64_t right_bits) {
  const Wide left = widen(dtype, left_bits);
  const Wide right = widen(dtype, right_bits);
  const bool shifts_out = right_bits >= uint64_t(bit_width(dtype));
  switch (op.kind) {
    case OpKind::add: return left + right;
    case OpKind::sub: return left - right;
    case OpKind::mul: return uint64_t{left_bits * right_bits};
    case OpKind::div: return right == 0 ? 0 : left / right;
    case OpKind::rem: return right == 0 ? 0 : left % right;
    case OpKind::min: return std::min(left, right);
    case OpKind::max: return std::max(left, right);
    case OpKind::neg: return -left;
    case OpKind::abs: return left < 0 ? -left : left;
    case OpKind::bit_and: return left & right;
    case OpKind::bit_or: return left | right;
    case OpKind::bit_xor: return left ^ right;
    case OpKind::shl: return shifts_out ? 0 : left_bits << right_bits;
    case OpKind::shr: return left >> (shifts_out ? 64 : right_bits);
    case OpKind::popcount: return std::popcount(left_bits);
    case OpKind::leading_zeros: return bit_width(dtype) - std::bit_width(left_bits);
    case OpKind::reverse_bits: return reverse_bits(left_bits, bit_width(dtype));
    default: return holds(op.attr<CompareAttr>().predicate, left, right) ? 1 : 0;
  }
}

// Moves an inexact double to whichever neighbour of the true value is odd, so that rounding it
// again to a narrower format gives what one rounding would have.
double round_to_odd(double rounded, double error) {
  if (error == 0 || !std::isfinite(rounded) || (std::bit_cast<uint64_t>(rounded) & 1) != 0) {
    return rounded;
  }
  return std::nextafter(rounded, error * std::numeric_limits<double>::infinity());
}

// The product of two narrow floats is exact in a double, and Knuth's two-sum gives the sum's error.
double narrow_fma(double x, double y, double addend) {
  const double product = x * y;
  const double sum = product + addend;
  const double added = sum - product;
  return round_to_odd(sum, (product - (sum - added)) + (addend - added));
}

double select_extreme(const Op& op, double left, double right) {
  if (std::isnan(left) || std::isnan(right)) {
    return std::isnan(left) == op.attr<MinMaxAttr>().propagate_nan ? left : right;
  }
  const bool left_is_less = left == right ? std::signbit(left) : left < right;
  return left_is_less == (op.kind == OpKind::min) ? left : right;
}

// A double has over twice the digits of the narrower formats, so rounding twice is harmless here.
double evaluate_float(const Op& op, DType dtype, std::span<const uint64_t> operands) {
  const auto at = [&](int index) { return decode_float(dtype, operands[index]); };
  switch (op.kind) {
    case OpKind::add: return at(0) + at(1);
    case OpKind::sub: return at(0) - at(1);
    case OpKind::mul: return at(0) * at(1);
    case OpKind::div: return at(0) / at(1);
    case OpKind::rem: return std::fmod(at(0), at(1));
    case OpKind::neg: return -at(0);
    case OpKind::abs: return std::abs(at(0));
    case OpKind::math:
      return info(op.attr<MathAttr>().function).evaluate(at(0), at(std::ssize(operands) - 1));
    case OpKind::fma:
      if (dtype == DType::float64) return std::fma(at(0), at(1), at(2));
      return narrow_fma(at(0), at(1), at(2));
    default: return select_extreme(op, at(0), at(1));
  }
}

uint64_t float_to_integer(DType to, double value) {
  if (std::isnan(value)) return 0;
  const Wide limit = Wide{1} << (bit_width(to) - (is_signed(to) ? 1 : 0));
  const auto whole = static_cast<Wide>(std::clamp(value, -0x1p65, 0x1p65));
  return truncate_bits(to, uint64_t(std::clamp(whole, is_signed(to) ? -limit : 0, limit - 1)));
}

}  // namespace

uint64_t cast_scalar(DType from, DType to, uint64_t bits) {
  if (is_float(from)) {
    const double value = decode_float(from, bits);
    if (to == DType::int1) return value != 0 ? 1 : 0;
    return is_float(to) ? encode_float(to, value) : float_to_integer(to, value);
  }
  const Wide value = widen(from, bits);
  if (to == DType::int1) return value != 0 ? 1 : 0;
  if (is_integer(to)) return truncate_bits(to, uint64_t(value));
  const auto rounded = static_cast<double>(value);
  if (to == DType::float64) return encode_float(to, rounded);
  return encode_float(to, round_to_odd(rounded, double(value - static_cast<Wide>(rounded))));
}

uint64_t evaluate_scalar(const Op& op, std::span<const uint64_t> operands) {
  const Element source = op.source()->type.element();
  const DType result = op.result()->type.dtype();
  switch (op.kind) {
    case OpKind::select: return operands[0] != 0 ? operands[1] : operands[2];
    case OpKind::bitcast: return operands[0];
    case OpKind::cast: return cast_scalar(source.dtype, result, operands[0]);
    case OpKind::offset: {
      const auto count = uint64_t(decode_integer(op.right()->type.dtype(), operands[1]));
      return operands[0] + count * byte_width(source.dtype);
    }
    default: break;
  }
  if (is_integer(source.dtype)) {
    const Wide value = evaluate_integer(op, source.dtype, operands.front(), operands.back());
    return truncate_bits(result, uint64_t(value));
  }
  if (op.kind == OpKind::compare) {
    return holds(op.attr<CompareAttr>().predicate, decode_float(source.dtype, operands[0]),
                 decode_float(source.dtype, operands[1]));
  }
  return encode_float(result, evaluate_float(op, source.dtype, operands));
}

Predicate mirrored(Predicate predicate) {
  switch (predicate) {
    case Predicate::lt: return Predicate::gt;
    case Predicate::le: return Predicate::ge;
    case Predicate::gt: return Predicate::lt;
    case Predicate::ge: return Predicate::le;
    default: return predicate;
  }
}

}  // namespace kiln::ir
