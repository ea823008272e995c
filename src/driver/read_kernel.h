// The kernel fuzzer's way into the library: kernels from the text of their traced IR.
#pragma once

#include <kiln/dynamic_kernel.h>

#include <string>

namespace kiln::detail {

// Errors, and ops that have no location of their own, name `file`.
KILN_API absl::StatusOr<DynamicKernel> read_kernel(const std::string& text,
                                                   const std::string& file);

// The same kernel after `simplify`, without locations.
KILN_API absl::StatusOr<std::string> simplified_kernel(const std::string& text);

}  // namespace kiln::detail
