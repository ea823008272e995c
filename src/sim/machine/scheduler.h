// Runs a grid's blocks and warps in an order that a seed decides.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sim/machine/state.h"

namespace kiln::sim {

// The clusters that have not started, in the order of their numbers, which is how GPUs start them.
class ClusterQueue {
 public:
  explicit ClusterQueue(const Grid& grid) : grid_(grid) {}

  // Removes the next cluster, and returns the index of its first block.
  std::optional<std::array<uint32_t, 3>> take();

 private:
  const Grid& grid_;
  std::array<uint32_t, 3> next_{};
};

// A running block's way to that queue.
struct Launcher : Unit {
  explicit Launcher(Block& /*block*/) {}

  ClusterQueue* queue = nullptr;
};

// Returns when every block has exited or `grid.status` holds a finding.
void run_grid(Grid& grid);

}  // namespace kiln::sim
