// How many warps and registers a producer and its consumers get.
#pragma once

#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {

// Whether the kernel itself describes a tensor that the copy engine loads from.
bool builds_maps(const ir::Function& function);

// These are asked before the kernel is split, about the rings or the loop that a producer would
// fill.

// Two blocks that load for themselves are faster than one with a producer, and where dots block
// their warps, three are faster than two.
bool producer_costs_residency(const std::vector<Stages>& rings, const ir::Function& function,
                              const ir::Target& target);
ir::PartitionAttr partition_sizes(const ir::Op* loop, const ir::Function& function,
                                  const ir::Target& target);

// A loop with arithmetic is left with few registers beside warps that copy for it. Where three
// blocks are resident anyway, it is faster without them.
ir::Verdict objection_to_copying_warps(const ir::Op* loop, const ir::Function& function,
                                       const ir::Target& target);
// For a producer of as many warps as the consumers, which makes these ops' copies.
ir::Verdict size_copying_partitions(const std::vector<ir::Op*>& producers, const ir::Op* loop,
                                    const ir::Function& function, const ir::Target& target,
                                    ir::PartitionAttr& sizes);

// With a whole group for the producer, since registers change hands only between those.
ir::PartitionAttr trading_registers(const ir::Function& function, int resident, int teams,
                                    const ir::Target& target);

}  // namespace kiln::passes
