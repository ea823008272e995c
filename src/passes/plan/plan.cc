// Decides what goes through shared memory, and which unit does each dot. The result is a correct
// kernel with rings of one slot and nothing overlapped; scheduling comes later.
//
//   a = load(p)                     slot = acquire(ring); copy p to slot; commit(ring)
//   sum = dot(a, b, sum)     =>     sum = mma(wait(ring), b, sum); release(ring)
#include "passes/plan/plan.h"

#include "ir/queries.h"
#include "ir/rules/layout_rules.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/slice.h"

namespace kiln::passes {

using namespace ir;

namespace {

// A reshape or window that moves elements is no linear map, but in a dense buffer it is only a
// view.
void rearrange_in_shared(Function& function, Op* op) {
  Builder builder = Builder::before(function, op);
  Value* source = op->source();
  const Type type = op->result()->type;
  Value* buffer = store_in_shared(builder, source, SharedLayout::dense(source->type.shape()));
  if (op->kind == OpKind::reshape) {
    const Type view = Type::shared(type.element(), type.shape(), SharedLayout::dense(type.shape()));
    buffer = builder.value(OpKind::shared_reshape, {buffer}, view);
  }
  op->result()->replace_uses_with(
      builder.value(OpKind::shared_load, {buffer}, type, op->attribute));
  op->erase();
}

// A thread may need any element, and only shared memory can be indexed at run time.
void gather_in_shared(Function& function, Op* op) {
  Builder builder = Builder::before(function, op);
  Value* buffer =
      store_in_shared(builder, op->source(), SharedLayout::dense(op->source()->type.shape()));
  op->result()->replace_uses_with(builder.value(OpKind::shared_gather, {buffer, op->indices()},
                                                op->result()->type, op->attribute));
  op->erase();
}

void count_in_shared(Function& function, Op* op) {
  Builder builder = Builder::before(function, op);
  const Type type = op->result()->type;
  Value* counts =
      store_in_shared(builder, builder.constant(type, 0), SharedLayout::dense(type.shape()));
  builder.effect(OpKind::shared_count, {counts, op->source()});
  op->result()->replace_uses_with(builder.value(OpKind::shared_load, {counts}, type));
  op->erase();
}

// Unlike other stores it cannot wait for the layouts, since its rows need one of their own.
void scatter_from_shared(Function& function, Op* op) {
  Builder builder = Builder::before(function, op);
  Values operands = TensorOperands(*op).all();
  operands.push_back(store_in_shared(builder, op->block(), panel_layout(op->block()->type, 1)));
  builder.effect(OpKind::tensor_copy_out, operands, op->attribute);
  op->erase();
}

void release_after_last_use(Function& function, Op* wait) {
  absl::flat_hash_set<const Op*> users = {wait};
  for (const Value* slot : wait->results) {
    for (Op* user : buffer_users(slot)) {
      while (user->parent != wait->parent) user = user->parent_op();
      users.insert(user);
    }
  }
  Op* last = wait->parent->last;
  while (!users.contains(last)) last = last->previous;
  // The matrix unit reads the slot until the wait that follows its dot.
  if (last->kind == OpKind::mma_async) last = last->next;
  if (last->kind == OpKind::tmem_mma) last = wait_for_dot(last);
  Builder::after(function, last).effect(OpKind::release, {wait->operand(0)});
}

}  // namespace

Value* store_in_shared(Builder& builder, Value* tile, const std::optional<SharedLayout>& layout) {
  const Type type = Type::shared(tile->type.element(), tile->type.shape(), layout);
  Value* buffer = builder.value(OpKind::shared_alloc, {}, type);
  builder.effect(OpKind::shared_store, {buffer, tile});
  return buffer;
}

std::optional<SharedLayout> panel_layout(Type tile, int inner_dim) {
  const int bytes = tile.element().bytes();
  const std::optional<Panels> panels = widest_panels(tile.shape(), bytes, inner_dim);
  if (!panels) return std::nullopt;
  return SharedLayout::panels(tile.shape(), bytes, *panels);
}

absl::Status plan(Function& function, const Target& target) {
  // A descriptor access that is left is taken to suit the copy engine.
  if (absl::Status status = legalize_descriptors(function, target); !status.ok()) return status;
  function.attr.level = Level::planned;
  stage_loads(function, target);
  plan_dots(function, target);
  walk(function.body(), [&](Op* op) {
    if (op->kind == OpKind::gather) return gather_in_shared(function, op);
    if (op->kind == OpKind::histogram) return count_in_shared(function, op);
    if (op->kind == OpKind::tensor_store && TensorOperands(*op).by_rows()) {
      return scatter_from_shared(function, op);
    }
    const bool rearranges = op->kind == OpKind::reshape || op->kind == OpKind::window;
    if (rearranges && !keeps_positions(*op)) rearrange_in_shared(function, op);
  });
  // Loads that a dot now bypasses must not hold their slots.
  remove_dead_code(function);
  for (Op* wait : find_ops(function.body(), OpKind::wait)) release_after_last_use(function, wait);
  return absl::OkStatus();
}

}  // namespace kiln::passes
