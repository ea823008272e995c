// The autotuner's contest. Candidates take turns, because a GPU's clock drifts as it warms.
#include "driver/tuning/trials.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <absl/strings/str_format.h>
#include <llvm/Support/ThreadPool.h>

#include "driver/launching/kernel_state.h"
#include "driver/tuning/check_run.h"
#include "driver/tuning/trial_memory.h"
#include "runtime/access.h"
#include "runtime/reports/reports.h"
#include "status_macros.h"

namespace kiln::driver {
namespace {

constexpr int kMostRounds = 21;
constexpr double kSecondsPerCandidate = 0.025;

// One line of a terminal, which is cleared at the end. Elsewhere it shows nothing.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { show(""); }

  void show(const std::string& text) const {
    if (is_terminal_) absl::FPrintF(stderr, "\r\033[K%s", text);
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

struct Entrant {
  size_t index;
  KernelState* kernel;
  absl::Status status;  // not OK once it is out
  Grid grid;
  CheckRun check;
  std::vector<double> seconds;

  // The first run, which warms the caches, counts only if it is the only one.
  double median() const {
    std::vector<double> sorted(seconds.begin() + (seconds.size() > 1 ? 1 : 0), seconds.end());
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }
};

class Trials {
 public:
  Trials(std::span<const detail::UntypedKernel> candidates, runtime::Backend& backend, void* stream,
         const detail::UntypedTuner::GridOf& grid_of, std::span<const uint64_t> arguments)
      : backend_(backend), stream_(stream), memory_(backend, arguments), reports_(backend) {
    for (const detail::UntypedKernel& candidate : candidates) {
      KernelState& kernel = detail::Access::state(candidate);
      const Grid grid = grid_of(entrants_.size());
      entrants_.push_back({entrants_.size(), &kernel, kernel.status(), grid});
      entrants_.back().status.Update(kernel.check_grid(grid.extents));
    }
  }

  absl::StatusOr<size_t> run() {
    KILN_RETURN_IF_ERROR(drop_misfits());
    KILN_RETURN_IF_ERROR(for_all_at_once("compiling", [&](Entrant& entrant) {
      return entrant.kernel->preload(backend_, memory_.original_arguments());
    }));
    for (const Entrant& entrant : entrants_) KILN_RETURN_IF_ERROR(memory_.cover(*entrant.kernel));
    KILN_RETURN_IF_ERROR(check_all());

    double seconds_left = kSecondsPerCandidate * static_cast<double>(entrants_.size());
    for (int round = 1; round <= kMostRounds && seconds_left > 0; ++round) {
      for (Entrant& entrant : entrants_) {
        show("timing", entrant.index, absl::StrCat(", round ", round));
        KILN_RETURN_IF_ERROR(try_out(entrant, [&] { return time(entrant); }));
        if (entrant.status.ok()) seconds_left -= entrant.seconds.back();
      }
      KILN_RETURN_IF_ERROR(drop_misfits());
    }
    return std::ranges::min_element(entrants_, {}, &Entrant::median)->index;
  }

 private:
  void show(const char* activity, size_t index, const std::string& detail = "") const {
    progress_.show(absl::StrCat("kiln: tuning ", entrants_.front().kernel->function().name, ": ",
                                activity, " configuration ", index, detail));
  }

  // Runs a step on a thread for each entrant, and drops those that it finds not to fit.
  absl::Status for_all_at_once(const char* activity,
                               absl::FunctionRef<absl::Status(Entrant&)> step) {
    llvm::DefaultThreadPool pool;
    for (Entrant& entrant : entrants_) {
      pool.async([this, activity, step, &entrant] {
        show(activity, entrant.index);
        entrant.status = step(entrant);
      });
    }
    pool.wait();
    return drop_misfits();
  }

  absl::Status check_all() {
    KILN_RETURN_IF_ERROR(for_all_at_once("checking", [&](Entrant& entrant) -> absl::Status {
      KILN_ASSIGN_OR_RETURN(entrant.check,
                            CheckRun::prepare(*entrant.kernel, backend_, memory_, entrant.grid));
      return absl::OkStatus();
    }));
    for (Entrant& entrant : entrants_) {
      if (!entrant.check.is_needed()) continue;
      KILN_RETURN_IF_ERROR(
          try_out(entrant, [&] { return entrant.check.run(backend_, stream_, entrant.grid); }));
    }
    return drop_misfits();
  }

  // What a configuration asks for may be wrong or too much. Any other error is the launch's.
  absl::Status drop_misfits() {
    for (const Entrant& entrant : entrants_) {
      const absl::Status& status = entrant.status;
      if (status.ok()) continue;
      if (!absl::IsInvalidArgument(status) && !absl::IsResourceExhausted(status)) return status;
      absl::StrAppend(&reasons_, "\nconfiguration ", entrant.index, ": ", status.message());
    }
    std::erase_if(entrants_, [](const Entrant& entrant) { return !entrant.status.ok(); });
    if (!entrants_.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("no configuration works on ", backend_.info().name, reasons_));
  }

  // Runs one launch on fresh copies. An entrant that the device has no room for is out. Any other
  // failure is no reason to choose another: the user must hear of it.
  absl::Status try_out(Entrant& entrant, absl::FunctionRef<absl::Status()> launch) {
    KILN_RETURN_IF_ERROR(reports_.forget());
    KILN_RETURN_IF_ERROR(memory_.refresh(stream_));
    absl::Status status = launch();
    if (absl::IsResourceExhausted(status)) {
      entrant.status = status;
      return absl::OkStatus();
    }
    if (status.ok()) status = reports_.failed_assertion();
    // No launch will follow, and what this one printed may show why it failed.
    if (!status.ok()) reports_.print().IgnoreError();
    return status;
  }

  absl::Status time(Entrant& entrant) {
    const runtime::Arguments arguments = memory_.moved_arguments();
    const auto launch = [&] {
      return entrant.kernel->launch(backend_, stream_, entrant.grid.extents, arguments);
    };
    KILN_ASSIGN_OR_RETURN(entrant.seconds.emplace_back(), backend_.time(stream_, launch));
    return absl::OkStatus();
  }

  runtime::Backend& backend_;
  void* stream_;
  TrialMemory memory_;
  runtime::PrivateReports reports_;
  std::vector<Entrant> entrants_;
  std::string reasons_;
  Progress progress_;
};

}  // namespace

absl::StatusOr<size_t> run_trials(std::span<const detail::UntypedKernel> candidates,
                                  runtime::Backend& backend, void* stream,
                                  const detail::UntypedTuner::GridOf& grid_of,
                                  std::span<const uint64_t> arguments) {
  return Trials(candidates, backend, stream, grid_of, arguments).run();
}

}  // namespace kiln::driver
