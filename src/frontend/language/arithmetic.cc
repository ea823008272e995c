// Traces elementwise operations.
#include <kiln/lang/arithmetic.h>

#include <algorithm>
#include <functional>

#include "frontend/literals.h"
#include "frontend/operands.h"
#include "ir/core/scalar.h"

namespace kiln::lang {
namespace {

using namespace frontend;
using ir::OpKind;
using ir::Value;

Tile binary(const char* name, OpKind kind, const Operand& x, const Operand& y) {
  return traced(name, line_of(y), [&](Trace& trace) {
    const bool divides = kind == OpKind::div || kind == OpKind::rem;
    return apply_as(trace, promote(trace, x, y, Division{divides}), kind, {x, y});
  });
}

Tile unary(const char* name, OpKind kind, const Operand& x) {
  return traced(name, line_of(x),
                [&](Trace& trace) { return apply(trace, kind, {value_of(trace, x)}); });
}

Tile math(ir::MathFunction function, const Operand& x) {
  return frontend::math(ir::spelling(function), function, x);
}

Tile move_pointer(const char* name, const Operand& pointer, const Operand& count, bool backwards) {
  return traced(name, line_of(count), [&](Trace& trace) {
    ir::Values values = {value_of(trace, pointer), value_of(trace, count)};
    if (backwards && values[1]->type.is_integer()) {
      // Only a narrower type's negation fits for certain, but an int32 offset is the common case.
      const DType dtype = values[1]->type.dtype() == int32 ? int32 : int64;
      values[1] = trace.builder().value(OpKind::neg, {trace.builder().cast(values[1], dtype)});
    }
    broadcast_together(trace, values);
    return trace.builder().value(OpKind::offset, values);
  });
}

Value* address_of(Trace& trace, const Operand& pointer) {
  Value* value = value_of(trace, pointer);
  return trace.builder().value(OpKind::bitcast, {value}, value->type.with_dtype(uint64));
}

Tile compare(const char* name, ir::Predicate predicate, const Operand& x, const Operand& y) {
  return traced(name, line_of(y), [&](Trace& trace) {
    const ir::CompareAttr attribute{predicate};
    if (is_pointer(x) && is_pointer(y)) {
      return apply(trace, OpKind::compare, {address_of(trace, x), address_of(trace, y)}, attribute);
    }
    if (is_literal(y) && !is_pointer(x)) {
      return compare_with_literal(trace, predicate, value_of(trace, x), y);
    }
    if (is_literal(x) && !is_pointer(y)) {
      return compare_with_literal(trace, ir::mirrored(predicate), value_of(trace, y), x);
    }
    return apply_as(trace, promote(trace, x, y), OpKind::compare, {x, y}, attribute);
  });
}

Tile extreme(const char* name, OpKind kind, const Operand& x, const Operand& y,
             MinMaxOptions options) {
  return traced(name, line_of(x), [&](Trace& trace) {
    const ir::MinMaxAttr attribute{options.propagate_nan == PropagateNan::all};
    const DType dtype = promote(trace, x, y);
    // A bound beyond the dtype's range does nothing. Any other may be the result, so it must fit.
    for (const Operand* operand : {&x, &y}) {
      if (!is_literal(*operand)) continue;
      const long double bound = exact_value(*operand);
      const bool may_win = kind == OpKind::max ? bound > 0 : bound < 0;
      if (may_win) literal_as(trace, *operand, dtype);
    }
    return apply_as(trace, dtype, kind, {x, y}, attribute);
  });
}

// Unsigned arithmetic gives the same bits, and is how a kernel says that it means to wrap.
template <class Operation>
Tile maybe_wrapping(const char* name, const Operand& x, const Operand& y, OverflowOptions options,
                    Operation operation) {
  const Call call(name, line_of(x));
  if (options.sanitize_overflow || is_pointer(x) || is_pointer(y)) return operation(x, y);
  if (Tile plain = operation(x, y); plain.dtype() != int32) return plain;
  const auto [left, right] = promoted(x, y);
  return operation(left.to(uint32), right.to(uint32)).to(int32);
}

// If the nearest number is too large, the answer is the one before it: its bits less one.
Tile narrow_towards_zero(const Tile& input, DType dtype) {
  const bool narrows = input.type().is_floating() && ir::is_float(dtype) &&
                       ir::bit_width(dtype) < ir::bit_width(input.dtype());
  if (!require(narrows, "fp_downcast_rounding is for narrowing a float, not for ",
               input.type().name(), " to ", ir::name_of(dtype))) {
    return poison();
  }
  const Tile nearest = input.to(dtype);
  const DType wide = input.dtype() == float64 ? float64 : float32;
  const Tile bits = bitcast(nearest, ir::integer_dtype(ir::bit_width(dtype), false));
  Tile before = bits - 1;
  if (ir::info(dtype).specials == ir::Specials::nan_for_minus_zero) {
    before = where(before == ir::nan_bits(dtype), 0, before);
  }
  return bitcast(where(abs(nearest.to(wide)) > abs(input.to(wide)), before, bits), dtype);
}

Value* reinterpret(Trace& trace, Value* value, const Type& type) {
  const ir::Element to{type.dtype, type.is_pointer, type.is_const};
  if (value->type.is_pointer() && !to.is_pointer && to.dtype != int64 && to.dtype != uint64) {
    return trace.fail("a pointer converts only to a pointer, int64 or uint64");
  }
  if (to.is_pointer && value->type.is_number() &&
      (value->type.is_float() || value->type.element().bytes() != 8)) {
    return trace.fail("only a pointer, int64 or uint64 converts to a pointer, not ",
                      value->type.text());
  }
  return trace.builder().value(OpKind::bitcast, {value}, value->type.with_element(to));
}

}  // namespace

Tile operator+(const Operand& x, const Operand& y) {
  if (is_pointer(x)) return move_pointer("+", x, y, false);
  if (is_pointer(y)) return move_pointer("+", y, x, false);
  return binary("+", OpKind::add, x, y);
}

Tile operator-(const Operand& x, const Operand& y) {
  return is_pointer(x) ? move_pointer("-", x, y, true) : binary("-", OpKind::sub, x, y);
}

Tile operator>>(const Operand& x, const Operand& y) {
  return traced(">>", line_of(y), [&](Trace& trace) {
    DType dtype = promote(trace, x, y);
    if (detail::TraceAccess::kind(x) == detail::TraceAccess::Kind::tile && ir::is_integer(dtype)) {
      const bool is_signed = ir::is_signed(value_of(trace, x)->type.dtype());
      dtype = ir::integer_dtype(ir::bit_width(dtype), is_signed);
    }
    return apply_as(trace, dtype, OpKind::shr, {x, y});
  });
}

Tile operator*(const Operand& x, const Operand& y) { return binary("*", OpKind::mul, x, y); }
Tile operator/(const Operand& x, const Operand& y) { return binary("/", OpKind::div, x, y); }
Tile operator%(const Operand& x, const Operand& y) { return binary("%", OpKind::rem, x, y); }
Tile operator&(const Operand& x, const Operand& y) { return binary("&", OpKind::bit_and, x, y); }
Tile operator|(const Operand& x, const Operand& y) { return binary("|", OpKind::bit_or, x, y); }
Tile operator^(const Operand& x, const Operand& y) { return binary("^", OpKind::bit_xor, x, y); }
Tile operator<<(const Operand& x, const Operand& y) { return binary("<<", OpKind::shl, x, y); }

using enum ir::Predicate;
Tile operator==(const Operand& x, const Operand& y) { return compare("==", eq, x, y); }
Tile operator!=(const Operand& x, const Operand& y) { return compare("!=", ne, x, y); }
Tile operator<(const Operand& x, const Operand& y) { return compare("<", lt, x, y); }
Tile operator<=(const Operand& x, const Operand& y) { return compare("<=", le, x, y); }
Tile operator>(const Operand& x, const Operand& y) { return compare(">", gt, x, y); }
Tile operator>=(const Operand& x, const Operand& y) { return compare(">=", ge, x, y); }

Tile operator-(const Operand& x) { return unary("-", OpKind::neg, x); }

Tile operator~(const Operand& x) {
  return traced("~", line_of(x), [&](Trace& trace) {
    Value* value = value_of(trace, x);
    if (!value->type.is_integer()) return trace.fail("it takes integers, not ", value->type.text());
    return apply(trace, OpKind::bit_xor, {value, trace.builder().integer(value->type, -1)});
  });
}

Tile operator!(const Operand& x) {
  const Call call("!", line_of(x));
  return ~cast(x, int1);
}

Tile& operator+=(Tile& x, const Operand& y) { return x = x + y; }
Tile& operator-=(Tile& x, const Operand& y) { return x = x - y; }
Tile& operator*=(Tile& x, const Operand& y) { return x = x * y; }
Tile& operator/=(Tile& x, const Operand& y) { return x = x / y; }
Tile& operator%=(Tile& x, const Operand& y) { return x = x % y; }
Tile& operator&=(Tile& x, const Operand& y) { return x = x & y; }
Tile& operator|=(Tile& x, const Operand& y) { return x = x | y; }
Tile& operator^=(Tile& x, const Operand& y) { return x = x ^ y; }
Tile& operator<<=(Tile& x, const Operand& y) { return x = x << y; }
Tile& operator>>=(Tile& x, const Operand& y) { return x = x >> y; }

Tile add(const Operand& x, const Operand& y, OverflowOptions options) {
  return maybe_wrapping("add", x, y, options, std::plus<>());
}

Tile sub(const Operand& x, const Operand& y, OverflowOptions options) {
  return maybe_wrapping("sub", x, y, options, std::minus<>());
}

Tile mul(const Operand& x, const Operand& y, OverflowOptions options) {
  return maybe_wrapping("mul", x, y, options, std::multiplies<>());
}

Tile umulhi(const Operand& x, const Operand& y) {
  const Call call("umulhi", line_of(x));
  const auto [left, right] = promoted(x, y);
  const Type type = left.type();
  if (!require(type.is_int() && type.bit_width() >= 32, "it takes 32-bit or 64-bit integers, not ",
               type.name())) {
    return poison();
  }
  const auto low = [](const Tile& tile) { return tile.to(uint32).to(uint64); };
  if (type.bit_width() == 32) return (low(left) * low(right) >> 32).to(type.dtype);
  // Long multiplication, in digits of 32 bits.
  const auto high = [](const Tile& tile) { return tile.to(uint64) >> 32; };
  const Tile first = high(left) * low(right) + high(low(left) * low(right));
  const Tile second = low(left) * high(right) + low(first);
  return (high(left) * high(right) + high(first) + high(second)).to(type.dtype);
}

Tile logical_and(const Operand& x, const Operand& y) {
  const Call call("logical_and", line_of(x));
  return cast(x, int1) & cast(y, int1);
}

Tile logical_or(const Operand& x, const Operand& y) {
  const Call call("logical_or", line_of(x));
  return cast(x, int1) | cast(y, int1);
}

Tile cast(const Operand& input, const Type& type, CastOptions options) {
  return traced("cast", line_of(input), [&](Trace& trace) {
    if (type.is_descriptor) return trace.fail("nothing converts to a descriptor");
    if (options.bitcast || type.is_pointer || is_pointer(input)) {
      return reinterpret(trace, value_of(trace, input), type);
    }
    if (options.fp_downcast_rounding == Rounding::rtz) {
      return value_of(trace, narrow_towards_zero(Tile(input), type.dtype));
    }
    return is_literal(input) ? cast_literal(trace, input, type.dtype)
                             : value_as(trace, input, type.dtype);
  });
}

Tile where(const Operand& condition, const Operand& x, const Operand& y) {
  return traced("where", line_of(condition), [&](Trace& trace) {
    ir::Values values = {truth_of(trace, condition)};
    if (is_pointer(x) && is_pointer(y)) {
      // The result may be written through only if both may.
      ir::Element element = value_of(trace, x)->type.element();
      element.is_const |= value_of(trace, y)->type.element().is_const;
      for (Value* arm : {value_of(trace, x), value_of(trace, y)}) {
        const bool adds_const =
            arm->type.dtype() == element.dtype && arm->type.element() != element;
        const ir::Type type = arm->type.with_element(element);
        values.push_back(adds_const ? trace.builder().value(OpKind::bitcast, {arm}, type) : arm);
      }
    } else {
      const DType dtype = promote(trace, x, y);
      values.insert(values.end(), {value_as(trace, x, dtype), value_as(trace, y, dtype)});
    }
    broadcast_together(trace, values);
    return trace.builder().value(OpKind::select, values);
  });
}

Tile maximum(const Operand& x, const Operand& y, MinMaxOptions options) {
  return extreme("maximum", OpKind::max, x, y, options);
}

Tile minimum(const Operand& x, const Operand& y, MinMaxOptions options) {
  return extreme("minimum", OpKind::min, x, y, options);
}

Tile clamp(const Operand& x, const Operand& min, const Operand& max, MinMaxOptions options) {
  const Call call("clamp", line_of(x));
  return minimum(maximum(x, min, options), max, options);
}

Tile abs(const Operand& x) { return unary("abs", OpKind::abs, x); }

Tile fma(const Operand& x, const Operand& y, const Operand& z) {
  return traced("fma", line_of(x), [&](Trace& trace) {
    const ir::Type product = ir::Type::tile(promote(trace, x, y));
    const DType dtype = promote(trace, trace.tile(trace.builder().constant(product, 0)), z);
    return apply_as(trace, dtype, OpKind::fma, {x, y, z});
  });
}

Tile cdiv(const Operand& x, const Operand& divisor) {
  const Call call("cdiv", line_of(x));
  // This refuses what `/` does, and is then dropped.
  const Tile quotient = x / divisor;
  if (!quotient.type().is_int()) return (x + divisor - 1) / divisor;
  // For a positive x it is (x - 1) / divisor + 1. A launch can evaluate `clamp`, and not `where`.
  const Tile dividend = cast(x, quotient.dtype());
  const Tile is_positive = clamp(dividend, 0, 1);
  return (dividend + ((1 - is_positive) * divisor - 1)) / divisor + is_positive;
}

Tile exp(const Operand& x) { return math(ir::MathFunction::exp, x); }
Tile exp2(const Operand& x) { return math(ir::MathFunction::exp2, x); }
Tile log(const Operand& x) { return math(ir::MathFunction::log, x); }
Tile log2(const Operand& x) { return math(ir::MathFunction::log2, x); }
Tile sqrt(const Operand& x) { return math(ir::MathFunction::sqrt, x); }
Tile rsqrt(const Operand& x) { return math(ir::MathFunction::rsqrt, x); }
Tile floor(const Operand& x) { return math(ir::MathFunction::floor, x); }
Tile ceil(const Operand& x) { return math(ir::MathFunction::ceil, x); }
Tile sin(const Operand& x) { return math(ir::MathFunction::sin, x); }
Tile cos(const Operand& x) { return math(ir::MathFunction::cos, x); }
Tile erf(const Operand& x) { return math(ir::MathFunction::erf, x); }

Tile sigmoid(const Operand& x) {
  const Call call("sigmoid", line_of(x));
  const Tile input(x);
  const bool is_narrow = ir::is_float(input.dtype()) && ir::bit_width(input.dtype()) < 32;
  const Tile wide = is_narrow ? input.to(float32) : input;
  return (1 / (1 + exp(-wide))).to(input.dtype());
}

Tile sqrt_rn(const Operand& x) { return math(ir::MathFunction::sqrt_rn, x); }

Tile div_rn(const Operand& x, const Operand& y) {
  return frontend::math("div_rn", ir::MathFunction::div_rn, x, y);
}

Tile fdiv(const Operand& x, const Operand& y, DivideOptions options) {
  const Call call("fdiv", line_of(x));
  Trace* trace = Trace::current();
  if (!trace) return {};
  const DType dtype = promote(*trace, x, y);
  require(ir::is_float(dtype), "it takes floats, not ", Type(dtype).name());
  return (options.ieee_rounding ? div_rn(x, y) : x / y).to(dtype);
}

}  // namespace kiln::lang
