// Copies of the memory that a kernel writes, so that timing it leaves the user's data alone.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "driver/kernel_state.h"
#include "runtime/backend.h"

namespace kiln::driver {

class TrialMemory {
 public:
  explicit TrialMemory(runtime::Backend& backend) : backend_(backend) {}
  TrialMemory(const TrialMemory&) = delete;
  TrialMemory& operator=(const TrialMemory&) = delete;
  ~TrialMemory();

  // Makes room for a copy of each allocation that `kernel` may write. A pointer does not say how
  // much of its allocation is in use, so the copy is of all of it.
  absl::Status cover(const KernelState& kernel, std::span<const uint64_t> arguments);
  // The arguments, with every pointer into a covered allocation moved to its copy.
  runtime::Arguments redirect(const runtime::Signature& signature,
                              std::span<const uint64_t> arguments) const;
  // Queues the copying, so that a trial starts from the user's data and not from the last trial's.
  absl::Status refresh(void* stream) const;

 private:
  struct Copy {
    runtime::Allocation original;
    void* data;
  };
  const Copy* copy_holding(uint64_t address) const;

  runtime::Backend& backend_;
  std::vector<Copy> copies_;
};

}  // namespace kiln::driver
