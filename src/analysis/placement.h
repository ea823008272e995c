// Whether the compiler is free to choose how a kernel's programs are placed on the chip.
#pragma once

#include "ir/core/ir.h"

namespace kiln::analysis {

// Whether the kernel can tell how many warps run a program, or counts on which programs are
// resident.
bool observes_placement(const ir::Function& function);

}  // namespace kiln::analysis
