// Traces the two ways to a block of a strided tensor: block pointers and descriptors.
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/memory.h>
#include <kiln/lang/shapes.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "frontend/literals.h"
#include "frontend/operands.h"
#include "ir/queries.h"
#include "ir/wide_indices.h"

namespace kiln::lang {
namespace {

using namespace frontend;
using detail::StridedTensor;
using Access = detail::TraceAccess;
using Tiles = std::vector<Tile>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Tile index_tile(const char* what, const Operand& operand) {
  return traced(what, line_of(operand),
                [&](Trace& trace) { return scalar_index(trace, what, operand); });
}

// After a mistake it has no dimensions.
StridedTensor make_tensor(const Operand& base, const std::vector<Operand>& shape,
                          const std::vector<Operand>& strides, const Shape& block_shape) {
  StridedTensor tensor;
  tensor.base = traced("", line_of(base), [&](Trace& trace) {
    ir::Value* value = value_of(trace, base);
    const size_t rank = block_shape.size();
    if (!value->type.is_pointer() || !value->type.is_scalar()) {
      return trace.fail("the base is ", value->type.text(), ", not one pointer");
    }
    if (!check_tensor_rank(trace, shape.size(), strides.size(), rank)) return value;
    checked_shape(trace, block_shape);
    tensor.block_shape = block_shape;
    for (size_t dim = 0; dim < rank; ++dim) {
      tensor.extents[dim] = index_tile("an extent", shape[dim]);
      tensor.strides[dim] = trace.tile(scalar_as(trace, "a stride", strides[dim], int64));
    }
    return value;
  });
  return tensor;
}

// Gives one int32 or int64 for each dimension, even after a mistake.
Tiles checked_offsets(const StridedTensor& tensor, const std::vector<Operand>& offsets) {
  const size_t rank = tensor.block_shape.size();
  // A tensor that was never made is reported as a tile with no value.
  if (rank == 0) cast(tensor.base, int64);
  if (!require(offsets.size() == rank, "the tensor has ", rank, " dimensions, but there are ",
               offsets.size(), " offsets")) {
    return Tiles(rank, poison());
  }
  Tiles tiles;
  for (const Operand& offset : offsets) tiles.push_back(index_tile("an offset", offset));
  return tiles;
}

// The rows as a vector of int32 or int64, and the column. Empty after a mistake.
Tiles offsets_of_rows(const StridedTensor& tensor, const Operand& rows, const Operand& column) {
  const Tile indices(rows);
  if (!require(tensor.block_shape.size() == 2 && tensor.block_shape[0] == 1,
               "it needs a descriptor of a matrix, with a block of one row") ||
      !require(indices.rank() == 1 && indices.type().is_int(), "the rows are ",
               indices.type().name(), ", not a vector of integers")) {
    return {};
  }
  const Tile signed_rows = traced("", line_of(rows), [&](Trace& trace) {
    ir::Builder builder = trace.builder();
    return ir::signed_index(builder, value_of(trace, indices));
  });
  return {signed_rows, index_tile("an offset", column)};
}

bool pads_floats(const StridedTensor& tensor, Padding padding) {
  return padding == Padding::nan &&
         require(ir::is_float(tensor.base.dtype()), "only floats can be padded with NaN, not ",
                 ir::name_of(tensor.base.dtype()));
}

// Some elements of a tensor. Along each dimension they are a scalar offset plus a thin tile, so
// that only scalars change when the block moves.
class Elements {
 public:
  // The block whose corner is at `offsets`.
  Elements(const StridedTensor& tensor, std::span<const Tile> offsets)
      : tensor_(tensor),
        offsets_(offsets.begin(), offsets.end()),
        wide_offsets_(offsets.size(), cast(0, int64)) {
    for (int dim = 0; dim < std::ssize(offsets); ++dim)
      within_.push_back(coordinates(tensor.block_shape, dim));
  }

  explicit Elements(const BlockPointer& pointer)
      : Elements(Access::tensor(pointer),
                 {Access::offsets(pointer), pointer.block_shape().size()}) {
    std::copy_n(Access::wide_offsets(pointer), offsets_.size(), wide_offsets_.begin());
  }

  // `corner` is from `offsets_of_rows`.
  static Elements of_rows(const StridedTensor& tensor, const Tiles& corner) {
    Elements elements(tensor, Tiles{0, corner[1]});
    elements.within_[0] = expand_dims(corner[0], 1);
    return elements;
  }

  Tile pointers() const {
    Tile corner = tensor_.base;
    Tile distance = cast(0, int64);
    for (size_t dim = 0; dim < offsets_.size(); ++dim) {
      corner += (offsets_[dim] + wide_offsets_[dim]) * tensor_.strides[dim];
      distance = distance + within_[dim].to(int64) * tensor_.strides[dim];
    }
    return corner + distance;
  }

