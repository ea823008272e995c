// Tables of LLVM's arithmetic, after its Language Reference. Where that gives poison, these give
// some value: no operand may trap on the host.
#include "sim/machine/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <string>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "sim/machine/memory.h"
#include "status_macros.h"

namespace kiln::sim {
namespace {

// The exact result of any 64-bit sum or signed product.
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide clamp_signed(Wide value, int bits) {
  const Wide largest = low_bits(bits - 1);
  return std::clamp(value, -largest - 1, largest);
}

bool overflows_signed(Wide value, int bits) { return clamp_signed(value, bits) != value; }

uint64_t reverse_fields(uint64_t value, int bits, int field_bits) {
  uint64_t reversed = 0;
  for (int first = 0; first < bits; first += field_bits) {
    reversed = reversed << field_bits | bit_field(value, first, field_bits);
  }
  return reversed;
}

UnsignedWide concatenate(uint64_t high, uint64_t low, int bits) {
  return UnsignedWide{high} << bits | low;
}

struct IntegerRow {
  const char* name;
  IntegerFunction function;
};

// A row computes from `a`, `b` and `c`, or from `x` and `y`: the first two read as signed.
#define KILN_INTEGER(name, expression)                                                             \
  {name, []([[maybe_unused]] uint64_t a, [[maybe_unused]] uint64_t b, [[maybe_unused]] uint64_t c, \
            [[maybe_unused]] int bits) {                                                           \
     [[maybe_unused]] const Wide x = sign_extend(a, bits);                                         \
     [[maybe_unused]] const Wide y = sign_extend(b, bits);                                         \
     return static_cast<uint64_t>(expression);                                                     \
   }}

constexpr IntegerRow kIntegerRows[] = {
    KILN_INTEGER("add", a + b),
    KILN_INTEGER("sub", a - b),
    KILN_INTEGER("mul", (a * b)),
    KILN_INTEGER("udiv", b == 0 ? 0 : a / b),
    KILN_INTEGER("urem", b == 0 ? 0 : a % b),
    KILN_INTEGER("sdiv", y == 0 ? 0 : x / y),
    KILN_INTEGER("srem", y == 0 ? 0 : x % y),
    KILN_INTEGER("and", (a & b)),
    KILN_INTEGER("nand", ~(a& b)),
    KILN_INTEGER("or", a | b),
    KILN_INTEGER("xor", a ^ b),
    KILN_INTEGER("shl", b < 64 ? a << b : 0),
    KILN_INTEGER("lshr", b < 64 ? a >> b : 0),
    KILN_INTEGER("ashr", x >> std::min<uint64_t>(b, 63)),
    KILN_INTEGER("fshl", concatenate(a, b, bits) << c % bits >> bits),
    KILN_INTEGER("fshr", concatenate(a, b, bits) >> c % bits),
    KILN_INTEGER("icmp.eq", a == b),
    KILN_INTEGER("icmp.ne", a != b),
    KILN_INTEGER("icmp.ult", a < b),
    KILN_INTEGER("icmp.ule", a <= b),
    KILN_INTEGER("icmp.ugt", a > b),
    KILN_INTEGER("icmp.uge", a >= b),
    KILN_INTEGER("icmp.slt", x < y),
    KILN_INTEGER("icmp.sle", x <= y),
    KILN_INTEGER("icmp.sgt", x > y),
    KILN_INTEGER("icmp.sge", x >= y),
    KILN_INTEGER("ucmp", (a > b) - (a < b)),
    KILN_INTEGER("scmp", (x > y) - (x < y)),
    KILN_INTEGER("umin", std::min(a, b)),
    KILN_INTEGER("umax", std::max(a, b)),
    KILN_INTEGER("smin", std::min(x, y)),
    KILN_INTEGER("smax", std::max(x, y)),
    KILN_INTEGER("abs", x < 0 ? -x : x),
    KILN_INTEGER("ctpop", std::popcount(a)),
    KILN_INTEGER("ctlz", bits - std::bit_width(a)),
    KILN_INTEGER("cttz", std::min(std::countr_zero(a), bits)),
    KILN_INTEGER("bitreverse", reverse_fields(a, bits, 1)),
    KILN_INTEGER("bswap", reverse_fields(a, bits, 8)),
    KILN_INTEGER("uadd.sat", std::min<Wide>(Wide{a} + b, low_bits(bits))),
    KILN_INTEGER("usub.sat", a - std::min(a, b)),
    KILN_INTEGER("sadd.sat", clamp_signed(x + y, bits)),
    KILN_INTEGER("ssub.sat", clamp_signed(x - y, bits)),
    KILN_INTEGER("umulh", UnsignedWide{a} * b >> bits),
    KILN_INTEGER("smulh", (x * y) >> bits),
    KILN_INTEGER("uadd.overflows", Wide{a} + b > low_bits(bits)),
    KILN_INTEGER("usub.overflows", a < b),
    KILN_INTEGER("umul.overflows", UnsignedWide{a} * b > low_bits(bits)),
    KILN_INTEGER("sadd.overflows", overflows_signed(x + y, bits)),
    KILN_INTEGER("ssub.overflows", overflows_signed(x - y, bits)),
    KILN_INTEGER("smul.overflows", overflows_signed((x * y), bits)),
    KILN_INTEGER("uinc_wrap", a >= b ? 0 : a + 1),
    KILN_INTEGER("udec_wrap", a == 0 || a > b ? b : a - 1),
    KILN_INTEGER("xchg", b),
    KILN_INTEGER("cmpxchg", a == b ? c : a),
    KILN_INTEGER("trunc", a),
    KILN_INTEGER("zext", a),
    KILN_INTEGER("sext", x),
    KILN_INTEGER("ptrtoint", a),
    KILN_INTEGER("ptrtoaddr", a),
    KILN_INTEGER("inttoptr", a),
    KILN_INTEGER("ptrmask", (a & b)),
    KILN_INTEGER("expect", a),
    // These three change a float's sign bit and nothing else, even of a NaN.
    KILN_INTEGER("fneg", a ^ ~low_bits(bits - 1)),
    KILN_INTEGER("fabs", (a & low_bits(bits - 1))),
    KILN_INTEGER("copysign", (a & low_bits(bits - 1)) | (b & ~low_bits(bits - 1))),
};
#undef KILN_INTEGER

// Both order -0 below +0 and pass over a NaN, as the GPUs' instructions do.
double smaller(double a, double b) {
  if (a != b) return std::fmin(a, b);
  return std::signbit(a) ? a : b;
}
double larger(double a, double b) { return -smaller(-a, -b); }

struct FloatRow {
  const char* name;
  FloatFunction function;
};

#define KILN_FLOAT(name, expression)                                                           \
  {name, []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) { \
     return static_cast<double>(expression);                                                   \
   }}

// Narrower floats are computed in double and rounded again. With twice their precision and more,
// that gives the correctly rounded sum, product, quotient and root.
constexpr FloatRow kFloatRows[] = {
    KILN_FLOAT("fadd", a + b),
    KILN_FLOAT("fsub", a - b),
    KILN_FLOAT("fmul", (a * b)),
    KILN_FLOAT("fdiv", a / b),
    KILN_FLOAT("frem", std::fmod(a, b)),
    KILN_FLOAT("fma", std::fma(a, b, c)),
    KILN_FLOAT("sqrt", std::sqrt(a)),
    KILN_FLOAT("rcp", 1 / a),
    KILN_FLOAT("rsqrt", 1 / std::sqrt(a)),
    KILN_FLOAT("minnum", smaller(a, b)),
    KILN_FLOAT("maxnum", larger(a, b)),
    KILN_FLOAT("minimumnum", smaller(a, b)),
    KILN_FLOAT("maximumnum", larger(a, b)),
    KILN_FLOAT("minimum", std::isunordered(a, b) ? a + b : smaller(a, b)),
    KILN_FLOAT("maximum", std::isunordered(a, b) ? a + b : larger(a, b)),
    KILN_FLOAT("floor", std::floor(a)),
    KILN_FLOAT("ceil", std::ceil(a)),
    KILN_FLOAT("trunc", std::trunc(a)),
    KILN_FLOAT("round", std::round(a)),
    KILN_FLOAT("roundeven", std::nearbyint(a)),
    KILN_FLOAT("rint", std::nearbyint(a)),
    KILN_FLOAT("nearbyint", std::nearbyint(a)),
    KILN_FLOAT("exp", std::exp(a)),
    KILN_FLOAT("exp2", std::exp2(a)),
    KILN_FLOAT("exp10", std::pow(10.0, a)),
    KILN_FLOAT("log", std::log(a)),
    KILN_FLOAT("log2", std::log2(a)),
    KILN_FLOAT("log10", std::log10(a)),
    KILN_FLOAT("pow", std::pow(a, b)),
    KILN_FLOAT("sin", std::sin(a)),
    KILN_FLOAT("cos", std::cos(a)),
    KILN_FLOAT("tanh", std::tanh(a)),
    KILN_FLOAT("canonicalize", a),
    KILN_FLOAT("fpext", a),
    KILN_FLOAT("fptrunc", a),
};
#undef KILN_FLOAT

// A fused multiply-add is the one operation that two roundings can spoil. Rounding the first time
// to an odd last bit keeps what the second needs to know.
double fma_rounded_to_odd(double a, double b, double c) {
  const double product = a * b;  // exact for narrow floats
  const double sum = product + c;
  const double rounded_c = sum - product;
  const double error = (product - (sum - rounded_c)) + (c - rounded_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * HUGE_VAL);
}

// An `fcmp` predicate's number is the set of relations for which it holds.
uint64_t relation_bit(double a, double b) {
  if (a == b) return 1;
  if (a > b) return 2;
  return a < b ? 4 : 8;
}

// The bit of llvm.is.fpclass's mask that a value belongs to.
int class_bit(const FloatFormat& format, uint64_t encoded) {
  const double value = format.decode(encoded);
  if (std::isnan(value)) return static_cast<int>(bit_field(encoded, format.mantissa_bits - 1, 1));
  int rank = 2;  // normal
  if (std::fabs(value) < format.smallest_normal()) rank = value == 0 ? 0 : 1;
  if (std::isinf(value)) rank = 3;
  return std::signbit(value) ? 5 - rank : 6 + rank;
}

// One element of a call.
struct Element {
  Registers outputs;
  Registers inputs;
  ScalarType to;
  ScalarType from;
};

// Emits the operations whose operands are not all of one type. Returns false for any other.
bool emit_mixed(Builder& builder, const Call& call, const Element& element) {
  const std::string& name = call.name;
  const ScalarType to = element.to;
  const ScalarType from = element.from;
  const auto emit = [&](auto function, int result = 0) {
    emit_lanewise(builder, element.outputs[result], element.inputs, function);
  };
  if (name == "select") {
    emit([](uint64_t a, uint64_t b, uint64_t c) { return a != 0 ? b : c; });
  } else if (name == "fcmp") {
    emit([from](uint64_t a, uint64_t b, uint64_t predicate) {
      return (relation_bit(from.format->decode(a), from.format->decode(b)) & predicate) != 0;
    });
  } else if (name == "is.fpclass") {
    emit([from](uint64_t a, uint64_t classes, uint64_t) {
      return bit_field(classes, class_bit(*from.format, a), 1);
    });
  } else if (name == "sitofp" || name == "uitofp") {
    emit([to, from, is_signed = name == "sitofp"](uint64_t a, uint64_t, uint64_t) {
      const uint64_t value = is_signed ? sign_extend(a, from.bits) : a;
      return integer_to_float(value, is_signed, *to.format, Rounding::nearest_even);
    });
  } else if (absl::StartsWith(name, "fptosi") || absl::StartsWith(name, "fptoui")) {
    emit([to, from, is_signed = absl::StartsWith(name, "fptosi")](uint64_t a, uint64_t, uint64_t) {
      return float_to_integer(from.format->decode(a), to.bits, is_signed);
    });
  } else if (name == "ldexp") {
    emit([to, bits = call.arguments[1].type.bits](uint64_t a, uint64_t exponent, uint64_t) {
      return to.format->encode(std::scalbln(to.format->decode(a), sign_extend(exponent, bits)));
    });
  } else if (name == "frexp") {
    emit([to](uint64_t a, uint64_t, uint64_t) {
      int exponent = 0;
      return to.format->encode(std::frexp(to.format->decode(a), &exponent));
    });
    const auto exponent_of = [to, bits = call.results[1].type.bits](uint64_t a, uint64_t,
                                                                    uint64_t) {
      int exponent = 0;
      return std::isfinite(std::frexp(to.format->decode(a), &exponent)) ? exponent & low_bits(bits)
                                                                        : 0;
    };
    emit(exponent_of, 1);
  } else if (name == "addrspacecast") {
    emit([to, from](uint64_t a, uint64_t, uint64_t) {
      return from_generic(to.space, to_generic(from.space, a));
    });
  } else {
    return false;
  }
  return true;
}

void emit_resizing(Builder& builder, Register output, const Registers& inputs, int to_bits,
                   int from_bits, IntegerFunction function) {
  emit_lanewise(builder, output, inputs,
                [=, result_mask = low_bits(to_bits), mask = low_bits(from_bits)](
                    uint64_t a, uint64_t b, uint64_t c) {
                  return function(a & mask, b & mask, c & mask, from_bits) & result_mask;
                });
}

void emit_converting(Builder& builder, Register output, const Registers& inputs,
                     const FloatFormat* to, const FloatFormat* from, FloatFunction function) {
  emit_lanewise(builder, output, inputs, [=](uint64_t a, uint64_t b, uint64_t c) {
    return to->encode(function(from->decode(a), from->decode(b), from->decode(c)));
  });
}

absl::Status emit_element(Builder& builder, const Call& call, const Element& element) {
  if (emit_mixed(builder, call, element)) return absl::OkStatus();
  absl::string_view name = call.name == "fmuladd" ? "fma" : absl::string_view(call.name);
  const auto& [outputs, inputs, to, from] = element;
  if (to.format != nullptr && from.format != nullptr) {
    if (const FloatFunction function = find_float_function(name, *to.format)) {
      emit_converting(builder, outputs[0], inputs, to.format, from.format, function);
      return absl::OkStatus();
    }
  }
  if (absl::ConsumeSuffix(&name, ".with.overflow")) {
    emit_resizing(builder, outputs[1], inputs, 1, from.bits,
                  find_integer_function(absl::StrCat(name, ".overflows")));
    name.remove_prefix(1);  // The sum is the same, signed or not.
  }
  const IntegerFunction function = find_integer_function(name);
  if (function == nullptr) return not_modelled(call.name);
  emit_resizing(builder, outputs[0], inputs, to.bits, from.bits, function);
  return absl::OkStatus();
}

// llvm.vector.reduce.*, as a chain over the start value, if there is one, and the elements.
absl::Status emit_reduction(Builder& builder, const Call& call, absl::string_view operation) {
  Call link{.name = std::string(operation)};
  if (operation == "fmin" || operation == "fmax") link.name = link.name.substr(1) + "num";
  if (operation == "fminimum" || operation == "fmaximum") link.name.erase(0, 1);
  const ScalarType type = call.results[0].type;
  std::optional<Register> total;
  for (const Value& argument : call.arguments) {
    for (Register next : argument.registers) {
      const Register sum = total ? builder.fresh() : next;
      if (total)
        KILN_RETURN_IF_ERROR(emit_element(builder, link, {{sum}, {*total, next}, type, type}));
      total = sum;
    }
  }
  builder.emit_copy({call.result()}, {*total});
  return absl::OkStatus();
}

}  // namespace

