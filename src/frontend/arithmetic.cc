// Traces elementwise operations and the matrix product.
#include <kiln/lang/arithmetic.h>

#include <algorithm>

#include "frontend/operands.h"

namespace kiln::lang {
namespace {

using namespace frontend;
using ir::OpKind;
using ir::Value;

// Applies an op to operands of one dtype. No chip computes on 8-bit floats: they go through
// float32.
Value* apply(Trace& trace, OpKind kind, ir::Values operands, const ir::Attribute& attribute = {}) {
  ir::Builder builder = trace.builder();
  const DType dtype = operands[0]->type.dtype();
  const bool widens =
      operands[0]->type.is_float() && ir::bit_width(dtype) < (kind == OpKind::math ? 32 : 16);
  if (widens) {
    for (Value*& operand : operands) operand = builder.cast(operand, float32);
  }
  broadcast_together(trace, operands);
  Value* result = builder.value(kind, operands, attribute);
  return widens && kind != OpKind::compare ? builder.cast(result, dtype) : result;
}

Value* apply_as(Trace& trace, DType dtype, OpKind kind, const Operand& x, const Operand& y,
                const ir::Attribute& attribute = {}) {
  return apply(trace, kind, {value_as(trace, x, dtype), value_as(trace, y, dtype)}, attribute);
}

Tile binary(const char* name, OpKind kind, const Operand& x, const Operand& y) {
  return traced(name, line_of(y), [&](Trace& trace) {
    const bool divides = kind == OpKind::div || kind == OpKind::rem;
    return apply_as(trace, promote(trace, x, y, Division{divides}), kind, x, y);
  });
}

Tile unary(const char* name, OpKind kind, const Operand& x, const ir::Attribute& attribute = {}) {
  return traced(name, line_of(x),
                [&](Trace& trace) { return apply(trace, kind, {value_of(trace, x)}, attribute); });
}

Tile math(ir::MathFunction function, const Operand& x) {
  return unary(ir::spelling(function), OpKind::math, x, ir::MathAttr{function});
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
    return apply_as(trace, promote(trace, x, y), OpKind::compare, x, y, attribute);
  });
}

Tile extreme(const char* name, OpKind kind, const Operand& x, const Operand& y,
             MinMaxOptions options) {
  return traced(name, line_of(x), [&](Trace& trace) {
    const ir::MinMaxAttr attribute{options.propagate_nan == PropagateNan::all};
    return apply_as(trace, promote(trace, x, y), kind, x, y, attribute);
  });
}

DType accumulator_dtype(DType operand) {
  if (ir::is_integer(operand)) return int32;
  return operand == float64 ? float64 : float32;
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
    return apply_as(trace, dtype, OpKind::shr, x, y);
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

Tile cast(const Operand& input, DType dtype, CastOptions options) {
  return traced("cast", line_of(input), [&](Trace& trace) {
    if (!options.bitcast && !is_pointer(input)) return value_as(trace, input, dtype);
    Value* value = value_of(trace, input);
    if (value->type.is_pointer() && dtype != int64 && dtype != uint64) {
      return trace.fail("a pointer converts only to int64 or uint64");
    }
    return trace.builder().value(OpKind::bitcast, {value}, value->type.with_dtype(dtype));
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

Tile abs(const Operand& x) { return unary("abs", OpKind::abs, x); }

Tile fma(const Operand& x, const Operand& y, const Operand& z) {
  return traced("fma", line_of(x), [&](Trace& trace) {
    const ir::Type product = ir::Type::tile(promote(trace, x, y));
    const DType dtype = promote(trace, trace.tile(trace.builder().constant(product, 0)), z);
    return apply(trace, OpKind::fma,
                 {value_as(trace, x, dtype), value_as(trace, y, dtype), value_as(trace, z, dtype)});
  });
}

Tile cdiv(const Operand& x, const Operand& divisor) {
  const Call call("cdiv", line_of(x));
  return (x + divisor - 1) / divisor;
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

Tile dot(const Operand& input, const Operand& other, const DotOptions& options) {
  return traced("dot", line_of(input), [&](Trace& trace) {
    Value* a = value_of(trace, input);
    Value* b = value_of(trace, other);
    ir::Dims shape = a->type.shape();
    if (!shape.empty() && b->type.rank() > 0) shape.back() = b->type.shape().back();
    const ir::Type type = ir::Type::tile(accumulator_dtype(a->type.dtype()), shape);
    Value* sum =
        is_given(options.acc) ? value_of(trace, options.acc) : trace.builder().constant(type, 0);
    const bool exact = options.input_precision == InputPrecision::ieee;
    return trace.builder().value(OpKind::dot, {a, b, sum},
                                 ir::DotAttr{exact ? ir::Precision::ieee : ir::Precision::tf32});
  });
}

}  // namespace kiln::lang
