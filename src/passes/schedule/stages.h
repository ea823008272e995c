// The two ends of a planned channel, as the scheduling passes see them.
#pragma once

#include <vector>

#include "analysis/memory_order.h"
#include "ir/core/ir.h"
#include "passes/slice.h"

namespace kiln::passes {

struct Stages {
  ir::Op* channel;
  ir::Transport transport;
  std::vector<ir::Op*> producers;  // the acquire, the ops that fill the slot, and the commit
  ir::Op* wait = nullptr;
  ir::Op* loop = nullptr;       // the for loop whose body holds the wait, if one does
  ir::Op* release = nullptr;    // in that body: the release, or the if around it
  bool release_lags = false;    // each iteration releases the slot of the iteration before
  bool is_specialized = false;  // the producers are in a partition of their own
};

// Of a channel that has not been expanded, and so has one acquire and one wait.
Stages find_stages(ir::Op* channel);

// The loop's own num_stages, or else the kernel's.
int stages_of(const ir::Op* loop, const ir::Function& function);
// The shared memory of one slot of each ring that the loop reads.
int64_t bytes_of_a_stage(const ir::Op* loop);
// Whether a loop within this one waits for a channel.
bool holds_a_ring_loop(const ir::Op* loop);
// Puts a for loop in an `if` that runs only when it has iterations, and gives the `if`.
ir::Op* guard_loop(ir::Function& function, ir::Op* loop);

// Why a slice cannot run ahead in warps of its own.
ir::Verdict specialization_objection(const Slice& slice, const ir::Function& function,
                                     const analysis::MemoryOrder& order);
// Why a ring's producers cannot run some iterations ahead in its loop.
ir::Verdict pipelining_objection(const Stages& stages, const analysis::MemoryOrder& order);

}  // namespace kiln::passes
