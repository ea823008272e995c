// The path from a launch's arguments to the driver.
#include "runtime/launcher.h"

#include <algorithm>

#include <absl/container/fixed_array.h>

#include "runtime/recent_launch.h"
#include "runtime/reports/reports.h"
#include "status_macros.h"

namespace kiln::runtime {
namespace {

using Grid = std::array<uint32_t, 3>;

constexpr std::array<int64_t, 3> kMaxGrid = {INT32_MAX, 65535, 65535};

// Encoding a map is a call to the driver, and programs launch on the same tensors again and again.
// So each thread keeps its latest maps, in a table with no chaining.
absl::Status encode_or_recall(Backend& backend, const TensorMapSpecs& specs,
                              std::span<TensorMap> maps) {
  struct Entry {
    uint64_t backend_id = 0;  // which no backend has
    TensorMapSpec spec;
    TensorMap map{};
  };
  constexpr int kIndexBits = 6;
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  thread_local std::array<Entry, 1 << kIndexBits> entries;
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorMapSpec& spec = specs[index];
    Entry& entry = entries[(spec.address + spec.box[1]) * kGoldenRatio >> (64 - kIndexBits)];
    if (entry.backend_id == backend.id() && entry.spec == spec) {
      maps[index] = entry.map;
      continue;
    }
    KILN_RETURN_IF_ERROR(backend.encode_tensor_map(spec, maps[index]));
    entry = {backend.id(), spec, maps[index]};
  }
  return absl::OkStatus();
}

absl::Status queue(Backend& backend, const Program& program, Launch launch, Grid programs,
                   std::span<const uint64_t> arguments, const TensorMapSpecs& specs) {
  // Every host that has a GPU driver is little-endian, so a value starts where its word does. The
  // drivers only read their parameters.
  absl::InlinedVector<void*, kInlineArguments + kInlineTensorMaps> parameters;
  for (const uint64_t& value : arguments) parameters.push_back(const_cast<uint64_t*>(&value));
  if (program.programs_per_block > 1 || program.is_persistent) {
    for (uint32_t& extent : programs) parameters.push_back(&extent);
  }
  absl::FixedArray<TensorMap, kInlineTensorMaps> maps(specs.size());
  KILN_RETURN_IF_ERROR(encode_or_recall(backend, specs, maps));
  for (TensorMap& map : maps) parameters.push_back(&map);
  launch.parameters = parameters;
  return program.kernel->launch(launch);
}

absl::Status queue_with_reports(Backend& backend, const Program& program, const Launch& launch,
                                Grid programs, std::span<const uint64_t> arguments,
                                const TensorMapSpecs& specs) {
  const std::vector<ReportSite>& sites = program.recipe.reports;
  if (sites.empty()) return queue(backend, program, launch, programs, arguments, specs);
  return launch_with_reports(backend, launch.stream, sites, [&](uint64_t buffer) {
    Arguments all(arguments.begin(), arguments.end());
    all.push_back(buffer);
    return queue(backend, program, launch, programs, all, specs);
  });
}

// Copies all that the launch refers to, as a driver would.
absl::Status capture(Backend& backend, const Program& program, Launch launch, Grid programs,
                     std::span<const uint64_t> arguments, const TensorMapSpecs& specs) {
  const std::vector<uint64_t> values(arguments.begin(), arguments.end());
  const std::vector<Allocation> arrays(launch.allocations.begin(), launch.allocations.end());
  return backend.capture_launch(launch.stream, [=, &backend, &program](void* stream) {
    const Launch again{.grid = launch.grid, .stream = stream, .allocations = arrays};
    return queue_with_reports(backend, program, again, programs, values, specs);
  });
}

int64_t count_programs(std::span<const uint32_t> grid) {
  return int64_t{grid[0]} * grid[1] * grid[2];
}

Grid grid_of_blocks(const Program& program, const Grid& programs, const DeviceInfo& device) {
  if (program.is_persistent) {
    const int64_t blocks = std::min<int64_t>(count_programs(programs), device.multiprocessors);
    return {static_cast<uint32_t>(blocks), 1, 1};
  }
  const int packed = program.programs_per_block;
  return {(programs[0] * program.cluster_size + packed - 1) / packed, programs[1], programs[2]};
}

// Only AMD's buffer instructions gain from it, so no other chip pays for the proof.
bool has_use_for_nearness(std::string_view target) { return target.starts_with("gfx"); }

// Whether code for one variant may run where the other is wanted. What a launch has proved always
// gets code of its own, while the many ways to overlap share what is at hand.
bool serves(const Variant& loaded, const Variant& wanted) {
  const bool loses_speed =
      wanted.overlapping == 0 &&
      (loaded.overlapping != 0 || loaded.signs_unproved != wanted.signs_unproved ||
       (wanted.far_reaching == 0 && loaded.far_reaching != 0));
  return loaded.assumes_no_more_than(wanted) && !loses_speed &&
         loaded.use_copy_engine == wanted.use_copy_engine && loaded.facts == wanted.facts &&
         loaded.loop_counts == wanted.loop_counts;
}

}  // namespace

