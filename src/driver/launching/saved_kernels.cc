// Reads saved kernels, and finds a variant among them by its IR text.
#include "driver/launching/saved_kernels.h"

#include <kiln/warm_up.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <mutex>
#include <sstream>

#include <absl/strings/str_cat.h>

namespace kiln::driver {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const SavedSet*> sets;
};

// Other threads may launch while the process exits.
Registry& registry() {
  static auto* const registry = new Registry;
  return *registry;
}

// A later release adds to the end. Those that an older file lacks are then zero.
void visit_features(auto& features, const auto& visit) {
  auto& [wave_size, shared_bytes, registers, cluster_blocks, has_copy_engine, specializes_warps,
         has_tensor_memory, sums_float8_imprecisely, overlaps_launches] = features;
  const auto visit_each = [&](auto&... fields) { (visit(fields), ...); };
  visit_each(wave_size, shared_bytes, registers, cluster_blocks, has_copy_engine, specializes_warps,
             has_tensor_memory, sums_float8_imprecisely, overlaps_launches);
}

}  // namespace

ChipFeatures SavedSet::features() const {
  ChipFeatures features{};
  auto next = kernels.features.begin();
  visit_features(features, [&](auto& field) {
    if (next != kernels.features.end()) field = *next++;
  });
  return features;
}

std::vector<int> numbers_of(const ChipFeatures& features) {
  std::vector<int> numbers;
  visit_features(features, [&](int field) { numbers.push_back(field); });
  return numbers;
}

std::vector<const SavedSet*> saved_sets() {
  const std::scoped_lock lock(registry().mutex);
  return registry().sets;
}

const runtime::KernelImage* find_saved_image(const runtime::DeviceInfo& device,
                                             const std::string& target, const std::string& key) {
  for (const SavedSet* set : saved_sets()) {
    if (!set->suits(device) || set->target.name != target) continue;
    const auto found = std::ranges::find(set->kernels.images, key, &runtime::SavedImage::key);
    if (found != set->kernels.images.end()) return &found->image;
  }
  return nullptr;
}

}  // namespace kiln::driver

absl::Status kiln::load_kernels(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file)
    return absl::NotFoundError(absl::StrCat("cannot read ", path, ": ", std::strerror(errno)));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  absl::StatusOr<runtime::SavedKernels> kernels = runtime::decode_saved_kernels(bytes.view());
  if (!kernels.ok())
    return absl::DataLossError(absl::StrCat(path, ": ", kernels.status().message()));
  auto* const set = new driver::SavedSet{*std::move(kernels)};
  set->target = {.name = set->kernels.target, .wave_size = set->features().wave_size};
  const std::scoped_lock lock(driver::registry().mutex);
  driver::registry().sets.push_back(set);
  return absl::OkStatus();
}
