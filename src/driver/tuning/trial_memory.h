// Copies of the memory that a kernel writes, so that timing it leaves the user's data alone.
#pragma once

#include <span>
#include <vector>

#include "driver/launching/kernel_state.h"
#include "runtime/backend.h"

namespace kiln::driver {

class TrialMemory {
 public:
  // The spare bytes before and after each copy. An access of unknown size that starts in the nearer
  // half of them, or in the copy, does no harm: no instruction moves so much.
  static constexpr uint64_t kMarginBytes = 1 << 20;

  TrialMemory(runtime::Backend& backend, std::span<const uint64_t> arguments)
      : backend_(backend), arguments_(arguments) {}
  TrialMemory(const TrialMemory&) = delete;
  TrialMemory& operator=(const TrialMemory&) = delete;
  ~TrialMemory();

  // Makes room for a copy of each allocation that the kernel may write. A pointer does not say
  // how much of its allocation is in use, so the copy is of all of it.
  absl::Status cover(const KernelState& kernel);
  // Queues the copying, so that a trial starts from the user's data and not from the last trial's.
  absl::Status refresh(void* stream) const;

  std::span<const uint64_t> original_arguments() const { return arguments_; }
  // The arguments, with every pointer into a covered allocation moved to its copy. So two of them
  // overlap just as they did.
  runtime::Arguments moved_arguments() const;
  bool is_moved(int argument) const { return copy_for(argument) != nullptr; }
  // Where a trial may go from a pointer argument: its copy, or else the allocation that it is in.
  runtime::Allocation room_of(int argument) const;

 private:
  struct Copy {
    runtime::Allocation original;
    void* memory;    // with its margins
    uint64_t shift;  // from an address in the original to the one in the copy, modulo 2^64
  };

  absl::Status cover_argument(int argument);
  const Copy* copy_for(int argument) const;

  runtime::Backend& backend_;
  const runtime::Signature* signature_ = nullptr;  // which all the kernels share
  std::span<const uint64_t> arguments_;
  std::vector<Copy> copies_;
};

}  // namespace kiln::driver