absl::StatusOr<const Program*> Launcher::find_or_load(Backend& backend, const Variant& variant) {
  {
    const std::lock_guard lock(mutex_);
    for (const Loaded& loaded : loaded_) {
      if (loaded.backend_id == backend.id() && serves(loaded.variant, variant))
        return loaded.program;
    }
  }
  // Without the lock, so that a compilation does not hold up other threads' warm launches.
  KILN_ASSIGN_OR_RETURN(const Program* program, load(backend, variant));
  const std::lock_guard lock(mutex_);
  loaded_.push_back({backend.id(), variant, program});
  return program;
}

absl::StatusOr<const Program*> Launcher::choose(Backend& backend, Variant& variant,
                                                std::span<const uint64_t> arguments,
                                                std::span<const uint32_t> grid,
                                                TensorMapSpecs& specs) {
  KILN_ASSIGN_OR_RETURN(const Program* program, find_or_load(backend, variant));
  const LaunchRecipe& recipe = program->recipe;
  // A persistent kernel counts its programs in int32. None is made without the copy engine.
  const bool can_count = !program->is_persistent || count_programs(grid) <= INT32_MAX;
  if (can_count && recipe.evaluate(arguments, grid, specs) &&
      close_extents(recipe, backend, arguments, ranges_of(grid.first<3>()), specs))
    return program;
  specs.clear();
  variant.use_copy_engine = false;
  return find_or_load(backend, variant);
}

absl::StatusOr<const Program*> Launcher::choose_or_recall(Backend& backend,
                                                          std::span<const uint64_t> arguments,
                                                          const Grid& grid, const Arrays& arrays,
                                                          TensorMapSpecs& specs) {
  const RecentLaunch::Key key{id_, backend.id(), grid, arguments, arrays.given};
  if (const RecentLaunch& recent = RecentLaunch::in_place_of(key); recent.is(key)) {
    specs = recent.specs();
    return recent.program();
  }
  // What lies at an address may have changed by the next launch.
  bool rests_on_allocations = false;
  const auto find = [&](int argument, uint64_t address) {
    rests_on_allocations = true;
    return arrays.find(argument, address);
  };
  const auto ask_caller = [&](int argument) {
    rests_on_allocations = true;
    return arrays.ask_caller(argument);
  };
  Variant variant;
  KILN_RETURN_IF_ERROR(find_variant(backend.info().target, arguments, grid,
                                    {arrays.given, find, ask_caller}, variant));
  KILN_ASSIGN_OR_RETURN(const Program* program, choose(backend, variant, arguments, grid, specs));
  if (!rests_on_allocations && program->recipe.used_indices.empty())
    RecentLaunch::in_place_of(key).become(key, program, specs);
  return program;
}

bool Launcher::has_real_pointers(std::span<const uint64_t> arguments) const {
  // No device has memory in its first page.
  constexpr uint64_t kLeastAddress = 4096;
  return std::ranges::all_of(signature_.footprints.pointers, [&](const Footprint& pointer) {
    return arguments[pointer.argument] >= kLeastAddress;
  });
}

absl::StatusOr<Variant> Launcher::variant_without_device(
    std::string_view target, std::span<const uint64_t> arguments,
    std::span<const Allocation> given_arrays) const {
  const auto find_nothing = [](int, uint64_t) { return std::optional<Allocation>(); };
  Variant variant;
  KILN_RETURN_IF_ERROR(
      find_variant(target, arguments, Launch().grid, {given_arrays, find_nothing}, variant));
  variant.loop_counts = {};
  if (!has_real_pointers(arguments)) {
    variant.overlapping = 0;
    if (has_use_for_nearness(target)) variant.far_reaching = 0;
  }
  return variant;
}