  Tile are_inside(const std::vector<int>& dims) const {
    Tile inside = true;
    for (int named : dims) {
      const std::optional<int> dim = checked_axis(named, std::ssize(offsets_));
      if (!dim) return poison();
      const Tile index = offset_for_mask(*dim) + within_[*dim];
      inside = inside & (index >= 0) & (index < tensor_.extents[*dim]);
    }
    return inside;
  }

  Tile are_inside() const {
    const ir::Dims all = ir::row_major_order(std::ssize(offsets_));
    return are_inside({all.begin(), all.end()});
  }

 private:
  // Beside an int32 extent it is int32 too, so that the tile of indices is.
  Tile offset_for_mask(int dim) const {
    const Tile whole = offsets_[dim] + wide_offsets_[dim];
    if (tensor_.extents[dim].dtype() == int64) return whole;
    const Tile narrow = where(whole.to(int32) == whole, whole.to(int32), INT32_MIN);
    if (offsets_[dim].dtype() == int64) return narrow;
    return where(wide_offsets_[dim] == 0, offsets_[dim], narrow);
  }

  const StridedTensor& tensor_;
  Tiles offsets_;
  Tiles wide_offsets_;
  Tiles within_;
};

// Whether a block pointer's int32 offset can take this step. To bring a block back into the tensor
// by wrapping, such steps would have to go on for half a million iterations past its end.
bool is_short_step(const Operand& step, const Tile& extent) {
  constexpr int kLongestShortStep = 4096;
  return extent.dtype() == int32 && is_literal(step) &&
         std::abs(exact_value(step)) <= kLongestShortStep;
}

// (base, extents, strides, offsets)
ir::Values tensor_operands(Trace& trace, const StridedTensor& tensor, const Tiles& offsets) {
  ir::Values operands = {value_of(trace, tensor.base)};
  for (const Tile* list : {tensor.extents, tensor.strides, offsets.data()}) {
    for (const Tile& tile : std::span(list, offsets.size()))
      operands.push_back(value_of(trace, tile));
  }
  return operands;
}

Tile with_padding(const Tile& loaded, const Tile& pads_with_nan,
                  absl::FunctionRef<Tile()> are_inside) {
  Trace* trace = Trace::current();
  if (!trace || !loaded.type().is_floating() ||
      ir::constant_bits(value_of(*trace, pads_with_nan)) == 0) {
    return loaded;
  }
  return where(are_inside() | ~pads_with_nan, loaded, kNan);
}

Tile load_block(const StridedTensor& tensor, const Tiles& corner, const Shape& shape,
                SourceLine line) {
  return traced("load", line, [&](Trace& trace) {
    return trace.builder().value(
        ir::OpKind::tensor_load, tensor_operands(trace, tensor, corner),
        ir::Type::tile(tensor.base.dtype(), checked_shape(trace, shape)),
        ir::TensorAttr{.eviction = static_cast<ir::Eviction>(tensor.eviction_policy)});
  });
}

void store_at(ir::Merge merge, const StridedTensor& tensor, const Tiles& corner, const Shape& shape,
              const Operand& value) {
  traced("store", line_of(value), [&](Trace& trace) {
    ir::Values operands = tensor_operands(trace, tensor, corner);
    operands.push_back(frontend::broadcast_to(trace, value_as(trace, value, tensor.base.dtype()),
                                              checked_shape(trace, shape)));
    trace.builder().effect(ir::OpKind::tensor_store, operands, ir::TensorAttr{merge});
    return nullptr;
  });
}

void store_block(const char* name, ir::Merge merge, const StridedTensor& tensor,
                 const std::vector<Operand>& offsets, const Operand& value) {
  const Call call(name, line_of(value));
  store_at(merge, tensor, checked_offsets(tensor, offsets), tensor.block_shape, value);
}

}  // namespace

BlockPointer make_block_ptr(const Operand& base, const std::vector<Operand>& shape,
                            const std::vector<Operand>& strides,
                            const std::vector<Operand>& offsets, const Shape& block_shape,
                            const std::vector<int>& order) {
  const Call call("make_block_ptr", line_of(base));
  BlockPointer pointer;
  const StridedTensor& tensor = Access::tensor(pointer) =
      make_tensor(base, shape, strides, block_shape);
  const Tiles corner = checked_offsets(tensor, offsets);
  for (size_t dim = 0; dim < corner.size(); ++dim) {
    const bool is_wide = corner[dim].dtype() == int64;
    Access::offsets(pointer)[dim] = is_wide ? Tile(0) : corner[dim];
    Access::wide_offsets(pointer)[dim] = is_wide ? corner[dim] : cast(0, int64);
  }
  // Index analysis finds the order from the strides.
  require(std::ranges::is_permutation(order, ir::row_major_order(std::ssize(block_shape))),
          "the order must name each dimension once");
  return pointer;
}

BlockPointer BlockPointer::advance(const std::vector<Operand>& offsets, SourceLine line) const {
  const Call call("advance", line);
  BlockPointer moved = *this;
  const Tiles steps = checked_offsets(tensor_, offsets);
  if (steps.size() != offsets.size()) return moved;
  for (size_t dim = 0; dim < steps.size(); ++dim) {
    const bool is_short = is_short_step(offsets[dim], tensor_.extents[dim]);
    (is_short ? moved.offsets_ : moved.wide_offsets_)[dim] += steps[dim];
  }
  return moved;
}

Tile load(const BlockPointer& pointer, const LoadOptions& options, SourceLine line) {
  const Call call("load", line);
  require(!is_given(options.mask) && !is_given(options.other),
          "a block pointer takes boundary_check and padding_option, not mask and other");
  const Elements block(pointer);
  const bool pads_with_nan = pads_floats(Access::tensor(pointer), options.padding_option);
  return load(block.pointers(), {.mask = block.are_inside(options.boundary_check),
                                 .other = pads_with_nan ? Operand(kNan) : Operand(),
                                 .cache_modifier = options.cache_modifier,
                                 .eviction_policy = options.eviction_policy,
                                 .is_volatile = options.is_volatile});
}

void BlockPointer::store(const Operand& value, const StoreOptions& options) const {
  const Call call("store", line_of(value));
  require(!is_given(options.mask), "a block pointer takes boundary_check, not a mask");
  const Elements block(*this);
  lang::store(block.pointers(), value,
              {.mask = block.are_inside(options.boundary_check),
               .cache_modifier = options.cache_modifier,
               .eviction_policy = options.eviction_policy});
}

TensorDescriptor make_tensor_descriptor(const Operand& base, const std::vector<Operand>& shape,
                                        const std::vector<Operand>& strides,
                                        const Shape& block_shape, DescriptorOptions options) {
  const Call call("make_tensor_descriptor", line_of(base));
  TensorDescriptor descriptor;
  StridedTensor& tensor = Access::tensor(descriptor) =
      make_tensor(base, shape, strides, block_shape);
  tensor.eviction_policy = options.eviction_policy;
  Access::pads_with_nan(descriptor) = pads_floats(tensor, options.padding_option);
  return descriptor;
}

Tile TensorDescriptor::load(const std::vector<Operand>& offsets, SourceLine line) const {
  const Call call("load", line);
  const Tiles corner = checked_offsets(tensor_, offsets);
  return with_padding(load_block(tensor_, corner, block_shape(), line), pads_with_nan_,
                      [&] { return Elements(tensor_, corner).are_inside(); });
}

void TensorDescriptor::store(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("store", ir::Merge::none, tensor_, offsets, value);
}

void TensorDescriptor::atomic_add(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_add", ir::Merge::add, tensor_, offsets, value);
}

void TensorDescriptor::atomic_min(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_min", ir::Merge::min, tensor_, offsets, value);
}

void TensorDescriptor::atomic_max(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_max", ir::Merge::max, tensor_, offsets, value);
}

void TensorDescriptor::atomic_and(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_and", ir::Merge::bit_and, tensor_, offsets, value);
}

void TensorDescriptor::atomic_or(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_or", ir::Merge::bit_or, tensor_, offsets, value);
}

void TensorDescriptor::atomic_xor(const std::vector<Operand>& offsets, const Operand& value) const {
  store_block("atomic_xor", ir::Merge::bit_xor, tensor_, offsets, value);
}

Tile TensorDescriptor::gather(const Operand& rows, const Operand& column) const {
  const Call call("gather", line_of(rows));
  const Tiles corner = offsets_of_rows(tensor_, rows, column);
  if (corner.empty()) return poison();
  const Shape shape = {corner[0].shape()[0], block_shape()[1]};
  return with_padding(load_block(tensor_, corner, shape, line_of(rows)), pads_with_nan_,
                      [&] { return Elements::of_rows(tensor_, corner).are_inside(); });
}

void TensorDescriptor::scatter(const Operand& value, const Operand& rows,
                               const Operand& column) const {
  const Call call("scatter", line_of(value));
  const Tiles corner = offsets_of_rows(tensor_, rows, column);
  if (corner.empty()) return;
  store_at(ir::Merge::none, tensor_, corner, {corner[0].shape()[0], block_shape()[1]}, value);
}

}  // namespace kiln::lang
