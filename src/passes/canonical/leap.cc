// A comparison of a counter with a bound keeps its first outcome until the counter reaches that
// bound, or wraps.
//
//   i = 0                          i = min(n / 4, limit / 4) * 4 if 0 < n and 0 < limit else 0
//   while i < n:             =>    while i < n:
//     if i >= limit: break           if i >= limit: break
//     i += 4                         i += 4
//
// Legal because the leap is only a lower bound: the loop itself still finds the exact end.
#include "passes/canonical/leap.h"

#include <algorithm>
#include <limits>

#include <absl/container/flat_hash_map.h>

#include "ir/core/scalar.h"
#include "ir/queries.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool is_counter(Type type) {
  return type.is_scalar() && type.is_integer() && bit_width(type.dtype()) >= 32;
}

// Holds of a counter and its bound while the counter has yet to change the comparison's outcome.
Predicate approaching(Predicate predicate, bool rises) {
  if (!rises) return mirrored(approaching(mirrored(predicate), true));
  return predicate == Predicate::lt || predicate == Predicate::ge ? Predicate::lt : Predicate::le;
}

class Leap {
 public:
  Leap(Function& function, Op* loop, std::span<const Exit> exits)
      : loop_(loop),
        exits_(exits),
        before_(Builder::before(function, loop)),
        length_(before_.integer(Type::tile(DType::uint64), std::numeric_limits<int64_t>::max())) {}

  void run() {
    for (const Carry& carry : carries(loop_)) {
      const std::optional<uint64_t> step = step_of(carry);
      if (!step) return;
      steps_[carry.argument()] = *step;
      first_.set(carry.argument(), carry.initial());
    }
    if (!require(loop_->regions[0]->last->condition(), true)) return;
    for (const Exit& exit : exits_) {
      if (!require(exit.branch->condition(), exit.staying_arm == 0)) return;
    }
    for (const Carry& carry : carries(loop_)) {
      const uint64_t step = steps_[carry.argument()];
      if (step == 0) continue;
      const Type type = carry.result()->type;
      Value* distance = before_.value(
          OpKind::mul, {before_.cast(length_, type.dtype()), before_.integer(type, int64_t(step))});
      carry.set_initial(before_.value(OpKind::add, {carry.initial(), distance}));
    }
  }

 private:
  // What a value stands for in an iteration that stays.
  Value* resolve(Value* value) const {
    if (value->argument_of == loop_->regions[1])
      return resolve(loop_->regions[0]->last->operand(1 + value->index()));
    const auto exit = std::ranges::find(exits_, value->op, &Exit::branch);
    return exit == exits_.end() ? value : resolve(exit->rest()->last->operand(value->index()));
  }

  // Steps are taken modulo 2^64, and so hold in any narrower type too.
  std::optional<uint64_t> step_of(const Carry& carry) const {
    const Value* next = resolve(carry.next());
    if (next == carry.argument()) return 0;
    if (constant_bits(next) && constant_bits(next) == constant_bits(carry.initial())) return 0;
    if (!next->defined_by(OpKind::add) && !next->defined_by(OpKind::sub)) return std::nullopt;
    const std::optional<uint64_t> step = constant_bits(next->op->right());
    if (!step || !is_counter(next->type) || resolve(next->op->left()) != carry.argument())
      return std::nullopt;
    return next->op->kind == OpKind::add ? *step : -*step;
  }

  // Gives the value's step during the leap, and computes what it is in the first iteration.
  std::optional<uint64_t> follow(Value* value) {
    if (!is_defined_inside(value, loop_)) return 0;
    if (const auto known = steps_.find(value); known != steps_.end()) return known->second;
    Value* source = resolve(value);
    const std::optional<uint64_t> step = source == value ? follow_op(value) : follow(source);
    if (!step) return std::nullopt;
    first_.set(value, first_(source));
    return steps_[value] = *step;
  }

  std::optional<uint64_t> follow_op(const Value* value) {
    const Op* op = value->op;
    if (!op || !value->type.is_scalar() || !(is_elementwise(op->kind) || constant_bits(value)))
      return std::nullopt;
    std::vector<uint64_t> steps;
    for (Value* operand : op->operands()) {
      const std::optional<uint64_t> step = follow(operand);
      if (!step) return std::nullopt;
      steps.push_back(*step);
    }
    before_.clone(op, first_);
    if (std::ranges::count(steps, 0) == std::ssize(steps)) return 0;
    switch (op->kind) {
      case OpKind::add: return steps[0] + steps[1];
      case OpKind::sub: return steps[0] - steps[1];
      case OpKind::mul:
        if (const auto factor = constant_bits(op->right())) return steps[0] * *factor;
        return std::nullopt;
      case OpKind::cast:
        if (!is_counter(value->type)) return std::nullopt;
        if (bit_width(value->type.dtype()) > bit_width(op->source()->type.dtype()))
          return std::nullopt;
        return steps[0];
      case OpKind::compare: {
        if (steps[0] != 0 && steps[1] != 0) return std::nullopt;
        const Predicate predicate = op->attr<CompareAttr>().predicate;
        if (steps[0] != 0) {
          end_before_change(predicate, first_(op->left()), steps[0], first_(op->right()));
        } else {
          end_before_change(mirrored(predicate), first_(op->right()), steps[1], first_(op->left()));
        }
        return 0;
      }
      default: return std::nullopt;
    }
  }

  void end_before_change(Predicate predicate, Value* counter, uint64_t step, Value* bound) {
    const Type type = counter->type;
    const int bits = bit_width(type.dtype());
    const uint64_t sign = uint64_t{1} << (bits - 1);
    const bool rises = (step & sign) == 0;
    const uint64_t lowest = is_signed(type.dtype()) ? sign : 0;
    Value* wrap = before_.integer(type, int64_t(rises ? lowest - 1 : lowest));
    Value* end = before_.value(
        OpKind::select,
        {before_.compare(approaching(predicate, rises), counter, bound), bound, wrap});
    Value* gap = before_.value(OpKind::sub, rises ? Values{end, counter} : Values{counter, end});
    gap = before_.cast(gap, integer_dtype(bits, /*is_signed=*/false));
    Value* stride = before_.integer(gap->type, int64_t(rises ? step : -step));
    Value* iterations = before_.cast(before_.value(OpKind::div, {gap, stride}), DType::uint64);
    length_ = before_.value(OpKind::min, {length_, iterations});
  }

  // There is no leap unless the condition starts out so.
  bool require(Value* condition, bool truth) {
    if (!follow(condition)) return false;
    Value* none = before_.integer(length_->type, 0);
    length_ = before_.value(OpKind::select,
                            {first_(condition), truth ? length_ : none, truth ? none : length_});
    return true;
  }

  Op* loop_;
  std::span<const Exit> exits_;
  Builder before_;
  Value* length_;  // in iterations
  ValueMap first_;
  absl::flat_hash_map<const Value*, uint64_t> steps_;
};

}  // namespace

void leap_ahead(Function& function, Op* loop, std::span<const Exit> exits) {
  Leap(function, loop, exits).run();
}

}  // namespace kiln::passes
