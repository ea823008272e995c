// Follows a tile back through the ops that only rearrange it, to a load from a channel's slot.
#include "passes/plan/dot_operands.h"

#include "ir/queries.h"
#include "passes/plan/plan.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool only_rearranges(const Value* tile) {
  return tile->defined_by(OpKind::reshape) || tile->defined_by(OpKind::permute);
}

Dims coordinates_of(int64_t number, const Dims& shape) {
  Dims at(shape.size());
  for (int dim : row_major_order(std::ssize(shape))) {
    at[dim] = static_cast<int>(number % shape[dim]);
    number /= shape[dim];
  }
  return at;
}

// Where an element of `tile` was before the ops that rearranged it.
Dims source_of(const Value* tile, Dims at) {
  for (; only_rearranges(tile); tile = tile->op->source()) {
    if (tile->op->kind == OpKind::permute) {
      at = permute(at, inverse_permutation(tile->op->attr<OrderAttr>().order));
    } else {
      const int number = SharedLayout::dense(tile->type.shape()).offset(at);
      at = coordinates_of(number, tile->op->source()->type.shape());
    }
  }
  return at;
}

}  // namespace

Value* resized(Builder& builder, Value* tile, int rows, int columns) {
  Dims shape = tile->type.shape();
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  if (shape == tile->type.shape()) return tile;
  if (constant_bits(tile) == 0) return builder.constant(tile->type.with_shape(shape), 0);
  return builder.value(OpKind::window, {tile}, tile->type.with_shape(shape));
}

Value* stretch_of(Builder& builder, Value* tile, int dim, int start, int length) {
  Dims shape = tile->type.shape();
  if (length == shape[dim]) return tile;
  Dims origin(shape.size(), 0);
  origin[dim] = start;
  shape[dim] = length;
  return builder.value(OpKind::window, {tile}, tile->type.with_shape(shape), OriginAttr{origin});
}

std::vector<Op*> read_of(const Value* operand) {
  std::vector<Op*> ops;
  for (; only_rearranges(operand); operand = operand->op->source())
    ops.insert(ops.begin(), operand->op);
  Op* load = operand->defined_by(OpKind::shared_load);
  if (!load || !channel_of(load->buffer())) return {};
  ops.insert(ops.begin(), load);
  return ops;
}

Value* view_behind(Builder& builder, const Value* tile) {
  if (const Op* permute = tile->defined_by(OpKind::permute)) {
    Value* view = view_behind(builder, permute->source());
    return view ? builder.value(OpKind::shared_permute, {view}, permute->attribute) : nullptr;
  }
  if (tile->op && drops_leading_ones(*tile->op)) {
    Value* view = view_behind(builder, tile->op->source());
    if (!view || !view->type.shared_layout()) return nullptr;
    SharedLayout layout = *view->type.shared_layout();
    const int dropped = view->type.rank() - tile->type.rank();
    for (Dims* dims : {&layout.atom, &layout.strides})
      dims->erase(dims->begin(), dims->begin() + dropped);
    return builder.value(OpKind::shared_reshape, {view},
                         Type::shared(tile->type.element(), tile->type.shape(), layout));
  }
  if (const Op* bitcast = tile->defined_by(OpKind::bitcast)) {
    Value* view = view_behind(builder, bitcast->source());
    if (!view || !view->type.shared_layout()) return nullptr;
    return builder.value(
        OpKind::shared_reshape, {view},
        Type::shared(tile->type.element(), tile->type.shape(), *view->type.shared_layout()));
  }
  const Op* load = tile->defined_by(OpKind::shared_load);
  return load && channel_of(load->buffer()) ? load->buffer() : nullptr;
}

Value* view_for_instruction(Builder& builder, const Value* tile, int k_dim,
                            const MatrixInstruction& instruction) {
  Value* view = view_behind(builder, tile);
  if (!view || !view->type.shared_layout()) return nullptr;
  const std::optional<Panels> panels =
      view->type.shared_layout()->as_panels(view->type.shape(), view->type.element().bytes());
  const bool readable =
      panels && panels->swizzled && (panels->inner_dim == k_dim || instruction.transposes);
  return readable ? view : nullptr;
}

Value* view_with_layout(Builder& builder, const Value* tile, const SharedLayout& layout) {
  const Value* source = tile;
  while (only_rearranges(source)) source = source->op->source();
  Value* view = view_behind(builder, source);
  if (!view || !view->type.shared_layout()) return nullptr;
  const Dims& shape = tile->type.shape();
  for (int64_t number = 0; number < element_count(shape); ++number) {
    const Dims at = coordinates_of(number, shape);
    if (view->type.shared_layout()->offset(source_of(tile, at)) != layout.offset(at))
      return nullptr;
  }
  return builder.value(OpKind::shared_reshape, {view},
                       Type::shared(tile->type.element(), shape, layout));
}

}  // namespace kiln::passes
