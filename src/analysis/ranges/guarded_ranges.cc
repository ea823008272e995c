// Collects the comparisons that must hold, and computes an expression's range again with each
// compared value cut to its bound. It does not look through a carry, whose sources belong to an
// earlier iteration, of which the comparisons say nothing.
#include "analysis/ranges/guarded_ranges.h"

#include <algorithm>
#include <numeric>

#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;
using Kind = RangeStep::Kind;
using View = std::pair<const Value*, Dims>;

// Masks and addresses are short expressions. This bounds the work on any that is not.
constexpr int kMostOps = 256;

Dims long_extents(const Value* value) {
  Dims extents;
  std::ranges::copy_if(value->type.shape(), std::back_inserter(extents),
                       [](int extent) { return extent > 1; });
  return extents;
}

View own_view(const Value* value) {
  Dims names(long_extents(value).size());
  std::iota(names.begin(), names.end(), 0);
  return {value, names};
}

// The same elements, in the value from which only rearrangements lead to this one.
View source_of(View view) {
  auto& [value, names] = view;
  while (const Op* op = value->op) {
    if (op->kind == OpKind::splat) {
      names.clear();
    } else if (op->kind == OpKind::broadcast) {
      Dims kept;
      const int* name = names.data();
      for (int dim = 0; dim < value->type.rank(); ++dim) {
        if (op->source()->type.shape()[dim] > 1) kept.push_back(*name);
        if (value->type.shape()[dim] > 1) ++name;
      }
      names = kept;
    } else {
      const bool keeps_places =
          op->kind == OpKind::hint ||
          (op->kind == OpKind::reshape && long_extents(op->source()) == long_extents(value));
      if (!keeps_places) break;
    }
    value = op->source();
  }
  return view;
}

// What a comparison says of its left and its right operand.
std::optional<std::pair<Kind, Kind>> bounds_from(Predicate predicate, bool truth) {
  using enum Kind;
  switch (predicate) {
    case Predicate::lt:
      return truth ? std::pair(less, greater) : std::pair(greater_equal, less_equal);
    case Predicate::gt:
      return truth ? std::pair(greater, less) : std::pair(less_equal, greater_equal);
    case Predicate::le: return bounds_from(Predicate::gt, !truth);
    case Predicate::ge: return bounds_from(Predicate::lt, !truth);
    default: return std::nullopt;
  }
}

}  // namespace

GuardedRanges::GuardedRanges(const RangeAnalysis& ranges, const Value* condition, bool truth)
    : ranges_(ranges), budget_(kMostOps) {
  assume(own_view(condition), truth);
}

GuardedRanges::GuardedRanges(const RangeAnalysis& ranges, const Op& op, const Value* mask)
    : ranges_(ranges), budget_(kMostOps) {
  if (mask) assume(own_view(mask), true);
  for (const Op* inner = &op; inner->parent_op(); inner = inner->parent_op()) {
    const Op* outer = inner->parent_op();
    if (outer->kind != OpKind::if_) continue;
    assume(own_view(outer->condition()), inner->parent == outer->regions[0]);
  }
}

void GuardedRanges::assume(View condition, bool truth) {
  condition = source_of(std::move(condition));
  const Dims& names = condition.second;
  const Op* op = condition.first->op;
  if (!op || --budget_ < 0) return;
  if (op->kind == (truth ? OpKind::bit_and : OpKind::bit_or)) {
    for (const Value* operand : op->operands()) assume({operand, names}, truth);
  }
  if (op->kind == OpKind::bit_xor && constant_bits(op->right()) == 1) {
    assume({op->left(), names}, !truth);
  }
  if (op->kind != OpKind::compare || !op->left()->type.is_integer()) return;
  const auto bounds = bounds_from(op->attr<CompareAttr>().predicate, truth);
  if (!bounds) return;
  const auto add = [&](const Value* bounded, Kind comparison, const Value* limit) {
    View view = source_of({bounded, names});
    // Each step costs every launch some time, and `at < n` is no news about n.
    if (view.second.empty() && !names.empty()) return;
    bounds_.push_back({std::move(view), comparison, ranges_[limit]});
  };
  add(op->left(), bounds->first, op->right());
  add(op->right(), bounds->second, op->left());
  const View left = source_of({op->left(), names});
  const View right = source_of({op->right(), names});
  if (bounds->first == Kind::greater) inequalities_.emplace_back(left, right);
  if (bounds->first == Kind::less) inequalities_.emplace_back(right, left);
}

RangeId GuardedRanges::operator[](const Value* value) {
  if (bounds_.empty()) return ranges_[value];
  budget_ = kMostOps;
  return range_of(own_view(value));
}

RangeId GuardedRanges::recompute(const Op& op, const Dims& names) {
  const auto of_operand = [&](const Value* operand) { return range_of({operand, names}); };
  if (op.kind == OpKind::sub) {
    const std::pair operands(source_of({op.left(), names}), source_of({op.right(), names}));
    if (std::ranges::count(inequalities_, operands) != 0) {
      // The plain ranges serve as well here, and take a launch fewer steps.
      return ranges_.formula().apply(Kind::excess, ranges_[op.left()], ranges_[op.right()],
                                     op.result()->type.dtype());
    }
  }
  return ranges_.transfer(op, of_operand);
}

RangeId GuardedRanges::range_of(View view) {
  view = source_of(std::move(view));
  if (const auto found = known_.find(view); found != known_.end()) return found->second;
  const Value* value = view.first;
  RangeId range = ranges_[value];
  // A select has been narrowed by its own condition.
  const Op* op = value->op;
  if (op && is_elementwise(op->kind) && op->kind != OpKind::select && --budget_ >= 0) {
    range = recompute(*op, view.second);
  }
  for (const Bound& bound : bounds_) {
    if (bound.view != view) continue;
    range = ranges_.formula().apply(bound.comparison, range, bound.limit, value->type.dtype());
  }
  return known_[view] = range;
}

}  // namespace kiln::analysis
