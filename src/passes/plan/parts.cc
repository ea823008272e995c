// Follows the dimension back through elementwise ops, loads and rearrangements.
#include "passes/plan/parts.h"

#include <optional>

#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/plan/dot_operands.h"

namespace kiln::passes {
namespace {

using namespace ir;

int64_t elements_outside(const Dims& shape, int dim) {
  return element_count(Dims(shape.begin(), shape.begin() + dim));
}

// The dimension of a reshape's source whose parts are those of `dim`.
std::optional<int> dim_before_reshape(const Op* reshape, int dim, int count) {
  const Dims& source = reshape->source()->type.shape();
  const int64_t outside = elements_outside(reshape->result()->type.shape(), dim);
  for (int candidate = 0; candidate < std::ssize(source); ++candidate) {
    if (elements_outside(source, candidate) == outside && source[candidate] % count == 0)
      return candidate;
  }
  return std::nullopt;
}

bool can_load_at(const Op* load, const Op* user) {
  if (load->parent != user->parent) return false;
  for (const Op* op = load; op != user; op = op->next) {
    if (has_side_effect(op) || has_carries(op)) return false;
  }
  return true;
}

}  // namespace

Value* Part::of(Value* tile, int dim) {
  if (count_ == 1) return tile;
  if (const auto found = made_.find({tile, dim}); found != made_.end()) return found->second;
  Value* part = tile->op && tile->op->results.size() == 1 ? recompute(tile->op, dim) : nullptr;
  const int length = tile->type.shape()[dim] / count_;
  if (!part) part = stretch_of(builder_, tile, dim, index_ * length, length);
  return made_[{tile, dim}] = part;
}

// Null if the op cannot be repeated on a part.
Value* Part::recompute(const Op* op, int dim) {
  Dims shape = op->result()->type.shape();
  shape[dim] /= count_;
  const Type type = op->result()->type.with_shape(shape);
  if (op->kind == OpKind::arange) {
    return builder_.value(OpKind::add, {builder_.value(OpKind::arange, {}, type),
                                        builder_.integer(type, int64_t{index_} * shape[dim])});
  }
  Values operands = op->operands();
  if (is_elementwise(op->kind) || (op->kind == OpKind::load && can_load_at(op, user_))) {
    for (Value*& operand : operands) operand = of(operand, dim);
  } else if (op->kind == OpKind::broadcast) {
    if (op->source()->type.shape()[dim] > 1) operands = {of(op->source(), dim)};
  } else if (op->kind == OpKind::permute) {
    operands = {of(op->source(), op->attr<OrderAttr>().order[dim])};
  } else if (op->kind == OpKind::reshape) {
    const std::optional<int> source_dim = dim_before_reshape(op, dim, count_);
    if (!source_dim) return nullptr;
    operands = {of(op->source(), *source_dim)};
  } else if (op->kind != OpKind::splat) {
    return nullptr;
  }
  return builder_.value(op->kind, operands, type, op->attribute);
}

}  // namespace kiln::passes
