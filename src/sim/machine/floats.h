// The floating-point formats of both vendors, converted to and from double, which holds them all.
//
// APFloat does the same, but every lane of every instruction comes through here and it is ten times
// too slow for that. The tests hold these conversions to APFloat's.
#pragma once

#include <bit>
#include <cstdint>

namespace kiln::sim {

enum class Rounding : uint8_t { nearest_even, nearest_away, toward_zero, down, up };

// How a format spells what is not a finite number.
enum class Specials : uint8_t {
  ieee,               // the top exponent holds infinities and NaNs
  nan_is_all_ones,    // no infinity (OCP's E4M3)
  nan_is_minus_zero,  // no infinity and one zero (AMD's FNUZ formats)
  none,               // every encoding is a number (OCP's formats of 4 and 6 bits)
};

struct FloatFormat {
  int bits;
  int mantissa_bits;
  int bias;
  Specials specials = Specials::ieee;

  double decode(uint64_t encoded) const {
    if (bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(encoded));
    return bits == 64 ? std::bit_cast<double>(encoded) : decode_narrow(encoded);
  }
  // Rounds to nearest even. What is too large becomes infinite, or NaN without an infinity.
  uint64_t encode(double value) const {
    if (bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
    return round(value, Rounding::nearest_even);
  }
  uint64_t round(double value, Rounding rounding) const;

  double largest() const;
  double smallest_normal() const;
  // Replace what is too large by the largest finite value, and a subnormal by zero.
  double saturate(double value) const;
  double flush(double value) const;

 private:
  double decode_narrow(uint64_t encoded) const;
  uint64_t largest_encoding() const;
  uint64_t nan_encoding() const;
};

inline constexpr FloatFormat kDouble{.bits = 64, .mantissa_bits = 52, .bias = 1023};
inline constexpr FloatFormat kFloat{.bits = 32, .mantissa_bits = 23, .bias = 127};
inline constexpr FloatFormat kTensorFloat{.bits = 19, .mantissa_bits = 10, .bias = 127};
inline constexpr FloatFormat kHalf{.bits = 16, .mantissa_bits = 10, .bias = 15};
inline constexpr FloatFormat kBfloat{.bits = 16, .mantissa_bits = 7, .bias = 127};
inline constexpr FloatFormat kE5m2{.bits = 8, .mantissa_bits = 2, .bias = 15};
inline constexpr FloatFormat kE4m3{
    .bits = 8, .mantissa_bits = 3, .bias = 7, .specials = Specials::nan_is_all_ones};
inline constexpr FloatFormat kE5m2Fnuz{
    .bits = 8, .mantissa_bits = 2, .bias = 16, .specials = Specials::nan_is_minus_zero};
inline constexpr FloatFormat kE4m3Fnuz{
    .bits = 8, .mantissa_bits = 3, .bias = 8, .specials = Specials::nan_is_minus_zero};
inline constexpr FloatFormat kE3m2{
    .bits = 6, .mantissa_bits = 2, .bias = 3, .specials = Specials::none};
inline constexpr FloatFormat kE2m3{
    .bits = 6, .mantissa_bits = 3, .bias = 1, .specials = Specials::none};
inline constexpr FloatFormat kE2m1{
    .bits = 4, .mantissa_bits = 1, .bias = 1, .specials = Specials::none};

double round_to_integral(double value, Rounding rounding);
// Drops the fraction and clamps to the integer's range. NaN becomes zero.
uint64_t float_to_integer(double value, int bits, bool is_signed);
// Rounds once. A signed `value` is sign-extended to 64 bits.
uint64_t integer_to_float(uint64_t value, bool is_signed, const FloatFormat& format,
                          Rounding rounding);

}  // namespace kiln::sim
