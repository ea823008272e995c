// Swaps a loop's dot's operands, where that suits a matrix unit that reads its right one from
// memory.
//
//   for k:                                      for k:
//     sum = dot(a, decode(b), sum)      =>        sum' = dot(decode(b)', a', sum')
//
// Only such a unit's left operand may come from registers, so a right one that is computed, or lies
// the wrong way round, would be stored and read again behind a barrier. And its rows come in
// sixty-fours, but its columns in eights. Always legal: each result sums the same products.
#include <algorithm>

#include "analysis/index_analysis.h"
#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// The dimension of a matrix along which it lay in memory, if it is only loaded and rearranged.
std::optional<int> stored_along(const Value* tile, const IndexAnalysis& indices) {
  const Op* op = tile->op;
  if (!op) return std::nullopt;
  if (op->kind == OpKind::tensor_load) return 1;
  if (op->kind == OpKind::load) return tile->type.rank() == 2 ? indices.widest_access(*op).axis : 1;
  if (drops_leading_ones(*op)) return stored_along(op->source(), indices);
  if (op->kind != OpKind::permute || tile->type.rank() != 2) return std::nullopt;
  const std::optional<int> dim = stored_along(op->source(), indices);
  return dim ? std::optional(1 - *dim) : std::nullopt;
}

const MatrixInstruction* instruction_if_swapped(const Op& dot, const Target& target) {
  const auto found = std::ranges::find_if(target.matrix_instructions, [&](const auto& instruction) {
    return instruction.asynchronous && !instruction.scales &&
           instruction.a_dtype == dot.right()->type.dtype() &&
           instruction.b_dtype == dot.left()->type.dtype() &&
           !(instruction.is_tf32 && dot.attr<DotAttr>().precision == Precision::ieee);
  });
  return found == target.matrix_instructions.end() ? nullptr : &*found;
}

bool would_gain(const Op& dot, const MatrixInstruction& instruction, int warps,
                const IndexAnalysis& indices) {
  const auto is_readable = [&](const Value* operand, int k_dim) {
    const std::optional<int> dim = stored_along(operand, indices);
    return dim && (dim == k_dim || instruction.transposes);
  };
  const Dims& shape = dot.result()->type.shape();
  // Groups of warps that shared rows would each prepare all of them.
  const int groups = warps / instruction.warps();
  if (groups == 0 || shape[1] % (groups * instruction.m) != 0) return false;
  if (shape[0] % instruction.n != 0 || !is_readable(dot.left(), 1)) return false;
  return shape[0] < instruction.m || !is_readable(dot.right(), 0);
}

Value* transposed(Builder builder, Value* matrix) {
  return builder.value(OpKind::permute, {matrix}, OrderAttr{{1, 0}});
}

// The transpositions around the dot then cancel with these, and leave the loop.
void transpose_carry(Function& function, const Carry& sum) {
  Op* loop = sum.op;
  const Carry swapped =
      add_carry(function, loop, transposed(Builder::before(function, loop), sum.initial()));
  swapped.set_next(transposed(Builder::before(function, loop->regions[0]->last), sum.next()));
  sum.argument()->replace_uses_with(
      transposed(Builder::before(function, loop->regions[0]->first), swapped.argument()));
  sum.result()->replace_uses_with(transposed(Builder::after(function, loop), swapped.result()));
}

void swap_operands(Function& function, Op* dot) {
  const std::optional<Carry> sum = carry_of(dot->accumulator());
  if (sum && sum->op == dot->parent_op() && dot->accumulator() == sum->argument())
    transpose_carry(function, *sum);
  Builder builder = Builder::before(function, dot);
  const Values operands = {transposed(builder, dot->right()), transposed(builder, dot->left()),
                           transposed(builder, dot->accumulator())};
  dot->result()->replace_uses_with(
      transposed(builder, builder.value(OpKind::dot, operands, dot->attribute)));
  function.remarks.applied(dot->location, "the product is computed transposed");
  dot->erase();
}

}  // namespace

absl::Status transpose_dots(Function& function, const Target& target) {
  if (!target.has_asynchronous_dots() || target.tensor_memory_columns != 0 ||
      function.attr.num_ctas > 1 || find_authored(function)) {
    return absl::OkStatus();
  }
  // A loop's other dots would want this one's operands and result the old way round.
  std::vector<Op*> dots = find_ops(function.body(), OpKind::dot);
  std::erase_if(dots, [&](const Op* dot) {
    const Op* loop = dot->parent_op();
    return !loop || loop->kind != OpKind::for_ || dot->result()->type.rank() != 2 ||
           !is_defined_inside(dot->right(), loop) || !instruction_if_swapped(*dot, target) ||
           find_ops(*loop->regions[0], OpKind::dot).size() > 1;
  });
  if (dots.empty()) return absl::OkStatus();
  const IndexAnalysis indices(function);
  std::erase_if(dots, [&](const Op* dot) {
    return !would_gain(*dot, *instruction_if_swapped(*dot, target), function.attr.num_warps,
                       indices);
  });
  for (Op* dot : dots) swap_operands(function, dot);
  return dots.empty() ? absl::OkStatus() : simplify(function, target);
}

}  // namespace kiln::passes