IntegerFunction find_integer_function(absl::string_view name) {
  const IntegerRow* row = find_row(kIntegerRows, name);
  return row != nullptr ? row->function : nullptr;
}

FloatFunction find_float_function(absl::string_view name, const FloatFormat& result) {
  if (name == "fma" && result.bits < 64) return fma_rounded_to_odd;
  const FloatRow* row = find_row(kFloatRows, name);
  return row != nullptr ? row->function : nullptr;
}

AtomicFunction find_atomic_function(absl::string_view name, const ScalarType& type) {
  struct Alias {
    const char* name;
    const char* operation;
  };
  static constexpr Alias kAliases[] = {{"min", "smin"},         {"max", "smax"},
                                       {"fmin", "minnum"},      {"fmax", "maxnum"},
                                       {"fminimum", "minimum"}, {"fmaximum", "maximum"}};
  if (const Alias* alias = find_row(kAliases, name)) name = alias->operation;
  if (const FloatFunction function =
          type.format ? find_float_function(name, *type.format) : nullptr) {
    return [function, format = type.format](uint64_t old, uint64_t operand, uint64_t) {
      return format->encode(function(format->decode(old), format->decode(operand), 0));
    };
  }
  const IntegerFunction function = find_integer_function(name);
  if (function == nullptr) return nullptr;
  return [function, bits = type.bits](uint64_t old, uint64_t first, uint64_t second) {
    return function(old, first, second, bits);
  };
}

