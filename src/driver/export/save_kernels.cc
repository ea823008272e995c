// Writes the variants of a rehearsal to a file, for driver/launching/saved_kernels.h to read.
#include <kiln/warm_up.h>

#include <algorithm>

#include "driver/files.h"
#include "driver/launching/code_source.h"
#include "driver/launching/saved_kernels.h"
#include "driver/launching/warm_up.h"
#include "runtime/access.h"
#include "status_macros.h"

namespace kiln {
namespace {

absl::Status add_images(const driver::NotedLaunch& launch, runtime::SavedKernels& saved) {
  const runtime::DeviceInfo& device = detail::Access::backend(launch.device).info();
  if (device.target != saved.chip || device.code_kind != saved.code_kind)
    return absl::InvalidArgumentError("save_kernels: the launches are on different kinds of chips");
  // A launch needs the first to find out that it needs the second.
  for (const runtime::Variant& variant : {launch.variant, launch.chosen}) {
    KILN_ASSIGN_OR_RETURN(const auto source, launch.kernel->source_for(device, variant));
    if (std::ranges::count(saved.images, source.key(), &runtime::SavedImage::key) != 0) continue;
    KILN_ASSIGN_OR_RETURN(runtime::KernelImage image, source.image_for(device));
    saved.images.push_back({source.key(), std::move(image)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> save_kernels(const std::string& path,
                                 const std::function<absl::Status()>& rehearse) {
  KILN_ASSIGN_OR_RETURN(const auto launches, driver::load_launches_of(rehearse));
  if (launches.empty() || launches[0].device.target().empty())
    return absl::InvalidArgumentError("save_kernels: nothing was launched on a GPU or a simulator");
  const runtime::DeviceInfo& device = detail::Access::backend(launches[0].device).info();
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, driver::target_for(device));
  KILN_ASSIGN_OR_RETURN(const ChipFeatures features, describe_chip(target->name));
  runtime::SavedKernels saved{device.target, device.code_kind, target->name,
                              driver::numbers_of(features)};
  for (const driver::NotedLaunch& launch : launches)
    KILN_RETURN_IF_ERROR(add_images(launch, saved));
  KILN_RETURN_IF_ERROR(driver::replace_file(path, runtime::encode(saved)));
  return static_cast<int>(saved.images.size());
}

}  // namespace kiln
