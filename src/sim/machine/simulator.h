// The machine simulator as tests see it: run one image, and learn what it executed.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <absl/status/statusor.h>

#include "runtime/backend.h"

namespace kiln::sim {

// All counts are of executions by a warp, not by a thread.
struct Statistics {
  // A PTX instruction is named by its whole opcode, an intrinsic without "llvm." and its type
  // suffixes, a memory instruction of LLVM as in "load.shared.b128", and any other by its opcode.
  std::map<std::string, uint64_t> instructions;
  // The cycles that shared memory spent beyond the fewest possible, by "file:line". Lines without
  // a conflict are left out.
  std::map<std::string, uint64_t> bank_conflicts;

  Statistics& operator+=(const Statistics& other);
  // The executions of all instructions whose names start with `prefix`.
  uint64_t count(const std::string& prefix) const;
};

// Runs `image`, whose code may be bitcode or text, on a backend from `open_simulator`.
absl::StatusOr<Statistics> simulate(runtime::Backend& simulator, const runtime::KernelImage& image,
                                    const runtime::Launch& launch);

// The statistics of all launches on a backend from `open_simulator` since this was last called.
absl::StatusOr<Statistics> take_statistics(runtime::Backend& simulator);

}  // namespace kiln::sim
