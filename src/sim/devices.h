// Opens the two kinds of device that run on the CPU.
#pragma once

#include <kiln/device.h>

#include <memory>
#include <string>

#include "runtime/backend.h"

namespace kiln::sim {

// `cpu`: interprets tile IR, and so defines what a kernel means.
std::shared_ptr<runtime::Backend> open_interpreter(const DeviceOptions& options);

// `sim:TARGET`: executes the LLVM IR that is generated for `target`, a canonical name such as
// "sm90".
absl::StatusOr<std::shared_ptr<runtime::Backend>> open_simulator(const std::string& target,
                                                                 const DeviceOptions& options);

}  // namespace kiln::sim
