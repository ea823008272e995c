// Range analysis: bounds on every integer and pointer of a function, as a formula in the kernel's
// arguments and its grid. A launch evaluates the formula, and so proves what no compilation could.
//
// One range covers all of a tile's elements, in every program and every iteration. A pointer's is
// its distance in bytes from the argument that it comes from, whichever that is (pointer_roots.h).
// A value that comes from memory may be any value of its type.
#pragma once

#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>

#include "analysis/ranges/range_formula.h"
#include "ir/core/carry.h"
#include "ir/core/ir.h"

namespace kiln::analysis {

// A snapshot: it knows nothing of values that are made later.
class RangeAnalysis {
 public:
  RangeAnalysis(const ir::Function& function, RangeFormula& formula);

  RangeFormula& formula() const { return formula_; }
  RangeId operator[](const ir::Value* value) const;
  // The range of the result of an op with no regions, if its operands had these.
  RangeId transfer(const ir::Op& op, absl::FunctionRef<RangeId(const ir::Value*)> range_of) const;

 private:
  void analyse(const ir::Region& region);
  void analyse_control(ir::Op* op);
  RangeId at_top_of_loop(const ir::Carry& carry) const;
  RangeId iteration_numbers(const ir::Op* loop) const;
  RangeId in_units_of_result(const ir::Op& op, RangeId right_operand) const;
  std::optional<RangeId> growth(const ir::Value* value, const ir::Value* start, int& budget) const;
  std::optional<RangeId> growth_through(const ir::Carry& carry, const ir::Value* start,
                                        int& budget) const;

  RangeFormula& formula_;
  std::vector<std::optional<RangeId>> ranges_;
  bool has_loop_carries_ = false;
};

}  // namespace kiln::analysis
