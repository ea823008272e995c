// Starts a loop that only counts near its end.
#pragma once

#include <span>

#include "passes/canonical/loop_control.h"

namespace kiln::passes {

// Moves the initial values of a `while` with no effects past iterations that are sure to take none
// of its exits. It does nothing unless each carry moves by a constant step.
void leap_ahead(ir::Function& function, ir::Op* loop, std::span<const Exit> exits);

}  // namespace kiln::passes
