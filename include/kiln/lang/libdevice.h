// The C math library and integer intrinsics, under CUDA's names, on every device.
//
// The float functions compute in float32 or float64, and round back to a narrower dtype. Most come
// from the vendor's library: libdevice or ocml.
#pragma once

#include <kiln/lang/arithmetic.h>

// The functions that take one float, and those that take two.
// clang-format off
#define KILN_LIBDEVICE_UNARY(F) \
  F(exp10) F(expm1) F(log10) F(log1p) F(logb) F(cbrt) F(rcbrt) F(trunc) F(rint) \
  F(tan) F(sinpi) F(cospi) F(asin) F(acos) F(atan) F(sinh) F(cosh) F(tanh) F(asinh) F(acosh) \
  F(atanh) F(erfc) F(erfcx) F(erfinv) F(erfcinv) F(normcdf) F(normcdfinv) F(lgamma) F(tgamma) \
  F(j0) F(j1) F(y0) F(y1) F(cyl_bessel_i0) F(cyl_bessel_i1)
#define KILN_LIBDEVICE_BINARY(F) F(pow) F(atan2) F(hypot) F(rhypot) F(remainder)
// clang-format on

namespace kiln::libdevice {

using lang::Operand;
using lang::Tile;

using lang::abs, lang::fma, lang::floor, lang::ceil, lang::log, lang::log2, lang::rsqrt, lang::sin,
    lang::cos, lang::erf, lang::sqrt_rn, lang::div_rn;

#define KILN_DECLARE_UNARY(name) KILN_API Tile name(const Operand& x);
#define KILN_DECLARE_BINARY(name) KILN_API Tile name(const Operand& x, const Operand& y);
KILN_LIBDEVICE_UNARY(KILN_DECLARE_UNARY)
KILN_LIBDEVICE_BINARY(KILN_DECLARE_BINARY)
#undef KILN_DECLARE_UNARY
#undef KILN_DECLARE_BINARY

// More accurate than their namesakes in kiln::lang.
KILN_API Tile exp(const Operand& x);
KILN_API Tile exp2(const Operand& x);
KILN_API Tile sqrt(const Operand& x);

KILN_API Tile round(const Operand& x);
KILN_API Tile nearbyint(const Operand& x);
KILN_API Tile llrint(const Operand& x);
KILN_API Tile llround(const Operand& x);
KILN_API Tile ilogb(const Operand& x);
KILN_API Tile saturatef(const Operand& x);
KILN_API Tile fmod(const Operand& x, const Operand& y);
KILN_API Tile fdim(const Operand& x, const Operand& y);
KILN_API Tile copysign(const Operand& x, const Operand& y);
KILN_API Tile nextafter(const Operand& x, const Operand& y);
KILN_API Tile ldexp(const Operand& x, const Operand& exponent);
KILN_API Tile scalbn(const Operand& x, const Operand& exponent);

// These give booleans.
KILN_API Tile isnan(const Operand& x);
KILN_API Tile isinf(const Operand& x);
KILN_API Tile isfinite(const Operand& x);
KILN_API Tile signbit(const Operand& x);

// By the chip's approximate instructions, where it has them.
KILN_API Tile fast_expf(const Operand& x);
KILN_API Tile fast_exp10f(const Operand& x);
KILN_API Tile fast_logf(const Operand& x);
KILN_API Tile fast_log2f(const Operand& x);
KILN_API Tile fast_log10f(const Operand& x);
KILN_API Tile fast_sinf(const Operand& x);
KILN_API Tile fast_cosf(const Operand& x);
KILN_API Tile fast_tanf(const Operand& x);
KILN_API Tile fast_tanhf(const Operand& x);
KILN_API Tile fast_powf(const Operand& x, const Operand& y);
KILN_API Tile fast_dividef(const Operand& x, const Operand& y);

// On integers. The counts are int32, and ffs counts from 1, with 0 for no set bit.
KILN_API Tile popc(const Operand& x);
KILN_API Tile clz(const Operand& x);
KILN_API Tile ffs(const Operand& x);
KILN_API Tile brev(const Operand& x);
// The high half of the product, which is signed if the operands are.
KILN_API Tile mulhi(const Operand& x, const Operand& y);

}  // namespace kiln::libdevice
