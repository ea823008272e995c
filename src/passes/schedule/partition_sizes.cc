// A producer is one more warp where registers are plenty. Otherwise it is a whole group, which
// hands most of its registers to the consumers, in one resident block or in each of two. One whose
// threads copy has as many warps as the consumers, and trades likewise.
#include "passes/schedule/partition_sizes.h"

#include <algorithm>

#include "analysis/resources.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/schedule/residency.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Enough for the scalar arithmetic of a few nested loops.
constexpr int kProducerRegisters = 40;
// For the fields of tensor maps too. Two groups of consumers hardly miss them.
constexpr int kMapBuildingRegisters = 56;
// The fewest that a warp can have, for when the dots' results alone take kManyResults.
constexpr int kLeanProducerRegisters = 24;
constexpr int kManyResults = 176;
// What consumers may need beyond their tiles, once later passes have overlapped their dots.
constexpr int kSchedulingRegisters = 96;
// What the assembler sets aside beside the sums of one matrix instruction.
constexpr int kRegistersBesideSums = 32;
// Threads that start with as many still fill the matrix unit, though a dot may need two
// instructions.
constexpr int kRegistersForWideDots = 128;
constexpr int kAmpleBlocks = 3;

int producer_registers(const Function& function, int partition_warps) {
  int results = 0;
  for (const Op* dot : find_ops(function.body(), OpKind::mma_async))
    results += registers_of(dot->result());
  if (builds_maps(function))
    return function.attr.num_warps > partition_warps ? kMapBuildingRegisters : kProducerRegisters;
  return results >= kManyResults ? kLeanProducerRegisters : kProducerRegisters;
}

// With the loop's rings as deep as it asks. An epilogue's buffers can reuse their memory.
int64_t shared_bytes_of(const Op* loop, const Function& function) {
  return std::max(stages_of(loop, function) * bytes_of_a_stage(loop),
                  place_buffers(function).total_size);
}

// Without a producer, one loop's rings can take the memory of another's. With one they cannot,
// since it may be a loop ahead.
RingMemory memory_with_producer(const std::vector<Stages>& rings) {
  const bool has_two_loops = std::ranges::any_of(rings, [&](const Stages& ring) {
    return ring.loop != rings.back().loop && !holds_a_ring_loop(ring.loop);
  });
  return has_two_loops ? RingMemory::is_kept : RingMemory::is_reused;
}

// The blocks on a multiprocessor, without a producer and with one.
struct Residents {
  int alone;
  int together;

  bool loses_second() const { return alone >= 2 && together < 2; }
  bool loses_a_third() const {
    return alone >= 2 && together <= kAmpleBlocks && 3 * together <= 2 * alone;
  }
};

// With the producer's memory, and with `extra_warps` that take as many registers as the others.
Residents count_residents(const std::vector<Stages>& rings, int extra_warps,
                          const Function& function, const Target& target) {
  const BlockNeeds alone =
      estimate_needs(function, shared_bytes_wanted(function, rings, RingMemory::is_reused), target);
  const BlockNeeds together{alone.warps + extra_warps, alone.registers,
                            shared_bytes_wanted(function, rings, memory_with_producer(rings))};
  return {occupancy_of(alone, target).blocks(), occupancy_of(together, target).blocks()};
}

int registers_of_one_instruction(const Op& dot) {
  constexpr int kInstructionRows = 64;
  const int rows_of_a_group = dot.result()->type.shape()[0] / dot.attr<MmaAttr>().warps[0];
  return registers_of(dot.result()) / ceil_div(rows_of_a_group, kInstructionRows);
}

bool is_one_multiplying_group(const Function& function, const Target& target) {
  return function.attr.num_warps == target.partition_warps &&
         !find_ops(function.body(), OpKind::mma_async).empty();
}

// A lone producer warp is given as many registers as each of the others, which can cost a group of
// warps the second resident block. That block would cover the first one's start and end.
bool may_lose_second_block(const Op* loop, const Function& function, const Target& target) {
  if (!is_one_multiplying_group(function, target)) return false;
  const BlockNeeds needs{function.attr.num_warps + 1,
                         Liveness(function).peak() + kSchedulingRegisters / 2,
                         shared_bytes_of(loop, function)};
  const Occupancy occupancy = occupancy_of(needs, target);
  return occupancy.by_registers <= 2 && occupancy.by_shared_memory >= 2;
}

// The assembler holds each instruction to the registers that a thread starts with.
bool dots_fit(const Function& function, int at_launch) {
  return std::ranges::all_of(find_ops(function.body(), OpKind::mma_async), [&](const Op* dot) {
    return registers_of_one_instruction(*dot) + kRegistersBesideSums <= at_launch;
  });
}

// Whether the consumers of two blocks get enough registers by trading.
bool fits_two_blocks(const Op* loop, const Function& function, const Target& target) {
  const int threads = 2 * target.partition_warps * target.wave_size;
  return dots_fit(function, target.registers_at_launch(2 * threads)) &&
         Liveness(function).peak_within(loop) + kSpareRegisters <=
             trading_registers(function, 2, /*teams=*/1, target).registers[0];
}

