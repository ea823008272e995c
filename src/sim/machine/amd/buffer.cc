// Raw buffer resources, and loads and stores through them. A resource is held as its base address
// and its size, not in the hardware's format, so it must come from make.buffer.rsrc.
#include "sim/machine/amd/buffer.h"

#include <algorithm>
#include <cstring>

#include "sim/machine/amd/families.h"
#include "status_macros.h"

namespace kiln::sim::amd {
namespace {

constexpr uint64_t kDwordBytes = 4;

// The values of OOB_SELECT, bits 28 and 29 of the flags on RDNA, that suit a raw buffer.
constexpr uint64_t kUnchecked = 2;
constexpr uint64_t kCheckedByOffset = 3;

absl::Status decode_resource(Builder& builder, const Call& call) {
  const Chip& chip = builder.chip();
  KILN_ASSIGN_OR_RETURN(const uint64_t flags, builder.immediate(call.argument(3)));
  if (builder.constant_value(call.argument(1)) != 0 || call.results[0].registers.size() != 2) {
    return not_modelled("a buffer resource with a stride");
  }
  const uint64_t format =
      is_one_of(chip, kGfx9) ? bit_field(flags, 15, 4) : bit_field(flags, 12, 6);
  if (format == 0 && !is_one_of(chip, kGfx1250)) {
    return not_modelled("a buffer resource whose flags give it no data format");
  }
  const uint64_t check =
      is_one_of(chip, kGfx11 | kGfx12) ? bit_field(flags, 28, 2) : kCheckedByOffset;
  if (check != kUnchecked && check != kCheckedByOffset) {
    return not_modelled("a raw buffer resource whose OOB_SELECT is not 2 or 3");
  }
  const Registers& resource = call.results[0].registers;
  builder.emit_copy({resource[kBase]}, {call.argument(0)});
  emit_lanewise(
      builder, resource[kSize], {call.argument(2)},
      [check, bits = is_one_of(chip, kGfx1250) ? 45 : 32](uint64_t size, uint64_t, uint64_t) {
        size &= low_bits(bits);
        return check == kUnchecked && size != 0 ? low_bits(63) : size;
      });
  return absl::OkStatus();
}

// The data's registers are the outputs of a load, and the last inputs of a store.
void transfer(Step& step, uint64_t element_bytes, bool is_store) {
  const size_t count = is_store ? step.input_count() - kBufferInputs : step.output_count();
  for (int lane : step.lanes()) {
    const Range range = buffer_range(step, lane, 0, count * element_bytes);
    const Access access =
        access_by(step, lane_bit(lane), is_store ? AccessKind::write : AccessKind::read);
    uint8_t* data = range.bytes == 0 ? nullptr : touch(step, range, access);
    if (step.failed()) return;
    for (size_t index = 0; index < count; ++index) {
      if (!is_store) step.output(index)[lane] = 0;
      const uint64_t offset = index * element_bytes;
      if (offset >= range.bytes) continue;
      const uint64_t bytes = std::min(element_bytes, range.bytes - offset);
      if (is_store) {
        std::memcpy(data + offset, &step.input(kBufferInputs + index)[lane], bytes);
      } else {
        std::memcpy(&step.output(index)[lane], data + offset, bytes);
      }
    }
  }
}

absl::Status decode_transfer(Builder& builder, const Call& call) {
  const bool is_store = call.results.empty();
  const Value& data = is_store ? call.arguments[0] : call.results[0];
  if (data.type.bits % 8 != 0) return not_modelled("a buffer access to parts of bytes");
  Registers inputs = is_store ? buffer_inputs(call, 1, 2) : buffer_inputs(call, 0, 1);
  if (is_store) inputs.insert(inputs.end(), data.registers.begin(), data.registers.end());
  builder.emit(flatten(call.results), inputs, [bytes = data.type.bits / 8, is_store](Step& step) {
    transfer(step, bytes, is_store);
  });
  return absl::OkStatus();
}

constexpr Intrinsic kIntrinsics[] = {
    {"make.buffer.rsrc", decode_resource},
    {"raw.ptr.buffer.load", decode_transfer},
    {"raw.ptr.buffer.store", decode_transfer},
};

}  // namespace

Family buffer_intrinsics() { return kIntrinsics; }

Registers buffer_inputs(const Call& call, int resource, int offsets) {
  const Registers& parts = call.arguments[resource].registers;
  return {parts.front(), parts.back(), call.argument(offsets), call.argument(offsets + 1)};
}

Range buffer_range(Step& step, int lane, uint64_t immediate, uint64_t bytes) {
  const uint64_t size = step.input(kSize)[lane];
  const uint64_t offset = step.input(kLaneOffset)[lane] + immediate;
  const uint64_t scalar_offset = step.input(kScalarOffset)[lane];
  const auto inside_from = [&](uint64_t first) {
    return std::min(bytes, size - std::min(size, first));
  };
  const uint64_t inside = inside_from(offset);
  // Each dword is checked by itself. The chips' manuals, and LLVM's, disagree on the other cases.
  if (inside != bytes && inside % kDwordBytes != 0) {
    step.refuse("a buffer access with a dword that is partly out of range");
  }
  if (inside != inside_from(offset + scalar_offset)) {
    step.refuse("a buffer access that only its scalar offset puts out of range");
  }
  return {Space::global, step.input(kBase)[lane] + scalar_offset + offset, inside};
}

}  // namespace kiln::sim::amd
