// Keeps one launch for each variant, and then loads what each needs on a pool of threads.
#include "driver/launching/warm_up.h"

#include <kiln/warm_up.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include <absl/cleanup/cleanup.h>

#include "runtime/access.h"
#include "runtime/public/memory.h"
#include "status_macros.h"

namespace kiln {
namespace {

using driver::NotedLaunch;

thread_local std::vector<NotedLaunch>* noted = nullptr;

absl::Status load_on_all_cores(std::vector<NotedLaunch>& launches) {
  std::vector<absl::Status> statuses(launches.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < launches.size(); index = next++) {
      NotedLaunch& launch = launches[index];
      const absl::StatusOr<runtime::Variant> chosen = launch.kernel->prepare(
          detail::Access::backend(launch.device), launch.variant, launch.arguments, launch.grid);
      statuses[index] = chosen.status();
      if (chosen.ok()) launch.chosen = *chosen;
    }
  };
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::jthread> threads(std::min(cores, launches.size()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  const auto failure = std::ranges::find(statuses, false, &absl::Status::ok);
  return failure == statuses.end() ? absl::OkStatus() : *failure;
}

}  // namespace

absl::Status driver::note_launch(const std::shared_ptr<KernelState>& kernel, const Stream& stream,
                                 const std::array<int64_t, 3>& grid,
                                 const runtime::Arguments& arguments,
                                 const runtime::Arrays& arrays) {
  KILN_RETURN_IF_ERROR(kernel->check_grid(grid));
  NotedLaunch launch{.kernel = kernel, .device = stream.device(), .arguments = arguments};
  std::ranges::copy(grid, launch.grid.begin());
  if (std::ranges::count(grid, 0) != 0) return kernel->signature().facts_of(arguments).status();
  KILN_RETURN_IF_ERROR(
      kernel->find_variant(launch.device.target(), arguments, launch.grid, arrays, launch.variant));
  const auto is_alike = [&](const NotedLaunch& other) {
    return other.kernel == kernel && other.device == launch.device &&
           other.variant == launch.variant;
  };
  if (std::ranges::none_of(*noted, is_alike)) noted->push_back(std::move(launch));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<NotedLaunch>> driver::load_launches_of(
    const std::function<absl::Status()>& rehearse) {
  std::vector<NotedLaunch> launches;
  {
    const absl::Cleanup restore = [outer = std::exchange(noted, &launches)] {
      noted = outer;
      runtime::is_rehearsing = outer != nullptr;
    };
    runtime::is_rehearsing = true;
    KILN_RETURN_IF_ERROR(rehearse());
  }
  KILN_RETURN_IF_ERROR(load_on_all_cores(launches));
  return launches;
}

absl::StatusOr<int> warm_up(const std::function<absl::Status()>& rehearse) {
  KILN_ASSIGN_OR_RETURN(const auto launches, driver::load_launches_of(rehearse));
  return static_cast<int>(launches.size());
}

}  // namespace kiln
