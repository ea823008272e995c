// Gives the copy engine the loads and stores around dots whose pointers are a strided box.
//
//   x = load(pointers, mask)      =>      x = tensor_load(base, extents, strides, offsets)
//
// strided_box.h finds the box. Each access is built by descriptor first, and stays so only if the
// engine can take it.
#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/legalize_descriptors.h"
#include "passes/plan/plan.h"
#include "passes/plan/strided_box.h"
#include "passes/slice.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr const char* kDeclined = "not given to the copy engine";

// The same access by descriptor, just before it. `loaded` stands for a load's result.
struct Promotion {
  Op* access;
  Op* by_descriptor;
  Value* loaded;
};

Promotion build(Function& function, Op* access, const Box& box) {
  Builder builder = Builder::before(function, access);
  Values operands = {
      builder.value(OpKind::offset, {box.base, box.shift.evaluate(builder, DType::int64)})};
  for (auto part : {&Dimension::extent, &Dimension::stride, &Dimension::offset}) {
    for (const Dimension& dimension : box.dimensions) {
      operands.push_back(
          (dimension.*part)
              .evaluate(builder, part == &Dimension::stride ? DType::int64 : dimension.dtype));
    }
  }
  Dims shape;
  for (const Dimension& dimension : box.dimensions) shape.push_back(dimension.block);
  const auto oriented = [&](Value* tile) {
    return box.is_transposed ? builder.value(OpKind::permute, {tile}, OrderAttr{{1, 0}}) : tile;
  };
  if (access->kind == OpKind::store) {
    operands.push_back(builder.reshape(oriented(access->stored_value()), shape));
    return {access, builder.effect(OpKind::tensor_store, operands), nullptr};
  }
  Value* block =
      builder.value(OpKind::tensor_load, operands, access->result()->type.with_shape(shape));
  return {access, block->op, oriented(builder.reshape(block, {shape.end() - 2, shape.end()}))};
}

// What the access does with negative indices, which the engine would take to be outside.
TensorAttr low_edges(const Box& box, const IndexAnalysis& analysis) {
  const auto is_natural = [&](const Value* scalar) { return analysis[scalar].range.low >= 0; };
  TensorAttr edges;
  for (size_t dim = 0; dim < box.dimensions.size(); ++dim) {
    const Dimension& dimension = box.dimensions[dim];
    const Polynomial& offset = dimension.offset;
    const bool may_be_negative =
        offset.has_negative_coefficient() || offset.part_with_only(is_natural) != offset;
    if (may_be_negative && !dimension.is_masked_below) edges.open |= 1 << dim;
    if (dimension.wraps) edges.wrapping |= 1 << dim;
  }
  return edges;
}

// Whether a launch can bound it, as it can what is computed from the arguments, the grid and the
// iterations of loops that are bounded in turn.
bool is_bounded_at_launch(const Value* offset) {
  absl::flat_hash_set<const Value*> seen;
  std::vector<const Value*> pending = {offset};
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    const Op* op = value->op ? value->op : value->argument_of->parent;
    const bool is_parameter = op == nullptr;
    if (is_parameter || !seen.insert(value).second) continue;
    if (!value->op && op->kind == OpKind::for_ && value->index() == 0) {
      pending.push_back(op->trip_count());
    } else if (is_pure(op) && op->regions.empty() && value->type.is_scalar()) {
      pending.insert(pending.end(), op->operands().begin(), op->operands().end());
    } else {
      return false;
    }
  }
  return true;
}

// The engine counts in int32, and takes any offset beyond that to be outside the tensor. That is
// so only past an edge that the mask has. Elsewhere an offset must fit, which may be left to the
// launch to prove.
const char* objection_to_offsets(Op& by_descriptor, const Box& box, const IndexAnalysis& analysis) {
  const TensorOperands tensor(by_descriptor);
  auto& attr = by_descriptor.attr<TensorAttr>();
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const Dimension& dimension = box.dimensions[dim];
    if (dimension.dtype == DType::int32) continue;
    const bool fits_below = (attr.open >> dim & 1) == 0;
    const bool fits_above =
        dimension.is_masked_above || analysis[tensor.offsets[dim]].range.high <= INT32_MAX;
    if (fits_below && fits_above) continue;
    if (!is_bounded_at_launch(tensor.offsets[dim])) return "an int64 offset may not fit int32";
    attr.unproven |= 1 << dim;
  }
  return nullptr;
}

