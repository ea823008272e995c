// Questions about the ops of the explicit level, in which a kernel's author chooses layouts,
// buffers and threads.
#pragma once

#include <string>

#include "ir/core/ir.h"
#include "ir/layout/exchange.h"

namespace kiln::ir {

// Whether an op that passes otherwise make may be in a traced function, as the author's own.
bool is_authored(const Op& op);
// Whether only the explicit level traces such an op. `specialize-warps` makes partitions too.
bool is_of_explicit_level(const Op& op);
// The first such op, or null.
const Op* find_authored(const Function& function);

// The innermost op of this kind around `region`, or null.
Op* enclosing(const Region* region, OpKind kind);
// The region of the partition that runs `region`, or null if the whole block does.
const Region* partition_of(const Region* region);
// How many warps run `region`.
int warp_count(const Function& function, const Region* region);

// The layout that an op with a LayoutAttr gives its tile.
Layout pinned_layout(const Op& op);
LayoutAttr layout_attribute(const Layout& layout);
// Whether a conversion before `user` moves data between threads without the author's asking.
bool is_implied(const Conversion& conversion, const Op& user);

// What an author's intrinsic means to the passes, besides that it may touch any memory.
enum class IntrinsicRole : uint8_t {
  waits,  // so that the author's earlier copies may have landed
  arrives_at_cluster_barrier,
  allocates_tensor_memory,
};
// Whether the op is such an intrinsic, or per-thread code with one in it.
bool plays_role(const Op& op, IntrinsicRole role);

// The flags of a mover_load. Its other bits are the address of the mbarrier that it signals.
inline constexpr int kMoverActive = 1;
inline constexpr int kMoverSignals = 2;

// Why an op cannot be where it is, inside or outside per-thread code, or nothing.
std::string placement_problem(const Op& op);

}  // namespace kiln::ir
