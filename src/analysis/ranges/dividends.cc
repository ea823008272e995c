// One proof covers all of a kernel's dividends, so that it has two variants and not one for each
// subset. A dividend that is negative by design, such as `x - 1`, or that comes from memory, would
// fail that proof for all the others. So only those count that pass it on a small launch.
#include "analysis/ranges/dividends.h"

#include "analysis/ranges/ranges.h"

namespace kiln::analysis {
namespace {

using namespace ir;

// Of each argument. A product of several still fits int32.
constexpr Interval kSmall = {1, 16};
// A real grid fits the arguments. A larger one than this may not, and then a matmul's last group of
// rows, for one, would have a negative size.
constexpr Interval kOneProgram = {1, 1};

bool divides_signed_tile(const Op& op) {
  if (op.kind != OpKind::div && op.kind != OpKind::rem) return false;
  const Value* dividend = op.left();
  return dividend->type.is_distributed() && dividend->type.is_integer() &&
         is_signed(dividend->type.dtype()) && !dividend->defined_by(OpKind::splat);
}

}  // namespace

std::vector<Dividend> find_provable_dividends(const Function& function, RangeFormula& formula) {
  std::vector<Op*> divisions;
  walk(function.body(), [&](Op* op) {
    if (divides_signed_tile(*op)) divisions.push_back(op);
  });
  if (divisions.empty()) return {};
  const RangeAnalysis ranges(function, formula);
  std::vector<Dividend> dividends;
  for (Op* division : divisions) dividends.push_back({division, ranges[division->left()]});
  const std::vector<Interval> on_small_launch = formula.evaluate(kSmall, kOneProgram);
  std::erase_if(dividends,
                [&](const Dividend& dividend) { return on_small_launch[dividend.range].low < 0; });
  return dividends;
}

}  // namespace kiln::analysis
