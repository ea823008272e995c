// List scheduling of a loop's body, once it is known which ops are late.
#pragma once

#include <optional>

#include "analysis/dependence_graph.h"
#include "passes/schedule/dots/schedule.h"

namespace kiln::passes {

// Fills in `schedule.steps`. `spare_registers` are for the tiles of the dots in flight. It gives
// false if the first dot, which the late ops follow, needs one of them.
[[nodiscard]] bool order_ops(Schedule& schedule, const analysis::DependenceGraph& graph,
                             int spare_registers);

}  // namespace kiln::passes
