// A device's membership of an NVSHMEM job, real or simulated. Destroying it ends that.
#pragma once

#include <array>
#include <cstddef>

#include <absl/status/statusor.h>

namespace kiln::runtime {

using UniqueId = std::array<std::byte, 128>;

class Pe {
 public:
  Pe(int rank, int count) : rank(rank), count(count) {}
  Pe(const Pe&) = delete;
  Pe& operator=(const Pe&) = delete;
  virtual ~Pe() = default;

  // These wait for the other PEs. Symmetric memory starts as zeros.
  virtual absl::StatusOr<void*> allocate(size_t bytes) = 0;
  virtual void release(void* address) = 0;
  virtual absl::Status barrier() = 0;

  const int rank;
  const int count;
};

// What GPUs and simulators say alike.

inline absl::Status no_world_error() {
  return absl::FailedPreconditionError(
      "the kernel calls NVSHMEM, which is not running on this device: start a "
      "kiln::nvshmem::World first");
}

inline absl::Status second_world_error() {
  return absl::FailedPreconditionError("NVSHMEM is running already, and can start only once");
}

inline absl::Status grid_too_large_error() {
  return absl::ResourceExhaustedError(
      "the grid is too large for a kernel that waits for other PEs, whose blocks must all run at "
      "once: launch one for each multiprocessor, and loop");
}

}  // namespace kiln::runtime
