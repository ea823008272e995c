// Lets the matrix units of a cluster of two blocks work as one. Each block then holds only half of
// the right operand, where multicast gave both all of it, and the first block issues the dots.
//
//   each block: copy all of b; dot(a, b)     =>     each block: copy its half of b
//                                                   first block: dot(both a, both halves)
//
// Legal when every dot can be paired: the hardware takes all of a kernel's uses of tensor memory to
// be of one kind.
#include <algorithm>

#include <absl/strings/str_cat.h>

#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/plan.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace ir;

// Each half must be whole instructions wide.
constexpr int kColumnStep = 32;

// The slot that the right operand is, and which of its dimensions runs along the columns.
std::pair<Value*, int> right_slot(const Op* dot) {
  Value* view = dot->right();
  const Op* permute = view->defined_by(OpKind::shared_permute);
  return {permute ? permute->source() : view, permute ? 0 : 1};
}

// A dot has a partition of its own only if nothing else reads its ring.
Verdict objection_to_pairing(const Op* dot) {
  if (factors_of(dot).size() > 2)
    return Objection{"each block would need all of the right operand's scales"};
  const Region* partition = partition_of(dot->parent);
  const Value* slot = right_slot(dot).first;
  if (!partition || partition == partition->parent->regions[0] || !slot->defined_by(OpKind::wait))
    return Objection{"the warps that compute also issue this dot"};
  const Dims& sum = dot->accumulator()->type.shape();
  if (sum[0] != kTensorLanes || sum[1] > kWidestDot || sum[1] % kColumnStep != 0) {
    return Objection{"no paired instruction has this shape",
                     absl::StrCat("give each block ", kTensorLanes, " rows, and a multiple of ",
                                  kColumnStep, " columns up to ", kWidestDot)};
  }
  Op* ring = channel_of(slot);
  if (ring != channel_of(dot->left()) || ring->attr<ChannelAttr>().multicast != 1 << slot->index())
    return Objection{"the blocks do not share just the right operand"};
  const auto is_plain = [](const Op* op) {
    return op->kind != OpKind::tensor_copy_in ||
           (op->attr<TensorAttr>().open == 0 && is_described_at_launch(*op));
  };
  if (std::ranges::all_of(find_stages(ring).producers, is_plain)) return {};
  return Objection{
      "a copy may fall back to a thread's stores, which cannot signal the other block"};
}

void halve_right_operand(Function& function, Op* dot) {
  const auto [slot, dim] = right_slot(dot);
  Op* ring = channel_of(slot);
  Dims shape = slot->type.shape();
  shape[dim] /= 2;
  const Type half =
      Type::shared(slot->type.element(), shape, panel_layout(slot->type.with_shape(shape), 1));
  Value* filled = find_stages(ring).producers.front()->results[slot->index()];
  for (Value* view : {ring->operand(slot->index()), filled, slot}) view->type = half;
  if (Value* turned = dot->right(); turned != slot) {
    dot->set_operand(Op::kRight, Builder::before(function, dot)
                                     .value(OpKind::shared_permute, {slot}, turned->op->attribute));
    turned->op->erase();
  }
  Op* copy = filled->uses[0].user;
  Builder builder = Builder::before(function, copy);
  const TensorOperands tensor(*copy);
  Value* start = builder.value(OpKind::mul,
                               {builder.value(OpKind::block_rank, {}), builder.int32(shape[dim])});
  copy->set_operand(tensor.offset_index(dim),
                    builder.value(OpKind::add, {tensor.offsets[dim], start}));
}

void run_in_first_block(Function& function, const Region& region) {
  const std::vector<Op*> ops = region.ops();
  Builder builder = Builder::before(function, region.first);
  Value* is_first =
      builder.compare(Predicate::eq, builder.value(OpKind::block_rank, {}), builder.int32(0));
  Op* end = builder.if_then(is_first, [](Builder&) {})->regions[0]->last;
  for (Op* op : ops) {
    if (op != region.last) op->move_before(end);
  }
}

}  // namespace

absl::Status pair_dots(Function& function, const Target& /*target*/) {
  if (function.attr.num_ctas != 2) return absl::OkStatus();
  const std::vector<Op*> dots = find_ops(function.body(), OpKind::tmem_mma);
  for (const Op* dot : dots) {
    if (function.remarks.declines(dot->location, "the blocks' matrix units do not work as one",
                                  objection_to_pairing(dot))) {
      return absl::OkStatus();
    }
  }
  for (Op* dot : dots) {
    function.remarks.applied(dot->location, "the matrix units of both blocks work as one");
    halve_right_operand(function, dot);
    for (const Value* view : {dot->right(), dot->accumulator()}) {
      auto& attr = channel_of(view)->attr<ChannelAttr>();
      attr.multicast = 0;
      attr.is_paired = true;
    }
  }
  // All of them are in one partition.
  if (!dots.empty()) run_in_first_block(function, *partition_of(dots.back()->parent));
  return absl::OkStatus();
}

}  // namespace kiln::passes
