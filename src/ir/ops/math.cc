// Expands the table of math functions, and defines those that the host's library lacks.
#include "ir/ops/math.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace kiln::ir {
namespace {

// The argument is reduced exactly first, so that whole numbers give zero.
double sin_pi(double x) {
  const double turn = std::remainder(x, 2.0);
  const double folded = std::abs(turn) > 0.5 ? std::copysign(1, turn) - turn : turn;
  return std::sin(std::numbers::pi * folded);
}

// exp(x^2) erfc(x). Before the factors leave the range of a double, the asymptotic series is exact.
double scaled_erfc(double x) {
  constexpr double kAsymptoticFrom = 25;
  constexpr int kTerms = 10;
  if (!(x >= kAsymptoticFrom)) {
    const long double wide = x;
    return static_cast<double>(std::exp(wide * wide) * std::erfc(wide));
  }
  double term = 1;
  double sum = 1;
  for (int index = 1; index < kTerms; ++index) sum += term *= (0.5 - index) / (x * x);
  return sum * std::numbers::inv_sqrtpi / x;
}

// The least double from zero up that is past the root. Such doubles are ordered as their bits are.
template <class IsPast>
double bisect(IsPast is_past) {
  uint64_t low = 0;
  auto high = std::bit_cast<uint64_t>(HUGE_VAL);
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    if (is_past(std::bit_cast<double>(middle))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return std::bit_cast<double>(low);
}

// Near 1, erf and erfc are each too flat to invert, but the other one is not.
double inverse_erf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
  const auto is_past = [&](double x) {
    return size < 0.5 ? std::erf(x) >= size : std::erfc(x) <= 1 - size;
  };
  return std::copysign(bisect(is_past), y);
}

double inverse_erfc(double y) {
  if (y > 0 && y < 0.5) return bisect([&](double x) { return std::erfc(x) <= y; });
  return y < 0 ? NAN : inverse_erf(1 - y);
}

// std::lgamma writes a global variable.
double log_gamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

// The power series, whose terms all have one sign.
double bessel_i(int order, double x) {
  double term = order == 0 ? 1 : x / 2;
  double sum = term;
  for (int index = 1; std::abs(term) > std::abs(sum) * 0x1p-60; ++index) {
    sum += term *= x * x / (4.0 * index * (index + order));
  }
  return sum;
}

#define KILN_MATH_INFO(name, library_name, operands, value) \
  {#library_name, operands, [](double x, [[maybe_unused]] double y) { return value; }},
constexpr MathInfo kFunctions[] = {KILN_MATH_FUNCTIONS(KILN_MATH_INFO)};
#undef KILN_MATH_INFO

}  // namespace

const MathInfo& info(MathFunction function) { return kFunctions[static_cast<size_t>(function)]; }

}  // namespace kiln::ir
