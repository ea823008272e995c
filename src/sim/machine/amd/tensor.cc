// gfx1250's tensor data mover, which copies a tile between global memory and LDS. The descriptor's
// fields are those of tensor_dma.h in AMD's emulator, rocjitsu.
#include <algorithm>
#include <cstring>

#include <absl/strings/match.h>

#include "sim/machine/amd/families.h"
#include "sim/machine/amd/workgroup.h"
#include "sim/machine/memory.h"

namespace kiln::sim::amd {
namespace {

constexpr int kMaxRank = 5;
constexpr uint64_t kDwordBytes = 4;

// The descriptor is four groups of 4, 8, 4 and 4 dwords. The last two may be left out, as zeros.
constexpr int kGroupStarts[] = {0, 4, 12, 16};
constexpr int kDescriptorDwords = 20;

struct Field {
  int group;
  int first_bit;
  int bits;
};

constexpr Field kCount{0, 0, 2};
constexpr Field kGather{0, 30, 2};
constexpr Field kLdsAddress{0, 32, 32};
constexpr Field kGlobalAddress{0, 64, 57};
constexpr Field kType{0, 126, 2};
constexpr Field kWorkgroupMask{1, 0, 16};
constexpr Field kLogElementBytes{1, 16, 2};
constexpr Field kSignalsBarrier{1, 18, 1};
constexpr Field kIterates{1, 19, 1};
constexpr Field kPads{1, 20, 1};
constexpr Field kPadInterval{1, 22, 3};
constexpr Field kPadAmount{1, 25, 7};
constexpr Field kBarrierAddress{1, 32, 16};  // in units of 8 bytes
// The innermost dimension comes first. Its stride is one element, and has no field.
constexpr Field kExtents[] = {{1, 48, 32}, {1, 80, 32}, {2, 0, 32}, {2, 32, 32}, {3, 48, 32}};
constexpr Field kTile[] = {{1, 112, 16}, {1, 128, 16}, {1, 144, 16}, {2, 112, 16}, {3, 80, 16}};
constexpr Field kStrides[] = {{1, 160, 48}, {1, 208, 48}, {2, 64, 48}, {3, 0, 48}};

constexpr uint64_t kTensorType = 2;

class Descriptor {
 public:
  explicit Descriptor(Step& step) {
    for (size_t index = 0; index < step.input_count(); ++index) {
      dwords_[index] = step.uniform_input(index);
    }
  }

  uint64_t operator[](const Field& field) const {
    uint64_t value = 0;
    for (int done = 0; done < field.bits;) {
      const int bit = field.first_bit + done;
      const int count = std::min(32 - bit % 32, field.bits - done);
      value |= bit_field(dwords_[kGroupStarts[field.group] + bit / 32], bit % 32, count) << done;
      done += count;
    }
    return value;
  }

 private:
  std::array<uint32_t, kDescriptorDwords> dwords_{};
};

// The tile starts at the descriptor's global address, and the extents count from there.
class TileCopy {
 public:
  TileCopy(Step& step, const Descriptor& descriptor, AsyncQueue& queue)
      : step_(step),
        descriptor_(descriptor),
        queue_(queue),
        element_bytes_(uint64_t{1} << descriptor[kLogElementBytes]),
        row_bytes_(descriptor[kTile[0]] * element_bytes_) {
    for (int axis = 1; axis < kMaxRank; ++axis) {
      if (descriptor[kTile[axis]] != 0) rank_ = axis + 1;
    }
    for (int axis = 1; axis < rank_; ++axis) rows_ *= descriptor[kTile[axis]];
  }

  // Whether some dimension of size zero has a larger one outside it.
  bool has_gap() const { return rows_ == 0; }

  void load() {
    const bool pads = descriptor_[kPads] != 0;
    const uint64_t interval = (uint64_t{2} << descriptor_[kPadInterval]) * kDwordBytes;
    const uint64_t padding = pads ? (descriptor_[kPadAmount] + 1) * kDwordBytes : 0;
    std::vector<uint8_t> data(row_bytes_);
    for (uint64_t row = 0; row < rows_ && row_bytes_ != 0; ++row) {
      std::ranges::fill(data, 0);
      if (const Range source = global_row(row); source.bytes != 0) {
        const uint8_t* from = touch(step_, source, access(AccessKind::read));
        if (from == nullptr) return;
        std::memcpy(data.data(), from, source.bytes);
      }
      for (uint64_t done = 0; done < row_bytes_;) {
        const uint64_t dense = row * row_bytes_ + done;
        const uint64_t bytes = std::min(row_bytes_ - done, interval - dense % interval);
        uint8_t* to = touch(step_, lds_range(dense + dense / interval * padding, bytes),
                            access(AccessKind::write));
        if (to == nullptr) return;
        std::memcpy(to, &data[done], bytes);
        done += bytes;
      }
    }
  }