// The engine's next store would wait for this one to reach memory, which takes longer than an
// iteration.
bool is_in_an_inner_loop(const Op* store) {
  const Op* loop = enclosing_loop(store);
  return loop && find_ops(*loop->regions[0], OpKind::for_).empty();
}

// Threads copy it with an instruction or two each, and need no descriptor or signal for that.
bool is_small(const Op* access) {
  constexpr int kFewElements = 1024;
  return element_count(access->pointer()->type.shape()) <= kFewElements;
}

// Stores of what dots have computed.
absl::flat_hash_set<const Op*> stores_fed_by_dots(const Function& function) {
  absl::flat_hash_set<const Op*> stores;
  absl::flat_hash_set<const Value*> seen;
  std::vector<const Value*> pending;
  for (const Op* dot : find_ops(function.body(), OpKind::dot)) pending.push_back(dot->result());
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    for (const Use& use : value->uses) {
      if (use.user->kind == OpKind::store && !is_in_an_inner_loop(use.user))
        stores.insert(use.user);
      if (const std::optional<Carry> carry = carry_of(use)) pending.push_back(carry->result());
      if (is_elementwise(use.user->kind)) pending.push_back(use.user->result());
    }
  }
  return stores;
}

}  // namespace

absl::Status promote_pointers(Function& function, const Target& target) {
  if (!target.copy_engine || !target.copy_engine->takes_tensor_maps) return absl::OkStatus();
  // The engine's channels count on the kernel's own warps, which an author's partitions replace.
  if (!find_ops(function.body(), OpKind::partitions).empty()) return absl::OkStatus();
  const auto loads = dots_fed_by_loads(function);
  const auto stores = stores_fed_by_dots(function);
  if (loads.empty() && stores.empty()) return absl::OkStatus();
  const IndexTiles index_tiles(function);
  const IndexAnalysis indices(function);
  std::vector<std::pair<Op*, Box>> boxes;
  walk(function.body(), [&](Op* op) {
    const bool is_load = op->kind == OpKind::load && loads.contains(op);
    if ((!is_load && !stores.contains(op)) || op->pointer()->type.rank() != 2) return;
    Box box;
    const Verdict verdict = find_box(op, index_tiles, indices, box);
    if (!verdict) {
      boxes.emplace_back(op, std::move(box));
    } else if (enclosing_loop(op)) {
      function.remarks.declined(op->location, kDeclined, *verdict);
    }
  });

  // The engine is slower to start than threads are, which only a loop makes up for.
  const auto is_repeated = [](const auto& entry) { return enclosing_loop(entry.first) != nullptr; };
  if (std::ranges::none_of(boxes, is_repeated)) return absl::OkStatus();
  const auto is_worth_it = [&](const auto& entry) {
    return is_repeated(entry) && !is_small(entry.first);
  };
  if (function.attr.warps_are_hint && std::ranges::none_of(boxes, is_worth_it)) {
    function.remarks.declined(boxes[0].first->location, kDeclined,
                              {"the loop's blocks are all small"});
    return absl::OkStatus();
  }

  std::vector<Promotion> promotions;
  for (const auto& [access, box] : boxes) promotions.push_back(build(function, access, box));
  const IndexAnalysis analysis(function);
  for (size_t index = 0; index < promotions.size(); ++index) {
    const auto& [access, by_descriptor, loaded] = promotions[index];
    const Box& box = boxes[index].second;
    by_descriptor->attr<TensorAttr>() = low_edges(box, analysis);
    if (loaded)
      by_descriptor->attr<TensorAttr>().eviction = access->attr<AccessAttr>().policy.eviction;
    const char* objection = objection_to_offsets(*by_descriptor, box, analysis);
    if (!objection) objection = engine_objection(*by_descriptor, analysis, target);
    if (objection) {
      function.remarks.declined(access->location, kDeclined, {objection});
      if (!loaded) by_descriptor->erase();
      continue;
    }
    function.remarks.applied(access->location, "given to the copy engine");
    if (loaded) access->result()->replace_uses_with(loaded);
    access->erase();
  }
  remove_dead_code(function);
  return absl::OkStatus();
}

}  // namespace kiln::passes
