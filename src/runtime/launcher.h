// The launch of a kernel, whether it is compiled on demand or was exported: choose the variant,
// encode its tensor maps and queue it. Any thread may call, and a warm call allocates nothing.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "runtime/backend.h"
#include "runtime/signature.h"

namespace kiln::runtime {

class Launcher {
 public:
  explicit Launcher(Signature signature) : signature_(std::move(signature)) {}
  virtual ~Launcher() = default;

  const Signature& signature() const { return signature_; }

  absl::Status check_grid(const std::array<int64_t, 3>& grid) const;
  absl::Status launch(Backend& backend, void* stream, const std::array<int64_t, 3>& grid,
                      std::span<const uint64_t> arguments);
  // Loads what a launch with these arguments would, on a grid of one program.
  absl::Status preload(Backend& backend, std::span<const uint64_t> arguments);

 private:
  struct Loaded {
    uint64_t backend_id;
    Variant variant;
    const Program* program;
  };

  // Gives a program that `backend` owns and that is right for `variant`.
  virtual absl::StatusOr<const Program*> load(Backend& backend, const Variant& variant) const = 0;

  absl::StatusOr<const Program*> find_or_load(Backend& backend, const Variant& variant);
  absl::StatusOr<const Program*> choose(Backend& backend, Facts facts,
                                        std::span<const uint64_t> arguments,
                                        std::span<const uint32_t> grid, TensorMapSpecs& specs);

  Signature signature_;
  std::mutex mutex_;
  std::vector<Loaded> loaded_;  // few, so a search is faster than a hash
};

}  // namespace kiln::runtime
