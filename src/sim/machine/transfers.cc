// Moves values between registers and memory, a lane at a time.
#include "sim/machine/transfers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "sim/machine/memory.h"

namespace kiln::sim {
namespace {

// No chip moves more than this for a lane in one shared-memory instruction.
constexpr uint64_t kWidestSharedAccess = 16;

int element_bytes(const Transfer& transfer) { return (transfer.element_bits + 7) / 8; }

uint64_t read_element(const Transfer& transfer, const uint8_t* data, size_t index) {
  uint64_t value = 0;
  std::memcpy(&value, data + index * element_bytes(transfer), element_bytes(transfer));
  return value & low_bits(transfer.element_bits);
}

void write_element(const Transfer& transfer, uint8_t* data, size_t index, uint64_t value) {
  std::memcpy(data + index * element_bytes(transfer), &value, element_bytes(transfer));
}

// Calls `visit(lane, data)` with each lane's `count` elements. The address is input 0.
template <class Visitor>
void visit_lanes(Step& step, const Transfer& transfer, size_t count, AccessKind kind,
                 Visitor visit) {
  const uint64_t bytes = count * element_bytes(transfer);
  LaneAddresses addresses;
  LaneMask in_shared = 0;
  for (int lane : step.lanes()) {
    const uint64_t address = step.input(0)[lane] + transfer.offset;
    const Access access = access_by(step, lane_bit(lane), kind);
    uint8_t* data = touch(step, {transfer.space, address, bytes, transfer.alignment}, access);
    if (data == nullptr) return;
    visit(lane, data);
    addresses[lane] = to_generic(transfer.space, address);
    if (!in_window(kSharedWindow, addresses[lane])) continue;
    in_shared |= lane_bit(lane);
    note_visit(step, address, access);
  }
  if (in_shared == 0) return;

  // The back end splits an access that is too wide, or too little aligned, for one instruction.
  const Chip& chip = step.grid.chip;
  const int piece = std::min({std::bit_floor(bytes), transfer.alignment, kWidestSharedAccess});
  const BankRule rule = chip.bank_rule(chip, piece, is_write(kind));
  for (uint64_t done = 0; done < bytes; done += piece) {
    count_bank_conflicts(step, rule, addresses, in_shared, piece);
    for (int lane : Lanes(in_shared)) addresses[lane] += piece;
  }
}

void acquire_signal(Step& step, uint64_t address) {
  const auto signal = step.block.signals.find(locate_shared(step, address).offset);
  if (signal == step.block.signals.end()) return;
  step.block.ordering.acquire(step.warp.id, step.mask, signal->second);
}

}  // namespace

void emit_load(Builder& builder, const Transfer& transfer, const Registers& elements) {
  builder.emit(elements, {transfer.address}, [transfer](Step& step) {
    const AccessKind kind = transfer.is_atomic ? AccessKind::atomic_read : AccessKind::read;
    visit_lanes(step, transfer, step.output_count(), kind, [&](int lane, const uint8_t* data) {
      for (size_t index = 0; index < step.output_count(); ++index) {
        step.output(index)[lane] = read_element(transfer, data, index);
      }
    });
    if (!transfer.is_atomic) return;
    if (transfer.space == Space::shared)
      acquire_signal(step, step.input(0)[first_lane(step.mask)] + transfer.offset);
    step.poll();
  });
}

void emit_store(Builder& builder, const Transfer& transfer, const Registers& elements) {
  Registers inputs = elements;
  inputs.insert(inputs.begin(), transfer.address);
  builder.emit({}, std::move(inputs), [transfer](Step& step) {
    // Shared memory is first written by a plain store, so even a volatile one counts as that.
    const bool is_atomic = transfer.is_atomic && !is_shared(transfer.space);
    const size_t count = step.input_count() - 1;
    visit_lanes(step, transfer, count, is_atomic ? AccessKind::atomic_write : AccessKind::write,
                [&](int lane, uint8_t* data) {
                  for (size_t index = 0; index < count; ++index) {
                    write_element(transfer, data, index, step.input(1 + index)[lane]);
                  }
                });
    if (is_atomic) ++step.grid.global_changes;
  });
}

void emit_atomic(Builder& builder, const Transfer& transfer, const Registers& old,
                 const Registers& first, Register second, AtomicFunction function) {
  Registers inputs = {transfer.address, second};
  inputs.insert(inputs.end(), first.begin(), first.end());
  builder.emit(old, std::move(inputs), [transfer, function = std::move(function)](Step& step) {
    const uint64_t width = low_bits(transfer.element_bits);
    const auto update = [&](int lane, uint8_t* data) {
      for (size_t index = 0; index < step.output_count(); ++index) {
        const uint64_t before = read_element(transfer, data, index);
        const uint64_t after =
            function(before, step.input(2 + index)[lane] & width, step.input(1)[lane] & width);
        write_element(transfer, data, index, after);
        step.output(index)[lane] = before;
        if ((after & width) != before) ++step.grid.global_changes;
      }
    };
    visit_lanes(step, transfer, step.output_count(), AccessKind::atomic_write, update);
    step.poll();
  });
}

void emit_memory_intrinsic(Builder& builder, const Call& call) {
  const bool fills = call.name == "memset";
  const Space to_space = call.arguments[0].type.space;
  const Space from_space = call.arguments[1].type.space;
  builder.emit({}, {call.argument(0), call.argument(1), call.argument(2)}, [=](Step& step) {
    for (int lane : step.lanes()) {
      const uint64_t source = step.input(1)[lane];
      const uint64_t bytes = step.input(2)[lane];
      if (bytes == 0) continue;
      const uint8_t* from = fills ? nullptr
                                  : touch(step, {from_space, source, bytes},
                                          access_by(step, lane_bit(lane), AccessKind::read));
      uint8_t* to = touch(step, {to_space, step.input(0)[lane], bytes},
                          access_by(step, lane_bit(lane), AccessKind::write));
      if (step.failed()) return;
      if (fills) {
        std::memset(to, static_cast<int>(source), bytes);
      } else {
        std::memmove(to, from, bytes);
      }
    }
  });
}

}  // namespace kiln::sim
