// The launch of a kernel that prints or asserts.
#pragma once

#include <cstdint>
#include <span>

#include <absl/functional/function_ref.h>

#include "runtime/backend.h"

namespace kiln::runtime {

// Gives `launch` the address of a buffer for the reports and waits for the stream. It then prints
// what the kernel printed, and returns its first failed assertion.
absl::Status launch_with_reports(Backend& backend, void* stream, std::span<const ReportSite> sites,
                                 absl::FunctionRef<absl::Status(uint64_t buffer)> launch);

}  // namespace kiln::runtime
