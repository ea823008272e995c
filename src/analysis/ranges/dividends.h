// The signed tiles that a kernel divides, and that a launch can be expected to prove non-negative.
//
// Division truncates, so `x % 64` counts up with x only while x is not negative, and an index such
// as `program_id(0) * 1024 + arange(0, 1024)` is negative on a grid that is large enough. So a
// launch bounds these tiles from its grid and arguments, and the usual variant takes their signs
// for granted.
#pragma once

#include <vector>

#include "analysis/ranges/range_formula.h"
#include "ir/core/ir.h"

namespace kiln::analysis {

struct Dividend {
  ir::Op* division;  // or remainder
  RangeId range;
};

// The same function always gives the same ops, whatever `formula` held before.
std::vector<Dividend> find_provable_dividends(const ir::Function& function, RangeFormula& formula);

}  // namespace kiln::analysis
