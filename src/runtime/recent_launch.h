// A thread's last launch of a kernel. Programs launch on the same arguments again and again, and
// then need no proof made and no recipe followed twice.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "runtime/backend.h"
#include "runtime/launch_recipe.h"
#include "runtime/signature.h"

namespace kiln::runtime {

class RecentLaunch {
 public:
  struct Key {
    uint64_t launcher_id, backend_id;
    std::array<uint32_t, 3> grid;
    std::span<const uint64_t> arguments;
    std::span<const Allocation> given_arrays;
  };

  // The calling thread's entry where such a launch would be.
  static RecentLaunch& in_place_of(const Key& key) {
    constexpr size_t kEntries = 16;
    thread_local std::array<RecentLaunch, kEntries> entries;
    return entries[key.launcher_id % kEntries];
  }

  bool is(const Key& key) const {
    return launcher_id_ == key.launcher_id && backend_id_ == key.backend_id && grid_ == key.grid &&
           std::ranges::equal(arguments_, key.arguments) &&
           std::ranges::equal(given_arrays_, key.given_arrays);
  }

  void become(const Key& key, const Program* program, const TensorMapSpecs& specs) {
    launcher_id_ = key.launcher_id;
    backend_id_ = key.backend_id;
    grid_ = key.grid;
    arguments_.assign(key.arguments.begin(), key.arguments.end());
    given_arrays_.assign(key.given_arrays.begin(), key.given_arrays.end());
    program_ = program;
    specs_ = specs;
  }

  const Program* program() const { return program_; }
  const TensorMapSpecs& specs() const { return specs_; }

 private:
  uint64_t launcher_id_ = 0;  // which no launcher has
  uint64_t backend_id_ = 0;
  std::array<uint32_t, 3> grid_{};
  Arguments arguments_;
  absl::InlinedVector<Allocation, kInlineArguments> given_arrays_;
  const Program* program_ = nullptr;
  TensorMapSpecs specs_;
};

}  // namespace kiln::runtime
