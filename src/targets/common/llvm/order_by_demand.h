// Puts each load, and what is computed from it, right before its first use.
//
// Each op is lowered whole, so all of a tile is in registers before the next op starts. A reduction
// of tiles that are larger than the registers then spills, though it needs few elements at a time:
//
//   load x0, x1, y0, y1             load x0, y0;  p0 = x0 * y0
//   p0 = x0 * y0;  p1 = x1 * y1  →  load x1, y1;  p1 = x1 * y1
//   sum = p0 + p1                   sum = p0 + p1
//
// Nothing passes an instruction that may write memory, and each sum keeps its order.
#pragma once

#include <llvm/IR/Instruction.h>

namespace kiln::targets {

// For a load in assembly, of which LLVM assumes the worst.
void mark_as_plain_load(llvm::Instruction& instruction);

void order_by_demand(llvm::Module& module);

}  // namespace kiln::targets
