// Finds out whether a candidate is safe to time on copies.
//
// A kernel may reach a second array by its distance from the first. From a copy of the first, that
// distance leads to memory that is nobody's, or somebody else's. So unless the ranges of its
// indices rule that out, the kernel first runs once with guards that skip any such access.
#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <span>
#include <vector>

#include "driver/launching/kernel_state.h"
#include "driver/tuning/trial_memory.h"

namespace kiln::driver {

class CheckRun {
 public:
  // Compiles and loads the guarded kernel, if one is needed. `memory` has covered every candidate.
  static absl::StatusOr<CheckRun> prepare(const KernelState& kernel, runtime::Backend& backend,
                                          const TrialMemory& memory, const Grid& grid);

  bool is_needed() const { return guarded_ != nullptr; }
  // If the kernel strays, the error has the line.
  absl::Status run(runtime::Backend& backend, void* stream, const Grid& grid) const;

 private:
  std::unique_ptr<KernelState> guarded_;
  std::vector<ir::Location> locations_;  // of its guarded accesses
  runtime::Arguments arguments_;         // the last is the verdict's place, which `run` fills in
};

}  // namespace kiln::driver
