// Chooses a layout for every op and carry, to minimise frequency times cost.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "analysis/index_tiles.h"
#include "ir/core/carry.h"
#include "passes/layout/layout_costs.h"

namespace kiln::passes {

class LayoutSolver {
 public:
  LayoutSolver(const ir::Function& function, const ir::Target& target, const LayoutCosts& costs);

  // Index arithmetic, which is cheaper to compute again than to convert. It has no layout of its
  // own.
  bool is_cheap(const ir::Value* value) const { return index_tiles_.contains(value); }
  // For a distributed tile that is not cheap.
  ir::Layout layout_of(const ir::Value* value) const;
  // For a use of a distributed tile by an op that is not cheap.
  ir::Layout layout_wanted_by(ir::Use use) const;

 private:
  // One choice: the layout of an op's principal tile, or of a carry.
  struct Node {
    const ir::Op* op;  // null for a carry
    ir::Layout layout;
    int64_t frequency;
    bool is_fixed = false;
    std::optional<std::array<ir::Layout, 3>> matrix;  // the layouts of a, b and c
    std::vector<int> edges;
    std::vector<ir::Layout> proposed;
  };
  // A use, where a conversion goes if its ends disagree.
  struct Edge {
    int producer;
    int consumer;
    ir::Use use;
  };
  // Other layouts for some connected nodes, in the order in which they were reached.
  using Proposal = std::vector<std::pair<int, ir::Layout>>;

  void add_nodes(const ir::Region& region, int64_t frequency);
  void add_node(const ir::Op* op, int64_t frequency);
  void add_edges(ir::Op* op);
  int node_of(ir::Use use) const;

  ir::Layout given(const Node& node, const ir::Value* value, const ir::Layout& layout) const;
  ir::Layout wanted(const Node& node, ir::Use use, const ir::Layout& layout) const;
  int64_t node_cost(const Node& node, const ir::Layout& layout) const;
  int64_t edge_cost(const Edge& edge, const ir::Layout& producer, const ir::Layout& consumer) const;

  std::optional<std::pair<int, ir::Layout>> across(const Edge& edge, int from,
                                                   const ir::Layout& layout) const;
  void spread(int start, const ir::Layout& layout);
  bool adopt_best_part(const Proposal& proposal);
  bool spread_kept_defaults();

  const ir::Function& function_;
  const ir::Target& target_;
  const LayoutCosts& costs_;
  analysis::IndexTiles index_tiles_;
  bool has_multiplying_groups_;
  std::vector<int> node_by_value_;
  std::vector<int> node_by_op_;
  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  std::vector<Proposal> proposals_;
};

}  // namespace kiln::passes
