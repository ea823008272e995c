// What the copy engine needs of an mbarrier.
#pragma once

#include <cstdint>
#include <optional>

#include "sim/machine/step.h"

namespace kiln::sim::nvidia {

// Notes a copy of `bytes` that `lane` starts now and that will complete on the mbarrier at the
// shared `address`. Returns the agent of its accesses, or nothing after a finding.
std::optional<AgentId> start_transaction(Step& step, int lane, uint64_t address, uint64_t bytes);

}  // namespace kiln::sim::nvidia
