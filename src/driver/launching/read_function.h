// Reads a kernel from either kind of text: Kiln's IR or Triton's.
#pragma once

#include <kiln/dynamic_kernel.h>

#include <memory>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include "ir/core/ir.h"

namespace kiln::driver {

// Errors, and ops that have no location of their own, name `file`.
absl::StatusOr<std::unique_ptr<ir::Function>> read_function(absl::string_view text,
                                                            absl::string_view file,
                                                            const ReadOptions& options = {});

}  // namespace kiln::driver
