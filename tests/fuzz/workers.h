// Runs tasks in child processes, so that one's crash or hang is only its own result.
#pragma once

#include <functional>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace kiln::fuzz {

struct WorkerOptions {
  int jobs = 1;
  int patience_seconds = 120;                    // for one task
  absl::Time deadline = absl::InfiniteFuture();  // after which no task starts
};

// Runs task(0) to task(count - 1), and gives how many started. `report` runs in this process, for
// each that fails. A child ends with its first failure, after which a GPU's context is useless.
int run_in_workers(int count, const WorkerOptions& options,
                   const std::function<absl::Status(int index)>& task,
                   const std::function<void(int index, const absl::Status&)>& report);

}  // namespace kiln::fuzz
