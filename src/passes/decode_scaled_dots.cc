// Turns each dot_scaled that the target has no instruction for into a plain dot of decoded
// operands.
#include "ir/scaled_dot.h"
#include "passes/passes.h"

namespace kiln::passes {

absl::Status decode_scaled_dots(ir::Function& function, const ir::Target& target) {
  for (ir::Op* dot : ir::find_ops(function.body(), ir::OpKind::dot_scaled)) {
    if (target.find_scaled_instruction(dot->operand(0)->type.dtype(),
                                       dot->operand(1)->type.dtype()))
      continue;
    ir::Builder builder = ir::Builder::before(function, dot);
    dot->result()->replace_uses_with(ir::decode_scaled_dot(builder, *dot));
    dot->erase();
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
