// Lowers the ops that ask about the grid of programs, which need not be the grid of blocks.
#include "targets/common/lower.h"

namespace kiln::targets {

using llvm::Value;

Value* num_programs(Emitter& emitter, int axis) {
  const ir::Function& function = emitter.function;
  if (function.attr.grid_is_of_programs()) return emitter.vendor->num_programs(axis);
  return emitter.GetInsertBlock()->getParent()->getArg(function.parameters().size() + axis);
}

// Block b of n runs programs b, b + n, b + 2n and so on, in the order that the chip would start
// them.
Value* count_own_programs(Emitter& emitter) {
  Value* total = num_programs(emitter, 0);
  for (const int axis : {1, 2}) total = emitter.CreateMul(total, num_programs(emitter, axis));
  Value* later = emitter.CreateSub(
      total, emitter.CreateAdd(emitter.vendor->program_id(0), emitter.getInt32(1)));
  return emitter.CreateAdd(emitter.CreateUDiv(later, emitter.vendor->num_programs(0)),
                           emitter.getInt32(1));
}

Value* nth_program(Emitter& emitter, Value* turn, int axis) {
  Value* number = emitter.CreateAdd(emitter.vendor->program_id(0),
                                    emitter.CreateMul(turn, emitter.vendor->num_programs(0)));
  for (int inner = 0; inner < axis; ++inner)
    number = emitter.CreateUDiv(number, num_programs(emitter, inner));
  return emitter.CreateURem(number, num_programs(emitter, axis));
}

}  // namespace kiln::targets
