// NVIDIA's architectures.
#pragma once

#include <vector>

#include "targets/common/chip.h"

namespace kiln::targets::nvidia {

// Chips that multiply with mma.sync and stage with cp.async.
std::vector<Chip> sm80_chips();
// Hopper, which adds wgmma, TMA and warp specialization to those.
std::vector<Chip> sm90_chips();
// Blackwell, which has tcgen05 and tensor memory in place of wgmma.
std::vector<Chip> sm100_chips();

// What sm100 starts from: all of sm90 but wgmma.
Chip make_sm90_chip(int version, const char* ptx_version);
// What sm90 starts from.
Chip make_sm80_chip(int version, int shared_kibibytes, const char* ptx_version);

}  // namespace kiln::targets::nvidia
