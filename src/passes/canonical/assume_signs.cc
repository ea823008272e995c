// Tells later passes of the signs that a launch has proved (analysis/ranges/dividends.h).
//
//   column = x % 64      =>      column = hint(x, non_negative) % 64
//
// Index analysis then keeps x's runs in `column`, so that an access through it is a vector, and the
// lowering divides without a sign. A launch whose proof fails asks for a variant with no hints.
#include "analysis/ranges/dividends.h"
#include "ir/core/builder.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

absl::Status assume_signs(Function& function, const Target& /*target*/) {
  analysis::RangeFormula formula;
  const auto dividends = analysis::find_provable_dividends(function, formula);
  if (function.attr.signs_unproved) {
    if (dividends.empty()) return absl::OkStatus();
    function.remarks.declined(
        dividends[0].division->location, "indices that are divided, here or later, give no vectors",
        {"this launch may divide negative or wrapped ones", "compute them in int64 if they wrap"});
    return absl::OkStatus();
  }
  for (const auto& [division, range] : dividends) {
    Builder builder = Builder::before(function, division);
    const HintAttr sign{.is_non_negative = true};
    division->set_operand(Op::kLeft, builder.value(OpKind::hint, {division->left()}, sign));
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
