// Integer division and remainder.
#pragma once

#include "targets/common/emitter.h"

namespace kiln::targets {

// One element of a `div` or `rem` op.
llvm::Value* divide(Emitter& emitter, const ir::Op& op, llvm::Value* dividend,
                    llvm::Value* divisor);

// Whether the op divides 64-bit integers that may need all of their bits.
bool is_long_division(const Emitter& emitter, const ir::Op& op);
// Several elements of such an op.
Slots divide_together(Emitter& emitter, const ir::Op& op, const Slots& dividends,
                      llvm::Value* divisor);

}  // namespace kiln::targets
