// A producer is one more warp where registers are plenty. Otherwise it is a whole group, which
// hands most of its registers to the consumers, in one resident block or in each of two.
#include "passes/schedule/partition_sizes.h"

#include <algorithm>

#include "analysis/resources.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Enough for the scalar arithmetic of a few nested loops.
constexpr int kProducerRegisters = 40;
// The fewest that a warp can have, for when the dots' results alone take kManyResults.
constexpr int kLeanProducerRegisters = 24;
constexpr int kManyResults = 176;
// What consumers may need beyond their tiles, once later passes have overlapped their dots.
constexpr int kSchedulingRegisters = 96;
// What the assembler sets aside beside the sums of one matrix instruction.
constexpr int kRegistersBesideSums = 32;

int producer_registers(const Function& function) {
  int results = 0;
  for (const Op* dot : find_ops(function.body(), OpKind::mma_async))
    results += registers_of(dot->result());
  const bool builds_maps =
      !std::ranges::all_of(find_ops(function.body(), OpKind::tensor_copy_in),
                           [](const Op* copy) { return is_described_at_launch(*copy); });
  return results >= kManyResults && !builds_maps ? kLeanProducerRegisters : kProducerRegisters;
}

// Registers change hands only between whole groups.
PartitionAttr trading_registers(const Function& function, int resident, const Target& target) {
  const int warps = function.attr.num_warps;
  const int all_warps = warps + target.partition_warps;
  const int at_launch = target.registers_at_launch(resident * all_warps * target.wave_size);
  const int producer = producer_registers(function);
  const int pool = at_launch * all_warps - producer * target.partition_warps;
  return {{warps, target.partition_warps},
          {pool / warps / kRegisterStep * kRegisterStep, producer},
          resident};
}

// With the loop's rings as deep as it asks. An epilogue's buffers can reuse their memory.
int64_t shared_bytes_wanted(const Op* loop, const Function& function) {
  return std::max(stages_of(loop, function) * bytes_of_a_stage(loop),
                  place_buffers(function).total_size);
}

int registers_of_one_instruction(const Op& dot) {
  constexpr int kInstructionRows = 64;
  return registers_of(dot.result()) /
         ceil_div(dot.result()->type.shape().end()[-2], kInstructionRows);
}

// A lone producer warp is given as many registers as each of the others, which can cost a group of
// warps the second resident block. That block would cover the first one's start and end.
bool may_lose_second_block(const Op* loop, const Function& function, const Target& target) {
  const int warps = function.attr.num_warps;
  if (warps != target.partition_warps || find_ops(function.body(), OpKind::mma_async).empty())
    return false;
  const BlockNeeds needs{warps + 1, Liveness(function).peak() + kSchedulingRegisters / 2,
                         shared_bytes_wanted(loop, function)};
  const Occupancy occupancy = occupancy_of(needs, target);
  return occupancy.by_registers <= 2 && occupancy.by_shared_memory >= 2;
}

// The assembler holds each instruction to the registers that a thread starts with.
bool dots_fit_two_blocks(const Function& function, const Target& target) {
  const int threads = 2 * target.partition_warps * target.wave_size;
  return std::ranges::all_of(find_ops(function.body(), OpKind::mma_async), [&](const Op* dot) {
    return registers_of_one_instruction(*dot) + kRegistersBesideSums <=
           target.registers_at_launch(2 * threads);
  });
}

// Whether a block has registers to spare for a producer's warp, with no trade.
bool has_spare_registers(const Function& function, const Target& target) {
  const int threads = (function.attr.num_warps + target.partition_warps) * target.wave_size;
  return threads * target.registers_per_thread <= target.registers_per_block ||
         Liveness(function).peak() + kSchedulingRegisters <= target.registers_at_launch(threads);
}

}  // namespace

bool producer_costs_second_block(const Op* loop, const Function& function, const Target& target) {
  if (may_lose_second_block(loop, function, target)) return !dots_fit_two_blocks(function, target);
  // Two groups that trade registers take all that there are.
  if (has_spare_registers(function, target) || find_ops(function.body(), OpKind::mma_async).empty())
    return false;
  // Consumers that make some of the copies anyway gain little, and can overlap no more.
  const bool consumers_copy = !find_ops(*loop->regions[0], OpKind::copy_in).empty();
  const int spare = consumers_copy ? kSpareRegisters : kSchedulingRegisters / 2;
  const BlockNeeds alone{function.attr.num_warps, Liveness(function).peak_within(loop) + spare,
                         shared_bytes_wanted(loop, function)};
  return occupancy_of(alone, target).blocks() >= 2;
}

PartitionAttr partition_sizes(const Op* loop, const Function& function, const Target& target) {
  if (may_lose_second_block(loop, function, target) && dots_fit_two_blocks(function, target)) {
    const PartitionAttr sizes = trading_registers(function, 2, target);
    const int in_loop = Liveness(function).peak_within(loop);
    if (in_loop + kSpareRegisters <= sizes.registers[0]) return sizes;
  }
  if (has_spare_registers(function, target)) return {{function.attr.num_warps, 1}, {0, 0}};
  return trading_registers(function, 1, target);
}

}  // namespace kiln::passes
