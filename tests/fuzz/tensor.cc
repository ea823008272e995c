// Lays a tensor out, and traces its accesses.
#include "tensor.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace kiln::fuzz {
namespace {

// As many elements as make 16 bytes of the narrowest dtype.
constexpr int kAligned = 16;

enum class Form : uint8_t { pointers, descriptor, block_pointer };

Form any_form(Choices& choices, const Shape& block) {
  return block.empty() ? Form::pointers : static_cast<Form>(choices.by_weight({5, 4, 1}));
}

std::vector<tl::Operand> operands(const std::vector<Tile>& tiles) {
  return {tiles.begin(), tiles.end()};
}

std::vector<int> all_dims(size_t rank) {
  std::vector<int> dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

}  // namespace

std::vector<int> any_order(Choices& choices, int count) {
  std::vector<int> order = all_dims(count);
  for (int index = 0; index + 1 < count; ++index) {
    std::swap(order[index], order[choices.between(index, count - 1)]);
  }
  return order;
}

Axis::Axis(Draft& draft, int block, int low, int high)
    : block(block), low(low), high(high), extent(std::max(high, 0) + block) {
  const Choices::Part part(draft.choices);
  if (draft.choices.chance(40)) {
    extent -= draft.choices.below(block);
    if (!draft.odd(20) && extent > kAligned) extent -= extent % kAligned;
  }
  size = draft.number(extent);
}

Tensor::Tensor(Draft& draft, Use use, DType dtype, const std::vector<Axis>& axes, int planes)
    : draft_(draft), planes_(planes) {
  Choices& choices = draft.choices;
  const Choices::Part part(choices);
  for (const Axis& axis : axes) {
    block_.push_back(axis.block);
    Dimension& dimension = dimensions_.emplace_back(Dimension{axis});
    dimension.wraps = use == Use::read && axis.may_wrap && axis.low >= 0 && choices.chance(20);
    if (dimension.wraps) continue;
    dimension.is_masked_above = choices.chance(30) || axis.high + axis.block > axis.extent;
    // A load may reach back before the tensor, since the buffer starts earlier.
    dimension.is_masked_below = axis.low < 0 ? use != Use::read || choices.chance(70)
                                             : dimension.is_masked_above && choices.chance(10);
  }

  const int rank = static_cast<int>(axes.size());
  const std::vector<int> order = choices.chance(35) ? any_order(choices, rank) : all_dims(rank);
  int span = draft.odd(3) ? 2 : 1;
  int lowest = 0;
  for (const int dim : std::views::reverse(order)) {
    dimensions_[dim].stride = draft.number(span);
    lowest += std::min(axes[dim].low, 0) * span;
    span *= axes[dim].extent;
    const bool is_innermost = dim == order.back();
    if (is_innermost && !draft.odd(12)) span = cdiv(span, kAligned) * kAligned;
  }
  plane_stride_ = planes > 1 ? draft.number(span) : Tile(0);
  base_ = draft.pointer(dtype, lowest, span * planes, use != Use::update);
}

Tile Tensor::pointers(const Place& place, const Lowering& lower) const {
  const Choices::Part part(draft_.choices);
  const DType width = draft_.choices.chance(20) ? tl::int64 : tl::int32;
  const bool moves_base = draft_.choices.chance(30) && !lower;
  Tile corner = base_;
  if (planes_ > 1) corner = corner + place.plane.to(width) * plane_stride_;
  Tile distance = tl::full({}, 0, width);
  for (int dim = 0; dim < std::ssize(block_); ++dim) {
    const Dimension& dimension = dimensions_[dim];
    Tile index = coordinates(block_, dim);
    if (dimension.wraps) {
      index = (place.starts[dim] + index) % dimension.axis.size;
    } else if (moves_base) {
      corner = corner + place.starts[dim].to(width) * dimension.stride;
    } else {
      index = place.starts[dim] + index;
    }
    if (lower) index = lower(index, dim);
    distance = distance + index.to(width) * dimension.stride;
  }
  return corner + distance;
}

Tile Tensor::mask(const Place& place) const {
  const Choices::Part part(draft_.choices);
  Tile inside = true;
  for (int dim = 0; dim < std::ssize(block_); ++dim) {
    const Dimension& dimension = dimensions_[dim];
    const Tile& start = place.starts[dim];
    const Tile within = coordinates(block_, dim);
    if (dimension.is_masked_above) {
      const Tile& size = dimension.axis.size;
      inside = inside & (draft_.choices.chance(30) ? within < size - start : start + within < size);
    }
    if (dimension.is_masked_below) inside = inside & (start + within >= 0);
  }
  return inside;
}

// The plane is one more dimension, or moves the base, so that only the kernel knows the descriptor.
tl::TensorDescriptor Tensor::descriptor(const Place& place, std::vector<Tile>& offsets) const {
  const bool has_plane = planes_ > 1 && !draft_.odd(15);
  std::vector<Tile> sizes;
  std::vector<Tile> strides;
  Shape block = block_;
  if (has_plane) {
    sizes.emplace_back(planes_);
    strides.push_back(plane_stride_);
    offsets.push_back(place.plane);
    block.insert(block.begin(), 1);
  }
  for (int dim = 0; dim < std::ssize(block_); ++dim) {
    sizes.push_back(axis(dim).size);
    strides.push_back(stride(dim));
    offsets.push_back(place.starts[dim]);
  }
  const Tile base = has_plane ? base_ : base_ + place.plane * plane_stride_;
  return tl::make_tensor_descriptor(base, operands(sizes), operands(strides), block);
}

tl::BlockPointer Tensor::block_pointer(const Place& place) const {
  std::vector<tl::Operand> sizes;
  std::vector<tl::Operand> strides;
  for (const Dimension& dimension : dimensions_) {
    sizes.emplace_back(dimension.axis.size);
    strides.emplace_back(dimension.stride);
  }
  return tl::make_block_ptr(base_ + place.plane * plane_stride_, sizes, strides,
                            operands(place.starts), block_, all_dims(block_.size()));
}

Value Tensor::load_through(const Tile& pointers, const Place& place) const {
  const Choices::Part part(draft_.choices);
  const tl::LoadOptions options{
      .mask = mask(place),
      .other = tl::full({}, draft_.odd(8) ? 1 : 0, dtype()),
      .cache_modifier = draft_.odd(3) ? tl::CacheModifier::cg : tl::CacheModifier::none,
      .is_volatile = draft_.odd(1)};
  return {tl::load(pointers, options), static_cast<double>(data_bound(dtype()))};
}

Value Tensor::load(const Place& place) const {
  const Choices::Part part(draft_.choices);
  const double bound = data_bound(dtype());
  const Form form = any_form(draft_.choices, block_);
  if (form == Form::pointers) return load_through(pointers(place), place);
  if (form == Form::block_pointer) {
    return {tl::load(block_pointer(place), {.boundary_check = all_dims(block_.size())}), bound};
  }
  std::vector<Tile> offsets;
  const tl::TensorDescriptor tensor = descriptor(place, offsets);
  return {tensor.load(operands(offsets)).reshape(block_), bound};
}

void Tensor::store(const Place& place, const Tile& any_value) const {
  const Choices::Part part(draft_.choices);
  const Tile value = draft_.storable(any_value);
  const Form form = any_form(draft_.choices, block_);
  if (form == Form::pointers) {
    const Tile targets = pointers(place);
    tl::store(targets, value, {.mask = mask(place)});
  } else if (form == Form::block_pointer) {
    tl::store(block_pointer(place), value, {.boundary_check = all_dims(block_.size())});
  } else {
    std::vector<Tile> offsets;
    const tl::TensorDescriptor tensor = descriptor(place, offsets);
    tensor.store(operands(offsets), value.reshape(tensor.block_shape()));
  }
}

void Tensor::update(const Place& place, Update update, const Tile& value) const {
  const Choices::Part part(draft_.choices);
  if (any_form(draft_.choices, block_) != Form::descriptor) {
    const Tile targets = pointers(place);
    const tl::AtomicOptions options{
        .mask = mask(place),
        .sem = draft_.choices.one_of({tl::Semantic::relaxed, tl::Semantic::acq_rel})};
    update_atomically(update, targets, value, options);
    return;
  }
  std::vector<Tile> offsets;
  const tl::TensorDescriptor tensor = descriptor(place, offsets);
  const Tile block = value.reshape(tensor.block_shape());
  switch (update) {
    case Update::add: return tensor.atomic_add(operands(offsets), block);
    case Update::max: return tensor.atomic_max(operands(offsets), block);
    case Update::min: return tensor.atomic_min(operands(offsets), block);
    case Update::bit_xor: return tensor.atomic_xor(operands(offsets), block);
  }
}

Tile update_atomically(Update update, const Tile& pointers, const Tile& value,
                       const tl::AtomicOptions& options) {
  switch (update) {
    case Update::add: return tl::atomic_add(pointers, value, options);
    case Update::max: return tl::atomic_max(pointers, value, options);
    case Update::min: return tl::atomic_min(pointers, value, options);
    case Update::bit_xor: break;
  }
  return tl::atomic_xor(pointers, value, options);
}

}  // namespace kiln::fuzz
