// Keeps one traced kernel for each configuration, so that a call costs only a launch.
#pragma once

#include <map>
#include <mutex>

namespace kiln::kernels {

// Each function `Make` has a cache of its own.
template <auto Make, class Config>
const auto& cached(const Config& config) {
  static std::mutex mutex;
  static std::map<Config, decltype(Make(config))> kernels;
  std::lock_guard lock(mutex);
  auto found = kernels.find(config);
  if (found == kernels.end()) found = kernels.emplace(config, Make(config)).first;
  return found->second;
}

}  // namespace kiln::kernels
