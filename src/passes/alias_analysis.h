// Which of a kernel's pointer arguments each pointer may come from. Different arguments are taken
// not to overlap; a pointer that was loaded or made from an integer may come from any.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/ir.h"

namespace kiln::passes {

// A bit for each argument. Arguments past the 64th share bits, which only costs barriers.
using Roots = uint64_t;
inline constexpr Roots kAnyRoot = ~Roots{0};

class AliasAnalysis {
 public:
  explicit AliasAnalysis(const ir::Function& function);

  Roots roots(const ir::Value* pointer) const { return roots_[pointer->id]; }

  // The memory that may change, or be seen to change, while `op` and all inside it run. No read of
  // that memory may move across the op.
  Roots clobbered_by(ir::Op* op) const;

 private:
  std::vector<Roots> roots_;
};

}  // namespace kiln::passes
