// How a launch computes a kernel's tensor maps from its arguments. The compiler writes a recipe and
// the runtime follows it, so launching needs no IR.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "range_steps.h"
#include "runtime/tensor_map.h"

namespace kiln::runtime {

// Integer arithmetic as in the kernel: the result wraps to `bits`, and is then extended to 64.
struct RecipeStep {
  enum class Kind : uint8_t {
    argument,
    programs,
    constant,
    convert,
    add,
    sub,
    mul,
    div,
    rem,
    min,
    max
  };

  Kind kind;
  int bits = 64;
  bool is_signed = true;
  int left = 0;  // earlier steps, or the index of an argument or of an axis of the grid
  int right = 0;
  uint64_t constant = 0;
};

// The fields of a TensorMapSpec that depend on the arguments, as indices of steps.
struct TensorMapRecipe {
  TensorMapSpec fixed;
  int address = 0;
  std::array<int, kMaxTensorRank> extents{};
  std::array<int, kMaxTensorRank> strides{};  // in elements
};

// The indices that a kernel uses along one dimension of a map. A launch cuts an extent that the
// kernel leaves open to those, since the copy engine of some chips reads ahead as far as a map's
// extents say that there is memory.
struct UsedIndices {
  int map = 0;
  int dim = 0;
  int indices = 0;        // the range step that bounds them
  bool must_fit = false;  // strictly within int32, or else the engine cannot be used
};

// A launch with no more maps than this allocates nothing.
inline constexpr size_t kInlineTensorMaps = 8;
using TensorMapSpecs = absl::InlinedVector<TensorMapSpec, kInlineTensorMaps>;

// An assertion, or one operand of a print. See <kiln/report_buffer.h>.
struct ReportSite {
  enum class Format : uint8_t { none, signed_integer, unsigned_integer, floating, hex, assertion };

  std::string location;
  std::string text;
  std::vector<int> shape;
  Format format = Format::none;
  int hex_digits = 0;
};

struct LaunchRecipe {
  std::vector<RecipeStep> steps;
  std::vector<TensorMapRecipe> maps;  // in the order of the kernel's hidden parameters
  // If there are any, their buffer is a hidden parameter before the maps.
  std::vector<ReportSite> reports;
  std::vector<RangeStep> ranges;
  std::vector<UsedIndices> used_indices;

  // Whether every index in it names something, so that following it is safe.
  bool is_sound(size_t argument_count) const;

  // False if a tensor is one that a map cannot describe, such as an empty one or one with a
  // negative stride. The launch then needs the kernel's variant with ordinary copies.
  bool evaluate(std::span<const uint64_t> arguments, std::span<const uint32_t> grid,
                TensorMapSpecs& specs) const;
};

}  // namespace kiln::runtime
