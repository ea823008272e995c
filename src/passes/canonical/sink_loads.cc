// Moves a load that its author runs an iteration ahead back to the iteration that uses it.
//
//   x = load(a)                           at = a
//   for i in 0..n:                        for i in 0..n:
//     sum = dot(x, y, sum)         =>       sum = dot(load(at), y, sum)
//     if c: x = load(b(i))                  at = select(c, b(i), at)
//
// A carried tile lives in registers, from where each iteration would have to store it for the
// matrix unit. A plain load goes through a ring, which also runs further ahead. Legal when nothing
// may write that memory from the first load to the loop's end; MemoryOrder decides that.
#include <algorithm>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "analysis/memory_order.h"
#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/slice.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

struct CarriedLoad {
  Carry carry;
  Op* first;
  Op* next;
  Op* branch;  // whose first arm holds `next`, if it is not always made
};

bool is_plain_load(const Op* op) {
  if (!op) return false;
  return op->kind == OpKind::tensor_load ||
         (op->kind == OpKind::load && !op->attr<AccessAttr>().policy.is_volatile);
}

bool is_multiplied(const Value* tile) {
  return std::ranges::any_of(tile->uses, [](const Use& use) {
    const OpKind kind = use.user->kind;
    if (kind == OpKind::permute || kind == OpKind::reshape || kind == OpKind::cast)
      return is_multiplied(use.user->result());
    return kind == OpKind::dot && use.index != Op::kAccumulator;
  });
}

std::optional<CarriedLoad> find_carried_load(const Carry& carry) {
  CarriedLoad load{carry, carry.initial()->op, carry.next()->op, nullptr};
  if (!load.next || load.next->parent != carry.op->regions[0]) return std::nullopt;
  if (load.next->kind == OpKind::if_) {
    load.branch = load.next;
    const auto arms = carry_of(carry.next())->sources();
    load.next = arms[0].value()->op;
    if (arms[1].value() != carry.argument() || !load.next ||
        load.next->parent != load.branch->regions[0]) {
      return std::nullopt;
    }
  }
  const bool is_candidate = is_plain_load(load.first) &&
                            have_one_signature(*load.first, *load.next) &&
                            load.first->parent == carry.op->parent;
  return is_candidate && is_multiplied(carry.argument()) ? std::optional(load) : std::nullopt;
}

Verdict sinking_objection(const CarriedLoad& load, const MemoryOrder& order) {
  if (!load.carry.result()->uses.empty() || load.carry.next()->uses.size() != 1 ||
      load.first->result()->uses.size() != 1 || load.next->result()->uses.size() != 1) {
    return Objection{"the tile has uses besides the next iteration"};
  }
  Roots clobbered = 0;
  for (Op* op = load.first; op != load.carry.op->next; op = op->next) {
    clobbered |= order.clobbered_around(op);
  }
  const Roots read = order.read_by(load.first) | order.read_by(load.next);
  switch (order.aliasing(read, clobbered)) {
    case Aliasing::overlapping_arguments: return order.explain_overlap();
    case Aliasing::same_argument: return Objection{"the loop may write what it loads"};
    case Aliasing::none: break;
  }
  if (!load.branch) return {};
  Slice address(load.branch);
  for (Value* operand : load.next->operands()) address.add(operand);
  for (const Op* op : load.next->parent->ops()) {
    if (address.contains(op) && !may_always_run(*op))
      return Objection{"its address is known only under its branch"};
  }
  return {};
}

// Carries what the two loads' operands differ in, which is mostly a few scalars.
class Sinker {
 public:
  Sinker(Function& function, const CarriedLoad& load)
      : function_(function),
        load_(load),
        loop_(load.carry.op),
        top_(Builder::before(function, loop_->regions[0]->first)) {}

  void run() {
    Value* tile = rebuild(*load_.first, *load_.next);
    load_.carry.argument()->replace_uses_with(tile);
  }

 private:
  Value* rebuild(const Op& first, const Op& next) {
    Values operands;
    for (int index = 0; index < std::ssize(first.operands()); ++index) {
      operands.push_back(rotate(first.operand(index), next.operand(index)));
    }
    top_.location = next.location;
    return top_.value(next.kind, operands, next.result()->type, next.attribute);
  }

  // What is `first` in the first iteration, and afterwards the `next` of the last load.
  Value* rotate(Value* first, Value* next) {
    if (first == next) return first;
    if (const auto found = rotated_.find({first, next}); found != rotated_.end())
      return found->second;
    const bool is_rebuilt = first->type.is_distributed() && first->op && next->op &&
                            may_always_run(*first->op) && have_one_signature(*first->op, *next->op);
    Value* rotated = is_rebuilt ? rebuild(*first->op, *next->op) : carry(first, next);
    return rotated_[{first, next}] = rotated;
  }

  Value* carry(Value* first, Value* next) {
    for (const Carry& existing : carries(loop_)) {
      if (!load_.branch && existing.initial() == first && existing.next() == next)
        return existing.argument();
    }
    const Carry added = add_carry(function_, loop_, first);
    if (load_.branch) {
      move_out_of_branch(next);
      Builder builder = Builder::before(function_, load_.branch);
      Value* is_made = builder.broadcast(load_.branch->condition(), next->type.shape());
      next = builder.value(OpKind::select, {is_made, next, added.argument()});
    }
    added.set_next(next);
    return added.argument();
  }

  void move_out_of_branch(const Value* value) const {
    if (!is_defined_inside(value, load_.branch)) return;
    for (const Value* operand : value->op->operands()) move_out_of_branch(operand);
    value->op->move_before(load_.branch);
  }

  Function& function_;
  const CarriedLoad& load_;
  Op* loop_;
  Builder top_;
  absl::flat_hash_map<std::pair<Value*, Value*>, Value*> rotated_;
};

}  // namespace

absl::Status sink_loads(Function& function, const Target& target) {
  std::vector<CarriedLoad> loads;
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    for (const Carry& carry : carries(loop)) {
      if (const std::optional<CarriedLoad> load = find_carried_load(carry)) loads.push_back(*load);
    }
  }
  if (loads.empty()) return absl::OkStatus();
  const MemoryOrder order(function);
  std::erase_if(loads, [&](const CarriedLoad& load) {
    return function.remarks.declines(load.next->location, "the tile is carried in registers",
                                     sinking_objection(load, order));
  });
  for (const CarriedLoad& load : loads) {
    Sinker(function, load).run();
    function.remarks.applied(load.next->location, "the load is made by the iteration that uses it");
  }
  return simplify(function, target);
}

}  // namespace kiln::passes
