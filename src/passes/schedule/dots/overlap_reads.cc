// Keeps a matrix unit that takes its operands in registers busy while a slot's first ones are read.
//
//   for i < n:                          for i < n:
//     slot = wait(ring)                   slot = wait(ring)
//     a, b = read(slot)          =>       a0, b0, a1, b1 = read(slot)
//     sum = mma(a, b, sum)                sum = mma(the iteration before's a1 and b1, sum)
//                                         sum = mma(a0, b0, sum)
//                                       sum = mma(a1, b1, sum)
//
// The back end can then spread the reads among the products, from the first on. For the same
// reason a slot that a producer waits for is released after its dots, and not between the two.
//
// Legal because the products are added in the same order. The first late ones are of zeros.
#include <algorithm>
#include <bit>
#include <ranges>
#include <vector>

#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "ir/rules/layout_rules.h"
#include "passes/passes.h"
#include "passes/plan/dot_operands.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMostSlices = 8;
// Shallower dots have blocks small enough for several to be resident, and cover each other's reads.
constexpr int kLeastDepthBytes = 128;

// A producer of its own waits for the slot that is being read, and needs two more to stay ahead.
bool has_slot_to_spare(const Op* ring) {
  return channel_stages(ring) > (is_signalled(ring->attr<ChannelAttr>().transport) ? 2 : 1);
}

// A loop that computes with a dot's result has that work to cover its reads.
bool only_accumulates(const Op* dot) {
  const std::optional<Carry> sum = carry_of(dot->accumulator());
  return sum && sum->op == dot->parent_op() && sum->argument()->uses.size() == 1 &&
         sum->next() == dot->result() && dot->result()->uses.size() == 1;
}

Verdict objection_to(const Op* dot, const MatrixInstruction& instruction) {
  for (const Value* operand : {dot->left(), dot->right()}) {
    const std::vector<Op*> read = read_of(operand);
    const auto is_shared = [](const Op* op) { return op->result()->uses.size() > 1; };
    if (read.empty() || read[0]->parent != dot->parent || std::ranges::any_of(read, is_shared))
      return Objection{"an operand is not loaded for it alone"};
    if (!has_slot_to_spare(channel_of(read[0]->buffer())))
      return Objection{"its loads have too few stages", "raise num_stages"};
  }
  const int depth = dot->left()->type.shape().back();
  if (depth * dot->left()->type.element().bytes() < kLeastDepthBytes)
    return Objection{"it is too shallow to gain"};
  if (depth > instruction.k && std::has_single_bit(unsigned(depth))) return {};
  return Objection{"its depth cannot be halved into whole instructions"};
}

// The slices along k of a dot's operand, which is then read in their order.
Values slice(Builder& builder, const std::vector<Op*>& read, int k_dim, const Layout& layout) {
  Value* whole = read.back()->result();
  const Type type = whole->type.with_shape(layout.shape).with_layout(layout);
  OriginAttr at{Dims(layout.shape.size(), 0)};
  Values slices;
  for (int& k = at.origin[k_dim]; k < whole->type.shape()[k_dim]; k += layout.shape[k_dim]) {
    slices.push_back(builder.value(OpKind::window, {whole}, type, at));
  }
  const Op* user = slices[0]->op;
  for (Op* op : std::views::reverse(read)) {
    Value* tile = op->result();
    tile->type =
        tile->type.with_layout(layout_from_principal(*user, tile, *user->result()->type.layout()));
    user = op;
  }
  return slices;
}

void delay_last_slice(Function& function, Op* dot, const MatrixInstruction& instruction) {
  Op* loop = dot->parent_op();
  const MmaAttr attribute = dot->attr<MmaAttr>();
  const Type type = dot->result()->type;
  Dims shape = dot->left()->type.shape();
  shape.back() = std::max(instruction.k, shape.back() / kMostSlices);
  const auto layouts = tile_matrix_layouts(instruction, shape, type.shape(), attribute.warps,
                                           warp_count(function, dot->parent));
  const std::array reads = {read_of(dot->left()), read_of(dot->right())};
  Builder builder = Builder::before(function, dot);
  const Values a = slice(builder, reads[0], type.rank() - 1, layouts[0]);
  const Values b = slice(builder, reads[1], type.rank() - 2, layouts[1]);

  Op* guard = guard_loop(function, loop);
  Builder before = Builder::before(function, loop);
  const Carry sum = *carry_of(dot->accumulator());
  const Carry late_a = add_carry(function, loop, before.constant(a.back()->type, 0));
  const Carry late_b = add_carry(function, loop, before.constant(b.back()->type, 0));
  late_a.set_next(a.back());
  late_b.set_next(b.back());

  Value* partial = builder.value(
      OpKind::mma, {late_a.argument(), late_b.argument(), sum.argument()}, type, attribute);
  for (size_t index = 0; index + 1 < a.size(); ++index) {
    partial = builder.value(OpKind::mma, {a[index], b[index], partial}, type, attribute);
  }
  sum.set_next(partial);
  dot->erase();
  Value* total =
      Builder::after(function, loop)
          .value(OpKind::mma, {late_a.result(), late_b.result(), sum.result()}, type, attribute);
  guard->regions[0]->last->set_operand(sum.index, total);
}

// No wait is passed, so the producer is never kept from a copy that the consumers wait for.
void release_after(Op* dot) {
  for (const Value* operand : {dot->left(), dot->right()}) {
    const std::vector<Op*> read = read_of(operand);
    if (read.empty() || read[0]->parent != dot->parent) continue;
    const Op* ring = channel_of(read[0]->buffer());
    if (!is_signalled(ring->attr<ChannelAttr>().transport) || !has_slot_to_spare(ring)) continue;
    for (Op* op = dot->previous; op != read[0]; op = op->previous) {
      if (op->kind == OpKind::wait || op->kind == OpKind::acquire || has_carries(op)) break;
      if (op->kind != OpKind::release || op->channel() != ring) continue;
      op->move_before(dot->next);
      break;
    }
  }
}

}  // namespace

absl::Status overlap_reads(Function& function, const Target& target) {
  for (Op* dot : find_ops(function.body(), OpKind::mma)) {
    if (!dot->parent_op() || dot->parent_op()->kind != OpKind::for_) continue;
    release_after(dot);
    if (!only_accumulates(dot)) continue;
    const MatrixInstruction& instruction =
        *target.find_matrix_instruction(dot->attr<MmaAttr>().instruction);
    if (function.remarks.declines(dot->location, "the dot waits for its first operands",
                                  objection_to(dot, instruction))) {
      continue;
    }
    function.remarks.applied(dot->location, "its last products cover the next iteration's reads");
    delay_last_slice(function, dot, instruction);
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
