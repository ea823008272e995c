// Leaves to the copy engine the descriptor accesses that it can take, and turns the others into
// masked accesses through tiles of pointers, with the same result.
//
//   descriptor.load([r, c])     =>     load(base + rows(r) * stride + columns(c), mask = inside)
#include "passes/plan/legalize_descriptors.h"

#include <algorithm>
#include <bit>

#include <absl/container/flat_hash_set.h>

#include "ir/core/builder.h"
#include "ir/queries.h"
#include "ir/wide_indices.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr int kEngineAlignment = 16;

Type block_type(const Op& op) {
  return op.kind == OpKind::tensor_load ? op.result()->type : op.block()->type;
}

Merge merge_of(const Op& op) { return op.attr<TensorAttr>().merge; }

bool can_merge(Merge merge, DType dtype, const CopyEngine& engine) {
  if (merge == Merge::none) return true;
  if (!engine.merges) return false;
  return is_float(dtype) ? merge == Merge::add && dtype != DType::float64 : bit_width(dtype) == 32;
}

bool serves_a_loop(const Op& op) {
  const Op* loop = enclosing_loop(&op);
  if (op.kind != OpKind::tensor_load || !loop) return false;
  Values pending = TensorOperands(op).descriptor();
  absl::flat_hash_set<const Value*> seen;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second || !is_defined_inside(value, loop)) continue;
    if (!value->op || !is_pure(value->op) || !value->op->regions.empty()) return false;
    pending.insert(pending.end(), value->op->operands().begin(), value->op->operands().end());
  }
  return true;
}

// Four rows of a panel must start at a multiple of 128 bytes, and each panel where its swizzle
// does.
const char* objection_to_rows(const Op& op, const Panels& panels) {
  constexpr int kRowsInSwizzle = 8;
  if (!is_described_at_launch(op))
    return "the descriptor depends on more than the kernel's arguments";
  if (!panels.swizzled || block_type(op).shape()[0] % kRowsInSwizzle != 0) {
    return "it moves rows only in multiples of 8, each a multiple of 32 bytes long";
  }
  return nullptr;
}

bool is_wide(const Value* value) { return value->type.dtype() == DType::int64; }

bool fits_int32(const Value* value, const IndexAnalysis& indices) {
  return indices[value].range.low >= INT32_MIN && indices[value].range.high <= INT32_MAX;
}

// An open dimension has no low edge.
Value* is_inside(Builder& builder, Value* index, Value* extent, bool is_open) {
  if (!is_open) {
    // As unsigned numbers, negative indices are out of range too.
    const DType dtype = is_wide(extent) ? DType::uint64 : DType::uint32;
    index = builder.cast(index, dtype);
    extent =
        builder.cast(builder.value(OpKind::max, {extent, builder.integer(extent->type, 0)}), dtype);
  }
  return builder.compare(Predicate::lt, index, builder.broadcast(extent, index->type.shape()));
}

// Offsets in the dtype of their extents, where they lie inside or outside as they did.
Value* offset_like_extent(Builder& builder, const TensorOperands& tensor, int dim) {
  return is_wide(tensor.extents[dim]) ? builder.cast(tensor.offsets[dim], DType::int64)
                                      : narrow_offset(builder, tensor.offsets[dim]);
}

// Engines count in int32. A launch that finds a map's extent too long takes the kernel's variant
// with ordinary copies.
void narrow_for_engine(Function& function, Op* op, const CopyEngine& engine) {
  const TensorOperands tensor(*op);
  Builder builder = Builder::before(function, op);
  Values operands = tensor.all();
  if (engine.takes_tensor_maps) {
    for (int dim = 0; dim < tensor.rank; ++dim) {
      operands[1 + dim] = narrow_extent_at_launch(builder, tensor.extents[dim]);
      const bool is_unproven = (op->attr<TensorAttr>().unproven >> dim & 1) != 0;
      operands[tensor.offset_index(dim)] =
          (is_unproven ? saturate_offset : narrow_offset)(builder, tensor.offsets[dim]);
    }
  } else {
    narrow_by_moving_base(builder, operands, tensor.rank);
  }
  for (int index = 0; index < std::ssize(operands); ++index)
    op->set_operand(index, operands[index]);
}

