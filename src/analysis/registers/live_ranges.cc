// Both arms of a branch get times of their own, one after the other.
#include "analysis/registers/live_ranges.h"

#include <algorithm>

namespace kiln::analysis {

using namespace ir;

bool only_renames(const Op* op) {
  return op && op->kind >= OpKind::arange && op->kind <= OpKind::hint;
}

LiveRanges::LiveRanges(const Function& function) : spans_(function.op_count()) {
  number(function.body());
}

int LiveRanges::definition(const Value* value) const {
  if (value->op) return last(value->op);
  const Op* owner = value->argument_of->parent;
  return owner ? first(owner) : 0;
}

int LiveRanges::last_use(const Value* value) const {
  int latest = definition(value) + 1;
  for (const Use& use : value->uses) {
    int time = first(use.user);
    for (const Op* op = use.user; op->parent != value->region(); op = op->parent_op()) {
      if (op->parent_op()->is_loop()) time = last(op->parent_op());
    }
    latest = std::max({latest, time, only_renames(use.user) ? last_use(use.user->result()) : 0});
  }
  return latest;
}

void LiveRanges::number(const Region& region) {
  for (const Op* op = region.first; op; op = op->next) {
    spans_[op->id].first = end_++;
    for (const Region* nested : op->regions) number(*nested);
    spans_[op->id].last = end_ - 1;
  }
}

}  // namespace kiln::analysis
