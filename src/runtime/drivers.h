// Opens GPUs through their vendors' drivers, which are loaded when first asked for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace kiln::runtime {

// Such as "cuda:0" and "cuda:1".
std::vector<std::string> list_gpus();
// What each driver answers when asked for its first device, a line each. It is for an empty list.
std::string why_no_gpu();
// The error is InvalidArgument if `name` is not a GPU's.
absl::StatusOr<std::shared_ptr<Backend>> open_gpu(const std::string& name);

// Zero when there is no driver.
int count_cuda_devices();
absl::StatusOr<std::shared_ptr<Backend>> open_cuda_device(int ordinal);
absl::StatusOr<std::shared_ptr<Backend>> adopt_cuda_context(void* context);
int count_hip_devices();
absl::StatusOr<std::shared_ptr<Backend>> open_hip_device(int ordinal);

}  // namespace kiln::runtime
