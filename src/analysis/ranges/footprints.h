// The bytes that a kernel may touch through each of its pointer arguments. From these a launch
// proves that its arguments are disjoint, or finds which of them may overlap.
#pragma once

#include <map>

#include "analysis/ranges/range_formula.h"
#include "ir/core/ir.h"

namespace kiln::analysis {

struct Footprint {
  RangeId bytes;  // their distances from the argument
  bool is_written = false;
};

// By the argument's position. One that nothing is accessed through has none.
using Footprints = std::map<int, Footprint>;

// Widens `footprints` by the function's accesses. Those through a pointer that may come from any
// argument are left out, since they keep their order with all others anyway.
void add_footprints(const ir::Function& function, RangeFormula& formula, Footprints& footprints);

}  // namespace kiln::analysis
