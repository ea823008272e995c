// Makes two loops of one that its author has flattened by hand, as persistent matmuls often are.
//
//   k = -1
//   for i < total:                              for tile < total / n:
//     k = 0 if k == n - 1 else k + 1              at = next(at)
//     if k == 0: at = next(at)           =>       for k < n:
//     sum += dot(load(at, k), ...)                  sum += dot(load(at, k), ...)
//     if k == n - 1: store(sum); sum = 0          store(sum); sum = 0
//
// The inner loop's addresses are then strided, and nothing but its dots touches their sums. A
// producer warp still runs on across the tiles, which is what the flattening was for.
//
// Legal when only a tile's last iteration has effects, and nothing uses the loop's results. The
// iterations of an unfinished tile then change nothing, and are dropped.
#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/canonical/loop_control.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

// Of a loop's iteration: its place in its tile, which counts from 0 to `last` again and again.
struct Phase {
  Carry counter;
  Value* value;
  Value* last;
};

// What the condition of a branch or a select equates with `value`, or null.
Value* equated_with(const Op* choice, const Value* value) {
  if (!choice || (choice->kind != OpKind::if_ && choice->kind != OpKind::select)) return nullptr;
  const Op* test = choice->condition()->op;
  if (test && test->kind == OpKind::splat) test = test->source()->op;
  const bool equates = test && test->kind == OpKind::compare && test->left() == value &&
                       test->attr<CompareAttr>().predicate == Predicate::eq;
  return equates ? test->right() : nullptr;
}

// What a result of a branch or a select is if its condition is `truth`.
Value* arm_of(const Value* result, bool truth) {
  const Op* choice = result->op;
  if (choice->kind == OpKind::select) return truth ? choice->if_true() : choice->if_false();
  return choice->regions[truth ? 0 : 1]->last->operand(result->index());
}

std::optional<Phase> find_phase(Op* loop) {
  for (const Carry& counter : carries(loop)) {
    Value* last = equated_with(counter.next()->op, counter.argument());
    if (!last || last->type != loop->trip_count()->type) continue;
    const Op* step = arm_of(counter.next(), false)->defined_by(OpKind::add);
    if (constant_integer(arm_of(counter.next(), true)) != 0 || !step ||
        step->left() != counter.argument() || constant_integer(step->right()) != 1) {
      continue;
    }
    const std::optional<int64_t> start = constant_integer(counter.initial());
    if (start == -1) return Phase{counter, counter.next(), last};
    if (start == 0) return Phase{counter, counter.argument(), last};
  }
  return std::nullopt;
}

bool has_effects(const Op* op) {
  bool found = must_run(op);
  for (const Region* region : op->regions)
    walk(*region, [&](const Op* inner) { found |= must_run(inner); });
  return found;
}

// Computes values of the loop's body in another place, from those that it has been given.
class Copier {
 public:
  enum class Loads : uint8_t { are_repeated, are_refused };

  Copier(Builder builder, const Op* loop, Loads loads)
      : builder_(std::move(builder)), loop_(loop), loads_(loads) {}

  void give(const Value* original, Value* copy) {
    if (!is_defined_inside(original, loop_)) return;
    map_.set(original, copy);
    known_.insert(original);
  }

  // Null if it needs a carry that has not been given, or an op that cannot be repeated.
  Value* operator[](Value* value) {
    if (!is_defined_inside(value, loop_) || known_.contains(value)) return map_(value);
    const Op* op = value->op;
    const bool may_repeat = op && (loads_ == Loads::are_repeated ? !has_effects(op) : is_pure(op));
    return may_repeat && copy(op) ? map_(value) : nullptr;
  }

  bool copy(const Op* op) {
    bool has_operands = true;
    const auto copy_operands = [&](const Op* user) {
      for (Value* operand : user->operands())
        has_operands = has_operands && (is_defined_inside(operand, op) || (*this)[operand]);
    };
    copy_operands(op);
    for (const Region* region : op->regions) walk(*region, copy_operands);
    if (!has_operands) return false;
    builder_.clone(op, map_);
    known_.insert(op->results.begin(), op->results.end());
    return true;
  }

 private:
  Builder builder_;
  const Op* loop_;
  Loads loads_;
  ValueMap map_;
  absl::flat_hash_set<const Value*> known_;
};

class Nester {
 public:
  Nester(Function& function, Op* loop, const Phase& phase)
      : function_(function), loop_(loop), body_(*loop->regions[0]), phase_(phase) {}

  Verdict run() {
    if (Verdict verdict = objection_to_effects()) return verdict;
    Builder before = Builder::before(function_, loop_);
    last_ = Copier(before, loop_, Copier::Loads::are_refused)[phase_.last];
    if (!last_) return Objection{"its tiles differ in their number of iterations"};
    Value* length = before.value(OpKind::add, {last_, before.integer(last_->type, 1)});
    // A counter whose end is negative never gets there.
    Value* zero = before.integer(last_->type, 0);
    Value* tiles =
        before.value(OpKind::div, {before.value(OpKind::max, {loop_->trip_count(), zero}),
                                   before.value(OpKind::max, {length, zero})});
    outer_ = before.for_loop(tiles, {loop_->operands().begin() + 1, loop_->operands().end()});
    inner_ = at_end_of(outer_).for_loop(length, outer_->regions[0]->last->operands(),
                                        loop_->attr<LoopAttr>());
    const bool is_whole = start_tile() && fill_inner_loop() && finish_tile();
    (is_whole ? loop_ : outer_)->erase();
    if (is_whole) return {};
    return Objection{"a tile's start or end is tangled with its other iterations"};
  }

