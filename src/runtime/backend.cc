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

absl::StatusOr<LoadedKernel*> Backend::load_once(const std::string& key, const KernelImage& image) {
  std::lock_guard lock(kernels_mutex_);
  if (auto found = kernels_.find(key); found != kernels_.end()) return found->second.get();
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<LoadedKernel> kernel, load(image));
  return kernels_.emplace(key, std::move(kernel)).first->second.get();
}

}  // namespace kiln::runtime
