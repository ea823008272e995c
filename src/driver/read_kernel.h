// A kernel that can be launched, from the text of its traced IR. The kernel fuzzer's way in.
#pragma once

#include <kiln/dynamic_kernel.h>

#include <string>

namespace kiln::detail {

// Errors, and ops that have no location of their own, name `file`.
KILN_API absl::StatusOr<DynamicKernel> read_kernel(const std::string& text,
                                                   const std::string& file);

}  // namespace kiln::detail
