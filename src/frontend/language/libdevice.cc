// The math library's front: most functions are one `math` op, and the exact ones are made of
// others.
#include <kiln/lang/libdevice.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "frontend/language/unfused.h"
#include "frontend/operands.h"

namespace kiln::libdevice {
namespace {

using namespace frontend;
using enum DType;
using ir::MathFunction;
using lang::where;

// A float operand in a dtype that every chip computes in.
Tile widened(const Operand& operand) {
  const Tile x(operand);
  require(x.type().is_floating(), "it takes floats, not ", x.type().name(),
          ": convert with .to(tl::float32)");
  return x.to(x.dtype() == float64 ? float64 : float32);
}

// Traces `function` on the widened operand, and rounds back.
template <class Function>
Tile in_wide_float(const char* name, const Operand& x, Function function) {
  const Call call(name, line_of(x));
  return function(widened(x)).to(Tile(x).dtype());
}

Tile signed_bits(const Tile& x) {
  return bitcast(x, ir::integer_dtype(x.type().bit_width(), true));
}

Tile on_bits(const char* name, ir::OpKind kind, const Operand& x) {
  return traced(name, line_of(x),
                [&](Trace& trace) { return trace.builder().value(kind, {value_of(trace, x)}); });
}

}  // namespace

#define KILN_DEFINE_UNARY(name) \
  Tile name(const Operand& x) { return math(#name, MathFunction::name, x); }
#define KILN_DEFINE_BINARY(name) \
  Tile name(const Operand& x, const Operand& y) { return math(#name, MathFunction::name, x, y); }
KILN_LIBDEVICE_UNARY(KILN_DEFINE_UNARY)
KILN_LIBDEVICE_BINARY(KILN_DEFINE_BINARY)
#undef KILN_DEFINE_UNARY
#undef KILN_DEFINE_BINARY

Tile exp(const Operand& x) { return math("exp", MathFunction::accurate_exp, x); }
Tile exp2(const Operand& x) { return math("exp2", MathFunction::accurate_exp2, x); }
Tile sqrt(const Operand& x) { return math("sqrt", MathFunction::sqrt_rn, x); }
Tile nearbyint(const Operand& x) { return math("nearbyint", MathFunction::rint, x); }

// A whole half would carry the float just below 0.5 up to 1. One place less still carries each tie,
// since the sum is rounded.
Tile round(const Operand& x) {
  return in_wide_float("round", x, [](const Tile& wide) {
    const double nearly_half = 0.5 - std::ldexp(0.25, -ir::info(wide.dtype()).mantissa_bits);
    return trunc(add_rn(wide, copysign(nearly_half, wide)));
  });
}

Tile llrint(const Operand& x) {
  const Call call("llrint", line_of(x));
  return rint(widened(x)).to(int64);
}

Tile llround(const Operand& x) {
  const Call call("llround", line_of(x));
  return round(widened(x)).to(int64);
}

Tile ilogb(const Operand& x) {
  const Call call("ilogb", line_of(x));
  const Tile exponent = logb(widened(x));
  return where(isfinite(exponent), exponent.to(int32), where(exponent > 0, INT32_MAX, INT32_MIN));
}

Tile saturatef(const Operand& x) {
  return in_wide_float("saturatef", x, [](const Tile& wide) { return lang::clamp(wide, 0, 1); });
}

Tile fmod(const Operand& x, const Operand& y) {
  const Call call("fmod", line_of(x));
  const auto [left, right] = promoted(x, y);
  return (widened(left) % widened(right)).to(left.dtype());
}

Tile fdim(const Operand& x, const Operand& y) {
  const Call call("fdim", line_of(x));
  const auto [left, right] = promoted(x, y);
  return where(left <= right, 0, add_rn(widened(left), -widened(right))).to(left.dtype());
}

Tile copysign(const Operand& x, const Operand& y) {
  const Call call("copysign", line_of(x));
  const auto [size, sign] = promoted(x, y);
  return where(signbit(sign), -abs(size), abs(size));
}

Tile nextafter(const Operand& x, const Operand& y) {
  const Call call("nextafter", line_of(x));
  const auto [from, to] = promoted(x, y);
  require(from.type().is_floating() && from.type().bit_width() >= 16,
          "it takes floats of 16 bits or more, not ", from.type().name());
  // Floats of one sign are ordered as their bits are, and zero sets out with the sign of its goal.
  const Tile bits = signed_bits(where(from == 0, copysign(from, to), from));
  const Tile grows = (from == 0) | ((from < to) == (from > 0));
  const Tile next = bitcast(where(grows, bits + 1, bits - 1), from.dtype());
  return where(isnan(from) | isnan(to), from + to, where(from == to, to, next));
}

// Three steps reach from the least subnormal to overflow. Going down, each stops short of the
// subnormals, so that only the last one rounds.
Tile ldexp(const Operand& x, const Operand& exponent) {
  return in_wide_float("ldexp", x, [&](Tile result) {
    const ir::DTypeInfo& format = ir::info(result.dtype());
    const DType integer = ir::integer_dtype(format.bits, true);
    const auto power_of_two = [&](const Tile& power) {
      return bitcast((power + format.bias).to(integer) << format.mantissa_bits, format.dtype);
    };
    require(Tile(exponent).type().is_int_signed(), "the exponent must be a signed integer");
    Tile rest =
        lang::clamp(lang::cast(exponent, int64), -3 * format.bias, 3 * format.bias).to(int32);
    const int lowest = 1 - format.bias;
    for (int step = 0; step < 2; ++step) {
      const Tile part = where(rest > format.bias, format.bias,
                              where(rest < lowest, lowest + format.mantissa_bits + 1, 0));
      result = result * power_of_two(part);
      rest = rest - part;
    }
    return mul_rn(result, power_of_two(lang::clamp(rest, lowest, format.bias)));
  });
}

Tile scalbn(const Operand& x, const Operand& exponent) {
  const Call call("scalbn", line_of(x));
  return ldexp(x, exponent);
}

Tile isnan(const Operand& x) {
  const Call call("isnan", line_of(x));
  const Tile wide = widened(x);
  return wide != wide;  // NOLINT(misc-redundant-expression)
}

Tile isinf(const Operand& x) {
  const Call call("isinf", line_of(x));
  return abs(widened(x)) == std::numeric_limits<float>::infinity();
}

Tile isfinite(const Operand& x) {
  const Call call("isfinite", line_of(x));
  return abs(widened(x)) < std::numeric_limits<float>::infinity();
}

Tile signbit(const Operand& x) {
  const Call call("signbit", line_of(x));
  const Tile value(x);
  require(value.type().is_floating(), "it takes floats, not ", value.type().name());
  return signed_bits(value) < 0;
}

Tile fast_expf(const Operand& x) { return math("fast_expf", MathFunction::exp, x); }
Tile fast_log2f(const Operand& x) { return math("fast_log2f", MathFunction::fast_log2, x); }
Tile fast_sinf(const Operand& x) { return math("fast_sinf", MathFunction::fast_sin, x); }
Tile fast_cosf(const Operand& x) { return math("fast_cosf", MathFunction::fast_cos, x); }
Tile fast_tanhf(const Operand& x) { return math("fast_tanhf", MathFunction::fast_tanh, x); }

Tile fast_exp10f(const Operand& x) {
  return in_wide_float("fast_exp10f", x, [](const Tile& wide) {
    return lang::exp2(wide * (std::numbers::ln10 / std::numbers::ln2));
  });
}

Tile fast_logf(const Operand& x) {
  return in_wide_float("fast_logf", x,
                       [](const Tile& wide) { return fast_log2f(wide) * std::numbers::ln2; });
}

Tile fast_log10f(const Operand& x) {
  return in_wide_float("fast_log10f", x, [](const Tile& wide) {
    return fast_log2f(wide) * (std::numbers::ln2 / std::numbers::ln10);
  });
}

Tile fast_tanf(const Operand& x) {
  return in_wide_float("fast_tanf", x,
                       [](const Tile& wide) { return fast_sinf(wide) / fast_cosf(wide); });
}

Tile fast_powf(const Operand& x, const Operand& y) {
  const Call call("fast_powf", line_of(x));
  const auto [base, power] = promoted(x, y);
  return lang::exp2(widened(power) * fast_log2f(widened(base))).to(base.dtype());
}

Tile fast_dividef(const Operand& x, const Operand& y) {
  const Call call("fast_dividef", line_of(x));
  return lang::fdiv(x, y);
}

Tile popc(const Operand& x) {
  const Call call("popc", line_of(x));
  return on_bits("popc", ir::OpKind::popcount, x).to(int32);
}

Tile clz(const Operand& x) {
  const Call call("clz", line_of(x));
  return on_bits("clz", ir::OpKind::leading_zeros, x).to(int32);
}

Tile ffs(const Operand& x) {
  const Call call("ffs", line_of(x));
  return Tile(x).type().bit_width() - clz(x & -x);
}

Tile brev(const Operand& x) { return on_bits("brev", ir::OpKind::reverse_bits, x); }

// A negative factor, read as unsigned, is too large by 2^bits, which adds the other to the high
// half.
Tile mulhi(const Operand& x, const Operand& y) {
  const Call call("mulhi", line_of(x));
  const auto [left, right] = promoted(x, y);
  return lang::umulhi(left, right) - where(left < 0, right, 0) - where(right < 0, left, 0);
}

}  // namespace kiln::libdevice
