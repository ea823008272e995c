// A growing list of range steps, with each distinct one held once.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/core/dtype.h"
#include "range_steps.h"

namespace kiln::analysis {

// The step of a formula that gives some value's bounds.
using RangeId = int;

class RangeFormula {
 public:
  RangeId constant(Interval bounds);
  RangeId constant(int64_t number) { return constant({number, number}); }
  RangeId every_value_of(DType dtype);
  RangeId argument(int position, DType dtype);
  RangeId programs(int axis);
  // An operation whose result has `dtype`. Constants and identities fold.
  RangeId apply(RangeStep::Kind kind, RangeId left, RangeId right, DType dtype = DType::int64);
  RangeId either(RangeId left, RangeId right) {
    return apply(RangeStep::Kind::either, left, right);
  }
  RangeId count_to(RangeId count, DType dtype = DType::int64) {
    return apply(RangeStep::Kind::count_to, count, count, dtype);
  }

  // The result of every step, given the bounds of all arguments and of all axes of the grid.
  std::vector<Interval> evaluate(Interval arguments, Interval programs) const;
  // Only the steps that `results` need, which are changed to their places in that list.
  std::vector<RangeStep> extract(std::span<RangeId* const> results) const;

 private:
  using Key = std::tuple<RangeStep::Kind, int, bool, int, int, int64_t, int64_t>;

  RangeId intern(const RangeStep& step);
  bool is_constant(RangeId range, int64_t number) const;

  std::vector<RangeStep> steps_;
  absl::flat_hash_map<Key, RangeId> places_;
};

}  // namespace kiln::analysis
