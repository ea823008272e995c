// Keeps a loop's accumulator in tensor memory from its first iteration to its last.
//
// As planned, every dot is a whole use of its channel: the warps store the accumulator, wait
// for the matrix unit and load the result. Where nothing else touches it, the store and the load
// leave the loop. If the warps have no part in the operands either, the loop becomes one use. No
// warp then knows when an iteration's dot is done, so the unit itself releases the operands' slots.
//
//   for i < n:                              store(slot, sum)
//     store(slot, sum)               =>     for i < n: dot(a(i), b(i), slot)
//     dot(a(i), b(i), slot)                 sum = load(wait slot)
//     sum = load(wait slot)
#include <algorithm>

#include "analysis/memory_order.h"
#include "ir/core/builder.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// The rings that the dot reads, if the copy engine fills them and nothing else reads them.
// Warps do not wait for such a ring's copies, and so must not write what those read.
std::optional<std::vector<Op*>> private_rings(const Op* dot, const MemoryOrder& order) {
  const Roots clobbered = order.clobbered_around(dot->parent_op());
  std::vector<Op*> rings;
  for (const Value* operand : factors_of(dot)) {
    Op* ring = channel_of(operand);
    if (!ring || ring->attr<ChannelAttr>().transport != Transport::engine ||
        find_stages(ring).loop != dot->parent_op()) {
      return std::nullopt;
    }
    for (const Value* buffer : ring->operands()) {
      const bool is_private = std::ranges::all_of(buffer_users(buffer), [&](const Op* user) {
        if (user->kind == OpKind::tensor_copy_in) {
          return order.aliasing(order.read_by(user), clobbered) == Aliasing::none;
        }
        return user == dot || user->info().effects.accesses.empty();
      });
      if (!is_private) return std::nullopt;
    }
    rings.push_back(ring);
  }
  return rings;
}

Op* user_of_kind(const Value* value, OpKind kind) {
  const auto found =
      std::ranges::find(value->uses, kind, [](const Use& use) { return use.user->kind; });
  return found == value->uses.end() ? nullptr : found->user;
}

void keep(Function& function, Op* dot, const MemoryOrder& order) {
  Op* loop = dot->parent_op();
  Op* channel = channel_of(dot->accumulator());
  const auto step = [&](OpKind kind) { return user_of_kind(channel->result(), kind); };
  Op* store = user_of_kind(dot->accumulator(), OpKind::tmem_store);
  Op* load = user_of_kind(step(OpKind::wait)->results[0], OpKind::tmem_load);
  if (!loop || loop->kind != OpKind::for_ || !store || !load) return;
  const std::optional<Carry> sum = carry_of(store->stored_tile());
  if (!sum || sum->op != loop || sum->argument()->uses.size() != 1 ||
      sum->next() != load->result() || load->result()->uses.size() != 1) {
    return;
  }

  guard_loop(function, loop);
  for (const Value* buffer : channel->operands()) buffer->op->move_before(loop);
  channel->move_before(loop);
  Op* after = loop->next;
  if (const std::optional<std::vector<Op*>> rings = private_rings(dot, order)) {
    for (Op* op : {step(OpKind::acquire), store}) op->move_before(loop);
    for (Op* op : {step(OpKind::commit), step(OpKind::wait), load, step(OpKind::release)})
      op->move_before(after);
    step(OpKind::commit)
        ->set_operand(Op::kIsAcquired, Builder::before(function, loop).boolean(true));
    for (Op* ring : *rings) ring->attr<ChannelAttr>().released_by_unit = true;
  } else {
    // The channel keeps its one slot, so every iteration finds the last one's result there.
    store->move_before(loop);
    load->move_before(after);
    for (Op* access : {store, load}) access->set_operand(Op::kBuffer, channel->buffer());
  }
  store->set_operand(Op::kStoredTile, sum->initial());
  if (constant_bits(sum->initial()) == 0) {
    Builder builder = Builder::before(function, dot);
    Value* iteration = loop->regions[0]->arguments[0];
    dot->set_operand(Op::kAddsAccumulator, builder.compare(Predicate::gt, iteration,
                                                           builder.integer(iteration->type, 0)));
    store->erase();
  }
  sum->result()->replace_uses_with(load->result());
  sum->erase();
}

}  // namespace

absl::Status keep_accumulators(Function& function, const Target& /*target*/) {
  for (Op* dot : find_ops(function.body(), OpKind::tmem_mma)) {
    // Anew each time, since guarding a loop gives the pointers that it carries new values.
    keep(function, dot, MemoryOrder(function));
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