void rewrite_with_pointers(Function& function, Op* op) {
  const TensorOperands tensor(*op);
  const Type block = block_type(*op);
  const Dims& shape = block.shape();
  const TensorAttr edges = op->attr<TensorAttr>();
  Builder builder = Builder::before(function, op);
  // The block's corner is a scalar, so that the tile of offsets is the same on every iteration.
  Value* corner = tensor.base;
  Value* within = builder.integer(Type::tile(DType::int64, shape), 0);
  Value* mask = builder.integer(Type::tile(DType::int1, shape), 1);
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const bool names_rows = dim == 0 && tensor.by_rows();
    const Type index_type = tensor.extents[dim]->type;
    Value* given = offset_like_extent(builder, tensor, dim);
    Value* offset = names_rows ? builder.integer(index_type, 0) : given;
    Value* coordinates = names_rows
                             ? builder.reshape(given, {shape[0], 1})
                             : builder.cast(builder.coordinates(shape, dim), index_type.dtype());
    const auto spread = [&](Value* scalar) {
      return builder.broadcast(scalar, coordinates->type.shape());
    };
    const auto scaled = [&](Value* count, Value* stride) {
      return builder.value(OpKind::mul, {builder.cast(count, DType::int64), stride});
    };
    Value* index = builder.value(OpKind::add, {spread(offset), coordinates});
    if ((edges.wrapping >> dim & 1) != 0) {
      coordinates = index = builder.value(OpKind::rem, {index, spread(tensor.extents[dim])});
    } else {
      corner = builder.value(OpKind::offset, {corner, scaled(offset, tensor.strides[dim])});
    }
    Value* distance = scaled(coordinates, spread(tensor.strides[dim]));
    within = builder.value(OpKind::add, {within, builder.broadcast(distance, shape)});

    const bool is_open = (edges.open >> dim & 1) != 0;
    Value* inside = is_inside(builder, index, tensor.extents[dim], is_open);
    mask = builder.value(OpKind::bit_and, {mask, builder.broadcast(inside, shape)});
  }
  Value* pointers = builder.value(OpKind::offset, {builder.broadcast(corner, shape), within});
  if (op->kind == OpKind::tensor_load) {
    op->result()->replace_uses_with(
        builder.value(OpKind::load, {pointers, mask, builder.constant(block, 0)},
                      AccessAttr{.policy = {.eviction = op->attr<TensorAttr>().eviction}}));
  } else if (merge_of(*op) != Merge::none) {
    builder.value(OpKind::atomic, {pointers, mask, op->block()},
                  AtomicAttr{atomic_kind(merge_of(*op)), Ordering::relaxed});
  } else {
    builder.effect(OpKind::store, {pointers, mask, op->block()});
  }
  op->erase();
}

// Bit 0 is set if a dot sums `tile` along its rows, and bit 1 if one sums it along its columns.
unsigned ways_summed(const Value* tile, bool is_transposed = false) {
  unsigned ways = 0;
  for (const auto& [user, side] : tile->uses) {
    if (user->kind == OpKind::dot && side < 2) ways |= 1U << (is_transposed ? 1 - side : side);
    if (user->kind == OpKind::permute) ways |= ways_summed(user->result(), !is_transposed);
    if (drops_leading_ones(*user)) ways |= ways_summed(user->result(), is_transposed);
  }
  return ways;
}

}  // namespace

const char* engine_objection(const Op& op, const IndexAnalysis& indices, const Target& target) {
  const TensorOperands tensor(op);
  const Type block = block_type(op);
  const int bytes = block.element().bytes();
  const auto is_aligned = [&](const Value* value) {
    return indices[value].divisor * bytes >= kEngineAlignment;
  };
  if (!can_merge(merge_of(op), block.dtype(), *target.copy_engine)) return "it cannot merge so";
  if (tensor.by_rows() && !target.copy_engine->moves_rows) return "it cannot gather or scatter";
  if (block.is_boolean()) return "it does not convert booleans";
  if (constant_integer(tensor.strides.back()) != 1) return "the last stride is not 1";
  if (!is_aligned(tensor.base)) return "the base may not be aligned to 16 bytes";
  if (!std::ranges::all_of(tensor.strides.first(tensor.rank - 1), is_aligned)) {
    return "a stride may not be a multiple of 16 bytes";
  }
  if (!is_aligned(tensor.offsets.back()))
    return "the last offset may not be a multiple of 16 bytes";
  const std::optional<Panels> panels = widest_panels(block.shape(), bytes, tensor.rank - 1);
  if (!panels || !engine_box(block.shape(), bytes, *panels)) {
    return "the block does not split into a few boxes of whole 16-byte chunks";
  }
  if (const char* objection = tensor.by_rows() ? objection_to_rows(op, *panels) : nullptr) {
    return objection;
  }
  if (element_count(block.shape()) * bytes > target.shared_bytes / 2) {
    return "the block would take over half of shared memory";
  }
  const bool pads_rows = target.copy_engine->longest_padded_row != 0;
  if (pads_rows && op.kind == OpKind::tensor_load && std::popcount(ways_summed(op.result())) == 2) {
    return "dots read the block both ways, and no padding keeps both free of bank conflicts";
  }
  // The engine clips a store only between 16-byte chunks.
  if (op.kind == OpKind::tensor_store && !is_aligned(tensor.extents.back())) {
    return "the last extent may not be a multiple of 16 bytes";
  }
  if (!target.copy_engine->takes_tensor_maps || is_described_at_launch(op)) return nullptr;
  if (!serves_a_loop(op)) {
    return "the kernel would have to build the descriptor, which pays only for a loop's loads";
  }
  const auto is_short = [&](const Value* extent) { return fits_int32(extent, indices); };
  if (!std::ranges::all_of(tensor.extents, is_short)) {
    return "the kernel builds the descriptor, and an extent may not fit int32";
  }
  return nullptr;
}

absl::Status legalize_descriptors(Function& function, const Target& target) {
  const IndexAnalysis analysis(function);
  // All are judged first, because the analysis does not know the values that rewriting makes.
  std::vector<Op*> accepted;
  std::vector<Op*> declined;
  walk(function.body(), [&](Op* op) {
    if (op->kind != OpKind::tensor_load && op->kind != OpKind::tensor_store) return;
    if (target.copy_engine) {
      const char* objection = engine_objection(*op, analysis, target);
      if (!objection) return accepted.push_back(op);
      function.remarks.declined(op->location, "ordinary copies in place of the copy engine",
                                {objection});
    }
    declined.push_back(op);
  });
  for (Op* op : accepted) narrow_for_engine(function, op, *target.copy_engine);
  for (Op* op : declined) rewrite_with_pointers(function, op);
  return absl::OkStatus();
}

}  // namespace kiln::passes
