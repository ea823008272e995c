// Only NVIDIA's instructions can choose their direction. So each function rounds to nearest, finds
// out exactly on which side the true value lies, and steps to the neighbour if that is the side to
// round to.
#include "frontend/triton/library/rounding.h"

#include <kiln/lang/libdevice.h>

#include <cmath>

#include "frontend/language/unfused.h"
#include "frontend/operands.h"

namespace kiln::frontend::triton {
namespace {

using lang::abs;
using lang::fma;
using lang::where;
using libdevice::isfinite;
using libdevice::signbit;

// Where the true value is, seen from the nearest one.
struct Side {
  Tile is_below;
  Tile is_above;

  Side only_if(const Tile& condition) const { return {is_below & condition, is_above & condition}; }
  Side swapped_if(const Tile& condition) const {
    return {where(condition, is_above, is_below), where(condition, is_below, is_above)};
  }
};

Side choose(const Tile& condition, const Side& first, const Side& second) {
  return {where(condition, first.is_below, second.is_below),
          where(condition, first.is_above, second.is_above)};
}

Side compared(const Tile& exact, const Tile& nearest) { return {exact<nearest, exact> nearest}; }

// The side of `x * y` from `nearest`. A difference that underflows still keeps its sign, and an
// exact zero is positive both ways round.
Side side_of_product(const Tile& x, const Tile& y, const Tile& nearest) {
  return {signbit(fma(x, y, -nearest)), signbit(fma(-x, y, nearest))};
}

// A result that has overflowed is too far out.
Side side_of_infinity(const Tile& infinity) { return {infinity > 0, infinity < 0}; }

// Floats of one sign are ordered as their bits are. An inexact zero has the sign of the true value.
Tile step(const Tile& nearest, const Side& side, Direction direction) {
  const Tile is_negative = signbit(nearest);
  const Side size = side.swapped_if(is_negative);
  Tile rounds_away = false;
  if (direction != Direction::zero)
    rounds_away = direction == Direction::up ? ~is_negative : is_negative;
  const Tile bits =
      bitcast(nearest, nearest.dtype() == DType::float64 ? DType::uint64 : DType::uint32);
  const Tile moved = where(rounds_away, where(size.is_above, bits + 1, bits),
                           where(size.is_below, bits - 1, bits));
  return bitcast(moved, nearest.dtype());
}

// What `nearest` lacks of `x + y`, exactly: Dekker's two-sum.
Tile error_of_sum(const Tile& x, const Tile& y, const Tile& nearest) {
  const Tile x_is_larger = abs(x) >= abs(y);
  return add_rn(where(x_is_larger, y, x), -add_rn(nearest, -where(x_is_larger, x, y)));
}

// The side of `x * y + z` from its nearest float, which is finite. With `nearest - z` as the exact
// sum of a head and a tail, that is the side of `x * y - head` from the tail. Where rounding makes
// those two equal, the first has so few digits that it was exact.
Side side_of_fma(const Tile& x, const Tile& y, const Tile& z, const Tile& nearest) {
  const ir::DTypeInfo& format = ir::info(nearest.dtype());
  const int digits = format.mantissa_bits + 1;
  // A scale keeps the difference from overflowing, and the product's last digits from underflowing.
  const Tile unscaled = add_rn(nearest, -z);
  const Tile is_tiny = (abs(unscaled) < std::ldexp(1.0, 2 * digits + 2 - format.bias)) &
                       (error_of_sum(nearest, -z, unscaled) != 0);
  const Tile scale = where(is_tiny, lang::cast(std::ldexp(1.0, 2 * digits), format.dtype),
                           where(isfinite(unscaled), lang::cast(1, format.dtype), 0.25));
  const Tile factor = mul_rn(x, scale);
  const Tile target = mul_rn(nearest, scale);
  const Tile addend = mul_rn(z, scale);
  const Tile head = add_rn(target, -addend);
  const Tile tail = error_of_sum(target, -addend, head);
  const Tile is_zero = (x == 0) | (y == 0);
  return choose(tail == 0, side_of_product(factor, y, head), compared(fma(factor, y, -head), tail))
      .only_if(~is_zero);
}

Tile whole_number(const Tile& x, Direction direction) {
  switch (direction) {
    case Direction::nearest: return libdevice::rint(x);
    case Direction::zero: return libdevice::trunc(x);
    case Direction::down: return lang::floor(x);
    case Direction::up: break;
  }
  return lang::ceil(x);
}

// The power of two just above an integer type's largest number.
double limit_of(DType integer) {
  return std::ldexp(1.0, ir::bit_width(integer) - (ir::is_signed(integer) ? 1 : 0));
}

// PTX ISA 9.7.9.21: NaN gives zero between float32 and 32 bits, and otherwise the top bit alone.
Tile saturated(const Tile& whole, DType dtype) {
  if (whole.dtype() == DType::float32 && ir::bit_width(dtype) == 32) return whole.to(dtype);
  const Tile top_bit = lang::cast(1, dtype) << (ir::bit_width(dtype) - 1);
  return where(libdevice::isnan(whole), top_bit, whole.to(dtype));
}

}  // namespace

// Rounding down is rounding the negated up, which also gives an exact zero the sign it must have.
Tile rounded_sum(const Tile& x, const Tile& y, Direction direction) {
  if (direction == Direction::down) return -rounded_sum(-x, -y, Direction::up);
  Tile nearest = add_rn(x, y);
  if (direction == Direction::nearest) return nearest;
  const Side side = choose(isfinite(nearest), compared(error_of_sum(x, y, nearest), 0),
                           side_of_infinity(nearest));
  return step(nearest, side.only_if(isfinite(x) & isfinite(y)), direction);
}

Tile rounded_product(const Tile& x, const Tile& y, Direction direction) {
  Tile nearest = mul_rn(x, y);
  if (direction == Direction::nearest) return nearest;
  return step(nearest, side_of_product(x, y, nearest).only_if(isfinite(x) & isfinite(y)),
              direction);
}

Tile rounded_quotient(const Tile& x, const Tile& y, Direction direction) {
  Tile nearest = lang::div_rn(x, y);
  if (direction == Direction::nearest) return nearest;
  // If the quotient times a positive divisor is above the dividend, the true quotient is below.
  const Side side = side_of_product(nearest, y, x).swapped_if(y > 0);
  return step(nearest, side.only_if(isfinite(x) & isfinite(y) & (x != 0) & (y != 0)), direction);
}

Tile rounded_root(const Tile& x, Direction direction) {
  Tile nearest = lang::sqrt_rn(x);
  if (direction == Direction::nearest) return nearest;
  const Side side = side_of_product(nearest, nearest, x).swapped_if(true);
  return step(nearest, side.only_if(isfinite(x) & (x > 0)), direction);
}

Tile rounded_fma(const Tile& x, const Tile& y, const Tile& z, Direction direction) {
  if (direction == Direction::down) return -rounded_fma(-x, y, -z, Direction::up);
  Tile nearest = fma(x, y, z);
  if (direction == Direction::nearest) return nearest;
  const Side side =
      choose(isfinite(nearest), side_of_fma(x, y, z, nearest), side_of_infinity(nearest));
  return step(nearest, side.only_if(isfinite(x) & isfinite(y) & isfinite(z)), direction);
}

Tile rounded_cast(const Tile& x, DType dtype, Direction direction) {
  if (ir::is_integer(dtype)) return saturated(whole_number(x, direction), dtype);
  Tile nearest = x.to(dtype);
  if (direction == Direction::nearest) return nearest;
  if (x.type().is_floating()) return step(nearest, compared(x, nearest.to(x.dtype())), direction);
  const Tile fits = nearest < limit_of(x.dtype());
  const Side side = compared(x, where(fits, nearest, 0).to(x.dtype()));
  return step(nearest, choose(fits, side, {true, false}), direction);
}

}  // namespace kiln::frontend::triton
