// Finds a device by its name.
#include <kiln/device.h>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "runtime/drivers.h"
#include "sim/devices.h"
#include "status_macros.h"
#include "targets/targets.h"

namespace kiln {
namespace {

using BackendOr = absl::StatusOr<std::shared_ptr<runtime::Backend>>;

BackendOr open_backend(const std::string& name, const DeviceOptions& options) {
  if (options.resident_blocks < 1) {
    return absl::InvalidArgumentError("resident_blocks must be at least 1");
  }
  if (name == "cpu") return sim::open_interpreter(options);
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  const auto& [kind, detail] = parts;
  if (kind == "sim") {
    KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(detail));
    return sim::open_simulator(target->name, options);
  }
  BackendOr gpu = runtime::open_gpu(name);
  if (!absl::IsInvalidArgument(gpu.status())) return gpu;
  return absl::InvalidArgumentError(absl::StrCat(gpu.status().message(), ", cpu or sim:TARGET"));
}

}  // namespace

absl::StatusOr<Device> Device::open(std::string_view name, const DeviceOptions& options) {
  KILN_ASSIGN_OR_RETURN(auto backend, open_backend(std::string(name), options));
  return Device(std::move(backend));
}

std::vector<std::string> Device::available() {
  std::vector<std::string> names = runtime::list_gpus();
  names.emplace_back("cpu");
  return names;
}

}  // namespace kiln
