// The layout rules of the op table.
#include "ir/layout_rules.h"

#include <algorithm>

namespace kiln::ir {
namespace {

const Value* first_distributed(const Values& values) {
  auto found =
      std::ranges::find_if(values, [](Value* value) { return value->type.is_distributed(); });
  return found == values.end() ? nullptr : *found;
}

}  // namespace

const Value* principal_tile(const Op& op) {
  switch (op.info().layout_rule) {
    case LayoutRule::elementwise:
    case LayoutRule::reshape: {
      const Value* result = first_distributed(op.results);
      return result ? result : first_distributed(op.operands());
    }
    case LayoutRule::broadcast:
    case LayoutRule::permute: return op.result();
    case LayoutRule::reduce: return op.operand(0);
    default: return nullptr;
  }
}

Layout layout_from_principal(const Op& op, const Value* tile, const Layout& layout) {
  const bool is_result = tile->op == &op;
  switch (op.info().layout_rule) {
    case LayoutRule::broadcast: return layout.collapsed(tile->type.shape());
    case LayoutRule::reshape: return layout.with_shape(tile->type.shape());
    case LayoutRule::permute:
      return is_result ? layout : layout.permuted(inverse_permutation(op.attr<OrderAttr>().order));
    case LayoutRule::reduce: return is_result ? layout.sliced(op.attr<AxisAttr>().axis) : layout;
    default: return layout;
  }
}

std::optional<Layout> principal_layout_from(const Op& op, const Value* tile, const Layout& layout) {
  const Dims& shape = principal_tile(op)->type.shape();
  if (op.kind == OpKind::permute && tile->op != &op) {
    return layout.permuted(op.attr<OrderAttr>().order);
  }
  if (Cover(shape).bits() != layout.cover().bits()) return std::nullopt;
  return layout.with_shape(shape);
}

bool keeps_positions(const Op& op) {
  const Dims& from = op.operand(0)->type.shape();
  const Dims& to = op.result()->type.shape();
  if (op.kind == OpKind::reshape) return reshape_is_linear(from, to);
  const Dims& origin = op.attr<OriginAttr>().origin;
  return same_cover(from, to) && std::ranges::count(origin, 0) == std::ssize(origin);
}

}  // namespace kiln::ir
