// Looks for code that is written for threads, and for waits on other programs.
#include "analysis/placement.h"

#include "ir/explicit.h"
#include "ir/queries.h"

namespace kiln::analysis {

using namespace ir;

namespace {

bool observes(const Op* op) {
  if (has_unknown_effects(op) || op->kind == OpKind::assembly || op->kind == OpKind::smid) {
    return true;
  }
  const auto* access = std::get_if<AccessAttr>(&op->attribute);
  const bool watches = op->kind == OpKind::atomic || (access && access->policy.is_volatile);
  return watches && enclosing(op->parent, OpKind::while_);
}

}  // namespace

bool observes_placement(const Function& function) {
  const FunctionAttr& attr = function.attr;
  bool found = attr.is_cooperative || attr.blocks_per_program() > 1 || attr.timer_buffer >= 0;
  walk(function.body(), [&](const Op* op) { found |= observes(op); });
  return found;
}

}  // namespace kiln::analysis
