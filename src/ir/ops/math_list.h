// The functions of the `math` op. Each row gives a name, the name in the vendors' math libraries,
// the operand count, and the value for doubles x and y, which math.cc evaluates.
#pragma once

// clang-format off
#define KILN_MATH_FUNCTIONS(FUNCTION) \
  /* In fp32 these use the chip's approximate instruction, if it has one. */ \
  FUNCTION(exp,           exp,           1, std::exp(x)) \
  FUNCTION(exp2,          exp2,          1, std::exp2(x)) \
  FUNCTION(log,           log,           1, std::log(x)) \
  FUNCTION(log2,          log2,          1, std::log2(x)) \
  FUNCTION(sqrt,          sqrt,          1, std::sqrt(x)) \
  FUNCTION(rsqrt,         rsqrt,         1, 1 / std::sqrt(x)) \
  FUNCTION(fast_log2,     log2,          1, std::log2(x)) \
  FUNCTION(fast_sin,      sin,           1, std::sin(x)) \
  FUNCTION(fast_cos,      cos,           1, std::cos(x)) \
  FUNCTION(fast_tanh,     tanh,          1, std::tanh(x)) \
  /* These are exact or correctly rounded, and need no library. */ \
  FUNCTION(floor,         floor,         1, std::floor(x)) \
  FUNCTION(ceil,          ceil,          1, std::ceil(x)) \
  FUNCTION(trunc,         trunc,         1, std::trunc(x)) \
  FUNCTION(rint,          rint,          1, std::nearbyint(x)) \
  FUNCTION(sqrt_rn,       sqrt,          1, std::sqrt(x)) \
  FUNCTION(div_rn,        div,           2, x / y) \
  /* Unlike the `add` and `mul` ops, these never fuse with a neighbour. */ \
  FUNCTION(add_rn,        add,           2, x + y) \
  FUNCTION(mul_rn,        mul,           2, x * y) \
  /* The rest come from the library. */ \
  FUNCTION(accurate_exp,  exp,           1, std::exp(x)) \
  FUNCTION(accurate_exp2, exp2,          1, std::exp2(x)) \
  FUNCTION(exp10,         exp10,         1, std::pow(10.0, x)) \
  FUNCTION(expm1,         expm1,         1, std::expm1(x)) \
  FUNCTION(log10,         log10,         1, std::log10(x)) \
  FUNCTION(log1p,         log1p,         1, std::log1p(x)) \
  FUNCTION(logb,          logb,          1, std::logb(x)) \
  FUNCTION(pow,           pow,           2, std::pow(x, y)) \
  FUNCTION(cbrt,          cbrt,          1, std::cbrt(x)) \
  FUNCTION(rcbrt,         rcbrt,         1, 1 / std::cbrt(x)) \
  FUNCTION(hypot,         hypot,         2, std::hypot(x, y)) \
  FUNCTION(rhypot,        rhypot,        2, 1 / std::hypot(x, y)) \
  FUNCTION(remainder,     remainder,     2, std::remainder(x, y)) \
  FUNCTION(sin,           sin,           1, std::sin(x)) \
  FUNCTION(cos,           cos,           1, std::cos(x)) \
  FUNCTION(tan,           tan,           1, std::tan(x)) \
  FUNCTION(sinpi,         sinpi,         1, sin_pi(x)) \
  FUNCTION(cospi,         cospi,         1, sin_pi(0.5 - std::abs(std::remainder(x, 2.0)))) \
  FUNCTION(asin,          asin,          1, std::asin(x)) \
  FUNCTION(acos,          acos,          1, std::acos(x)) \
  FUNCTION(atan,          atan,          1, std::atan(x)) \
  FUNCTION(atan2,         atan2,         2, std::atan2(x, y)) \
  FUNCTION(sinh,          sinh,          1, std::sinh(x)) \
  FUNCTION(cosh,          cosh,          1, std::cosh(x)) \
  FUNCTION(tanh,          tanh,          1, std::tanh(x)) \
  FUNCTION(asinh,         asinh,         1, std::asinh(x)) \
  FUNCTION(acosh,         acosh,         1, std::acosh(x)) \
  FUNCTION(atanh,         atanh,         1, std::atanh(x)) \
  FUNCTION(erf,           erf,           1, std::erf(x)) \
  FUNCTION(erfc,          erfc,          1, std::erfc(x)) \
  FUNCTION(erfcx,         erfcx,         1, scaled_erfc(x)) \
  FUNCTION(erfinv,        erfinv,        1, inverse_erf(x)) \
  FUNCTION(erfcinv,       erfcinv,       1, inverse_erfc(x)) \
  FUNCTION(normcdf,       normcdf,       1, std::erfc(-x / std::numbers::sqrt2) / 2) \
  FUNCTION(normcdfinv,    normcdfinv,    1, -std::numbers::sqrt2 * inverse_erfc(2 * x)) \
  FUNCTION(lgamma,        lgamma,        1, log_gamma(x)) \
  FUNCTION(tgamma,        tgamma,        1, std::tgamma(x)) \
  FUNCTION(j0,            j0,            1, ::j0(x)) \
  FUNCTION(j1,            j1,            1, ::j1(x)) \
  FUNCTION(y0,            y0,            1, ::y0(x)) \
  FUNCTION(y1,            y1,            1, ::y1(x)) \
  FUNCTION(cyl_bessel_i0, cyl_bessel_i0, 1, bessel_i(0, x)) \
  FUNCTION(cyl_bessel_i1, cyl_bessel_i1, 1, bessel_i(1, x))
// clang-format on
