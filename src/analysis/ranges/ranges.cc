// Walks forwards, twice if a loop carries an integer or a pointer. The first walk knows nothing of
// what a loop's body yields. The second has the first's bounds, which are sound, and finds from
// them how far a carry can move in one iteration:
//
//   p = base                     growth of p: 4 * step bytes
//   for i in 0..n:         =>    p at the top: base + [0, n - 1] * 4 * step
//     p += step
#include "analysis/ranges/ranges.h"

#include "analysis/ranges/guarded_ranges.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;
using Kind = RangeStep::Kind;

// A counter's update is a short expression. This bounds the work on one that is not.
constexpr int kMostOpsInGrowth = 64;

bool has_range(const Value* value) { return value->type.is_integer() || value->type.is_pointer(); }

DType dtype_of_range(const Value* value) {
  return value->type.is_integer() ? value->type.dtype() : DType::int64;
}

std::optional<Kind> step_kind(OpKind kind) {
  switch (kind) {
    case OpKind::add: return Kind::add;
    case OpKind::sub: return Kind::sub;
    case OpKind::mul: return Kind::mul;
    case OpKind::div: return Kind::div;
    case OpKind::rem: return Kind::rem;
    case OpKind::min: return Kind::min;
    case OpKind::max: return Kind::max;
    case OpKind::bit_and: return Kind::bit_and;
    case OpKind::bit_or:
    case OpKind::bit_xor: return Kind::bit_or;
    case OpKind::shl: return Kind::shl;
    case OpKind::shr: return Kind::shr;
    default: return std::nullopt;
  }
}

bool holds_every_value_of(DType wide, DType narrow) {
  return bit_width(wide) > bit_width(narrow) && (is_signed(wide) || !is_signed(narrow));
}

}  // namespace

RangeAnalysis::RangeAnalysis(const Function& function, RangeFormula& formula)
    : formula_(formula), ranges_(function.value_count()) {
  int position = 0;
  for (const Value* parameter : function.parameters()) {
    if (parameter->type.is_pointer()) ranges_[parameter->id] = formula_.constant(0);
    if (parameter->type.is_integer()) {
      ranges_[parameter->id] = formula_.argument(position, parameter->type.dtype());
    }
    ++position;
  }
  analyse(function.body());
  if (has_loop_carries_) analyse(function.body());
}

RangeId RangeAnalysis::operator[](const Value* value) const {
  const std::optional<RangeId>& known = ranges_[value->id];
  return known ? *known : formula_.every_value_of(dtype_of_range(value));
}

void RangeAnalysis::analyse(const Region& region) {
  for (Op* op = region.first; op; op = op->next) {
    if (has_carries(op)) {
      analyse_control(op);
    } else if (!op->regions.empty()) {
      for (const Region* inner : op->regions) analyse(*inner);
    } else if (op->results.size() == 1 && has_range(op->result())) {
      ranges_[op->result()->id] = transfer(*op, [&](const Value* value) { return (*this)[value]; });
    }
  }
}

void RangeAnalysis::analyse_control(Op* op) {
  std::vector<Carry> all;
  for (const Carry& carry : carries(op)) {
    if (has_range(carry.result())) all.push_back(carry);
  }
  if (op->kind == OpKind::for_) ranges_[op->regions[0]->arguments[0]->id] = iteration_numbers(op);
  if (op->is_loop()) {
    has_loop_carries_ |= !all.empty();
    for (const Carry& carry : all) ranges_[carry.argument()->id] = at_top_of_loop(carry);
  }
  analyse(*op->regions[0]);
  if (op->kind == OpKind::while_) {
    for (const Carry& carry : all) {
      ranges_[carry.targets()[1]->id] = (*this)[carry.sources()[1].value()];
    }
  }
  if (op->kind != OpKind::for_) analyse(*op->regions[1]);
  for (const Carry& carry : all) {
    // A while loop is left from its first region, so this is not its body's yield.
    const auto sources = carry.sources();
    ranges_[carry.result()->id] =
        formula_.either((*this)[sources[0].value()], (*this)[sources[1].value()]);
  }
}

RangeId RangeAnalysis::iteration_numbers(const Op* loop) const {
  const Value* count = loop->trip_count();
  return formula_.count_to((*this)[count], count->type.dtype());
}

RangeId RangeAnalysis::at_top_of_loop(const Carry& carry) const {
  const RangeId initial = (*this)[carry.initial()];
  int budget = kMostOpsInGrowth;
  const std::optional<RangeId> step = carry.op->kind == OpKind::for_
                                          ? growth(carry.next(), carry.argument(), budget)
                                          : std::nullopt;
  if (!step) return formula_.either(initial, (*this)[carry.next()]);
  // Sums are modular, so if the whole of it fits the type, no wrap on the way matters.
  const RangeId moved = formula_.apply(Kind::mul, iteration_numbers(carry.op), *step);
  const RangeId sum = formula_.apply(Kind::add, initial, moved);
  if (carry.argument()->type.is_pointer()) return sum;
  return formula_.apply(Kind::convert, sum, sum, carry.argument()->type.dtype());
}

