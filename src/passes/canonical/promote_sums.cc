// Keeps the sums of 8-bit floats accurate on matrix units that add with few digits. Such a unit
// gets a short stretch of the depth at a time, and its result is added in float32:
//
//   sum = dot(a, b, sum)   =>   sum = sum + dot(a[:, 0:128], b[0:128, :], 0)
//                               sum = sum + dot(a[:, 128:256], b[128:256, :], 0)
#include <algorithm>

#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/dot_operands.h"

namespace kiln::passes {
namespace {

using namespace ir;

// Null if the target has none for these operands, which it then widens.
const MatrixInstruction* float8_instruction(const Op& dot, const Target& target) {
  for (const MatrixInstruction& instruction : target.matrix_instructions) {
    if (is_float8(instruction.a_dtype) && instruction.a_dtype == dot.left()->type.dtype() &&
        instruction.b_dtype == dot.right()->type.dtype()) {
      return &instruction;
    }
  }
  return nullptr;
}

void split_along_depth(Function& function, Op* dot, int terms) {
  Builder builder = Builder::before(function, dot);
  const int rank = dot->result()->type.rank();
  const int depth = dot->left()->type.shape().back();
  Value* zero = builder.constant(dot->result()->type, 0);
  Value* sum = constant_bits(dot->accumulator()) == 0 ? nullptr : dot->accumulator();
  for (int start = 0; start < depth; start += terms) {
    const int length = std::min(terms, depth - start);
    Value* a = stretch_of(builder, dot->left(), rank - 1, start, length);
    Value* b = stretch_of(builder, dot->right(), rank - 2, start, length);
    Value* part = builder.value(OpKind::dot, {a, b, zero}, dot->attribute);
    sum = sum ? builder.value(OpKind::add, {sum, part}) : part;
  }
  dot->result()->replace_uses_with(sum);
  dot->erase();
}

}  // namespace

absl::Status promote_sums(Function& function, const Target& target) {
  if (!target.sums_float8_imprecisely) return absl::OkStatus();
  for (Op* dot : find_ops(function.body(), OpKind::dot)) {
    const int terms = dot->attr<DotAttr>().imprecise_terms;
    const MatrixInstruction* instruction = float8_instruction(*dot, target);
    if (!instruction || terms == kNeverPromote) continue;
    // Nothing can split one instruction.
    split_along_depth(function, dot, std::max(terms / instruction->k, 1) * instruction->k);
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
