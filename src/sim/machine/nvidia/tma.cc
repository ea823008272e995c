// cp.async.bulk.tensor in tile mode, and bulk groups (sections 5.5 and 9.7.9.25.5).
#include <algorithm>
#include <cstring>

#include <absl/strings/str_cat.h>

#include "sim/machine/async_queue.h"
#include "sim/machine/memory.h"
#include "sim/machine/nvidia/families.h"
#include "sim/machine/nvidia/mbarrier.h"
#include "sim/machine/nvidia/tensor_map.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

using runtime::kMaxTensorRank;
using runtime::TensorMapSpec;

constexpr uint64_t kSharedAlignment = 128;
constexpr uint64_t kMapAlignment = 64;

// The inputs of a copy.
enum Input : uint8_t { kSharedAddress, kBarrierAddress, kMap, kFirstCoordinate };

// A store is done with shared memory before its writes are complete, and a wait can ask for either.
struct StoreReads : QueueUnit {
  explicit StoreReads(Block& block) : QueueUnit(block, "cp.async.bulk.tensor", /*per_lane=*/true) {}
};

struct StoreWrites : QueueUnit {
  explicit StoreWrites(Block& block)
      : QueueUnit(block, "cp.async.bulk.tensor", /*per_lane=*/true) {}

  // A block need not wait for these to exit.
  void finish(Block& /*block*/) override {
    for (AsyncQueue& queue : queues_) queue.flush();
  }
};

// One thread's copy of one box.
struct BoxCopy {
  TensorMapSpec tensor;
  std::array<int64_t, kMaxTensorRank> origin{};
  uint64_t shared_address = 0;

  uint64_t row_bytes() const { return uint64_t{tensor.box[0]} * tensor.element_bytes; }
  uint64_t bytes() const {
    uint64_t total = row_bytes();
    for (int axis = 1; axis < tensor.rank; ++axis) total *= tensor.box[axis];
    return total;
  }

  // The chunk at `offset` in the box, in shared memory.
  Range shared_chunk(uint64_t offset) const {
    return {Space::shared, swizzle(shared_address + offset, tensor.swizzle_bytes), kChunkBytes};
  }

  // The part of that chunk that lies inside the tensor: a prefix, as the origin is aligned.
  Range global_chunk(uint64_t offset) const {
    const int64_t first =
        origin[0] * tensor.element_bytes + static_cast<int64_t>(offset % row_bytes());
    const auto end = static_cast<int64_t>(tensor.extents[0] * tensor.element_bytes);
    if (first < 0 || first >= end) return {};
    Range range{Space::global, tensor.address + first,
                std::min<uint64_t>(kChunkBytes, end - first)};
    uint64_t row = offset / row_bytes();
    for (int axis = 1; axis < tensor.rank; ++axis) {
      const uint64_t index = origin[axis] + row % tensor.box[axis];
      if (index >= tensor.extents[axis]) return {};  // A negative one has wrapped.
      range.address += index * tensor.stride_bytes[axis];
      row /= tensor.box[axis];
    }
    return range;
  }
};

// Reads a lane's operands and holds them to the hardware's rules. Empty after a finding.
std::optional<BoxCopy> read_operands(Step& step, int lane, bool is_store) {
  const auto fail = [&](Finding finding, const std::string& message) {
    step.fail(finding, lane_bit(lane), message);
    return std::nullopt;
  };
  const Range map{Space::generic, step.input(kMap)[lane], sizeof(runtime::TensorMap),
                  kMapAlignment};
  const uint8_t* bytes = touch(step, map, access_by(step, lane_bit(lane), AccessKind::read));
  if (bytes == nullptr) return std::nullopt;
  const std::optional<TensorMapSpec> tensor = decode_tensor_map(bytes);
  if (!tensor) return fail(Finding::invalid_operand, "the operand is not a tensor map");
  const int rank = static_cast<int>(step.input_count()) - kFirstCoordinate;
  if (tensor->rank != rank) {
    return fail(Finding::invalid_operand,
                absl::StrCat("a copy of rank ", rank, " with a tensor map of rank ", tensor->rank));
  }

  BoxCopy copy{.tensor = *tensor, .shared_address = step.input(kSharedAddress)[lane]};
  for (int axis = 0; axis < rank; ++axis) {
    copy.origin[axis] = sign_extend(step.input(kFirstCoordinate + axis)[lane], 32);
    if (is_store && copy.origin[axis] < 0) {
      return fail(Finding::invalid_operand,
                  absl::StrCat("a tensor store at the negative coordinate ", copy.origin[axis]));
    }
  }
  if (copy.shared_address % kSharedAlignment != 0) {
    return fail(Finding::misaligned, "a tensor copy's shared address must be aligned to 128 bytes");
  }
  if (copy.origin[0] * tensor->element_bytes % static_cast<int64_t>(kChunkBytes) != 0) {
    return fail(Finding::misaligned,
                absl::StrCat("a tensor copy's innermost coordinate, ", copy.origin[0],
                             ", is not a multiple of 16 bytes"));
  }
  if (copy.row_bytes() < static_cast<uint64_t>(tensor->swizzle_bytes)) {
    step.refuse("a box with rows shorter than its swizzle, whose layout the manual does not give");
    return std::nullopt;
  }
  return copy;
}

