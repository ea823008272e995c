// Predicts how many registers the assembler will give each thread, which decides how many blocks
// are resident.
//
// An assembler has a choice. In its most frugal order it takes a few elements at a time through a
// whole run of elementwise ops, and holds only the tiles that cross a barrier, a reduction or a
// loop's edge. In its most eager order it starts all of a run's loads first, and interleaves all
// elements. It is as eager as it can be within a budget, which is somewhat over the frugal order's
// need, and never under the registers that cost no resident warp.
#pragma once

#include "ir/core/ir.h"

namespace kiln::analysis {

// The function has its layouts. The result may be more than a thread can have.
int predict_allocation(const ir::Function& function);

}  // namespace kiln::analysis
