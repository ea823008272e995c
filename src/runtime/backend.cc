// What all backends share: their identity and the kernels that they have loaded.
#include "runtime/backend.h"

#include <atomic>
#include <utility>

#include "runtime/reports/reports.h"
#include "status_macros.h"

namespace kiln::runtime {
namespace {

std::atomic<uint64_t> next_backend_id = 1;

absl::Status lacks_nvshmem(const DeviceInfo& device) {
  return absl::FailedPreconditionError(
      device.name + " has no NVSHMEM: use an NVIDIA GPU, or its simulator such as sim:sm90");
}

absl::Status cannot_reach_host(const DeviceInfo& device) {
  return absl::FailedPreconditionError(device.name + " cannot reach the host while a kernel runs");
}

}  // namespace

Backend::Backend(DeviceInfo info) : info_(std::move(info)), id_(next_backend_id++) {}

absl::StatusOr<void*> Backend::allocate_on_stream(size_t bytes, void* /*stream*/) {
  return allocate(bytes);
}

void Backend::release_on_stream(void* address, void* /*stream*/) { release(address); }

std::optional<Allocation> Backend::find_allocation(uint64_t /*address*/) const {
  return std::nullopt;
}

std::optional<Allocation> Backend::find_reservation(uint64_t address) const {
  return find_allocation(address);
}

absl::StatusOr<std::shared_ptr<void>> Backend::borrow(const Allocation& /*memory*/) {
  return absl::FailedPreconditionError(info_.name + " cannot borrow the host's memory");
}

absl::StatusOr<std::shared_ptr<void>> Backend::allocate_mapped(size_t /*bytes*/) {
  return cannot_reach_host(info_);
}

absl::Status Backend::call_on_host(void* /*stream*/, void (* /*function*/)(void*),
                                   void* /*argument*/) {
  return cannot_reach_host(info_);
}

absl::Status Backend::capture_launch(void* stream, std::function<absl::Status(void*)> launch) {
  return launch(stream);
}

absl::StatusOr<double> Backend::time(void* stream, absl::FunctionRef<absl::Status()> queue_work) {
  KILN_ASSIGN_OR_RETURN(const Owned start, queues().record_event(stream));
  KILN_RETURN_IF_ERROR(queue_work());
  KILN_ASSIGN_OR_RETURN(const Owned end, queues().record_event(stream));
  KILN_RETURN_IF_ERROR(synchronize_stream(stream));
  return queues().seconds_between(start.get(), end.get());
}

absl::Status Backend::encode_tensor_map(const TensorMapSpec& /*spec*/, TensorMap& /*map*/) {
  return absl::FailedPreconditionError(info_.name + " has no copy engine that takes tensor maps");
}

absl::StatusOr<UniqueId> Backend::unique_id() { return lacks_nvshmem(info_); }

absl::StatusOr<std::unique_ptr<Pe>> Backend::start_pe(const UniqueId& /*id*/, int /*rank*/,
                                                      int /*count*/) {
  return lacks_nvshmem(info_);
}

absl::StatusOr<std::unique_ptr<Pe>> Backend::join_pe() { return lacks_nvshmem(info_); }

absl::StatusOr<const Program*> Backend::load_once(
    const std::string& key, absl::FunctionRef<absl::StatusOr<KernelImage>()> build) {
  std::unique_lock table_lock(programs_mutex_);
  Slot& slot = programs_[key];
  table_lock.unlock();

  const std::lock_guard lock(slot.mutex);
  if (!slot.program.kernel) {
    KILN_ASSIGN_OR_RETURN(KernelImage image, build());
    KILN_ASSIGN_OR_RETURN(slot.program.kernel, load(image));
    slot.program.recipe = std::move(image.recipe);
    slot.program.cluster_size = image.cluster_size;
    slot.program.programs_per_block = image.programs_per_block;
    slot.program.is_persistent = image.is_persistent;
  }
  return &slot.program;
}

void Backend::unload_kernels() {
  close_reports(*this);
  programs_.clear();
}

}  // namespace kiln::runtime
