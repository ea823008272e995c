// The bytes that a launch may touch through each pointer argument, and so which of them may
// overlap. docs/memory-order.md has the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "runtime/backend.h"
#include "runtime/ranges.h"

namespace kiln::runtime {

// A bit for each argument. Those past the 64th share bits, which only costs speed.
using ArgumentSet = uint64_t;
inline constexpr ArgumentSet kAllArguments = ~ArgumentSet{0};
constexpr ArgumentSet only_argument(size_t position) { return ArgumentSet{1} << position % 64; }

struct Footprint {
  int argument = 0;
  int bytes = 0;  // the step that bounds their distances from the argument
  bool is_written = false;
  bool is_restrict = false;
};

struct Footprints {
  std::vector<RangeStep> steps;
  std::vector<Footprint> pointers;  // of those that the kernel accesses memory through

  bool is_sound(size_t argument_count) const;
  // The most that any launch finds to overlap. It is empty if no launch needs a proof.
  ArgumentSet worst_overlap() const;
};

// One for each of `Footprints::pointers`.
using ByteRanges = absl::InlinedVector<Allocation, 48>;
ByteRanges bytes_reached(const Footprints& footprints, std::span<const uint64_t> arguments,
                         const GridRanges& grid);

// What is known of the arrays that pointer arguments lie in. No access may leave its array.
struct Arrays {
  // For each argument, or for none. An empty one is unknown.
  std::span<const Allocation> given;
  // For one of the others, which reaches `address`. It may be slow, so it is the last resort.
  absl::FunctionRef<std::optional<Allocation>(int argument, uint64_t address)> find;
  // The same, but only what the caller knows. HIP may give one mapped part of a larger array.
  absl::FunctionRef<std::optional<Allocation>(int argument)> ask_caller = no_array;

  static std::optional<Allocation> no_array(int /*argument*/) { return std::nullopt; }
};

// The arguments that cannot be proved disjoint from some other, where one of the two is written.
ArgumentSet find_overlaps(const Footprints& footprints, std::span<const uint64_t> arguments,
                          const GridRanges& grid, const Arrays& arrays);

// The arguments through which an access cannot be proved to lie within kNearBytes of them.
ArgumentSet find_far_reaching(const Footprints& footprints, std::span<const uint64_t> arguments,
                              const GridRanges& grid, const Arrays& arrays);

// Cuts the maps' open extents to the indices that the kernel reaches, or where those come from
// memory, to the tensor's allocation. Gives false if an index that must fit int32 may not.
bool close_extents(const LaunchRecipe& recipe, const Backend& backend,
                   std::span<const uint64_t> arguments, const GridRanges& grid,
                   TensorMapSpecs& specs);

}  // namespace kiln::runtime
