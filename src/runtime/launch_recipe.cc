// Follows a launch recipe.
#include "runtime/launch_recipe.h"

#include <algorithm>

#include <absl/container/fixed_array.h>

#include "runtime/ranges.h"

namespace kiln::runtime {
namespace {

__extension__ using Wide = __int128;

constexpr uint64_t kStrideLimit = uint64_t{1} << 40;

Wide wrap(const RecipeStep& step, Wide value) {
  const uint64_t aligned = static_cast<uint64_t>(value) << (64 - step.bits);
  if (step.is_signed) return static_cast<int64_t>(aligned) >> (64 - step.bits);
  return aligned >> (64 - step.bits);
}

Wide compute(const RecipeStep& step, std::span<const uint64_t> arguments,
             std::span<const uint32_t> grid, std::span<const Wide> earlier) {
  using enum RecipeStep::Kind;
  if (step.kind == argument) return arguments[step.left];
  if (step.kind == programs) return grid[step.left];
  if (step.kind == constant) return step.constant;
  const Wide left = earlier[step.left];
  const Wide right = earlier[step.right];
  switch (step.kind) {
    case add: return left + right;
    case sub: return left - right;
    case mul: return uint64_t{static_cast<uint64_t>(left) * static_cast<uint64_t>(right)};
    case div: return right == 0 ? 0 : left / right;
    case rem: return right == 0 ? 0 : left % right;
    case min: return std::min(left, right);
    case max: return std::max(left, right);
    default: return left;
  }
}

bool is_index(int index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

bool has_operands(const RecipeStep& step, size_t argument_count, size_t earlier_steps) {
  using enum RecipeStep::Kind;
  constexpr size_t kGridAxes = 3;
  if (step.kind == argument) return is_index(step.left, argument_count);
  if (step.kind == programs) return is_index(step.left, kGridAxes);
  if (step.kind == constant) return true;
  return is_index(step.left, earlier_steps) && is_index(step.right, earlier_steps);
}

bool has_steps(const TensorMapRecipe& map, size_t step_count) {
  const auto is_step = [&](int index) { return is_index(index, step_count); };
  return map.fixed.rank >= 1 && map.fixed.rank <= kMaxTensorRank && is_step(map.address) &&
         std::ranges::all_of(map.extents, is_step) && std::ranges::all_of(map.strides, is_step);
}

}  // namespace

bool LaunchRecipe::is_sound(size_t argument_count) const {
  for (size_t index = 0; index < steps.size(); ++index) {
    const RecipeStep& step = steps[index];
    if (step.bits < 1 || step.bits > 64 || !has_operands(step, argument_count, index)) return false;
  }
  const auto is_sound_map = [&](const auto& map) { return has_steps(map, steps.size()); };
  const auto is_sound_extent = [&](const UsedIndices& extent) {
    return is_index(extent.map, maps.size()) && is_index(extent.dim, maps[extent.map].fixed.rank) &&
           is_index(extent.indices, ranges.size());
  };
  return std::ranges::all_of(maps, is_sound_map) && are_sound(ranges, argument_count) &&
         std::ranges::all_of(used_indices, is_sound_extent);
}

bool LaunchRecipe::evaluate(std::span<const uint64_t> arguments, std::span<const uint32_t> grid,
                            TensorMapSpecs& specs) const {
  absl::FixedArray<Wide, 64> values(steps.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    values[index] = wrap(steps[index], compute(steps[index], arguments, grid, values));
  }

  for (const TensorMapRecipe& map : maps) {
    TensorMapSpec& spec = specs.emplace_back(map.fixed);
    spec.address = static_cast<uint64_t>(values[map.address]);
    if (spec.address == 0) return false;
    for (int dim = 0; dim < spec.rank; ++dim) {
      const Wide extent = values[map.extents[dim]];
      const Wide stride = values[map.strides[dim]];
      if (extent < 1 || stride < 1 || stride >= kStrideLimit) return false;
      spec.extents[dim] = static_cast<uint64_t>(extent);
      spec.stride_bytes[dim] = static_cast<uint64_t>(stride) * spec.element_bytes;
      if (spec.stride_bytes[dim] >= kStrideLimit) return false;
    }
  }
  return true;
}

}  // namespace kiln::runtime
