// An autotuner's choices: each comes from memory, else the disk, else a contest.
#include <kiln/autotune.h>

#include <algorithm>
#include <map>
#include <mutex>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "driver/cache/cache.h"
#include "driver/compile.h"
#include "driver/launching/code_source.h"
#include "driver/launching/kernel_state.h"
#include "driver/tuning/trials.h"
#include "ir/text/text.h"
#include "runtime/access.h"
#include "status_macros.h"

namespace kiln::driver {

class TunerState {
 public:
  using GridOf = detail::UntypedTuner::GridOf;

  TunerState(std::vector<detail::UntypedKernel> candidates, std::vector<int> key_positions)
      : candidates_(std::move(candidates)), key_positions_(std::move(key_positions)) {
    const auto is_traced = [](const auto& kernel) { return state(kernel).status().ok(); };
    const auto found = std::ranges::find_if(candidates_, is_traced);
    if (found != candidates_.end()) first_traced_ = found - candidates_.begin();
  }

  const detail::UntypedKernel& candidate(size_t index) const { return candidates_[index]; }

  absl::StatusOr<size_t> choose(const Stream& stream, const GridOf& grid_of,
                                std::span<const detail::RawArgument> raw) {
    if (candidates_.empty()) return absl::InvalidArgumentError("autotune has no configurations");
    runtime::Backend& backend = detail::Access::backend(stream);
    runtime::Arguments arguments;
    KILN_RETURN_IF_ERROR(model().unpack(backend, raw, arguments));
    KILN_ASSIGN_OR_RETURN(const Key key, key_of(backend, arguments));
    if (const std::optional<size_t> known = recall(key)) return *known;
    // An empty launch would teach nothing.
    if (std::ranges::count(grid_of(first_traced_).extents, 0) != 0) return first_traced_;

    const std::lock_guard tuning(tuning_mutex_);
    if (const std::optional<size_t> known = recall(key)) return *known;
    KILN_ASSIGN_OR_RETURN(const size_t best,
                          load_or_tune(backend, stream.native_handle(), grid_of, key, arguments));
    const std::lock_guard lock(choices_mutex_);
    return choices_[key] = best;
  }

 private:
  struct Key {
    uint64_t backend_id;
    runtime::Facts facts;
    runtime::Arguments values;

    bool operator<(const Key& other) const {
      return std::tie(backend_id, facts, values) <
             std::tie(other.backend_id, other.facts, other.values);
    }
  };

  static KernelState& state(const detail::UntypedKernel& kernel) {
    return detail::Access::state(kernel);
  }
  // All candidates have this one's signature.
  const KernelState& model() const { return state(candidates_[first_traced_]); }

  absl::StatusOr<Key> key_of(const runtime::Backend& backend,
                             const runtime::Arguments& arguments) const {
    const runtime::Signature& signature = model().signature();
    Key key{.backend_id = backend.id()};
    KILN_ASSIGN_OR_RETURN(key.facts, signature.facts_of(arguments));
    for (const int position : key_positions_) {
      if (position < 0 || position >= std::ssize(arguments) ||
          signature.parameters[position].kind == runtime::Parameter::Kind::pointer) {
        return signature.error("the tuning key names argument ", position, ", which is no scalar");
      }
      key.values.push_back(arguments[position]);
    }
    return key;
  }

  std::optional<size_t> recall(const Key& key) {
    const std::lock_guard lock(choices_mutex_);
    const auto found = choices_.find(key);
    return found == choices_.end() ? std::nullopt : std::optional(found->second);
  }

  // A stored format: later releases must find a choice under the same key. So it has nothing of
  // Kiln's build in it, and no source lines either.
  absl::StatusOr<CacheKey> cache_key(const runtime::DeviceInfo& device, const Key& key) const {
    CacheKey parts = {"choice 1",
                      device.description,
                      absl::StrCat(device.multiprocessors),
                      std::string(key.facts.begin(), key.facts.end()),
                      absl::StrJoin(key_positions_, " "),
                      absl::StrJoin(key.values, " ")};
    if (device.code_kind != runtime::CodeKind::tile_ir) {
      KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
      parts.push_back(target->name);
    }
    for (const detail::UntypedKernel& kernel : candidates_) {
      const absl::StatusOr<const ir::Function*> function = state(kernel).function_for(device);
      parts.push_back(function.ok() ? ir::print(**function, {.locations = false}) : "");
    }
    return parts;
  }

  absl::StatusOr<size_t> load_or_tune(runtime::Backend& backend, void* stream,
                                      const GridOf& grid_of, const Key& key,
                                      const runtime::Arguments& arguments) const {
    KILN_ASSIGN_OR_RETURN(const DiskCache cache, DiskCache::from_environment());
    KILN_ASSIGN_OR_RETURN(CacheKey parts, cache_key(backend.info(), key));
    size_t best = 0;
    if (absl::SimpleAtoi(cache.read(parts).value_or(""), &best) && best < candidates_.size()) {
      return best;
    }
    if (backend.is_capturing(stream)) {
      return absl::FailedPreconditionError(
          absl::StrCat(model().signature().label, ": tuning cannot run while the stream is ",
                       "captured into a graph: call `choose` with these arguments first"));
    }
    KILN_ASSIGN_OR_RETURN(best, run_trials(candidates_, backend, stream, grid_of, arguments));
    cache.write(parts, absl::StrCat(best));
    return best;
  }

  std::vector<detail::UntypedKernel> candidates_;
  std::vector<int> key_positions_;
  size_t first_traced_ = 0;
  std::mutex tuning_mutex_;  // two contests at once would time each other
  std::mutex choices_mutex_;
  std::map<Key, size_t> choices_;
};

}  // namespace kiln::driver

namespace kiln::detail {

UntypedTuner::UntypedTuner(std::vector<UntypedKernel> candidates, const AutotuneOptions& options)
    : state_(std::make_shared<driver::TunerState>(std::move(candidates), options.key)) {}

absl::StatusOr<size_t> UntypedTuner::choose(const Stream& stream, const GridOf& grid_of,
                                            std::span<const RawArgument> arguments) const {
  return state_->choose(stream, grid_of, arguments);
}

const UntypedKernel& UntypedTuner::candidate(size_t index) const {
  return state_->candidate(index);
}

}  // namespace kiln::detail
