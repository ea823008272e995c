// Rounding to, and reading from, any binary floating-point format.
#include "sim/machine/floats.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "sim/machine/bits.h"

namespace kiln::sim {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDouble.bias)
                               << kDouble.mantissa_bits);
}

bool shrinks_magnitude(Rounding rounding, bool negative) {
  return rounding == Rounding::toward_zero ||
         rounding == (negative ? Rounding::up : Rounding::down);
}

}  // namespace

uint64_t FloatFormat::largest_encoding() const {
  const uint64_t all_ones = low_bits(bits - 1);
  if (specials == Specials::ieee) return all_ones - (uint64_t{1} << mantissa_bits);
  return specials == Specials::nan_is_all_ones ? all_ones - 1 : all_ones;
}

uint64_t FloatFormat::nan_encoding() const {
  return specials == Specials::nan_is_minus_zero ? uint64_t{1} << (bits - 1) : low_bits(bits - 1);
}

double FloatFormat::decode_narrow(uint64_t encoded) const {
  const uint64_t magnitude = encoded & low_bits(bits - 1);
  const bool negative = bit_field(encoded, bits - 1, 1) != 0;
  if (specials == Specials::nan_is_minus_zero && negative && magnitude == 0) return kNan;
  double value = kNan;
  if (magnitude <= largest_encoding()) {
    const int exponent = static_cast<int>(magnitude >> mantissa_bits);
    uint64_t significand = magnitude & low_bits(mantissa_bits);
    if (exponent != 0) significand |= uint64_t{1} << mantissa_bits;
    value = static_cast<double>(significand) *
            power_of_two(std::max(exponent, 1) - bias - mantissa_bits);
  } else if (specials == Specials::ieee && magnitude == largest_encoding() + 1) {
    value = kInfinity;
  }
  return negative ? -value : value;
}

uint64_t FloatFormat::round(double value, Rounding rounding) const {
  if (bits == 64) return std::bit_cast<uint64_t>(value);
  if (std::isnan(value)) return nan_encoding();
  const bool negative = std::signbit(value);
  const uint64_t sign = negative ? uint64_t{1} << (bits - 1) : 0;
  const uint64_t infinity = specials == Specials::ieee ? largest_encoding() + 1 : nan_encoding();
  if (std::isinf(value)) return sign | infinity;

  // Count the value in units of its last place. A carry out of the mantissa raises the exponent.
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const double units = round_to_integral(value * power_of_two(mantissa_bits - exponent), rounding);
  const uint64_t magnitude = (static_cast<uint64_t>(exponent + bias - 1) << mantissa_bits) +
                             static_cast<uint64_t>(std::fabs(units));
  if (magnitude > largest_encoding()) {
    return sign | (shrinks_magnitude(rounding, negative) ? largest_encoding() : infinity);
  }
  if (magnitude == 0 && specials == Specials::nan_is_minus_zero) return 0;
  return sign | magnitude;
}

double FloatFormat::largest() const { return decode(largest_encoding()); }

double FloatFormat::smallest_normal() const { return power_of_two(1 - bias); }

double FloatFormat::saturate(double value) const {
  return std::clamp(value, -largest(), largest());
}

double FloatFormat::flush(double value) const {
  return std::fabs(value) < smallest_normal() ? std::copysign(0.0, value) : value;
}

double round_to_integral(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::nearest_even: return std::nearbyint(value);
    case Rounding::nearest_away: return std::round(value);
    case Rounding::toward_zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
  }
  return value;
}

uint64_t float_to_integer(double value, int bits, bool is_signed) {
  if (std::isnan(value)) return 0;
  const int value_bits = is_signed ? bits - 1 : bits;
  const double limit = power_of_two(value_bits);
  if (value >= limit) return low_bits(value_bits);
  if (!is_signed) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return static_cast<int64_t>(std::max(value, -limit)) & low_bits(bits);
}

uint64_t integer_to_float(uint64_t value, bool is_signed, const FloatFormat& format,
                          Rounding rounding) {
  const bool negative = is_signed && static_cast<int64_t>(value) < 0;
  const uint64_t magnitude = negative ? -value : value;
  const int precision = kDouble.mantissa_bits + 1;
  const int dropped = std::max(static_cast<int>(std::bit_width(magnitude)) - precision, 0);
  uint64_t kept = magnitude >> dropped;
  if ((magnitude & low_bits(dropped)) != 0) {
    if (format.bits < 64) {
      kept |= 1;  // A sticky bit, so that the second rounding sees that the value is inexact.
    } else if (rounding == Rounding::nearest_even) {
      kept = static_cast<uint64_t>(static_cast<double>(magnitude) * power_of_two(-dropped));
    } else if (!shrinks_magnitude(rounding, negative)) {
      ++kept;
    }
  }
  const double result = static_cast<double>(kept) * power_of_two(dropped);
  return format.round(negative ? -result : result, rounding);
}

}  // namespace kiln::sim