absl::Status Launcher::preload(Backend& backend, std::span<const uint64_t> arguments,
                               std::span<const Allocation> given_arrays) {
  KILN_ASSIGN_OR_RETURN(const Facts facts, signature_.facts_of(arguments));
  const GridRanges one_program = ranges_of(Launch().grid);
  const GridRanges any_grid = {{{1, kMaxGrid[0]}, {1, kMaxGrid[1]}, {1, kMaxGrid[2]}}};
  const auto find = [&](int, uint64_t address) { return backend.find_reservation(address); };
  for (const GridRanges& grid : {one_program, any_grid}) {
    Variant variant{.facts = facts,
                    .signs_unproved = !signature_.signs.holds(arguments, grid),
                    .loop_counts = count_loops(arguments)};
    if (has_real_pointers(arguments)) {
      variant.overlapping =
          find_overlaps(signature_.footprints, arguments, grid, {given_arrays, find});
    } else if (grid == any_grid) {
      variant.overlapping = worst_overlap_;
    }
    KILN_RETURN_IF_ERROR(prepare(backend, variant, arguments, Launch().grid).status());
    if (!has_use_for_nearness(backend.info().target)) continue;
    variant.far_reaching = 0;
    KILN_RETURN_IF_ERROR(prepare(backend, variant, arguments, Launch().grid).status());
  }
  return absl::OkStatus();
}

absl::Status Launcher::find_variant(std::string_view target, std::span<const uint64_t> arguments,
                                    std::span<const uint32_t, 3> grid, const Arrays& arrays,
                                    Variant& variant) const {
  KILN_ASSIGN_OR_RETURN(variant.facts, signature_.facts_of(arguments));
  variant.loop_counts = count_loops(arguments);
  const GridRanges programs = ranges_of(grid);
  variant.signs_unproved = !signature_.signs.holds(arguments, programs);
  if (worst_overlap_ != 0) {
    variant.overlapping = find_overlaps(signature_.footprints, arguments, programs, arrays);
  }
  if (has_use_for_nearness(target)) {
    variant.far_reaching = find_far_reaching(signature_.footprints, arguments, programs, arrays);
  }
  return absl::OkStatus();
}

absl::StatusOr<Variant> Launcher::prepare(Backend& backend, Variant variant,
                                          std::span<const uint64_t> arguments,
                                          std::span<const uint32_t> grid) {
  TensorMapSpecs specs;
  KILN_RETURN_IF_ERROR(choose(backend, variant, arguments, grid, specs).status());
  return variant;
}

absl::Status Launcher::check_grid(const std::array<int64_t, 3>& grid) const {
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis] >= 0 && grid[axis] <= kMaxGrid[axis]) continue;
    return signature_.error("axis ", axis, " of the grid is ", grid[axis], ", but must be 0 to ",
                            kMaxGrid[axis]);
  }
  return absl::OkStatus();
}

absl::Status Launcher::launch(Backend& backend, void* stream, const std::array<int64_t, 3>& grid,
                              std::span<const uint64_t> arguments) {
  const auto find = [&](int, uint64_t address) { return backend.find_reservation(address); };
  return launch(backend, stream, grid, arguments, {{}, find});
}

absl::Status Launcher::launch(Backend& backend, void* stream, const std::array<int64_t, 3>& grid,
                              std::span<const uint64_t> arguments, const Arrays& arrays) {
  KILN_RETURN_IF_ERROR(check_grid(grid));
  Launch launch{.stream = stream, .allocations = arrays.given};
  std::ranges::copy(grid, launch.grid.begin());
  if (std::ranges::count(launch.grid, 0U) != 0) return signature_.facts_of(arguments).status();

  TensorMapSpecs specs;
  KILN_ASSIGN_OR_RETURN(const Program* program,
                        choose_or_recall(backend, arguments, launch.grid, arrays, specs));
  if (grid[0] * program->cluster_size > kMaxGrid[0]) {
    return signature_.error("axis 0 of the grid times num_ctas must be at most ", kMaxGrid[0]);
  }
  const Grid programs = launch.grid;
  launch.grid = grid_of_blocks(*program, programs, backend.info());

  if (backend.info().code_kind != CodeKind::machine && backend.is_capturing(stream)) {
    return capture(backend, *program, launch, programs, arguments, specs);
  }
  return queue_with_reports(backend, *program, launch, programs, arguments, specs);
}

}  // namespace kiln::runtime
