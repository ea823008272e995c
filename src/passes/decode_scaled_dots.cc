// Turns each dot_scaled into a plain dot of decoded operands.
#include "ir/scaled_dot.h"
#include "passes/passes.h"

namespace kiln::passes {

absl::Status decode_scaled_dots(ir::Function& function, const ir::Target& /*target*/) {
  for (ir::Op* dot : ir::find_ops(function.body(), ir::OpKind::dot_scaled)) {
    ir::Builder builder = ir::Builder::before(function, dot);
    dot->result()->replace_uses_with(ir::decode_scaled_dot(builder, *dot));
    dot->erase();
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
