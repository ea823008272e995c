// Joins consecutive loops that do the same loads and dots, such as an unmasked one and a masked
// one, so that they share their rings and no pipeline drains between them.
//
//   for i < m: s += dot(load(i), x)              for i < m + n:
//   for j < n: s += f(dot(load(m + j), x))  =>     d = dot(load(i), x)
//                                                  s += i < m ? d : f(d)
//
// The two bodies are matched from their loads, dots and results backwards. Where they agree the
// joined loop has one op, and where they differ it chooses by the iteration's number. So each
// iteration computes what it did before, in the same order.
#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/axes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

template <class T>
using Pair = std::array<T, 2>;

// What must exist once in the joined loop, whichever body an iteration stands for.
std::vector<Op*> anchors_of(const Op* loop) {
  std::vector<Op*> anchors = loop->regions[0]->ops();
  std::erase_if(anchors, [](const Op* op) {
    return is_pure(op) && op->kind != OpKind::dot && op->kind != OpKind::reduce;
  });
  return anchors;
}

bool are_alike(const Op* first, const Op* second);

// For combiners, which are a few ops in the same order.
bool have_one_meaning(const Region& first, const Region& second) {
  if (first.arguments.size() != second.arguments.size()) return false;
  ValueMap same;
  for (const Value* argument : first.arguments)
    same.set(argument, second.arguments[argument->index()]);
  return std::ranges::equal(first.ops(), second.ops(), [&](const Op* one, const Op* other) {
    if (!are_alike(one, other) ||
        !std::ranges::equal(one->operands(), other->operands(), {}, std::cref(same)))
      return false;
    for (const Value* result : one->results) same.set(result, other->results[result->index()]);
    return true;
  });
}

// Whether two ops differ in nothing but their operands' values.
bool are_alike(const Op* first, const Op* second) {
  if (!have_one_signature(*first, *second) || has_carries(first)) return false;
  // Only numbers and tiles can be chosen by the iteration.
  const auto can_be_joined = [](const Value* one, const Value* other) {
    return one == other || one->type.is_tile();
  };
  if (!std::ranges::equal(first->operands(), second->operands(), can_be_joined)) return false;
  if (std::holds_alternative<TensorAttr>(first->attribute)) {
    // A tensor that is chosen on the device would be lost to the copy engine.
    const int described = TensorOperands(*first).offset_index(0);
    return std::equal(first->operands().begin(), first->operands().begin() + described,
                      second->operands().begin());
  }
  return first->regions.empty() || have_one_meaning(*first->regions[0], *second->regions[0]);
}

// The loop that goes on from `first`'s results, if nothing between them needs those or has effects.
Op* find_continuation(Op* first) {
  Op* second = first->next;
  // A launch that traps has no results, so that may as well happen before the first loop.
  const auto can_be_passed = [](const Op* op) { return is_pure(op) || op->kind == OpKind::trap; };
  while (second->kind != OpKind::for_ && second->kind != OpKind::yield && can_be_passed(second))
    second = second->next;
  if (second->kind != OpKind::for_ || second->attribute != first->attribute ||
      second->trip_count()->type != first->trip_count()->type) {
    return nullptr;
  }
  // Either loop may also keep scalars of its own, such as offsets.
  const bool hands_over = std::ranges::all_of(first->results, [&](const Value* result) {
    if (result->uses.empty()) return result->type.is_scalar();
    return result->uses.size() == 1 && result->uses[0].user == second && result->uses[0].index > 0;
  });
  const bool takes_over = std::ranges::all_of(carries(second), [&](const Carry& carry) {
    return carry.initial()->op == first || carry.result()->type.is_scalar();
  });
  const bool has_dots = !find_ops(*first->regions[0], OpKind::dot).empty();
  return hands_over && takes_over && has_dots &&
                 std::ranges::equal(anchors_of(first), anchors_of(second), are_alike)
             ? second
             : nullptr;
}

class Joiner {
 public:
  Joiner(Function& function, Pair<Op*> loops)
      : loops_(loops), index_tiles_(function), body_(Builder::before(function, loops[1])) {}

