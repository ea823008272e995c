// Opens GPUs through their vendors' drivers, which are loaded when first asked for.
#pragma once

#include <memory>

#include "runtime/backend.h"

namespace kiln::runtime {

// Zero when there is no driver.
int count_cuda_devices();
absl::StatusOr<std::shared_ptr<Backend>> open_cuda_device(int ordinal);
absl::StatusOr<std::shared_ptr<Backend>> adopt_cuda_context(void* context);

}  // namespace kiln::runtime
