// Answers from the op table and from use-def chains.
#include "ir/queries.h"

#include <algorithm>
#include <vector>

#include <absl/container/flat_hash_set.h>

namespace kiln::ir {
namespace {

const Value* strip_views(const Value* view) {
  while (view->defined_by(OpKind::shared_permute) || view->defined_by(OpKind::shared_reshape) ||
         view->defined_by(OpKind::shared_view)) {
    view = view->op->source();
  }
  return view;
}

bool is_pinned(const Op* op) {
  if (op->kind == OpKind::assembly) return !op->attr<AssemblyAttr>().is_pure;
  if (op->kind == OpKind::call) return !op->attr<CallAttr>().is_pure;
  return op->info().effects.pinned;
}

bool launch_can_evaluate(const Op* op) {
  if (op->results.size() != 1 || op->result()->type.is_float()) return false;
  switch (op->kind) {
    case OpKind::constant:
    case OpKind::num_programs:
    case OpKind::hint:
    case OpKind::add:
    case OpKind::sub:
    case OpKind::mul:
    case OpKind::div:
    case OpKind::rem:
    case OpKind::min:
    case OpKind::max:
    case OpKind::offset: return true;
    case OpKind::cast: return op->source()->type.is_integer() && !op->result()->type.is_boolean();
    default: return false;
  }
}

}  // namespace

std::optional<uint64_t> constant_bits(const Value* value) {
  if (const Op* splat = value->defined_by(OpKind::splat)) value = splat->source();
  if (const Op* constant = value->defined_by(OpKind::constant)) {
    return constant->attr<ConstantAttr>().bits;
  }
  return std::nullopt;
}

std::optional<int64_t> constant_integer(const Value* value) {
  const std::optional<uint64_t> bits = constant_bits(value);
  if (!bits || !value->type.is_integer()) return std::nullopt;
  return decode_integer(value->type.dtype(), *bits);
}

bool is_pure(const Op* op) {
  if (op->kind == OpKind::yield) return true;
  const Effects& effects = op->info().effects;
  if (!effects.accesses.empty() || is_pinned(op) || effects.unique || op->scratch()) return false;
  // Running a while loop where it did not run before might never end.
  if (op->kind == OpKind::while_) return false;
  return std::ranges::all_of(op->regions, [](const Region* region) {
    return std::ranges::all_of(region->ops(), is_pure);
  });
}

bool may_always_run(const Op& op) {
  const bool rearranges = op.kind <= OpKind::permute;
  return rearranges || (is_elementwise(op.kind) && op.kind != OpKind::math);
}

bool is_special_function(const Op& op) {
  if (op.kind != OpKind::math) return false;
  const MathFunction function = op.attr<MathAttr>().function;
  return function != MathFunction::add_rn && function != MathFunction::mul_rn;
}

bool has_side_effect(const Op* op) {
  if (op->kind == OpKind::yield) return false;
  if (op->kind == OpKind::load) return op->attr<AccessAttr>().policy.is_volatile;
  return is_pinned(op) || std::ranges::any_of(op->info().effects.accesses, &Effect::writes);
}

bool must_run(const Op* op) {
  return has_side_effect(op) || (op->kind == OpKind::while_ && !op->attr<LoopAttr>().always_ends);
}

bool has_unknown_effects(const Op* op) {
  const bool is_foreign = op->kind == OpKind::assembly || op->kind == OpKind::call;
  return op->kind == OpKind::intrinsic || (is_foreign && !is_pure(op));
}

bool is_defined_inside(const Value* value, const Op* op) {
  const Op* owner = value->region()->parent;
  return owner && (owner == op || owner->is_inside(op));
}

bool is_computed_once(const Value* value) {
  const Op* home = value->region()->parent;
  return !home || (!home->is_loop() && !enclosing_loop(home));
}

Op* enclosing_loop(const Op* op) {
  Op* outer = op->parent_op();
  while (outer && !outer->is_loop()) outer = outer->parent_op();
  return outer;
}

bool have_one_signature(const Op& first, const Op& second) {
  return first.kind == second.kind && first.attribute == second.attribute &&
         std::ranges::equal(first.operands(), second.operands(), {}, &Value::type, &Value::type) &&
         std::ranges::equal(first.results, second.results, {}, &Value::type, &Value::type);
}

Op* find_partitions(const Function& function) {
  Op* last = function.body().last->previous;
  return last && last->kind == OpKind::partitions ? last : nullptr;
}

bool comes_before(const Op* first, const Op* second) {
  while (first && first->next != second) first = first->next;
  return first != nullptr;
}

int widest_result_bytes(const Op& op) {
  int bytes = 1;
  for (const Value* result : op.results) bytes = std::max(bytes, result->type.element().bytes());
  return bytes;
}

Op* channel_of(const Value* view) {
  view = strip_views(view);
  const bool is_slot = view->defined_by(OpKind::acquire) || view->defined_by(OpKind::wait);
  return is_slot ? view->op->channel() : nullptr;
}

Op* allocation_of(const Value* view) {
  view = strip_views(view);
  if (const Op* channel = channel_of(view)) return channel->operand(view->index())->op;
  return view->op;
}

int channel_depth(const Op* channel) { return channel->buffer()->op->attr<AllocAttr>().slots; }

int channel_stages(const Op* channel) {
  return channel->attr<ChannelAttr>().waits_in_registers ? 2 : channel_depth(channel);
}

Op* channel_filled_by(const Op* load) {
  for (const Use& use : load->result()->uses) {
    if (use.user->kind != OpKind::shared_store) continue;
    if (Op* channel = channel_of(use.user->buffer())) return channel;
  }
  return nullptr;
}

Op* wait_for_dot(const Op* dot) {
  const std::vector<Use>& steps = channel_of(dot->accumulator())->result()->uses;
  return std::ranges::find(steps, OpKind::wait, [](const Use& use) { return use.user->kind; })
      ->user;
}

TensorOperands::TensorOperands(const Op& op)
    : rank(static_cast<int>(op.operands().size() - 1) / 3),
      base(op.pointer()),
      extents(op.operands().data() + 1, rank),
      strides(extents.data() + rank, rank),
      offsets(strides.data() + rank, rank) {}

Values TensorOperands::all() const {
  Values values = {base};
  values.insert(values.end(), extents.data(), offsets.data() + rank);
  return values;
}

Values TensorOperands::descriptor() const {
  Values values = all();
  values.resize(values.size() - rank);
  return values;
}

bool is_described_at_launch(const Op& op) {
  return std::ranges::all_of(TensorOperands(op).descriptor(), is_known_at_launch);
}

bool drops_leading_ones(const Op& op) {
  if (op.kind != OpKind::reshape) return false;
  const Dims& from = op.source()->type.shape();
  const Dims& to = op.result()->type.shape();
  return !to.empty() && to.size() < from.size() &&
         std::equal(to.rbegin(), to.rend(), from.rbegin());
}

bool is_known_at_launch(const Value* value) {
  absl::flat_hash_set<const Value*> seen;
  std::vector<const Value*> pending = {value};
  while (!pending.empty()) {
    const Value* next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    if (next->op ? !launch_can_evaluate(next->op) : next->argument_of->parent != nullptr) {
      return false;
    }
    if (!next->op) continue;
    pending.insert(pending.end(), next->op->operands().begin(), next->op->operands().end());
  }
  return true;
}

}  // namespace kiln::ir
