// Finds a channel's ends, and decides whether its producers may run early.
#include "passes/stages.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"

namespace kiln::passes {

using namespace ir;

Stages find_stages(Op* channel) {
  Stages stages{channel, channel->attr<ChannelAttr>().transport};
  Op* acquire = nullptr;
  for (const Use& use : channel->result()->uses) {
    if (use.user->kind == OpKind::acquire) acquire = use.user;
    if (use.user->kind == OpKind::wait) stages.wait = use.user;
  }
  if (!acquire || !stages.wait) return stages;
  for (Op* op = acquire; op; op = op->next) {
    const bool commits = op->kind == OpKind::commit && op->operand(0)->op == channel;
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

bool holds_a_ring_loop(const Op* loop) {
  return std::ranges::any_of(find_ops(*loop->regions[0], OpKind::wait), [&](const Op* wait) {
    return wait->parent_op() != loop && wait->parent_op()->is_loop();
  });
}

Op* guard_loop(Function& function, Op* loop) {
  Builder builder = Builder::before(function, loop);
  Value* trips = loop->operand(0);
  Op* guard = builder.if_then(
      builder.compare(Predicate::gt, trips, builder.integer(trips->type, 0)), [](Builder&) {});
  loop->move_before(guard->regions[0]->last);
  for (const Carry& carry : carries(loop)) {
    carry.result()->replace_uses_with(function.add_result(guard, carry.result()->type));
    guard->regions[0]->last->add_operand(carry.result());
    guard->regions[1]->last->add_operand(carry.initial());
  }
  return guard;
}

const char* run_ahead_objection(const Slice& slice, const Region& scope,
                                const AliasAnalysis& aliases) {
  Roots clobbered = 0;
  walk(scope, [&](Op* op) {
    const bool runs_with_them = op->kind == OpKind::gdc_wait && slice.contains(op);
    if (op->regions.empty() && !runs_with_them) clobbered |= aliases.clobbered_by(op);
  });
  const char* objection = nullptr;
  walk(scope, [&](const Op* op) {
    if (!slice.contains(op)) return;
    const auto& accesses = op->info().effects.accesses;
    // What fills a buffer is no operand of what reads it, and so would not come along.
    const bool reads_shared = std::ranges::any_of(accesses, [](const Effect& effect) {
      return effect.space == Space::shared && !effect.writes;
    });
    if (op->kind == OpKind::wait || op->kind == OpKind::atomic || op->scratch() || reads_shared) {
      objection = "an address depends on an atomic, a staged load or other warps' values";
    }
    for (const Effect& effect : accesses) {
      const bool reads_global = effect.space == Space::global && !effect.writes;
      if (reads_global && (aliases.roots(op->operand(effect.operand)) & clobbered) != 0) {
        objection = "a store, an atomic or a barrier is ordered with the loads";
      }
    }
  });
  return objection;
}

const char* pipelining_objection(const Stages& stages, const AliasAnalysis& aliases) {
  Slice slice(stages.loop);
  for (Op* producer : stages.producers) slice.add(producer);
  const Region& body = *stages.loop->regions[0];
  for (const Op* op : body.ops()) {
    // Trips past the last are masked, not skipped, and there is no mask for a region.
    if (slice.contains(op) && !op->regions.empty() && !is_pure(op)) {
      return "an address comes from a load under control flow";
    }
    if (slice.contains(op) && op->is_loop()) return "an address comes from an inner loop";
  }
  return run_ahead_objection(slice, body, aliases);
}

}  // namespace kiln::passes
