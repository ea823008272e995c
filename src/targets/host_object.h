// An object file for this machine that holds exported kernels. It is data only.
#pragma once

#include <span>
#include <string>

#include <absl/status/statusor.h>

namespace kiln::targets {

struct HostSymbol {
  std::string name;
  std::string package;
};

// Defines each symbol as a KilnKernel of <kiln/runtime.h>.
absl::StatusOr<std::string> make_host_object(std::span<const HostSymbol> symbols);

}  // namespace kiln::targets
