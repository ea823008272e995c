// What takes the compiler's place in libkiln_ahead_of_time.so. It knows only the GPUs and the
// variants that kiln::load_kernels has told it of.
#include <kiln/chip.h>

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "driver/launching/code_source.h"
#include "driver/launching/saved_kernels.h"
#include "runtime/access.h"
#include "runtime/drivers.h"
#include "status_macros.h"

namespace kiln {
namespace {

absl::StatusOr<const driver::SavedSet*> set_for(const runtime::DeviceInfo& device) {
  for (const driver::SavedSet* set : driver::saved_sets()) {
    if (set->suits(device)) return set;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      device.name, " is ", device.target, ", for which kiln::load_kernels has read nothing"));
}

}  // namespace

std::vector<const ir::Target*> driver::known_targets() {
  std::vector<const ir::Target*> targets;
  for (const SavedSet* set : saved_sets()) targets.push_back(&set->target);
  return targets;
}

absl::StatusOr<const ir::Target*> driver::target_for(const runtime::DeviceInfo& device) {
  KILN_ASSIGN_OR_RETURN(const SavedSet* set, set_for(device));
  return &set->target;
}

absl::StatusOr<runtime::KernelImage> driver::obtain_image(
    const std::shared_ptr<const ir::Function>& source, const std::string& /*text*/,
    bool /*use_copy_engine*/, const runtime::DeviceInfo& /*device*/) {
  return absl::NotFoundError(absl::StrCat(
      source->location.text(), ": this variant of `", source->name,
      "` was not saved, and there is no compiler: rehearse such a launch in kiln::save_kernels, "
      "with this version of the program and this model of GPU"));
}

absl::StatusOr<ChipFeatures> describe_chip(const Device& device) {
  KILN_ASSIGN_OR_RETURN(const driver::SavedSet* set,
                        set_for(detail::Access::backend(device).info()));
  return set->features();
}

absl::StatusOr<Device> Device::open(std::string_view name, const DeviceOptions& /*options*/) {
  KILN_ASSIGN_OR_RETURN(auto backend, runtime::open_gpu(std::string(name)));
  return Device(std::move(backend));
}

std::vector<std::string> Device::available() { return runtime::list_gpus(); }

}  // namespace kiln
