// The ranges that an op sees, which its mask and the branches around it make narrower.
//
//   at = program_id(0) * 1024 + arange(0, 1024)      anywhere:    [0, 1024 * programs - 1]
//   load(x + at, mask = at < n)                      at the load: [0, n - 1]
#pragma once

#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "analysis/ranges/ranges.h"

namespace kiln::analysis {

class GuardedRanges {
 public:
  // Where `condition` is `truth`.
  GuardedRanges(const RangeAnalysis& ranges, const ir::Value* condition, bool truth);
  // At an op. `mask` may be null.
  GuardedRanges(const RangeAnalysis& ranges, const ir::Op& op, const ir::Value* mask);

  // Of a scalar, or of those elements of a tile of the condition's shape where that holds.
  RangeId operator[](const ir::Value* value);

 private:
  // A value as the op sees it: for each of its dimensions that is longer than 1, the op's own
  // dimension that it runs along. In `r[:, None] * n + r[None, :]` a mask may bound one `r` alone.
  using View = std::pair<const ir::Value*, ir::Dims>;
  struct Bound {
    View view;
    RangeStep::Kind comparison;
    RangeId limit;
  };

  void assume(View condition, bool truth);
  RangeId range_of(View view);
  RangeId recompute(const ir::Op& op, const ir::Dims& names);

  const RangeAnalysis& ranges_;
  std::vector<Bound> bounds_;
  // The first of each is greater than the second. A loop's count is such a difference.
  std::vector<std::pair<View, View>> inequalities_;
  absl::flat_hash_map<View, RangeId> known_;
  int budget_;
};

}  // namespace kiln::analysis
