// Runs a grid's blocks and warps in an order that a seed decides.
#pragma once

#include "sim/machine/state.h"

namespace kiln::sim {

// Returns when every block has exited or `grid.status` holds a finding.
void run_grid(Grid& grid);

}  // namespace kiln::sim
