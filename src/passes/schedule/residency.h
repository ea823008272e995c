// The shared memory that a kernel would take with other depths of its rings, and how many of its
// blocks a multiprocessor then holds.
#pragma once

#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/hardware/target.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {

// The channels that join a specialized kernel's partitions.
std::vector<Stages> shared_rings(const ir::Function& function);

// Whether other buffers may lie in a ring's memory before and after its loop.
enum class RingMemory : uint8_t { is_reused, is_kept };

int64_t shared_bytes_with(const ir::Function& function, const std::vector<Stages>& rings,
                          absl::FunctionRef<int(const Stages&)> depth_of, RingMemory memory);
// With each as deep as its loop asks.
int64_t shared_bytes_wanted(const ir::Function& function, const std::vector<Stages>& rings,
                            RingMemory memory);

int resident_blocks(const ir::Function& function, int64_t shared_bytes, const ir::Target& target);

}  // namespace kiln::passes
