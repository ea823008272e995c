// The autotuner's contest. Candidates take turns, because a GPU's clock drifts as it warms.
#include "driver/trials.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <absl/strings/str_format.h>
#include <llvm/Support/ThreadPool.h>

#include "driver/kernel_state.h"
#include "driver/trial_memory.h"
#include "runtime/access.h"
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
  Trials(std::span<const detail::UntypedKernel> candidates, runtime::Backend& backend,
         std::span<const uint64_t> arguments)
      : backend_(backend), arguments_(arguments), memory_(backend) {
    for (const detail::UntypedKernel& candidate : candidates) {
      KernelState& kernel = detail::Access::state(candidate);
      entrants_.push_back({entrants_.size(), &kernel, kernel.status()});
    }
  }

  absl::StatusOr<size_t> run(void* stream, const detail::UntypedTuner::GridOf& grid_of) {
    for (Entrant& entrant : entrants_) {
      entrant.status.Update(entrant.kernel->check_grid(grid_of(entrant.index).extents));
    }
    KILN_RETURN_IF_ERROR(drop_misfits());
    compile_all();
    KILN_RETURN_IF_ERROR(drop_misfits());
    for (const Entrant& entrant : entrants_) {
      KILN_RETURN_IF_ERROR(memory_.cover(*entrant.kernel, arguments_));
    }
    double seconds_left = kSecondsPerCandidate * static_cast<double>(entrants_.size());
    for (int round = 1; round <= kMostRounds && seconds_left > 0; ++round) {
      for (Entrant& entrant : entrants_) {
        show("timing", entrant.index, absl::StrCat(", round ", round));
        const absl::StatusOr<double> seconds =
            time(*entrant.kernel, stream, grid_of(entrant.index));
        // A fault in a kernel is no reason to choose another: the user must hear of it.
        if (!absl::IsResourceExhausted(seconds.status())) KILN_RETURN_IF_ERROR(seconds.status());
        entrant.status = seconds.status();
        entrant.seconds.push_back(seconds.value_or(0));
        seconds_left -= entrant.seconds.back();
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

  void compile_all() {
    llvm::DefaultThreadPool pool;
    for (Entrant& entrant : entrants_) {
      pool.async([this, &entrant] {
        show("compiling", entrant.index);
        entrant.status = entrant.kernel->preload(backend_, arguments_);
      });
    }
    pool.wait();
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

  absl::StatusOr<double> time(KernelState& kernel, void* stream, const Grid& grid) {
    const runtime::Arguments arguments = memory_.redirect(kernel.signature(), arguments_);
    KILN_RETURN_IF_ERROR(memory_.refresh(stream));
    return backend_.time(stream,
                         [&] { return kernel.launch(backend_, stream, grid.extents, arguments); });
  }

  runtime::Backend& backend_;
  std::span<const uint64_t> arguments_;
  TrialMemory memory_;
  std::vector<Entrant> entrants_;
  std::string reasons_;
  Progress progress_;
};

}  // namespace

absl::StatusOr<size_t> run_trials(std::span<const detail::UntypedKernel> candidates,
                                  runtime::Backend& backend, void* stream,
                                  const detail::UntypedTuner::GridOf& grid_of,
                                  std::span<const uint64_t> arguments) {
  return Trials(candidates, backend, arguments).run(stream, grid_of);
}

}  // namespace kiln::driver
