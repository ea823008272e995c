// What asynchronous copies and fences need of an mbarrier.
#pragma once

#include <cstdint>
#include <optional>

#include "sim/machine/memory.h"

namespace kiln::sim::nvidia {

// An mbarrier's address. Only the spaces `cluster` and `generic` reach another block's.
struct BarrierAddress {
  Space space = Space::shared;
  uint64_t address = 0;
};

// Notes a copy of `bytes` that `lane` starts now and that will complete on the mbarrier. Returns
// the agent of its accesses, or nothing after a finding.
std::optional<AgentId> start_transaction(Step& step, int lane, BarrierAddress barrier,
                                         uint64_t bytes, Proxy proxy = Proxy::async);

// Whether a copy's destination is in the same block as its mbarrier. It is a finding if not.
bool check_same_block(Step& step, int lane, uint64_t destination, uint64_t barrier);

// Adds the copies that `lane` has issued to the agent to the current phase. If it `counts`, that is
// one of the phase's arrivals.
void arrive_after_copies(Step& step, int lane, uint64_t address, AgentId copies, bool counts);

// One arrival on an mbarrier of any block, once the agent's work so far is complete. Whoever waits
// for it learns `completed`.
void arrive_later(Step& step, int lane, uint64_t address, AgentId agent, const Clock& completed);

// Makes the mbarriers that the active lanes have initialised ready for the copy engine.
void fence_initializations(Step& step);

}  // namespace kiln::sim::nvidia
