// Opens the device that the environment asks for.
#include <kiln/device.h>

#include <cstdlib>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "runtime/drivers.h"

namespace kiln {

absl::StatusOr<Device> Device::open() {
  DeviceOptions options;
  const char* seed = std::getenv("KILN_SEED");
  if (seed && *seed != '\0' && !absl::SimpleAtoi(seed, &options.seed)) {
    return absl::InvalidArgumentError(absl::StrCat("KILN_SEED is `", seed, "`, not a number"));
  }
  const char* name = std::getenv("KILN_DEVICE");
  if (name && *name != '\0') return open(name, options);
  const std::vector<std::string> names = available();
  if (names.empty())
    return absl::NotFoundError(absl::StrCat("there is no GPU:", runtime::why_no_gpu()));
  return open(names.front(), options);
}

}  // namespace kiln