 private:
  Builder at_end_of(const Op* loop) const {
    return Builder::before(function_, loop->regions[0]->last);
  }

  bool starts_tile(const Op* op) const {
    const Value* bound = equated_with(op, phase_.value);
    return bound && constant_integer(bound) == 0;
  }

  bool ends_tile(const Op* op) const { return equated_with(op, phase_.value) == phase_.last; }

  Verdict objection_to_effects() const {
    if (!std::ranges::all_of(loop_->results, [](const Value* it) { return it->uses.empty(); }))
      return Objection{"its results are used"};
    bool has_ended = false;
    for (const Op* op = body_.first; op != body_.last; op = op->next) {
      const bool is_epilogue =
          op->kind == OpKind::if_ && ends_tile(op) && op->regions[1]->ops().size() == 1;
      if (!is_epilogue && (has_ended ? !is_pure(op) : has_effects(op)))
        return Objection{"not only a tile's last iteration has effects"};
      has_ended |= has_effects(op);
    }
    return {};
  }

  // The value that takes the carry's place once a tile's first iteration has set it.
  Value* as_started(const Carry& carry) const {
    for (const Op* op : body_.ops()) {
      if (!starts_tile(op) || ends_tile(op)) continue;
      for (Value* result : op->results) {
        if (arm_of(result, false) == carry.argument()) return result;
      }
    }
    return carry.argument();
  }

  // The carry's next value, but for what only a tile's last iteration does to it.
  Value* as_continued(const Carry& carry) const {
    const Op* choice = carry.next()->op;
    return choice && choice->parent == &body_ && ends_tile(choice) ? arm_of(carry.next(), false)
                                                                   : carry.next();
  }

  std::vector<Carry> other_carries() const {
    std::vector<Carry> others;
    for (const Carry& carry : carries(loop_)) {
      if (carry.index != phase_.counter.index) others.push_back(carry);
    }
    return others;
  }

  bool start_tile() {
    Builder builder = Builder::before(function_, inner_);
    Copier first(builder, loop_, Copier::Loads::are_repeated);
    first.give(phase_.value, builder.integer(last_->type, 0));
    for (const Carry& carry : other_carries())
      first.give(carry.argument(), Carry{outer_, carry.index}.argument());
    return std::ranges::all_of(other_carries(), [&](const Carry& carry) {
      Value* initial = first[as_started(carry)];
      if (initial) Carry{inner_, carry.index}.set_initial(initial);
      return initial != nullptr;
    });
  }

  bool fill_inner_loop() {
    Copier each(at_end_of(inner_), loop_, Copier::Loads::are_repeated);
    each.give(phase_.value, inner_->regions[0]->arguments[0]);
    for (const Carry& carry : other_carries())
      each.give(as_started(carry), Carry{inner_, carry.index}.argument());
    return std::ranges::all_of(other_carries(), [&](const Carry& carry) {
      Value* next = each[as_continued(carry)];
      if (next) Carry{inner_, carry.index}.set_next(next);
      return next != nullptr;
    });
  }

  bool finish_tile() {
    Builder builder = at_end_of(outer_);
    Copier last(builder, loop_, Copier::Loads::are_refused);
    for (const Carry& carry : other_carries())
      last.give(as_continued(carry), inner_->results[carry.index]);
    last.give(phase_.value, last_);
    for (const Op* op : body_.ops()) {
      if (!ends_tile(op)) continue;
      const Value* condition = op->condition();
      last.give(condition, builder.integer(condition->type, 1));
      if (!is_pure(op) && !last.copy(op)) return false;
    }
    return std::ranges::all_of(other_carries(), [&](const Carry& carry) {
      Value* next = last[carry.next()];
      if (next) Carry{outer_, carry.index}.set_next(next);
      return next != nullptr;
    });
  }

  Function& function_;
  Op* loop_;
  const Region& body_;
  Phase phase_;
  Value* last_ = nullptr;  // the phase's, outside of the loop
  Op* outer_ = nullptr;
  Op* inner_ = nullptr;
};

}  // namespace

absl::Status nest_loops(Function& function, const Target& target) {
  if (find_authored(function)) return absl::OkStatus();
  bool has_tried = false;
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    if (dots_of_innermost(*loop->regions[0]).empty()) continue;
    const std::optional<Phase> phase = find_phase(loop);
    if (!phase) continue;
    has_tried = true;
    const Location place = loop->location;
    if (!function.remarks.declines(place, "the loop stays flattened",
                                   Nester(function, loop, *phase).run())) {
      function.remarks.applied(place, "each tile's iterations are a loop of their own");
    }
  }
  return has_tried ? simplify(function, target) : absl::OkStatus();
}

}  // namespace kiln::passes
