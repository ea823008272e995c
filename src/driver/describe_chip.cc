// Which target a device has, and the public view of its features.
#include <kiln/chip.h>

#include <cstdlib>

#include "driver/launching/code_source.h"
#include "runtime/access.h"
#include "status_macros.h"
#include "targets/targets.h"

namespace kiln {
namespace {

absl::StatusOr<ChipFeatures> features_of(const absl::StatusOr<const ir::Target*>& target) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* chip, target);
  return ChipFeatures{.wave_size = chip->wave_size,
                      .shared_bytes = chip->shared_bytes,
                      .registers_per_thread = chip->registers_per_thread,
                      .cluster_blocks = chip->cluster_blocks,
                      .has_copy_engine = chip->copy_engine.has_value(),
                      .specializes_warps = chip->partition_warps > 0,
                      .has_tensor_memory = chip->tensor_memory_columns > 0,
                      .sums_float8_imprecisely = chip->sums_float8_imprecisely,
                      .overlaps_launches = chip->overlaps_launches};
}

}  // namespace

std::vector<const ir::Target*> driver::known_targets() { return targets::all_targets(); }

absl::StatusOr<const ir::Target*> driver::target_for(const runtime::DeviceInfo& device) {
  const char* wanted = std::getenv("KILN_TARGET");
  if (!wanted || *wanted == '\0' || device.code_kind != runtime::CodeKind::machine) {
    return targets::find_target(device.target);
  }
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(wanted));
  KILN_RETURN_IF_ERROR(targets::check_runs_on(*target, device.target));
  return target;
}

absl::StatusOr<ChipFeatures> describe_chip(const std::string& target) {
  return features_of(targets::find_target(target));
}

absl::StatusOr<ChipFeatures> describe_chip(const Device& device) {
  if (device.target().empty()) return describe_chip("sm80");
  return features_of(driver::target_for(detail::Access::backend(device).info()));
}

PeakRates peak_rates(const Device& device) {
  const runtime::DeviceInfo& info = detail::Access::backend(device).info();
  const absl::StatusOr<const ir::Target*> chip = targets::find_target(info.target);
  const int multiply_adds = chip.ok() ? (*chip)->model.matrix_multiply_adds : 0;
  return {.matrix_flops = 2e3 * multiply_adds * info.multiprocessors * info.clock_kilohertz,
          .memory_bytes = info.memory_bytes_per_second};
}

}  // namespace kiln
