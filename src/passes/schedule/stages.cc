// Finds a channel's ends, and decides whether its producers may run early.
#include "passes/schedule/stages.h"

#include <algorithm>

#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

namespace {

// Why an op that producers need cannot pass the ops that clobber that memory.
Verdict objection_to_running_early(const Op* op, Roots clobbered, const MemoryOrder& order) {
  // What fills a buffer is no operand of what reads it, and so would not come along.
  const bool reads_shared = std::ranges::any_of(op->info().effects.accesses, [](Effect effect) {
    return effect.space == Space::shared && !effect.writes;
  });
  if (op->kind == OpKind::wait || op->kind == OpKind::atomic || reads_shared) {
    return Objection{"an address depends on an atomic or a staged load"};
  }
  switch (order.aliasing(order.read_by(op), clobbered)) {
    case Aliasing::same_argument:
      return Objection{"a store, an atomic or a barrier is ordered with the loads"};
    case Aliasing::overlapping_arguments: return order.explain_overlap();
    case Aliasing::none: break;
  }
  return {};
}

}  // namespace

Stages find_stages(Op* channel) {
  Stages stages{channel, channel->attr<ChannelAttr>().transport};
  Op* acquire = nullptr;
  for (const Use& use : channel->result()->uses) {
    if (use.user->kind == OpKind::acquire) acquire = use.user;
    if (use.user->kind == OpKind::wait) stages.wait = use.user;
  }
  if (!acquire || !stages.wait) return stages;
  for (Op* op = acquire; op; op = op->next) {
    const bool commits = op->kind == OpKind::commit && op->channel() == channel;
    const auto is_slot = [&](const Value* operand) { return operand->op == acquire; };
    if (op == acquire || commits || std::ranges::any_of(op->operands(), is_slot)) {
      stages.producers.push_back(op);
    }
    if (commits) break;
  }
  Op* loop = stages.wait->parent_op();
  if (!loop || loop->kind != OpKind::for_ || channel->is_inside(loop)) return stages;
  for (const Use& use : channel->result()->uses) {
    if (use.user->kind != OpKind::release || !use.user->is_inside(loop)) continue;
    stages.loop = loop;
    stages.release_lags = use.user->parent != stages.wait->parent;
    stages.release = stages.release_lags ? use.user->parent_op() : use.user;
  }
  stages.is_specialized = acquire->parent != stages.wait->parent;
  return stages;
}

int stages_of(const Op* loop, const Function& function) {
  const int own = loop->attr<LoopAttr>().num_stages;
  return own > 0 ? own : function.attr.num_stages;
}

int64_t bytes_of_a_stage(const Op* loop) {
  int64_t bytes = 0;
  for (const Op* wait : find_ops(*loop->regions[0], OpKind::wait)) {
    for (const Value* slot : wait->results) bytes += slot_bytes(slot->type);
  }
  return bytes;
}

bool holds_a_ring_loop(const Op* loop) {
  return std::ranges::any_of(find_ops(*loop->regions[0], OpKind::wait), [&](const Op* wait) {
    return wait->parent_op() != loop && wait->parent_op()->is_loop();
  });
}

Op* guard_loop(Function& function, Op* loop) {
  Builder builder = Builder::before(function, loop);
  Value* iterations = loop->trip_count();
  Op* guard = builder.if_then(
      builder.compare(Predicate::gt, iterations, builder.integer(iterations->type, 0)),
      [](Builder&) {});
  loop->move_before(guard->regions[0]->last);
  for (const Carry& carry : carries(loop)) {
    carry.result()->replace_uses_with(function.add_result(guard, carry.result()->type));
    guard->regions[0]->last->add_operand(carry.result());
    guard->regions[1]->last->add_operand(carry.initial());
  }
  return guard;
}

Verdict specialization_objection(const Slice& slice, const Function& function,
                                 const MemoryOrder& order) {
  // The producer waits for the previous kernel itself.
  const auto clobbered_by = [&](Op* op, Roots (MemoryOrder::*of_one_op)(Op*) const) {
    Roots clobbered = 0;
    walk(op, [&](Op* part) {
      if (part->regions.empty() && part->kind != OpKind::gdc_wait) {
        clobbered |= (order.*of_one_op)(part);
      }
    });
    return clobbered;
  };
  Roots at_any_time = 0;
  for (Op* op : function.body().ops())
    at_any_time |= clobbered_by(op, &MemoryOrder::clobbered_around);
  Roots earlier = 0;
  Verdict objection;
  walk(function.body(), [&](Op* op) {
    if (op->is_loop() || op->regions.empty())
      earlier |= clobbered_by(op, &MemoryOrder::clobbered_by);
    if (!slice.contains(op) || objection) return;
    // The consumers wait for each copy where the program has it, so what they write later is in
    // order. They know nothing of the producer's own loads.
    const bool is_copy = op->kind == OpKind::tensor_copy_in || op->kind == OpKind::copy_in;
    objection = objection_to_running_early(op, is_copy ? earlier : at_any_time, order);
  });
  return objection;
}

Verdict pipelining_objection(const Stages& stages, const MemoryOrder& order) {
  Slice slice(stages.loop);
  for (Op* producer : stages.producers) slice.add(producer);
  const Region& body = *stages.loop->regions[0];
  for (const Op* op : body.ops()) {
    if (!slice.contains(op) || op->regions.empty() || (is_pure(op) && !op->is_loop())) continue;
    // Past the last iteration it is skipped, and gives zeros.
    const auto is_simple = [&](const Value* result) {
      return !slice.contains(result) || (result->type.is_number() && result->type.is_scalar());
    };
    if (!has_carries(op) || !std::ranges::all_of(op->results, is_simple)) {
      return Objection{"a pointer or a tile of indices comes from a branch or an inner loop"};
    }
  }
  const Roots clobbered = order.clobbered_by(stages.loop);
  Verdict objection;
  walk(body, [&](const Op* op) {
    if (!slice.contains(op) || objection) return;
    objection = op->scratch() ? Objection{"an address depends on other warps' values"}
                              : objection_to_running_early(op, clobbered, order);
  });
  return objection;
}

}  // namespace kiln::passes
