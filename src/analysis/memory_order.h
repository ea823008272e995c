// Memory order: may two accesses touch the same bytes, and from different threads?
//
// Within a program and its cluster, accesses happen in program order whatever the arguments
// overlap. Every pass that moves an access, or leaves out a barrier, asks this analysis, which says
// no only on one of these proofs:
//  - Both accesses read.
//  - They go through different arguments, which the launch has proved disjoint (footprints.h).
//  - Each address that they share belongs to one thread, whose own accesses are in order.
//  - They are different tiles of one grid (linear_address.h).
//  - They are relaxed updates of one kind, whose order no one can see.
//  - In shared memory, their buffers do not meet, or one channel orders both.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/block_variance.h"
#include "analysis/index_analysis.h"
#include "analysis/pointer_roots.h"

namespace kiln::analysis {

struct Access {
  const ir::Op* op;
  ir::Space space;
  bool writes;
  ir::Proxy proxy = ir::Proxy::generic;
  Roots roots = 0;                  // in global memory
  int64_t begin = 0, end = 0;       // in shared memory
  const ir::Op* channel = nullptr;  // that orders it
  // There `begin` and `end` count columns, and proxies do not differ.
  bool in_tensor_memory = false;
};

enum class Conflict : uint8_t {
  none,
  within_warps,  // they can overlap only where one warp makes both
  across_threads,
};

// Why two pointers may reach the same bytes.
enum class Aliasing : uint8_t {
  none,
  overlapping_arguments,  // a launch with disjoint arguments would have none
  same_argument,
};

class MemoryOrder {
 public:
  explicit MemoryOrder(const ir::Function& function);

  // For passes that move loads.

  // The global memory that an op reads, not counting the ops inside it.
  Roots read_by(const ir::Op* op) const;
  // The memory that may change, or be seen to change, while `op` and all inside it run. No read of
  // that memory may move ahead of the op.
  Roots clobbered_by(ir::Op* op) const;
  // The same for a read that may also fall behind it. After a release, others may write anything.
  Roots clobbered_around(ir::Op* op) const;
  // The same for a load in a loop's body that is to start at the top of the iteration before. It
  // needs layouts. Stores to other tiles of its own grid do not count, as in an update in place.
  Roots clobbered_ahead_of(const ir::Op* load) const;
  Aliasing aliasing(Roots first, Roots second) const;
  // For a remark on what Aliasing::overlapping_arguments has cost.
  ir::Objection explain_overlap() const;

  // For barriers, once layouts are known.

  // As earlier ops see them, and as later ones do. A release or an acquire stands for all memory.
  std::vector<Access> of(const ir::Op* op) const { return list(op, ir::releases); }
  std::vector<Access> left_by(const ir::Op* op) const { return list(op, ir::acquires); }
  Conflict conflict(const Access& earlier, const Access& later) const;
  // An earlier access that conflicts with all that this one does, whichever op made it.
  Access without_op(Access earlier) const;
  // Whether the blocks of a cluster may have to wait for each other, other than through channels.
  bool may_need_cluster_barriers() const;
  const BlockVariance& variance() const;

 private:
  std::vector<Access> list(const ir::Op* op, bool (*orders_all)(ir::Ordering)) const;
  bool has_one_thread_for_each_address(const ir::Op* access) const;
  bool stay_within_threads(const ir::Op* earlier, const ir::Op* later) const;

  const ir::Function& function_;
  PointerRoots pointers_;
  Roots overlapping_ = 0;
  // Few kernels need these.
  mutable std::optional<BlockVariance> variance_;
  mutable std::optional<IndexAnalysis> indices_;
};

}  // namespace kiln::analysis
