// Counts in one walk forwards. Each count is an upper bound.
#include "analysis/registers/index_bases.h"

#include <algorithm>

#include "analysis/registers/live_ranges.h"
#include "ir/queries.h"

namespace kiln::analysis {

using namespace ir;

namespace {

int slots_of(const Value* value) {
  return value->type.layout() ? value->type.layout()->live_slots() : 1;
}

// Whether elements that differ by constants before the op still do after it.
bool is_linear(const Op& op) {
  switch (op.kind) {
    case OpKind::add:
    case OpKind::sub:
    case OpKind::offset: return true;
    case OpKind::cast: return !op.result()->type.is_float();
    case OpKind::mul: return constant_bits(op.left()) || constant_bits(op.right());
    case OpKind::shl: return constant_bits(op.right()).has_value();
    default: return only_renames(&op);
  }
}

}  // namespace

IndexBases::IndexBases(const Function& function) : counts_(function.value_count()) {
  walk(function.body(), [&](const Op* op) {
    if (only_renames(op) || is_elementwise(op->kind)) counts_[op->result()->id] = counts_after(*op);
  });
}

IndexBases::Counts IndexBases::counts_of(const Value* value) const {
  if (counts_[value->id].elements != 0) return counts_[value->id];
  return {slots_of(value), slots_of(value)};
}

IndexBases::Counts IndexBases::counts_after(const Op& op) const {
  const int slots = slots_of(op.result());
  if (op.kind == OpKind::arange) return {.elements = slots, .bases = 1};
  Counts counts{.elements = 1, .bases = 1};
  for (const Value* operand : op.operands()) {
    counts.elements = std::min(counts.elements * distinct_elements(operand), slots);
    counts.bases = std::min(counts.bases * bases(operand), slots);
  }
  if (!is_linear(op)) counts.bases = counts.elements;
  return counts;
}

}  // namespace kiln::analysis