void emit_integer(Builder& builder, Register output, const Registers& inputs, int bits,
                  IntegerFunction function) {
  emit_resizing(builder, output, inputs, bits, bits, function);
}

void emit_float(Builder& builder, Register output, const Registers& inputs,
                const FloatFormat& format, FloatFunction function) {
  emit_converting(builder, output, inputs, &format, &format, function);
}

absl::Status decode_arithmetic(Builder& builder, const Call& call) {
  if (call.results.empty() || call.arguments.empty()) return not_modelled(call.name);
  if (absl::string_view name = call.name; absl::ConsumePrefix(&name, "vector.reduce.")) {
    return emit_reduction(builder, call, name);
  }
  for (size_t index = 0; index < call.results[0].registers.size(); ++index) {
    Element element{.to = call.results[0].type, .from = call.arguments[0].type};
    // A scalar operand of a vector operation applies to every element.
    const auto pick = [&](const Value& value) {
      return value.registers[std::min(index, value.registers.size() - 1)];
    };
    for (const Value& result : call.results) element.outputs.push_back(pick(result));
    for (const Value& argument : call.arguments) element.inputs.push_back(pick(argument));
    KILN_RETURN_IF_ERROR(emit_element(builder, call, element));
  }
  return absl::OkStatus();
}

}  // namespace kiln::sim
