// Tells which of the values emitted so far differ between threads, and restates those that do.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include "targets/common/emitter.h"

namespace kiln::targets::amd {

class Uniformity {
 public:
  explicit Uniformity(Emitter& emitter) : emitter_(emitter) {}

  // False only if the value is sure to be the same in all threads.
  bool varies(llvm::Value* value);
  // What `value` is in the lane numbered `lane` of this wave. Arithmetic on the thread's number is
  // done again for that lane, which the optimiser can hoist out of loops as it cannot a shuffle.
  llvm::Value* in_lane(llvm::Value* value, llvm::Value* lane);

 private:
  using Clones = llvm::DenseMap<llvm::Value*, llvm::Value*>;

  bool is_scalar(const llvm::Value* value, const ir::Region& region) const;
  llvm::Value* recompute(llvm::Value* value, llvm::Value* lane, Clones& clones);

  Emitter& emitter_;
  llvm::DenseMap<llvm::Value*, bool> varies_;
};

}  // namespace kiln::targets::amd
