// Follows a launch recipe.
#include "runtime/launch_recipe.h"

#include <algorithm>

namespace kiln::runtime {
namespace {

__extension__ using Wide = __int128;

constexpr Wide kStrideLimit = Wide{1} << 40;

Wide wrap(const RecipeStep& step, Wide value) {
  const uint64_t aligned = static_cast<uint64_t>(value) << (64 - step.bits);
  return (step.is_signed ? Wide{static_cast<int64_t>(aligned)} : Wide{aligned}) >> (64 - step.bits);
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

}  // namespace

bool LaunchRecipe::evaluate(std::span<const uint64_t> arguments, std::span<const uint32_t> grid,
                            TensorMapSpecs& specs) const {
  absl::InlinedVector<Wide, 64> values;
  for (const RecipeStep& step : steps)
    values.push_back(wrap(step, compute(step, arguments, grid, values)));

  for (const TensorMapRecipe& map : maps) {
    TensorMapSpec& spec = specs.emplace_back(map.fixed);
    spec.address = static_cast<uint64_t>(values[map.address]);
    if (spec.address == 0) return false;
    for (int dim = 0; dim < spec.rank; ++dim) {
      const Wide extent = values[map.extents[dim]];
      const Wide stride = values[map.strides[dim]] * spec.element_bytes;
      if (extent < 1 || stride < 1 || stride >= kStrideLimit) return false;
      spec.extents[dim] = static_cast<uint64_t>(extent);
      spec.stride_bytes[dim] = static_cast<uint64_t>(stride);
    }
  }
  return true;
}

}  // namespace kiln::runtime
