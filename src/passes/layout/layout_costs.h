// Which layout each op would like, and what it costs in any other. Costs count about one for each
// simple instruction of a warp, as conversions' do.
#pragma once

#include <optional>

#include "analysis/index_analysis.h"
#include "ir/hardware/target.h"
#include "passes/layout/access_costs.h"

namespace kiln::passes {

class LayoutCosts {
 public:
  LayoutCosts(const ir::Function& function, const ir::Target& target);

  // For a tile that nothing has a preference about.
  ir::Layout default_layout(const ir::Value* tile) const;
  // The layout of its principal tile in which an op on memory coalesces, or a scan is shortest.
  std::optional<ir::Layout> preferred_layout(const ir::Op& op) const;
  // Of running `op` once with its principal tile in `layout`.
  int cost(const ir::Op& op, const ir::Layout& layout) const;

  ir::AccessAttr widest_access(const ir::Op& op) const { return accesses_.widest(op); }
  // For a reduction or a scan that `layout` spreads over warps: the same with whole rows for each
  // warp, if there are enough of them.
  static std::optional<ir::Layout> within_warps(const ir::Op& op, const ir::Layout& layout);

 private:
  ir::Layout blocked(const ir::Value* tile, int inner_dim, int vector, int least_vector = 1) const;
  ir::Layout in_patches(const ir::Value* tile, const ir::AccessAttr& access) const;

  const ir::Function& function_;
  analysis::IndexAnalysis analysis_;
  AccessCosts accesses_;
  int wave_size_;
  int async_copy_bytes_;
  bool has_matrix_loads_;
};

}  // namespace kiln::passes
