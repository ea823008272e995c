// Marks backwards from roots. A control op brings only its condition; each carry is marked alone.
#include "passes/slice.h"

#include <algorithm>
#include <ranges>

#include "ir/queries.h"

namespace kiln::passes {

using namespace ir;

namespace {

template <class RegionOrOp>
std::vector<Op*> all_ops_in(const RegionOrOp& scope) {
  std::vector<Op*> ops;
  walk(scope, [&](Op* op) { ops.push_back(op); });
  return ops;
}

}  // namespace

void Slice::add(Op* op) {
  visit(op);
  close();
}

void Slice::add(Value* value) {
  visit(value);
  close();
}

void Slice::close() {
  while (!pending_.empty()) {
    Value* value = pending_.back();
    pending_.pop_back();
    if (boundary_ && !is_defined_inside(value, boundary_)) continue;
    if (const std::optional<Carry> carry = carry_of(value)) {
      values_.insert(carry->result());
      for (const Use& source : carry->sources()) visit(source.value());
    }
    visit(value->op ? value->op : value->argument_of->parent);
  }
}

void Slice::visit(Value* value) {
  if (values_.insert(value).second) pending_.push_back(value);
}

void Slice::visit(Op* op) {
  if (!op || op == boundary_ || !ops_.insert(op).second) return;
  visit(op->parent_op());
  if (has_carries(op)) {
    visit(op->kind == OpKind::while_ ? op->regions[0]->last->condition() : op->condition());
    return;
  }
  for (Value* operand : op->operands()) visit(operand);
  for (const Region* region : op->regions) {
    for (Value* yielded : region->last->operands()) visit(yielded);
  }
}

void Slice::erase_rest(const Region& region) const {
  const std::vector<Op*> ops = all_ops_in(region);
  erase_rest(ops, ops);
}

void Slice::erase_rest_of_clone(Op* original, Op* clone) const {
  erase_rest(all_ops_in(original), all_ops_in(clone));
}

void Slice::erase_rest(const std::vector<Op*>& originals, const std::vector<Op*>& ops) const {
  // Dead carries go first: they are what keeps a cycle of dead ops in use.
  std::vector<Op*> dead;
  for (size_t index = 0; index < ops.size(); ++index) {
    if (ops[index]->kind == OpKind::yield) continue;
    if (!contains(originals[index])) {
      dead.push_back(ops[index]);
      continue;
    }
    const auto judged = carries(originals[index]);
    const auto own = carries(ops[index]);
    for (const Carry& carry : std::views::reverse(judged)) {
      if (!contains(carry)) own[carry.index].erase();
    }
  }
  for (Op* op : std::views::reverse(dead)) op->erase();
}

void erase_unused(const std::vector<Op*>& ops) {
  for (Op* op : std::views::reverse(ops)) {
    if (std::ranges::all_of(op->results, [](const Value* value) { return value->uses.empty(); }))
      op->erase();
  }
}

void remove_dead_code(Function& function) {
  Slice live;
  walk(function.body(), [&](Op* op) {
    if (must_run(op)) live.add(op);
  });
  live.erase_rest(function.body());
}

}  // namespace kiln::passes
