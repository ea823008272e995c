// PTX's cvt (section 9.7.9.21).
#include <algorithm>
#include <cmath>

#include "sim/machine/nvidia/families.h"
#include "sim/machine/step.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

struct Conversion {
  ElementType to;
  ElementType from;
  std::optional<Rounding> rounding;          // to the result's precision
  std::optional<Rounding> integer_rounding;  // to a whole number
  bool flushes = false;                      // .ftz, which applies to f32 only
  bool clamps_to_unit = false;               // .sat
  bool clamps_to_finite = false;             // .satfinite
  bool clamps_at_zero = false;               // .relu

  uint64_t operator()(uint64_t source) const {
    const Rounding direction = rounding.value_or(Rounding::nearest_even);
    if (from.format == nullptr) {
      const uint64_t value =
          from.is_signed ? sign_extend(source, from.bits) : source & low_bits(from.bits);
      if (to.format == nullptr) return value & low_bits(to.bits);
      return integer_to_float(value, from.is_signed, *to.format, direction);
    }
    double value = from.decode(source);
    if (flushes && from.format == &kFloat) value = kFloat.flush(value);
    if (integer_rounding) value = round_to_integral(value, *integer_rounding);
    if (to.format == nullptr) {
      // NaN converts to zero only from f32 or narrower to 32 bits or fewer.
      if (std::isnan(value) && (from.bits == 64 || to.bits == 64))
        return uint64_t{1} << (to.bits - 1);
      return float_to_integer(value, to.bits, to.is_signed);
    }
    if (clamps_to_unit) value = value > 0 ? std::min(value, 1.0) : 0;
    if (clamps_at_zero && value <= 0) value = 0;
    if (clamps_to_finite) value = to.format->saturate(value);
    uint64_t result = to.format->round(value, direction);
    if (flushes && to.format == &kFloat)
      result = kFloat.encode(kFloat.flush(kFloat.decode(result)));
    return result << (to.bits - to.format->bits);
  }
};

}  // namespace

absl::Status decode_cvt(Builder& builder, Statement& statement) {
  KILN_ASSIGN_OR_RETURN(const PtxType to, statement.take_type());
  KILN_ASSIGN_OR_RETURN(const PtxType from, statement.take_type());
  const bool between_floats = to.element.format != nullptr && from.element.format != nullptr;
  const Conversion convert{.to = to.element,
                           .from = from.element,
                           .rounding = statement.take_rounding(),
                           .integer_rounding = statement.take_rounding("i"),
                           .flushes = statement.take("ftz"),
                           .clamps_to_unit = between_floats && statement.take("sat"),
                           .clamps_to_finite = between_floats && statement.take("satfinite"),
                           .clamps_at_zero = between_floats && statement.take("relu")};
  if (between_floats && std::min(to.element.bits, from.element.bits) == 8) {
    if (builder.chip().version < 89) return chip_lacks(builder.chip(), statement.opcode);
    if (to.element.bits == 8 && !convert.clamps_to_finite) {
      return statement.malformed("needs .satfinite");
    }
  }
  if (to.count < from.count) return not_modelled(statement.opcode);

  // Of two sources, the first goes to the upper half.
  const bool has_two_sources = to.count > from.count;
  KILN_RETURN_IF_ERROR(statement.expect(std::vector<int>(has_two_sources ? 3 : 2, 1)));
  const bool is_signed = to.element.format == nullptr && to.element.is_signed;
  emit_lanewise(builder, statement.scalar(0), statement.registers_from(1),
                [=, count = to.count, register_mask = low_bits(statement.operands[0].bits)](
                    uint64_t a, uint64_t b, uint64_t) -> uint64_t {
                  const int bits = convert.to.bits;
                  if (has_two_sources) return convert(a) << bits | convert(b);
                  if (count == 2) return convert(a >> convert.from.bits) << bits | convert(a);
                  return is_signed ? sign_extend(convert(a), bits) & register_mask : convert(a);
                });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
