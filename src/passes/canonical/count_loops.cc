// Counts the iterations of a `while` with dots before it runs, so that it can be pipelined as a
// `for`. A `break_if`, a `return_if` or an assertion makes a `while` of any loop.
//
//   while i < n:                   count = the iterations with i < n and not stop(i)
//     if stop(i): break     =>     for count: sum += dot(load(i), ...); i += 1
//     sum += dot(load(i), ...)     while i < n: break
//     i += 1
//
// The last line is the old loop, cut down to what the iteration that leaves it does.
//
// Legal when the loop's conditions depend on none of its effects. No load is speculated: the first
// loop makes just those of the conditions, and the second those of the iterations that run.
#include <ranges>

#include "ir/core/scalar.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/canonical/leap.h"
#include "passes/canonical/loop_control.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// The bits of a scalar, if they follow from those of `known`.
std::optional<uint64_t> fold(const Value* value, const Value* known, uint64_t known_bits,
                             int depth = 0) {
  constexpr int kDeepest = 6;
  if (value == known) return known_bits;
  if (const std::optional<uint64_t> bits = constant_bits(value)) return bits;
  const Op* op = value->op;
  if (!op || depth == kDeepest || !value->type.is_scalar()) return std::nullopt;
  const auto fold_operand = [&](const Value* operand) {
    return fold(operand, known, known_bits, depth + 1);
  };
  if (op->kind == OpKind::if_) {
    const std::optional<uint64_t> truth = fold_operand(op->condition());
    if (!truth) return std::nullopt;
    return fold_operand(op->regions[*truth != 0 ? 0 : 1]->last->operand(value->index()));
  }
  if (!is_elementwise(op->kind)) return std::nullopt;
  std::vector<uint64_t> operands;
  for (const Value* operand : op->operands()) {
    const std::optional<uint64_t> bits = fold_operand(operand);
    if (bits == 0 && op->kind == OpKind::bit_and) return 0;
    if (bits) operands.push_back(*bits);
  }
  if (operands.size() < op->operands().size()) return std::nullopt;
  return evaluate_scalar(*op, operands);
}

// Those that come before all of the dots, each in the rest of the one before.
std::vector<Exit> find_exits(Op* loop, size_t dots) {
  for (const Carry& carry : carries(loop)) {
    std::vector<Exit> exits;
    const Region* region = loop->regions[1];
    for (const Value* code = carry.next(); code->defined_by(OpKind::if_);) {
      const auto ends_loop = [&](const Region* arm) {
        const std::optional<uint64_t> bits = constant_bits(arm->last->operand(code->index()));
        return bits && fold(loop->regions[0]->last->condition(), carry.argument(), *bits) == 0;
      };
      const Exit exit{code->op, ends_loop(code->op->regions[0]) ? 1 : 0};
      if (exit.branch->parent != region || !ends_loop(exit.branch->regions[1 - exit.staying_arm]) ||
          dots_of_innermost(*exit.rest()).size() != dots) {
        break;
      }
      exits.push_back(exit);
      region = exit.rest();
      code = region->last->operand(code->index());
    }
    if (!exits.empty()) return exits;
  }
  return {};
}

// Counts the iterations that take none of the exits.
Carry add_counter(Function& function, Op* loop, const std::vector<Exit>& exits) {
  Builder before = Builder::before(function, loop);
  const Type type = Type::tile(DType::int64);
  const Carry counter = add_carry(function, loop, before.integer(type, 0));
  Value* count = counter.next();
  const Region* innermost = exits.empty() ? loop->regions[1] : exits.back().rest();
  Value* next = Builder::before(function, innermost->last)
                    .value(OpKind::add, {count, before.integer(type, 1)});
  for (const auto& [branch, staying_arm] : std::views::reverse(exits)) {
    branch->regions[staying_arm]->last->add_operand(next);
    branch->regions[1 - staying_arm]->last->add_operand(count);
    next = function.add_result(branch, type);
  }
  counter.set_next(next);
  return counter;
}

Values without_condition(const Values& yielded) { return {yielded.begin() + 1, yielded.end()}; }

void count(Function& function, Op* loop, const std::vector<Exit>& exits) {
  Value* iterations = count_first(function, add_counter(function, loop, exits));
  leap_ahead(function, iterations->op, find_exits(iterations->op, /*dots=*/0));
  Builder before = Builder::before(function, loop);
  Op* counted = before.for_loop(iterations, loop->operands(), loop->attr<LoopAttr>());
  Builder inside = Builder::before(function, counted->regions[0]->last);
  ValueMap map;
  Values values = inside.region()->last->operands();
  values = without_condition(inline_region(inside, *loop->regions[0], values, map));
  values = inline_region(inside, *loop->regions[1], values, map);
  for (const Carry& carry : carries(counted)) carry.set_next(values[carry.index]);
  for (const auto& [branch, staying_arm] : exits) {
    decide_branch(function, map(branch->result())->op, staying_arm);
  }

  if (!exits.empty()) {
    for (const Carry& carry : carries(counted))
      Carry{loop, carry.index}.set_initial(carry.result());
    Op* last_exit = exits.back().branch;
    last_exit->set_operand(Op::kCondition, before.boolean(exits.back().staying_arm != 0));
    return;
  }
  values = without_condition(inline_region(before, *loop->regions[0], counted->results, map));
  for (const Carry& carry : carries(loop)) carry.result()->replace_uses_with(values[carry.index]);
  loop->erase();
}

}  // namespace

absl::Status count_loops(Function& function, const Target& target) {
  if (find_authored(function)) return absl::OkStatus();
  std::vector<Op*> loops = find_ops(function.body(), OpKind::while_);
  std::erase_if(loops, [](const Op* loop) { return dots_of_innermost(*loop->regions[1]).empty(); });
  if (loops.empty()) return absl::OkStatus();
  // All are judged first, because the analysis does not know the values that rewriting makes.
  const MemoryOrder order(function);
  std::erase_if(loops, [&](Op* loop) {
    return function.remarks.declines(
        loop->location, "not pipelined, as its end is not known beforehand",
        objection_to_running_first(loop, loop->regions[0]->last->condition(), order));
  });
  for (Op* loop : loops) {
    function.remarks.applied(loop->location, "its iterations are counted before it starts");
    count(function, loop, find_exits(loop, dots_of_innermost(*loop->regions[1]).size()));
  }
  return simplify(function, target);
}

}  // namespace kiln::passes