  // A store reads a dense tile, whatever the padding fields say.
  void store() {
    const uint64_t capacity = step_.grid.shared_bytes;
    if (row_bytes_ == 0) return;
    if (rows_ > capacity / row_bytes_) {
      step_.fail(Finding::out_of_bounds, step_.mask, "the tile is larger than shared memory");
    }
    for (uint64_t row = 0; row < rows_ && !step_.failed(); ++row) {
      const Range destination = global_row(row);
      if (destination.bytes == 0) continue;
      const uint8_t* from =
          touch(step_, lds_range(row * row_bytes_, destination.bytes), access(AccessKind::read));
      uint8_t* to = touch(step_, destination, access(AccessKind::write));
      if (!step_.failed()) queue_.write_later(step_, 0, to, {from, destination.bytes});
    }
  }

 private:
  Access access(AccessKind kind) const {
    return access_by(step_, step_.mask, kind, queue_.agent());
  }

  Range lds_range(uint64_t offset, uint64_t bytes) const {
    return {Space::shared, descriptor_[kLdsAddress] + offset, bytes, element_bytes_};
  }

  // The part of a row of the tile that lies inside the tensor.
  Range global_row(uint64_t row) const {
    Range range{Space::global, descriptor_[kGlobalAddress],
                std::min(row_bytes_, descriptor_[kExtents[0]] * element_bytes_), element_bytes_};
    for (int axis = 1; axis < rank_; ++axis) {
      const uint64_t index = row % descriptor_[kTile[axis]];
      if (index >= descriptor_[kExtents[axis]]) return {};
      range.address += index * descriptor_[kStrides[axis - 1]] * element_bytes_;
      row /= descriptor_[kTile[axis]];
    }
    return range;
  }

  Step& step_;
  const Descriptor& descriptor_;
  AsyncQueue& queue_;
  uint64_t element_bytes_;
  uint64_t row_bytes_;
  int rank_ = 1;
  uint64_t rows_ = 1;
};

// A barrier's lower half is a count of 29 bits under a phase of 3. When the count would go below
// zero, it borrows from the phase and starts again from the upper half.
void arrive_at_barrier(Step& step, uint64_t address, AsyncQueue& queue) {
  constexpr uint32_t kCountMask = (1U << 29) - 1;
  std::array<uint32_t, 2> halves{};
  uint8_t* data = touch(step, {Space::shared, address, sizeof(halves), sizeof(halves)},
                        access_by(step, step.mask, AccessKind::atomic_write, queue.agent()));
  if (data == nullptr) return;
  std::memcpy(halves.data(), data, sizeof(halves));
  if ((halves[0]-- & kCountMask) == 0) {
    halves[0] = (halves[0] & ~kCountMask) | (halves[1] & kCountMask);
    step.block.ordering.publish(queue.agent(), step.now(), step.block.signals[address]);
    queue.hand_over(step);
  }
  std::memcpy(data, halves.data(), sizeof(halves));
}

// A wave makes one copy, whatever its number of active lanes.
void copy_tile(Step& step, bool is_store) {
  const Descriptor descriptor(step);
  AsyncQueue& queue = count_instruction(step, Counter::tensor);
  if (descriptor[kCount] == 0 || step.failed()) return;
  TileCopy copy(step, descriptor, queue);
  if (descriptor[kCount] != 1 || descriptor[kType] != kTensorType || copy.has_gap()) {
    step.fail(Finding::invalid_operand, step.mask,
              "a tensor descriptor needs a count of 0 or 1, type 2, and no empty inner dimension");
  }
  for (const Field& field : {kGather, kWorkgroupMask, kIterates}) {
    if (descriptor[field] == 0) continue;
    step.refuse("a tensor copy that gathers, multicasts or iterates");
  }
  if (step.failed()) return;
  is_store ? copy.store() : copy.load();
  if (descriptor[kSignalsBarrier] == 0) return;
  if (is_store) return step.refuse("a tensor store that signals a barrier");
  arrive_at_barrier(step, descriptor[kBarrierAddress] * sizeof(uint64_t), queue);
}

absl::Status decode_copy(Builder& builder, const Call& call) {
  Registers dwords = flatten(call.arguments);
  dwords.pop_back();  // the cache policy
  builder.emit({}, dwords, [is_store = absl::StrContains(call.name, "store")](Step& step) {
    copy_tile(step, is_store);
  });
  return absl::OkStatus();
}

constexpr Intrinsic kIntrinsics[] = {
    {"tensor.load.to.lds", decode_copy, kGfx1250},
    {"tensor.load.to.lds.d2", decode_copy, kGfx1250},
    {"tensor.store.from.lds", decode_copy, kGfx1250},
    {"tensor.store.from.lds.d2", decode_copy, kGfx1250},
};

}  // namespace

Family tensor_intrinsics() { return kIntrinsics; }

}  // namespace kiln::sim::amd