  void run() {
    Builder before = body_;
    const Type count = loops_[0]->trip_count()->type;
    Pair<Value*> iterations;
    for (int side : {0, 1})
      iterations[side] =
          before.value(OpKind::max, {loops_[side]->trip_count(), before.integer(count, 0)});
    const Values initial(loops_[0]->operands().begin() + 1, loops_[0]->operands().end());
    Value* total = before.value(OpKind::add, {iterations[0], iterations[1]});
    // This folds away where the loops' steps keep the sum from overflowing.
    before.effect(OpKind::trap, {before.compare(Predicate::lt, total, before.integer(count, 0))});
    Op* joined = before.for_loop(total, initial, loops_[0]->attr<LoopAttr>());
    const Region& body = *joined->regions[0];
    body_ = Builder::before(before.function(), body.last);
    is_first_ = body_.compare(Predicate::lt, body.arguments[0], iterations[0]);
    known_[0].set(loops_[0]->regions[0]->arguments[0], body.arguments[0]);
    known_[1].set(loops_[1]->regions[0]->arguments[0],
                  body_.value(OpKind::sub, {body.arguments[0], iterations[0]}));
    std::vector<Pair<Carry>> variables;
    std::vector<OwnScalar> own_scalars;
    for (const Carry& carry : carries(loops_[0])) {
      if (carry.result()->uses.empty()) {
        own_scalars.push_back({0, carry, carries(joined)[carry.index]});
        continue;
      }
      const Carry later = *carry_of(carry.result()->uses[0]);
      remember({carry.argument(), later.argument()}, body.arguments[1 + carry.index]);
      variables.push_back({carry, later});
    }
    for (const Carry& carry : carries(loops_[1])) {
      if (carry.initial()->op == loops_[0]) continue;
      own_scalars.push_back({1, carry, add_carry(before.function(), joined, carry.initial())});
    }
    for (const OwnScalar& own : own_scalars) {
      known_[own.side].set(own.original.argument(), own.joined.argument());
    }

    const Pair<std::vector<Op*>> anchors = {anchors_of(loops_[0]), anchors_of(loops_[1])};
    for (size_t index = 0; index < anchors[0].size(); ++index)
      join_ops({anchors[0][index], anchors[1][index]});
    for (const auto& [earlier, later] : variables) {
      body.last->set_operand(earlier.index, join({earlier.next(), later.next()}));
      later.result()->replace_uses_with(joined->results[earlier.index]);
    }
    for (const OwnScalar& own : own_scalars) carry_on(own);
    loops_[1]->erase();
    loops_[0]->erase();
  }

 private:
  // A carry that only one of the loops has.
  struct OwnScalar {
    int side;
    Carry original;
    Carry joined;
  };

  // It stands still on the other loop's iterations.
  void carry_on(const OwnScalar& own) {
    Values choice = {is_first_, own.joined.argument(), own.joined.argument()};
    choice[1 + own.side] = compute(body_, own.side, known_[own.side], own.original.next());
    const Use yielded = own.joined.sources().back();
    yielded.user->set_operand(yielded.index, body_.value(OpKind::select, choice));
    own.original.result()->replace_uses_with(own.joined.result());
  }

  Value* remember(Pair<Value*> values, Value* joined) {
    for (int side : {0, 1}) {
      if (is_defined_inside(values[side], loops_[side])) known_[side].set(values[side], joined);
    }
    return joined_[values] = joined;
  }

  void join_ops(Pair<Op*> ops) {
    Values operands;
    for (int index = 0; index < std::ssize(ops[0]->operands()); ++index) {
      operands.push_back(join({ops[0]->operand(index), ops[1]->operand(index)}));
    }
    ValueMap unused;
    Op* joined = body_.clone(ops[0], unused);
    for (int index = 0; index < std::ssize(operands); ++index)
      joined->set_operand(index, operands[index]);
    for (Value* result : joined->results)
      remember({ops[0]->results[result->index()], ops[1]->results[result->index()]}, result);
  }

