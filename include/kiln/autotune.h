// Chooses among a kernel's configurations by timing them.
#pragma once

#include <kiln/kernel.h>

#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace kiln {

struct AutotuneOptions {
  // The positions of the scalar arguments whose values call for a choice of their own. Each kind of
  // arguments that has its own variant, and each model of GPU, has one anyway.
  std::vector<int> key;
};

namespace driver {
class TunerState;
}

namespace detail {

class KILN_API UntypedTuner {
 public:
  using GridOf = std::function<Grid(size_t candidate)>;

  UntypedTuner(std::vector<UntypedKernel> candidates, const AutotuneOptions& options);

  absl::StatusOr<size_t> choose(const Stream& stream, const GridOf& grid_of,
                                std::span<const RawArgument> arguments) const;
  const UntypedKernel& candidate(size_t index) const;

 private:
  std::shared_ptr<driver::TunerState> state_;
};

}  // namespace detail

// Copies of an Autotuner share their choices. Any thread may use it.
template <class Config, class KernelType>
class Autotuner;

template <class Config, class... Parameters>
class Autotuner<Config, Kernel<Parameters...>> {
 public:
  template <class Factory>
  Autotuner(Factory factory, std::vector<Config> configs, const AutotuneOptions& options)
      : configs_(std::move(configs)), untyped_(trace_all(factory, configs_), options) {}

  // Launches the best configuration. `grid_of` gives the Grid for a `const Config&`.
  //
  // The first launch with each key compiles the configurations in parallel, leaves out those that
  // do not fit, times the rest on copies of what they write, and saves its choice in the cache.
  template <class GridOf>
  absl::Status launch(const Stream& stream, const GridOf& grid_of,
                      detail::Argument<Parameters>... arguments) const {
    const Arguments raw{arguments...};
    const absl::StatusOr<size_t> best = choose_index(stream, grid_of, raw);
    if (!best.ok()) return best.status();
    return untyped_.candidate(*best).launch(stream, grid_of(configs_[*best]), raw);
  }

  // All of a launch but the launch itself: tunes if need be, and loads the winner.
  template <class GridOf>
  absl::StatusOr<Config> choose(const Stream& stream, const GridOf& grid_of,
                                detail::Argument<Parameters>... arguments) const {
    const Arguments raw{arguments...};
    const absl::StatusOr<size_t> best = choose_index(stream, grid_of, raw);
    if (!best.ok()) return best.status();
    if (absl::Status status = untyped_.candidate(*best).preload(stream, raw); !status.ok()) {
      return status;
    }
    return configs_[*best];
  }

 private:
  using Arguments = std::array<detail::RawArgument, sizeof...(Parameters)>;

  template <class Factory>
  static std::vector<detail::UntypedKernel> trace_all(Factory& factory,
                                                      const std::vector<Config>& configs) {
    std::vector<detail::UntypedKernel> kernels;
    kernels.reserve(configs.size());
    for (const Config& config : configs) kernels.push_back(factory(config).untyped_);
    return kernels;
  }

  template <class GridOf>
  absl::StatusOr<size_t> choose_index(const Stream& stream, const GridOf& grid_of,
                                      const Arguments& raw) const {
    return untyped_.choose(
        stream, [&](size_t index) -> Grid { return grid_of(configs_[index]); }, raw);
  }

  std::vector<Config> configs_;
  detail::UntypedTuner untyped_;
};

// `factory` makes a Kernel from a `const Config&`.
template <class Config, class Factory>
Autotuner<Config, std::invoke_result_t<Factory&, const Config&>> autotune(
    Factory factory, std::vector<Config> configs, const AutotuneOptions& options = {}) {
  return {std::move(factory), std::move(configs), options};
}

}  // namespace kiln