RangeId RangeAnalysis::in_units_of_result(const Op& op, RangeId right_operand) const {
  if (op.kind != OpKind::offset) return right_operand;
  const RangeId bytes = formula_.constant(byte_width(op.result()->type.dtype()));
  return formula_.apply(Kind::mul, right_operand, bytes);
}

// The range of `value - start`, if `value` is `start` plus some terms.
std::optional<RangeId> RangeAnalysis::growth(const Value* value, const Value* start,
                                             int& budget) const {
  if (value == start) return formula_.constant(0);
  const Op* op = value->op;
  if (!op || --budget < 0) return std::nullopt;
  if (has_carries(op)) return growth_through(*carry_of(value), start, budget);
  const auto plus = [&](int moving, Kind kind, int term) -> std::optional<RangeId> {
    const std::optional<RangeId> so_far = growth(op->operand(moving), start, budget);
    if (!so_far) return std::nullopt;
    return formula_.apply(kind, *so_far, in_units_of_result(*op, (*this)[op->operand(term)]));
  };
  switch (op->kind) {
    case OpKind::hint: return growth(op->source(), start, budget);
    case OpKind::offset: return plus(0, Kind::add, 1);
    case OpKind::sub: return plus(0, Kind::sub, 1);
    case OpKind::add: {
      const std::optional<RangeId> from_left = plus(0, Kind::add, 1);
      return from_left ? from_left : plus(1, Kind::add, 0);
    }
    default: return std::nullopt;
  }
}

// The same for the result of a branch or of an inner loop.
std::optional<RangeId> RangeAnalysis::growth_through(const Carry& carry, const Value* start,
                                                     int& budget) const {
  if (carry.op->kind == OpKind::while_) return std::nullopt;
  const bool is_branch = carry.op->kind == OpKind::if_;
  const auto sources = carry.sources();
  const std::optional<RangeId> first = growth(sources[0].value(), start, budget);
  const std::optional<RangeId> second =
      growth(sources[1].value(), is_branch ? start : carry.argument(), budget);
  if (!first || !second) return std::nullopt;
  if (is_branch) return formula_.either(*first, *second);
  const RangeId counts =
      formula_.apply(Kind::add, iteration_numbers(carry.op), formula_.constant(1));
  const RangeId moved = formula_.apply(Kind::mul, counts, *second);
  return formula_.either(*first, formula_.apply(Kind::add, *first, moved));
}

RangeId RangeAnalysis::transfer(const Op& op,
                                absl::FunctionRef<RangeId(const Value*)> range_of) const {
  const Value* result = op.result();
  const DType dtype = dtype_of_range(result);
  if (const std::optional<int64_t> number = constant_integer(result)) {
    return formula_.constant(*number);
  }
  // Booleans do not count as integers do: a cast to one is a comparison.
  if (result->type.is_boolean()) return formula_.every_value_of(dtype);
  if (const std::optional<Kind> kind = step_kind(op.kind)) {
    return formula_.apply(*kind, range_of(op.left()), range_of(op.right()), dtype);
  }
  switch (op.kind) {
    case OpKind::num_programs: return formula_.programs(op.attr<AxisAttr>().axis);
    case OpKind::nth_program:
    case OpKind::program_id: return formula_.count_to(formula_.programs(op.attr<AxisAttr>().axis));
    case OpKind::arange: return formula_.constant({0, result->type.shape()[0] - 1});
    case OpKind::splat:
    case OpKind::broadcast:
    case OpKind::reshape:
    case OpKind::permute:
    case OpKind::hint:
    case OpKind::pin_layout:
    case OpKind::convert_layout: return range_of(op.source());
    case OpKind::select: {
      const RangeId if_true = GuardedRanges(*this, op.condition(), true)[op.if_true()];
      const RangeId if_false = GuardedRanges(*this, op.condition(), false)[op.if_false()];
      return formula_.either(if_true, if_false);
    }
    case OpKind::neg:
      return formula_.apply(Kind::sub, formula_.constant(0), range_of(op.source()), dtype);
    case OpKind::offset:
      return formula_.apply(Kind::add, range_of(op.pointer()),
                            in_units_of_result(op, range_of(op.right())));
    case OpKind::cast:
    case OpKind::bitcast: {
      const Value* source = op.source();
      if (source->type.is_pointer() && result->type.is_pointer()) return range_of(source);
      if (!source->type.is_integer() || !result->type.is_integer()) break;
      const RangeId range = range_of(source);
      if (holds_every_value_of(dtype, source->type.dtype())) return range;
      return formula_.apply(Kind::convert, range, range, dtype);
    }
    default: break;
  }
  return formula_.every_value_of(dtype);
}

}  // namespace kiln::analysis
