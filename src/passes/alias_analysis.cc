// Spreads each argument's bit forwards along uses.
#include "passes/alias_analysis.h"

#include "ir/carry.h"
#include "ir/queries.h"

namespace kiln::passes {

using namespace ir;

AliasAnalysis::AliasAnalysis(const Function& function) : roots_(function.value_count(), 0) {
  std::vector<const Value*> pending;
  const auto reach = [&](const Value* value, Roots roots) {
    if (!value->type.element().is_pointer || (roots & ~roots_[value->id]) == 0) return;
    roots_[value->id] |= roots;
    pending.push_back(value);
  };
  for (const Value* parameter : function.parameters()) {
    reach(parameter, Roots{1} << parameter->index() % 64);
  }
  walk(function.body(), [&](const Op* op) {
    const bool forges = op->kind == OpKind::map ||
                        (op->kind == OpKind::bitcast && !op->operand(0)->type.is_pointer());
    if (!forges && op->info().effects.accesses.empty()) return;
    for (const Value* result : op->results) reach(result, kAnyRoot);
  });
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses) {
      const std::optional<Carry> carry = carry_of(use);
      // What a region yields becomes the results of its op.
      const Op* owner = use.user->kind == OpKind::yield ? use.user->parent_op() : use.user;
      for (const Value* reached : carry ? carry->targets() : owner->results) {
        reach(reached, roots_[value->id]);
      }
    }
  }
}

Roots AliasAnalysis::clobbered_by(Op* op) const {
  Roots clobbered = 0;
  walk(op, [&](const Op* part) {
    const auto* atomic = std::get_if<AtomicAttr>(&part->attribute);
    if (part->kind == OpKind::barrier || part->kind == OpKind::cluster_barrier ||
        (atomic && atomic->ordering != Ordering::relaxed)) {
      clobbered = kAnyRoot;
    }
    if (part->kind == OpKind::gdc_wait || has_unknown_effects(part)) clobbered = kAnyRoot;
    const auto* access = std::get_if<AccessAttr>(&part->attribute);
    const bool is_volatile = access && access->policy.is_volatile;
    for (const Effect& effect : part->info().effects.accesses) {
      if (effect.space == Space::global && (effect.writes || is_volatile)) {
        clobbered |= roots(part->operand(effect.operand));
      }
    }
  });
  return clobbered;
}

}  // namespace kiln::passes
