// How many different values a thread must keep to have a tile of indices or addresses.
//
// Elements that differ by a constant share a base, since an instruction can add that constant. Of
// `p + rows * stride + columns` a thread keeps one base for each of its rows, and of
// `p + rows * 64 + columns` just one.
#pragma once

#include <vector>

#include "ir/core/ir.h"

namespace kiln::analysis {

class IndexBases {
 public:
  // The function has its layouts.
  explicit IndexBases(const ir::Function& function);

  int bases(const ir::Value* value) const { return counts_of(value).bases; }
  // Fewer than a thread's slots if the tile was computed from broadcasts.
  int distinct_elements(const ir::Value* value) const { return counts_of(value).elements; }

 private:
  struct Counts {
    int elements = 0;
    int bases = 0;
  };

  Counts counts_of(const ir::Value* value) const;
  Counts counts_after(const ir::Op& op) const;

  std::vector<Counts> counts_;  // by value
};

}  // namespace kiln::analysis