  // A value that is the first on the first loop's iterations, and the second on the second's.
  Value* join(Pair<Value*> values) {
    if (values[0] == values[1]) return values[0];
    const auto [first, second] = values;
    // Pointers that were made beforehand may be summed in different orders. Choosing among their
    // parts would hide that they are contiguous.
    const bool is_ready = first->type.is_pointer() && !is_defined_inside(first, loops_[0]);
    if (!is_ready && !joined_.contains(values) && first->op && second->op &&
        first->op->results.size() == 1 && first->op->regions.empty() &&
        first->op->kind != OpKind::dot && is_pure(first->op) && are_alike(first->op, second->op)) {
      join_ops({first->op, second->op});
    }
    if (const auto found = joined_.find(values); found != joined_.end()) return found->second;
    if (Value* scaled = scale_one_side(values)) return remember(values, scaled);
    const auto is_cheap = [&](const Value* value) {
      return value->type.is_scalar() || index_tiles_.contains(value);
    };
    if (std::ranges::all_of(values, is_cheap)) return joined_[values] = select(values);
    return remember(values, branch(values));
  }

  // Where one body only multiplies what the other has by a scalar, the other multiplies by 1. That
  // takes no branch, and can still fuse with an addition.
  Value* scale_one_side(Pair<Value*> values) {
    for (int side : {0, 1}) {
      const Op* product = values[side]->defined_by(OpKind::mul);
      const Op* splat = product ? product->right()->defined_by(OpKind::splat) : nullptr;
      if (!splat || !values[side]->type.is_float()) continue;
      Pair<Value*> unscaled = values;
      unscaled[side] = product->left();
      if (!joined_.contains(unscaled)) continue;
      const Type scalar = values[side]->type.scalar();
      Value* one = body_.constant(scalar, encode_float(scalar.dtype(), 1));
      Pair<Value*> factors = {one, one};
      factors[side] = splat->source();
      Value* factor = body_.broadcast(select(factors), values[side]->type.shape());
      return body_.value(OpKind::mul, {joined_[unscaled], factor});
    }
    return nullptr;
  }

  Value* select(Pair<Value*> values) {
    Value* condition = body_.broadcast(is_first_, values[0]->type.shape());
    return body_.value(OpKind::select, {condition, compute(body_, 0, known_[0], values[0]),
                                        compute(body_, 1, known_[1], values[1])});
  }

  Value* branch(Pair<Value*> values) {
    Op* choice = body_.op(OpKind::if_, {is_first_}, {values[0]->type});
    for (int side : {0, 1}) {
      Builder arm = body_.inside(choice->regions[side]);
      ValueMap within = known_[side];
      arm.effect(OpKind::yield, {compute(arm, side, within, values[side])});
    }
    return choice->result();
  }

  // Clones the arithmetic of one body from what the joined loop already has.
  Value* compute(Builder& builder, int side, ValueMap& map, Value* value) {
    if (map(value) != value || !is_defined_inside(value, loops_[side])) return map(value);
    walk(value->op, [&](const Op* part) {
      for (Value* operand : part->operands()) {
        if (!is_defined_inside(operand, value->op)) compute(builder, side, map, operand);
      }
    });
    builder.clone(value->op, map);
    return map(value);
  }

  Pair<Op*> loops_;
  IndexTiles index_tiles_;
  Builder body_;
  Value* is_first_ = nullptr;
  Pair<ValueMap> known_;
  absl::flat_hash_map<Pair<Value*>, Value*> joined_;
};

}  // namespace

absl::Status join_loops(Function& function, const Target& /*target*/) {
  // From the last, so that a joined loop can continue the one before it.
  const std::vector<Op*> loops = find_ops(function.body(), OpKind::for_);
  // Each join copies the whole joined body, and adds choices to every iteration.
  constexpr int kMostJoined = 4;
  int joined = 1;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    Op* second = joined < kMostJoined ? find_continuation(*loop) : nullptr;
    joined = second ? joined + 1 : 1;
    if (second) Joiner(function, {*loop, second}).run();
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
