// Applies the region of a reduction or a scan to run-time values.
#pragma once

#include <vector>

#include "targets/common/lower.h"

namespace kiln::targets {

// One element of each input. It is empty for a dead slot.
using Tuple = llvm::SmallVector<llvm::Value*, 2>;
// A tuple for each slot of a layout.
using Tuples = std::vector<Tuple>;

class Combiner {
 public:
  Combiner(Emitter& emitter, const ir::Op& op) : emitter_(emitter), op_(op) {}

  Tuples inputs() const;
  void bind_results(const Tuples& tuples) const;

  Tuple operator()(const Tuple& earlier, const Tuple& later) const;
  // A combiner has no identity to fill padding with, so each side says whether it counts. At least
  // one does, or the result does not.
  Tuple combine_present(const Tuple& earlier, llvm::Value* earlier_counts, const Tuple& later,
                        llvm::Value* later_counts) const;
  Tuple select(llvm::Value* condition, const Tuple& if_true, const Tuple& if_false) const;
  Tuple shuffle_xor(Tuple tuple, int lane_mask) const;
  Tuples exchange(const Tuples& tuples, const ir::Exchange& exchange) const;

 private:
  Emitter& emitter_;
  const ir::Op& op_;
};

// Whether this thread's element at `position` is short of the axis's end. A partial result sits at
// the lowest position that it stands for, so this is also whether it stands for any element.
llvm::Value* is_present_along(Emitter& emitter, const ir::Layout& layout, int axis,
                              uint32_t position);

}  // namespace kiln::targets
