// AMD's arithmetic intrinsics, which ocml is made of, and its conversions of 8-bit floats. An
// approximate instruction gives the correctly rounded result, which is within its stated error.
#include <algorithm>
#include <cmath>
#include <numbers>

#include <absl/strings/match.h>

#include "sim/machine/amd/families.h"
#include "sim/machine/arithmetic.h"
#include "sim/machine/step.h"
#include "status_macros.h"

namespace kiln::sim::amd {
namespace {

double reciprocal(double x) { return 1 / x; }
double root(double x) { return std::sqrt(x); }
double reciprocal_root(double x) { return 1 / std::sqrt(x); }
double power_of_two(double x) { return std::exp2(x); }
double logarithm(double x) { return std::log2(x); }
// These two take an angle in turns.
double sine(double x) { return std::sin(2 * std::numbers::pi * std::remainder(x, 1)); }
double cosine(double x) { return std::cos(2 * std::numbers::pi * std::remainder(x, 1)); }

// In single precision, the transcendental unit neither takes nor gives subnormals.
template <double (*kFunction)(double)>
absl::Status decode_transcendental(Builder& builder, const Call& call) {
  if (call.results[0].registers.size() != 1) return not_modelled(call.name + " of a vector");
  emit_lanewise(builder, call.result(), {call.argument(0)},
                [format = call.results[0].type.format](uint64_t a, uint64_t, uint64_t) {
                  if (format != &kFloat) return format->encode(kFunction(format->decode(a)));
                  return kFloat.encode(kFloat.flush(kFunction(kFloat.flush(kFloat.decode(a)))));
                });
  return absl::OkStatus();
}

// The classes are numbered as those of llvm.is.fpclass.
absl::Status decode_class(Builder& builder, const Call& call) {
  return decode_arithmetic(builder, {"is.fpclass", call.results, call.arguments});
}

absl::Status decode_frexp(Builder& builder, const Call& call) {
  const Value& operand = call.arguments[0];
  const size_t count = operand.registers.size();
  Call frexp{
      .name = "frexp",
      .results = {{builder.fresh(count), operand.type}, {builder.fresh(count), {.bits = 32}}},
      .arguments = {operand}};
  frexp.results[absl::EndsWith(call.name, "exp") ? 1 : 0] = call.results[0];
  return decode_arithmetic(builder, frexp);
}

// The fraction of a tiny negative number would round up to one, and is held just below.
absl::Status decode_fract(Builder& builder, const Call& call) {
  emit_lanewise(builder, call.result(), {call.argument(0)},
                [format = call.results[0].type.format](uint64_t a, uint64_t, uint64_t) {
                  const double value = format->decode(a);
                  const uint64_t fraction = format->encode(value - std::floor(value));
                  return fraction == format->encode(1) ? fraction - 1 : fraction;
                });
  return absl::OkStatus();
}

absl::Status decode_median(Builder& builder, const Call& call) {
  emit_float(builder, call.result(), flatten(call.arguments), *call.results[0].type.format,
             [](double a, double b, double c) {
               if (std::isunordered(a, b) || std::isnan(c)) return std::fmin(std::fmin(a, b), c);
               return std::clamp(c, std::min(a, b), std::max(a, b));
             });
  return absl::OkStatus();
}

// The bits of 2/pi after the point, of which the hardware holds the first 1201.
constexpr int kTwoOverPiBits = 1201;
constexpr uint64_t kTwoOverPi[] = {
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

// V_TRIG_PREOP_F64: the 53 bits of 2/pi that one step of reducing a large angle needs.
uint64_t trig_preop(uint64_t angle, uint64_t segment, uint64_t /*unused*/) {
  constexpr int kSegmentBits = 53;
  constexpr int kLastUnshiftedExponent = 1077;
  constexpr int kFirstScaledExponent = 1968;
  const int exponent = static_cast<int>(bit_field(angle, 52, 11));
  const int first = static_cast<int>(bit_field(segment, 0, 5)) * kSegmentBits +
                    std::max(exponent - kLastUnshiftedExponent, 0);
  uint64_t bits = 0;
  for (int bit = first; bit < first + kSegmentBits; ++bit) {
    bits =
        bits << 1 | (bit < kTwoOverPiBits ? bit_field(kTwoOverPi[bit / 64], 63 - bit % 64, 1) : 0);
  }
  const int scale = (exponent >= kFirstScaledExponent ? 128 : 0) - kSegmentBits - first;
  return kDouble.encode(std::ldexp(static_cast<double>(bits), scale));
}

absl::Status decode_trig_preop(Builder& builder, const Call& call) {
  emit_lanewise(builder, call.result(), flatten(call.arguments), trig_preop);
  return absl::OkStatus();
}

// V_PERM_B32: each byte of the selector picks one of eight bytes, a sign, zero or all ones.
uint64_t permute_bytes(uint64_t high, uint64_t low, uint64_t selectors) {
  constexpr uint64_t kFirstSign = 8;
  constexpr uint64_t kZero = 12;
  const uint64_t bytes = high << 32 | low;
  uint64_t result = 0;
  for (int index = 0; index < 4; ++index) {
    const uint64_t selector = bit_field(selectors, 8 * index, 8);
    uint64_t byte = selector == kZero ? 0 : 0xff;
    if (selector < kFirstSign) {
      byte = bit_field(bytes, 8 * selector, 8);
    } else if (selector < kZero) {
      byte *= bit_field(bytes, 16 * (selector - kFirstSign) + 15, 1);
    }
    result |= byte << (8 * index);
  }
  return result;
}

absl::Status decode_perm(Builder& builder, const Call& call) {
  emit_lanewise(builder, call.result(), flatten(call.arguments), permute_bytes);
  return absl::OkStatus();
}

const FloatFormat* eight_bit_format_of(const Builder& builder, const Call& call) {
  return &eight_bit_format(builder.chip(), absl::StrContains(call.name, "bf8"));
}

// A second argument, if there is one, says which byte or which pair of the first to convert.
absl::Status decode_widening(Builder& builder, const Call& call) {
  const Value& result = call.results[0];
  uint64_t byte = 0;
  if (call.arguments.size() > 1) {
    KILN_ASSIGN_OR_RETURN(byte, builder.immediate(call.argument(1)));
    byte = byte * result.registers.size() % 4;
  }
  for (Register output : result.registers) {
    emit_lanewise(builder, output, {call.argument(0)},
                  [from = eight_bit_format_of(builder, call), to = result.type.format, byte](
                      uint64_t packed, uint64_t, uint64_t) {
                    return to->encode(from->decode(bit_field(packed, 8 * byte, 8)));
                  });
    ++byte;
  }
  return absl::OkStatus();
}

// Converts two floats into one half of a third operand. Nothing saturates: what is too large
// becomes an infinity or, in a format without one, NaN.
absl::Status decode_narrowing(Builder& builder, const Call& call) {
  Registers inputs = flatten(call.arguments);
  uint64_t half = 0;
  if (inputs.size() > 2) {
    KILN_ASSIGN_OR_RETURN(half, builder.immediate(inputs.back()));
    inputs.pop_back();
  }
  emit_lanewise(builder, call.result(), inputs,
                [from = call.arguments[0].type.format, to = eight_bit_format_of(builder, call),
                 shift = 16 * half](uint64_t low, uint64_t high, uint64_t old) {
                  const uint64_t pair =
                      to->encode(from->decode(high)) << 8 | to->encode(from->decode(low));
                  return (old & ~(low_bits(16) << shift)) | pair << shift;
                });
  return absl::OkStatus();
}

absl::Status decode_pkrtz(Builder& builder, const Call& call) {
  for (int index = 0; index < 2; ++index) {
    emit_lanewise(builder, call.results[0].registers[index], {call.argument(index)},
                  [](uint64_t a, uint64_t, uint64_t) {
                    return kHalf.round(kFloat.decode(a), Rounding::toward_zero);
                  });
  }
  return absl::OkStatus();
}

constexpr Generations kWithFp8 = kGfx942 | kGfx950 | kGfx12 | kGfx1250;

constexpr Intrinsic kIntrinsics[] = {
    {"rcp", decode_transcendental<reciprocal>},
    {"sqrt", decode_transcendental<root>},
    {"rsq", decode_transcendental<reciprocal_root>},
    {"exp2", decode_transcendental<power_of_two>},
    {"log", decode_transcendental<logarithm>},
    {"sin", decode_transcendental<sine>},
    {"cos", decode_transcendental<cosine>},
    {"class", decode_class},
    {"frexp.", decode_frexp},
    {"fract", decode_fract},
    {"fmed3", decode_median},
    {"trig.preop", decode_trig_preop},
    {"perm", decode_perm},
    {"cvt.pkrtz", decode_pkrtz},
    {"cvt.f32.fp8", decode_widening, kWithFp8},
    {"cvt.f32.bf8", decode_widening, kWithFp8},
    {"cvt.pk.f32.fp8", decode_widening, kWithFp8},
    {"cvt.pk.f32.bf8", decode_widening, kWithFp8},
    {"cvt.pk.fp8.f32", decode_narrowing, kWithFp8},
    {"cvt.pk.bf8.f32", decode_narrowing, kWithFp8},
    {"cvt.pk.f16.fp8", decode_widening, kGfx1250},
    {"cvt.pk.f16.bf8", decode_widening, kGfx1250},
    {"cvt.pk.fp8.f16", decode_narrowing, kGfx1250},
    {"cvt.pk.bf8.f16", decode_narrowing, kGfx1250},
};

}  // namespace

Family math_intrinsics() { return kIntrinsics; }

const FloatFormat& eight_bit_format(const Chip& chip, bool is_bf8) {
  if (is_one_of(chip, kGfx942)) return is_bf8 ? kE5m2Fnuz : kE4m3Fnuz;
  return is_bf8 ? kE5m2 : kE4m3;
}

}  // namespace kiln::sim::amd
