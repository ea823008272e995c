// The table of GPU drivers, and the names of their devices.
#include "runtime/drivers.h"

#include <charconv>

#include <absl/strings/str_cat.h>

namespace kiln::runtime {
namespace {

struct Driver {
  const char* name;
  int (*count)();
  absl::StatusOr<std::shared_ptr<Backend>> (*open)(int ordinal);
};

constexpr Driver kDrivers[] = {
    {"cuda", count_cuda_devices, open_cuda_device},
    {"hip", count_hip_devices, open_hip_device},
};

}  // namespace

std::vector<std::string> list_gpus() {
  std::vector<std::string> names;
  for (const Driver& driver : kDrivers) {
    for (int ordinal = 0; ordinal < driver.count(); ++ordinal) {
      names.push_back(absl::StrCat(driver.name, ":", ordinal));
    }
  }
  return names;
}

std::string why_no_gpu() {
  std::string text = "no GPU can be used:";
  for (const Driver& driver : kDrivers) {
    absl::StrAppend(&text, "\n  ", driver.name, ": ", driver.open(0).status().message());
  }
  return text;
}

absl::StatusOr<std::shared_ptr<Backend>> open_gpu(const std::string& name) {
  const size_t colon = name.find(':');
  const std::string digits = colon == std::string::npos ? "0" : name.substr(colon + 1);
  int ordinal = -1;
  const char* const end = digits.data() + digits.size();
  const bool is_numbered = std::from_chars(digits.data(), end, ordinal).ptr == end && ordinal >= 0;
  for (const Driver& driver : kDrivers) {
    if (is_numbered && name.substr(0, colon) == driver.name) return driver.open(ordinal);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown device `", name, "`: use cuda[:N], hip[:N]"));
}

}  // namespace kiln::runtime
