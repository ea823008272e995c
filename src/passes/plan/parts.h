// Computes a tile a part at a time, for one that is too large to be in registers whole.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/core/builder.h"

namespace kiln::passes {

// One of `count` equal parts of any tile, along any dimension that they divide.
class Part {
 public:
  // Its ops go where the builder points, which is before `user`.
  Part(ir::Builder& builder, const ir::Op* user, int index, int count)
      : builder_(builder), user_(user), index_(index), count_(count) {}

  // Repeats the ops that made `tile` on that part alone, as far back as it can.
  ir::Value* of(ir::Value* tile, int dim);

 private:
  ir::Value* recompute(const ir::Op* op, int dim);

  ir::Builder& builder_;
  const ir::Op* user_;
  int index_, count_;
  absl::flat_hash_map<std::pair<const ir::Value*, int>, ir::Value*> made_;
};

}  // namespace kiln::passes
