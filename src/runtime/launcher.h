// The launch of a kernel, whether it is compiled on demand or was exported: choose the variant,
// encode its tensor maps and queue it. Any thread may call, and a warm call allocates nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/backend.h"
#include "runtime/signature.h"

namespace kiln::runtime {

class Launcher {
 public:
  explicit Launcher(Signature signature)
      : signature_(std::move(signature)), worst_overlap_(signature_.footprints.worst_overlap()) {}
  virtual ~Launcher() = default;

  const Signature& signature() const { return signature_; }

  absl::Status check_grid(const std::array<int64_t, 3>& grid) const;
  absl::Status launch(Backend& backend, void* stream, const std::array<int64_t, 3>& grid,
                      std::span<const uint64_t> arguments, const Arrays& arrays);
  // The same, when only the driver knows where the arguments' arrays are.
  absl::Status launch(Backend& backend, void* stream, const std::array<int64_t, 3>& grid,
                      std::span<const uint64_t> arguments);
  // Loads what a launch with these arguments would, on any grid. If a pointer only stands for an
  // alignment, as null does, that is the variants for disjoint arguments and for any others.
  absl::Status preload(Backend& backend, std::span<const uint64_t> arguments,
                       std::span<const Allocation> given_arrays = {});
  // The two halves of a launch that come before the queueing. The grid has no extent of zero.
  absl::Status find_variant(std::string_view target, std::span<const uint64_t> arguments,
                            std::span<const uint32_t, 3> grid, const Arrays& arrays,
                            Variant& variant) const;
  // Gives the variant that will run, which lacks the copy engine if that cannot take the arguments.
  absl::StatusOr<Variant> prepare(Backend& backend, Variant variant,
                                  std::span<const uint64_t> arguments,
                                  std::span<const uint32_t> grid);
  // What a launch of one program would ask for. Pointers that are not real count as disjoint,
  // and as near to their accesses. No loop counts as short.
  absl::StatusOr<Variant> variant_without_device(std::string_view target,
                                                 std::span<const uint64_t> arguments,
                                                 std::span<const Allocation> given_arrays) const;

 private:
  struct Loaded {
    uint64_t backend_id;
    Variant variant;
    const Program* program;
  };

  // Gives a program that `backend` owns and that is right for `variant`.
  virtual absl::StatusOr<const Program*> load(Backend& backend, const Variant& variant) const = 0;
  virtual LoopCounts count_loops(std::span<const uint64_t> /*arguments*/) const { return {}; }

  absl::StatusOr<const Program*> find_or_load(Backend& backend, const Variant& variant);
  bool has_real_pointers(std::span<const uint64_t> arguments) const;
  // It changes `variant` if the copy engine cannot take these arguments.
  absl::StatusOr<const Program*> choose(Backend& backend, Variant& variant,
                                        std::span<const uint64_t> arguments,
                                        std::span<const uint32_t> grid, TensorMapSpecs& specs);
  // Both halves for a launch, unless the thread has lately made the same one.
  absl::StatusOr<const Program*> choose_or_recall(Backend& backend,
                                                  std::span<const uint64_t> arguments,
                                                  const std::array<uint32_t, 3>& grid,
                                                  const Arrays& arrays, TensorMapSpecs& specs);

  static inline std::atomic<uint64_t> last_id_ = 0;

  uint64_t id_ = ++last_id_;
  Signature signature_;
  ArgumentSet worst_overlap_;
  std::mutex mutex_;
  std::vector<Loaded> loaded_;  // few, so a search is faster than a hash
};

}  // namespace kiln::runtime
