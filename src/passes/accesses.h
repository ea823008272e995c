// The memory that each op touches, and which pairs of accesses must keep their order.
#pragma once

#include <optional>
#include <vector>

#include "passes/alias_analysis.h"
#include "passes/block_variance.h"
#include "passes/index_analysis.h"

namespace kiln::passes {

struct Access {
  const ir::Op* op;
  ir::Space space;
  bool writes;
  ir::Proxy proxy = ir::Proxy::generic;
  Roots roots = 0;                  // in global memory
  int64_t begin = 0, end = 0;       // in shared memory
  const ir::Op* channel = nullptr;  // that orders it
  bool in_tensor_memory =
      false;  // where `begin` and `end` count columns, and proxies do not differ
};

enum class Conflict : uint8_t {
  none,
  within_warps,  // they can overlap only where one warp makes both
  across_threads,
};

class Accesses {
 public:
  explicit Accesses(const ir::Function& function)
      : function_(function), aliases_(function), variance_(function) {}

  // As earlier ops see them, and as later ones do. A release or an acquire stands for all memory.
  std::vector<Access> of(const ir::Op* op) const { return list(op, ir::releases); }
  std::vector<Access> left_by(const ir::Op* op) const { return list(op, ir::acquires); }

  Conflict conflict(const Access& earlier, const Access& later) const;
  // An earlier access that conflicts with all that this one does, whichever op made it.
  Access without_op(Access earlier) const;
  // Whether the blocks of a cluster may have to wait for each other, other than through channels.
  bool may_need_cluster_barriers() const;
  const BlockVariance& variance() const { return variance_; }

 private:
  std::vector<Access> list(const ir::Op* op, bool (*orders_all)(ir::Ordering)) const;
  bool is_duplicated(const ir::Op* load) const;
  bool are_distinct(const ir::Value* pointers) const;
  bool may_update_in_place(const ir::Op* load, const ir::Op* write) const;
  bool commute(const ir::Op* earlier, const ir::Op* later) const;

  const ir::Function& function_;
  AliasAnalysis aliases_;
  BlockVariance variance_;
  mutable std::optional<IndexAnalysis> indices_;  // few kernels need it
};

}  // namespace kiln::passes