void load_box(Step& step, int lane, const BoxCopy& copy) {
  const std::optional<AgentId> agent =
      start_transaction(step, lane, step.input(kBarrierAddress)[lane], copy.bytes());
  if (!agent) return;
  const Access read = access_by(step, lane_bit(lane), AccessKind::read, agent, Proxy::async);
  const Access write = access_by(step, lane_bit(lane), AccessKind::write, agent, Proxy::async);
  for (uint64_t offset = 0, end = copy.bytes(); offset < end; offset += kChunkBytes) {
    uint8_t* to = touch(step, copy.shared_chunk(offset), write);
    if (to == nullptr) return;
    std::memset(to, 0, kChunkBytes);
    const Range source = copy.global_chunk(offset);
    if (source.bytes == 0) continue;
    const uint8_t* from = touch(step, source, read);
    if (from == nullptr) return;
    std::memcpy(to, from, source.bytes);
  }
}

void store_box(Step& step, int lane, const BoxCopy& copy) {
  AsyncQueue& writes = step.block.unit<StoreWrites>().queue(step);
  const Access read =
      access_by(step, lane_bit(lane), AccessKind::read,
                step.block.unit<StoreReads>().queue(step).issue(step), Proxy::async);
  const Access write =
      access_by(step, lane_bit(lane), AccessKind::write, writes.issue(step), Proxy::async);
  for (uint64_t offset = 0, end = copy.bytes(); offset < end; offset += kChunkBytes) {
    const Range destination = copy.global_chunk(offset);
    if (destination.bytes == 0) continue;
    Range source = copy.shared_chunk(offset);
    source.bytes = destination.bytes;
    const uint8_t* from = touch(step, source, read);
    uint8_t* to = touch(step, destination, write);
    if (step.failed()) return;
    writes.write_later(step, lane, to, {from, destination.bytes});
  }
}

void copy_boxes(Step& step, bool is_store) {
  for (int lane : step.lanes()) {
    const std::optional<BoxCopy> copy = read_operands(step, lane, is_store);
    if (!copy) return;
    (is_store ? store_box : load_box)(step, lane, *copy);
    // Loads complete one by one, and only their times tell them apart.
    step.block.ordering.tick();
  }
}

}  // namespace

absl::Status decode_tensor_copy(Builder& builder, Statement& statement) {
  const std::optional<int> dimensions = statement.take_one_of({"1d", "2d", "3d", "4d", "5d"});
  const bool is_store = !statement.modifiers.empty() && statement.modifiers.front() == "global";
  if (!dimensions || !statement.take("global") || statement.take_space() != Space::shared ||
      !statement.take(is_store ? "bulk_group" : "mbarrier::complete_tx::bytes")) {
    return not_modelled(statement.opcode);
  }
  statement.take("tile");
  statement.take_cache_hint();
  const int tensor_size = *dimensions + 2;  // the map and the coordinates
  KILN_RETURN_IF_ERROR(is_store ? statement.expect({tensor_size, 1})
                                : statement.expect({1, tensor_size, 1}));
  const int tensor = is_store ? 0 : 1;
  Registers inputs = {statement.address(builder, 1 - tensor),
                      is_store ? builder.constant(0) : statement.address(builder, 2),
                      statement.address(builder, tensor)};
  const Registers& coordinates = statement.operands[tensor].registers;
  inputs.insert(inputs.end(), coordinates.begin() + 1, coordinates.end());
  builder.emit({}, inputs, [is_store](Step& step) { copy_boxes(step, is_store); });
  return absl::OkStatus();
}

absl::Status decode_bulk_group(Builder& builder, Statement& statement) {
  if (statement.take("commit_group")) {
    builder.emit({}, {}, [](Step& step) {
      step.block.unit<StoreReads>().queue(step).commit(step);
      step.block.unit<StoreWrites>().queue(step).commit(step);
    });
    return statement.expect({});
  }
  if (!statement.take("wait_group")) return not_modelled(statement.opcode);
  KILN_RETURN_IF_ERROR(statement.expect({1}));
  KILN_ASSIGN_OR_RETURN(const uint64_t pending, builder.immediate(statement.scalar(0)));
  builder.emit({}, {}, [pending, reads_only = statement.take("read")](Step& step) {
    step.block.unit<StoreReads>().queue(step).wait(step, pending);
    if (!reads_only) step.block.unit<StoreWrites>().queue(step).wait(step, pending);
  });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
