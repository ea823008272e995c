// Tiles that are cheaply computed from nothing but scalars and coordinates. They can be made again
// for each use, so they do not tie their users' axes or layouts together, and hold no registers for
// long.
#pragma once

#include <vector>

#include "ir/core/ir.h"

namespace kiln::analysis {

class IndexTiles {
 public:
  explicit IndexTiles(const ir::Function& function);
  bool contains(const ir::Value* value) const {
    return value->id < std::ssize(members_) && members_[value->id];
  }

 private:
  std::vector<bool> members_;
};

}  // namespace kiln::analysis
