// Numbers a kernel's ops in program order, so that a value's life is an interval of those times.
#pragma once

#include <vector>

#include "ir/core/ir.h"

namespace kiln::analysis {

// Whether an op only renames other registers, or is recomputed from the thread's number.
bool only_renames(const ir::Op* op);

class LiveRanges {
 public:
  explicit LiveRanges(const ir::Function& function);

  // One past the last op's time.
  int end() const { return end_; }
  int first(const ir::Op* op) const { return spans_[op->id].first; }
  // The time of the last op inside it, or its own.
  int last(const ir::Op* op) const { return spans_[op->id].last; }

  int definition(const ir::Value* value) const;
  // At least one past its definition. A use in a loop that the value is defined outside of lasts
  // until that loop ends, and a use that only renames it lasts as long as the new name.
  int last_use(const ir::Value* value) const;

 private:
  struct Span {
    int first = 0;
    int last = 0;
  };

  void number(const ir::Region& region);

  std::vector<Span> spans_;  // by op
  int end_ = 0;
};

}  // namespace kiln::analysis
