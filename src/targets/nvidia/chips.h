// NVIDIA's architectures.
#pragma once

#include <vector>

#include "targets/common/chip.h"

namespace kiln::targets::nvidia {

// Chips that multiply with mma.sync and stage with cp.async.
std::vector<Chip> sm80_chips();
// Hopper, which adds wgmma, TMA and warp specialization to those.
std::vector<Chip> sm90_chips();

// What sm90 starts from.
Chip make_sm80_chip(int version, int shared_kibibytes, const char* ptx_version);

}  // namespace kiln::targets::nvidia