// A thread keeps the address of each vector that it copies.
int registers_to_copy(const std::vector<Op*>& producers) {
  int registers = kProducerRegisters;
  for (const Op* copy : producers) {
    if (copy->kind != OpKind::copy_in) continue;
    registers += 2 * copy->pointer()->type.layout()->live_slots() / copy->attr<AccessAttr>().vector;
  }
  return static_cast<int>(round_up(registers, kRegisterStep));
}

BlockNeeds needs_without_producer(const Op* loop, const Function& function) {
  return {function.attr.num_warps, Liveness(function).peak_within(loop) + kSpareRegisters,
          shared_bytes_of(loop, function)};
}

bool computes_with_floats(const Op* loop) {
  bool computes = false;
  walk(*loop->regions[0], [&](const Op* op) {
    computes |= is_elementwise(op->kind) && op->result()->type.is_distributed() &&
                op->result()->type.is_float();
  });
  return computes;
}

// Whether a block has registers to spare for a producer's warp, with no trade.
bool has_spare_registers(const Function& function, const Target& target) {
  const int threads = (function.attr.num_warps + target.partition_warps) * target.wave_size;
  return threads * target.registers_per_thread <= target.registers_per_block ||
         Liveness(function).peak() + kSchedulingRegisters <= target.registers_at_launch(threads);
}

}  // namespace

bool builds_maps(const Function& function) {
  return !std::ranges::all_of(find_ops(function.body(), OpKind::tensor_copy_in),
                              [](const Op* copy) { return is_described_at_launch(*copy); });
}

PartitionAttr trading_registers(const Function& function, int resident, int teams,
                                const Target& target) {
  const int producer = producer_registers(function, target.partition_warps);
  PartitionAttr sizes{
      {function.attr.num_warps, target.partition_warps}, {0, producer}, resident, teams};
  const int pool =
      target.registers_at_launch(sizes) * sizes.all_warps() - producer * target.partition_warps;
  sizes.registers[0] = pool / (teams * function.attr.num_warps) / kRegisterStep * kRegisterStep;
  return sizes;
}

bool producer_costs_residency(const std::vector<Stages>& rings, const Function& function,
                              const Target& target) {
  const Op* loop = rings.back().loop;
  // Only warps whose dots run asynchronously gain enough by a producer to trade registers with it.
  const bool has_blocking_dots = !find_ops(*loop->regions[0], OpKind::mma).empty() &&
                                 find_ops(function.body(), OpKind::mma_async).empty();
  if (has_blocking_dots && function.attr.warps_are_hint)
    return count_residents(rings, /*extra_warps=*/1, function, target).loses_a_third();
  if (is_one_multiplying_group(function, target) &&
      count_residents(rings, /*extra_warps=*/0, function, target).loses_second())
    return true;
  if (may_lose_second_block(loop, function, target))
    return !fits_two_blocks(loop, function, target);
  // Two groups that trade registers take all that there are.
  if (has_spare_registers(function, target) || find_ops(function.body(), OpKind::mma_async).empty())
    return false;
  // Consumers that make some of the copies anyway gain little, and can overlap no more.
  const bool consumers_copy = !find_ops(*loop->regions[0], OpKind::copy_in).empty();
  const int spare = consumers_copy ? kSpareRegisters : kSchedulingRegisters / 2;
  const BlockNeeds alone{function.attr.num_warps, Liveness(function).peak_within(loop) + spare,
                         shared_bytes_of(loop, function)};
  return occupancy_of(alone, target).blocks() >= 2;
}

Verdict objection_to_copying_warps(const Op* loop, const Function& function, const Target& target) {
  const int alone = occupancy_of(needs_without_producer(loop, function), target).blocks();
  if (alone < kAmpleBlocks || !computes_with_floats(loop)) return {};
  return Objection{"other blocks' arithmetic covers the copies"};
}

Verdict size_copying_partitions(const std::vector<Op*>& producers, const Op* loop,
                                const Function& function, const Target& target,
                                PartitionAttr& sizes) {
  const int warps = function.attr.num_warps;
  const int producer = registers_to_copy(producers);
  const BlockNeeds needs = needs_without_producer(loop, function);
  const int consumer = needs.registers;
  const int alone = occupancy_of(needs, target).blocks();
  // Blocks cover each other's starts and ends, which a producer cannot.
  const int fewest = std::clamp(alone, 1, kAmpleBlocks);
  for (int resident = std::clamp(alone, 1, kAmpleBlocks + 1); resident >= fewest; --resident) {
    const int at_launch = target.registers_at_launch(resident * 2 * warps * target.wave_size);
    const int left = std::min(2 * at_launch - producer, target.registers_at_launch(1));
    if (left < consumer || (at_launch < kRegistersForWideDots && !dots_fit(function, at_launch)))
      continue;
    sizes = {{warps, warps}, {left, producer}, resident};
    if (left <= at_launch) sizes.registers = {0, 0};
    return {};
  }
  return Objection{"a producer's warps would take too many of the registers"};
}

PartitionAttr partition_sizes(const Op* loop, const Function& function, const Target& target) {
  if (may_lose_second_block(loop, function, target) && fits_two_blocks(loop, function, target))
    return trading_registers(function, 2, /*teams=*/1, target);
  if (has_spare_registers(function, target)) return {{function.attr.num_warps, 1}, {0, 0}};
  return trading_registers(function, 1, /*teams=*/1, target);
}

}  // namespace kiln::passes
