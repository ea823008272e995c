// Proves arguments disjoint by the cheapest means that suffices: the arrays that the caller has
// given, then the ranges of the kernel's indices, then the allocations that the driver knows of.
#include "runtime/footprints.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace kiln::runtime {
namespace {

constexpr uint64_t kLastAddress = std::numeric_limits<uint64_t>::max();
constexpr int64_t kBoundedBytes = int64_t{1} << 60;

// Stops at the ends of the address space, where no memory is.
uint64_t moved(uint64_t address, int64_t distance) {
  uint64_t result = 0;
  if (!__builtin_add_overflow(address, distance, &result)) return result;
  return distance < 0 ? 0 : kLastAddress;
}

Allocation common_part(Allocation first, Allocation second) {
  return {std::max(first.begin, second.begin), std::min(first.end, second.end)};
}

bool is_empty(Allocation bytes) { return bytes.begin >= bytes.end; }

// `may_meet` takes two places in the list of pointers.
ArgumentSet overlaps_among(const std::vector<Footprint>& pointers, auto may_meet) {
  ArgumentSet overlapping = 0;
  for (size_t written = 0; written < pointers.size(); ++written) {
    if (!pointers[written].is_written || pointers[written].is_restrict) continue;
    for (size_t other = 0; other < pointers.size(); ++other) {
      if (other == written || pointers[other].is_restrict || !may_meet(written, other)) continue;
      overlapping |=
          only_argument(pointers[written].argument) | only_argument(pointers[other].argument);
    }
  }
  return overlapping;
}

Allocation given_array(const Arrays& arrays, const Footprint& pointer) {
  const bool is_known = !arrays.given.empty() && !is_empty(arrays.given[pointer.argument]);
  return is_known ? arrays.given[pointer.argument] : Allocation{0, kLastAddress};
}

}  // namespace

bool Footprints::is_sound(size_t argument_count) const {
  const auto names_something = [&](const Footprint& pointer) {
    return pointer.argument >= 0 && std::cmp_less(pointer.argument, argument_count) &&
           pointer.bytes >= 0 && std::cmp_less(pointer.bytes, steps.size());
  };
  return are_sound(steps, argument_count) && std::ranges::all_of(pointers, names_something);
}

ArgumentSet Footprints::worst_overlap() const {
  return overlaps_among(pointers, [](size_t /*first*/, size_t /*second*/) { return true; });
}

ByteRanges bytes_reached(const Footprints& footprints, std::span<const uint64_t> arguments,
                         const GridRanges& grid) {
  Intervals ranges;
  evaluate_ranges(footprints.steps, arguments, grid, ranges);
  ByteRanges reached(footprints.pointers.size());
  for (size_t index = 0; index < reached.size(); ++index) {
    const Footprint& pointer = footprints.pointers[index];
    const uint64_t address = arguments[pointer.argument];
    const Interval distances = ranges[pointer.bytes];
    if (distances.is_empty()) continue;
    reached[index] = {moved(address, distances.low), moved(moved(address, distances.high), 1)};
  }
  return reached;
}

ArgumentSet find_overlaps(const Footprints& footprints, std::span<const uint64_t> arguments,
                          const GridRanges& grid, const Arrays& arrays) {
  const std::vector<Footprint>& pointers = footprints.pointers;
  const auto arrays_meet = [&](size_t first, size_t second) {
    return !is_empty(
        common_part(given_array(arrays, pointers[first]), given_array(arrays, pointers[second])));
  };
  if (!arrays.given.empty() && overlaps_among(pointers, arrays_meet) == 0) return 0;

  ByteRanges reached = bytes_reached(footprints, arguments, grid);
  for (size_t index = 0; index < pointers.size(); ++index) {
    reached[index] = common_part(reached[index], given_array(arrays, pointers[index]));
  }
  const auto ranges_meet = [&](size_t first, size_t second) {
    return !is_empty(common_part(reached[first], reached[second]));
  };
  const ArgumentSet suspects = overlaps_among(pointers, ranges_meet);
  if (suspects == 0) return 0;

  for (size_t index = 0; index < pointers.size(); ++index) {
    const int argument = pointers[index].argument;
    const bool is_given = !arrays.given.empty() && !is_empty(arrays.given[argument]);
    Allocation& bytes = reached[index];
    if ((suspects & only_argument(argument)) == 0 || is_given || is_empty(bytes)) continue;
    // A pointer may itself lie just outside its array, as one to the end does.
    const uint64_t nearest = std::clamp(arguments[argument], bytes.begin, bytes.end - 1);
    if (const std::optional<Allocation> array = arrays.find(argument, nearest)) {
      bytes = common_part(bytes, *array);
    }
  }
  return overlaps_among(pointers, ranges_meet);
}

ArgumentSet find_far_reaching(const Footprints& footprints, std::span<const uint64_t> arguments,
                              const GridRanges& grid, const Arrays& arrays) {
  const ByteRanges reached = bytes_reached(footprints, arguments, grid);
  ArgumentSet far = 0;
  for (size_t index = 0; index < reached.size(); ++index) {
    const Footprint& pointer = footprints.pointers[index];
    const uint64_t address = arguments[pointer.argument];
    const auto is_within = [&](Allocation bytes, int64_t distance) {
      return bytes.begin >= moved(address, -distance) && bytes.end <= moved(address, distance);
    };
    const auto has_near_array = [&] {
      std::optional<Allocation> array = given_array(arrays, pointer);
      if (array->end == kLastAddress) array = arrays.ask_caller(pointer.argument);
      return array && is_within(*array, kNearBytes) &&
             !is_empty(common_part(*array, reached[index]));
    };
    if (is_empty(reached[index]) || is_within(reached[index], kNearBytes)) continue;
    // An index of 64 bits that has no bound may be the distance to another array.
    if (is_within(reached[index], kBoundedBytes) && has_near_array()) continue;
    far |= only_argument(pointer.argument);
  }
  return far;
}

bool close_extents(const LaunchRecipe& recipe, const Backend& backend,
                   std::span<const uint64_t> arguments, const GridRanges& grid,
                   TensorMapSpecs& specs) {
  if (recipe.used_indices.empty()) return true;
  Intervals ranges;
  evaluate_ranges(recipe.ranges, arguments, grid, ranges);
  for (const UsedIndices& used : recipe.used_indices) {
    const auto [low, high] = ranges[used.indices];
    if (used.must_fit && (low <= INT32_MIN || high >= INT32_MAX)) return false;
    TensorMapSpec& spec = specs[used.map];
    uint64_t& extent = spec.extents[used.dim];
    if (extent != INT32_MAX) continue;
    const auto last = static_cast<uint64_t>(std::max<int64_t>(high, 0));
    if (last + 1 < extent) {
      extent = last + 1;
    } else if (const std::optional<Allocation> array = backend.find_allocation(spec.address);
               array && array->end > spec.address) {
      extent = std::min(extent, (array->end - spec.address - 1) / spec.stride_bytes[used.dim] + 1);
    }
  }
  return true;
}

}  // namespace kiln::runtime
