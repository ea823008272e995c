// Folds and numbers range steps. Every launch runs the ones that are kept, so few should be.
#include "analysis/ranges/range_formula.h"

namespace kiln::analysis {

using Kind = RangeStep::Kind;

RangeId RangeFormula::intern(const RangeStep& step) {
  const Key key(step.kind, step.bits, step.is_signed, step.left, step.right, step.constant.low,
                step.constant.high);
  const auto [place, is_new] = places_.try_emplace(key, std::ssize(steps_));
  if (is_new) steps_.push_back(step);
  return place->second;
}

RangeId RangeFormula::constant(Interval bounds) { return intern({.constant = bounds}); }

RangeId RangeFormula::every_value_of(DType dtype) {
  return constant(Interval::of_integers(ir::bit_width(dtype), ir::is_signed(dtype)));
}

RangeId RangeFormula::argument(int position, DType dtype) {
  return intern({Kind::argument, ir::bit_width(dtype), ir::is_signed(dtype), position});
}

RangeId RangeFormula::programs(int axis) { return intern({.kind = Kind::programs, .left = axis}); }

bool RangeFormula::is_constant(RangeId range, int64_t number) const {
  const RangeStep& step = steps_[range];
  return step.kind == Kind::constant && step.constant == Interval{number, number};
}

RangeId RangeFormula::apply(Kind kind, RangeId left, RangeId right, DType dtype) {
  const RangeStep step{kind, ir::bit_width(dtype), ir::is_signed(dtype), left, right};
  if (steps_[left].kind == Kind::constant && steps_[right].kind == Kind::constant) {
    return constant(step.apply(steps_[left].constant, steps_[right].constant));
  }
  if (kind == Kind::either && left == right) return left;
  if (kind == Kind::add || kind == Kind::mul) {
    const int64_t identity = kind == Kind::add ? 0 : 1;
    if (is_constant(left, identity)) return right;
    if (is_constant(right, identity)) return left;
  }
  return intern(step);
}

std::vector<Interval> RangeFormula::evaluate(Interval arguments, Interval programs) const {
  std::vector<Interval> results;
  for (const RangeStep& step : steps_) {
    if (step.has_operands()) {
      results.push_back(step.apply(results[step.left], results[step.right]));
    } else if (step.kind == Kind::constant) {
      results.push_back(step.constant);
    } else {
      results.push_back(step.kind == Kind::argument ? arguments : programs);
    }
  }
  return results;
}

std::vector<RangeStep> RangeFormula::extract(std::span<RangeId* const> results) const {
  std::vector<bool> is_needed(steps_.size());
  for (const RangeId* result : results) is_needed[*result] = true;
  for (size_t index = steps_.size(); index-- > 0;) {
    const RangeStep& step = steps_[index];
    if (!is_needed[index] || !step.has_operands()) continue;
    is_needed[step.left] = true;
    is_needed[step.right] = true;
  }
  std::vector<RangeStep> kept;
  std::vector<RangeId> new_places(steps_.size());
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (!is_needed[index]) continue;
    new_places[index] = static_cast<RangeId>(kept.size());
    RangeStep& step = kept.emplace_back(steps_[index]);
    if (!step.has_operands()) continue;
    step.left = new_places[step.left];
    step.right = new_places[step.right];
  }
  for (RangeId* result : results) *result = new_places[*result];
  return kept;
}

}  // namespace kiln::analysis
