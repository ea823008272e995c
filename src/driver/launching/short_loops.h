// The loops whose number of iterations a launch specialises on, where that is small.
//
// Kernels written for Triton often loop over a row in blocks, and are then launched with a block
// that covers it. Straight code needs neither the loop's carries nor its early loads. Other kernels
// are left alone, since their authors count on knowing the variants, and so are those with dots,
// which gain little and take long to compile.
#pragma once

#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/core/ir.h"
#include "runtime/signature.h"

namespace kiln::driver {

// Computes their counts from a launch's arguments. The function must outlive it.
class ShortLoops {
 public:
  ShortLoops() = default;
  explicit ShortLoops(const ir::Function& function);

  runtime::LoopCounts count(std::span<const uint64_t> arguments) const;

 private:
  // A value's place is that of its argument, or else that of its step after those.
  struct Step {
    const ir::Op* op;
    absl::InlinedVector<int, 3> operands;
  };

  int place_of(const ir::Value* value, absl::flat_hash_map<const ir::Value*, int>& places);

  std::vector<Step> steps_;
  std::vector<int> counts_;  // the place of each loop's
};

// Makes constants of the counts that are known.
void assume_counts(ir::Function& function, const runtime::LoopCounts& counts);

}  // namespace kiln::driver
