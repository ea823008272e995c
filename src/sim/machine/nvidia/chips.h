// NVIDIA's chips.
#pragma once

#include <optional>
#include <string>

#include "sim/machine/chip.h"

namespace kiln::sim::nvidia {

inline constexpr int kWarpLanes = 32;

std::optional<Chip> find_chip(const std::string& name);

}  // namespace kiln::sim::nvidia
