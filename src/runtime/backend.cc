// What all backends share: their identity and the kernels that they have loaded.
#include "runtime/backend.h"

#include <atomic>
#include <utility>

#include "status_macros.h"

namespace kiln::runtime {
namespace {

std::atomic<uint64_t> next_backend_id = 1;

}  // namespace

Backend::Backend(DeviceInfo info) : info_(std::move(info)), id_(next_backend_id++) {}

absl::Status Backend::encode_tensor_map(const TensorMapSpec& /*spec*/, TensorMap& /*map*/) {
  return absl::FailedPreconditionError(info_.name + " has no copy engine that takes tensor maps");
}

absl::StatusOr<const Program*> Backend::load_once(
    const std::string& key, absl::FunctionRef<absl::StatusOr<KernelImage>()> build) {
  {
    std::lock_guard lock(programs_mutex_);
    if (auto found = programs_.find(key); found != programs_.end()) return &found->second;
  }
  // Without the lock, so that threads compile side by side. Of two equal programs the first stays.
  KILN_ASSIGN_OR_RETURN(KernelImage image, build());
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<LoadedKernel> kernel, load(image));
  Program program{std::move(kernel), std::move(image.recipe)};
  std::lock_guard lock(programs_mutex_);
  return &programs_.try_emplace(key, std::move(program)).first->second;
}

}  // namespace kiln::runtime
