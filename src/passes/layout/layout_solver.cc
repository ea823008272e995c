// Layout assignment as graph labelling, solved by expansion moves (Boykov, Veksler and Zabih).
//
// Each matrix op, memory access and default spreads its layout both ways, as far as the layout
// rules determine it. That is a proposal. A minimum cut then finds the part of the graph that gains
// most by adopting it, which also puts each conversion where the data is smallest or the loop is
// outermost. A move is taken only if it lowers the total, so the search ends.
#include "passes/layout/layout_solver.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "ir/explicit.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/layout/exchange.h"
#include "ir/queries.h"
#include "ir/rules/layout_rules.h"
#include "passes/layout/min_cut.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int64_t kAssumedIterations = 8;
constexpr int64_t kMaxFrequency = 1 << 15;
// Makes a conversion that would be an error dearer than any way around it.
constexpr int64_t kForbiddenFactor = 1 << 16;
constexpr int kMaxRounds = 4;
// A barrier puts groups of warps in step, so that they no longer cover each other's pauses.
constexpr int kLockstepCost = 200;

}  // namespace

LayoutSolver::LayoutSolver(const Function& function, const Target& target, const LayoutCosts& costs)
    : function_(function),
      target_(target),
      costs_(costs),
      index_tiles_(function),
      has_multiplying_groups_(function.attr.num_warps > target.partition_warps &&
                              !find_ops(function.body(), OpKind::mma_async).empty()),
      node_by_value_(function.value_count(), -1),
      node_by_op_(function.op_count(), -1) {
  add_nodes(function.body(), 1);
  walk(function.body(), [&](Op* op) { add_edges(op); });

  // The strongest wishes first, since later proposals must beat earlier ones outright.
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    if (!nodes_[index].is_fixed) continue;
    for (int edge : nodes_[index].edges) {
      if (auto next = across(edges_[edge], index, nodes_[index].layout)) {
        spread(next->first, next->second);
      }
    }
  }
  for (bool preferences : {true, false}) {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      const Node& node = nodes_[index];
      if (node.is_fixed) continue;
      const bool has_preference = node.op && costs.preferred_layout(*node.op);
      if (preferences ? has_preference : node.proposed.empty()) spread(index, node.layout);
    }
  }

  for (int index = 0; index < std::ssize(nodes_); ++index) {
    if (!nodes_[index].op) continue;
    // Spreading adds to the proposals, so it comes afterwards.
    std::vector<Layout> others;
    for (const Layout& layout : nodes_[index].proposed) {
      if (auto other = LayoutCosts::within_warps(*nodes_[index].op, layout))
        others.push_back(*std::move(other));
    }
    for (const Layout& other : others) spread(index, other);
  }

  bool improved = true;
  for (int round = 0; round < kMaxRounds && improved; ++round) {
    improved = false;
    for (const Proposal& proposal : proposals_) improved |= adopt_best_part(proposal);
    improved |= spread_kept_defaults();
  }
}

// A node that has declined every proposal keeps a default that its neighbours have not been
// offered.
bool LayoutSolver::spread_kept_defaults() {
  const auto converts = [&](int index) {
    const Edge& edge = edges_[index];
    return edge_cost(edge, nodes_[edge.producer].layout, nodes_[edge.consumer].layout) > 0;
  };
  bool improved = false;
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    const Node& node = nodes_[index];
    if (node.is_fixed || std::ranges::count(node.proposed, node.layout) != 0) continue;
    if (std::ranges::none_of(node.edges, converts)) continue;
    spread(index, node.layout);
    improved |= adopt_best_part(proposals_.back());
  }
  return improved;
}

void LayoutSolver::add_nodes(const Region& region, int64_t frequency) {
  for (Op* op = region.first; op; op = op->next) {
    if (!has_carries(op) && op->kind != OpKind::partitions) {
      add_node(op, frequency);
      continue;
    }
    const int64_t inner =
        std::min(frequency * (op->is_loop() ? kAssumedIterations : 1), kMaxFrequency);
    for (const Carry& carry : carries(op)) {
      if (!carry.result()->type.is_distributed()) continue;
      for (const Value* target : carry.targets()) node_by_value_[target->id] = std::ssize(nodes_);
      nodes_.push_back({nullptr, costs_.default_layout(carry.result()), frequency});
    }
    for (const Region* nested : op->regions) add_nodes(*nested, inner);
  }
}

void LayoutSolver::add_node(const Op* op, int64_t frequency) {
  if (op->results.size() == 1 && is_cheap(op->result())) return;
  Node node{.op = op, .frequency = frequency};
  if (op->info().layout_rule == LayoutRule::matrix) {
    const auto& attr = op->attr<MmaAttr>();
    node.matrix = tile_matrix_layouts(*target_.find_matrix_instruction(attr.instruction),
                                      op->left()->type.shape(), op->result()->type.shape(),
                                      attr.warps, warp_count(function_, op->parent));
    node.layout = node.matrix->back();
    node.is_fixed = true;
  } else if (std::holds_alternative<LayoutAttr>(op->attribute)) {
    node.layout = pinned_layout(*op);
    node.is_fixed = true;
  } else if (op->kind == OpKind::tmem_load || op->kind == OpKind::tmem_store) {
    node.layout = tensor_memory_layout(op->buffer()->type, warp_count(function_, op->parent));
    node.is_fixed = true;
  } else if ((op->kind == OpKind::tensor_copy_in || op->kind == OpKind::tensor_copy_out) &&
             principal_tile(*op)) {
    // One warp gives the engine the rows' indices, and the others need not be told apart from it.
    node.layout = Layout::blocked(principal_tile(*op)->type.shape(), {0}, kRowsMovedTogether,
                                  target_.wave_size, 1);
    node.layout.warps.bases.assign(ceil_log2(warp_count(function_, op->parent)), 0);
    node.is_fixed = true;
  } else if (op->kind == OpKind::mma_wait) {
    node.layout = layout_of(op->source());
    node.is_fixed = true;
  } else if (const Value* principal = principal_tile(*op)) {
    node.layout = costs_.preferred_layout(*op).value_or(costs_.default_layout(principal));
    // Nothing reads the tiles of a copy, and it cannot do with a narrower vector.
    node.is_fixed = op->kind == OpKind::copy_in;
  } else {
    return;
  }
  node_by_op_[op->id] = std::ssize(nodes_);
  for (const Value* result : op->results) node_by_value_[result->id] = std::ssize(nodes_);
  nodes_.push_back(std::move(node));
}

int LayoutSolver::node_of(Use use) const {
  const std::optional<Carry> carry = carry_of(use);
  return carry ? node_by_value_[carry->result()->id] : node_by_op_[use.user->id];
}

void LayoutSolver::add_edges(Op* op) {
  for (int index = 0; index < std::ssize(op->operands()); ++index) {
    const Value* value = op->operand(index);
    if (!value->type.is_distributed() || is_cheap(value)) continue;
    const Edge edge{node_by_value_[value->id], node_of({op, index}), {op, index}};
    if (edge.producer == edge.consumer) continue;
    for (int end : {edge.producer, edge.consumer}) nodes_[end].edges.push_back(std::ssize(edges_));
    edges_.push_back(edge);
  }
}

Layout LayoutSolver::given(const Node& node, const Value* value, const Layout& layout) const {
  return node.op ? layout_from_principal(*node.op, value, layout) : layout;
}

Layout LayoutSolver::wanted(const Node& node, Use use, const Layout& layout) const {
  if (!node.matrix) return given(node, use.value(), layout);
  const int side = use.index - static_cast<int>(node.matrix->size());
  if (side < 0) return (*node.matrix)[use.index];
  const auto& attr = node.op->attr<MmaAttr>();
  return tile_scale_layout(*target_.find_matrix_instruction(attr.instruction), side,
                           use.value()->type.shape(), layout.shape, attr.warps,
                           function_.attr.num_warps);
}

Layout LayoutSolver::layout_of(const Value* value) const {
  const Node& node = nodes_[node_by_value_[value->id]];
  return given(node, value, node.layout);
}

Layout LayoutSolver::layout_wanted_by(Use use) const {
  const Node& node = nodes_[node_of(use)];
  return wanted(node, use, node.layout);
}

int64_t LayoutSolver::node_cost(const Node& node, const Layout& layout) const {
  return node.frequency * (node.op ? costs_.cost(*node.op, layout) : layout.live_slots());
}

int64_t LayoutSolver::edge_cost(const Edge& edge, const Layout& producer,
                                const Layout& consumer) const {
  const Value* value = edge.use.value();
  const Node& source = nodes_[edge.producer];
  // A conversion goes where the value is defined, which for a carry's argument is inside the loop.
  const int64_t frequency = source.frequency * (value->op ? 1 : kAssumedIterations);
  const Conversion conversion = plan_conversion(given(source, value, producer),
                                                wanted(nodes_[edge.consumer], edge.use, consumer),
                                                value->type.element().bytes());
  const bool holds_up_groups =
      has_multiplying_groups_ && frequency > 1 && conversion.kind == ConversionKind::shared_memory;
  const bool is_forbidden = function_.attr.strict_layouts && is_implied(conversion, *edge.use.user);
  return frequency * (conversion.cost + (holds_up_groups ? kLockstepCost : 0)) *
         (is_forbidden ? kForbiddenFactor : 1);
}

// The node at the edge's other end, and the layout that would spare it a conversion.
std::optional<std::pair<int, Layout>> LayoutSolver::across(const Edge& edge, int from,
                                                           const Layout& layout) const {
  const bool forwards = from == edge.producer;
  const int to = forwards ? edge.consumer : edge.producer;
  const Node& neighbour = nodes_[to];
  if (neighbour.is_fixed) return std::nullopt;
  const Value* value = edge.use.value();
  std::optional<Layout> next =
      forwards ? given(nodes_[from], value, layout) : wanted(nodes_[from], edge.use, layout);
  if (neighbour.op) next = principal_layout_from(*neighbour.op, value, *next);
  if (!next) return std::nullopt;
  return std::pair(to, *std::move(next));
}

void LayoutSolver::spread(int start, const Layout& layout) {
  if (std::ranges::count(nodes_[start].proposed, layout) != 0) return;
  Proposal proposal = {{start, layout}};
  absl::flat_hash_set<int> reached = {start};
  for (size_t head = 0; head < proposal.size(); ++head) {
    const int index = proposal[head].first;
    nodes_[index].proposed.push_back(proposal[head].second);
    for (int edge : nodes_[index].edges) {
      auto next = across(edges_[edge], index, proposal[head].second);
      if (next && reached.insert(next->first).second) proposal.push_back(*std::move(next));
    }
  }
  proposals_.push_back(std::move(proposal));
}

bool LayoutSolver::adopt_best_part(const Proposal& proposal) {
  // Each cost that the proposal touches, by whether either end adopts it. -1 is an end that cannot.
  struct Term {
    int first, second;
    BinaryChoices::PairCosts costs;
  };
  absl::flat_hash_map<int, int> choice_of;
  for (const auto& [index, layout] : proposal) choice_of.emplace(index, choice_of.size());
  const auto choice = [&](int node) { return choice_of.contains(node) ? choice_of[node] : -1; };
  const auto layout_if = [&](int node, bool adopts) -> const Layout& {
    return adopts && choice(node) >= 0 ? proposal[choice(node)].second : nodes_[node].layout;
  };

  std::vector<Term> terms;
  for (const auto& [index, layout] : proposal) {
    const Node& node = nodes_[index];
    terms.push_back(
        {choice(index), -1, {{{node_cost(node, node.layout)}, {node_cost(node, layout)}}}});
    for (int edge_index : node.edges) {
      const Edge& edge = edges_[edge_index];
      if (edge.consumer == index && choice(edge.producer) >= 0) continue;
      Term& term = terms.emplace_back(Term{choice(edge.producer), choice(edge.consumer)});
      for (bool first : {false, true}) {
        for (bool second : {false, true}) {
          term.costs[first][second] =
              edge_cost(edge, layout_if(edge.producer, first), layout_if(edge.consumer, second));
        }
      }
    }
  }

  BinaryChoices choices(std::ssize(proposal));
  for (const auto& [first, second, costs] : terms) {
    if (first >= 0 && second >= 0) {
      choices.add_costs(first, second, costs);
    } else {
      choices.add_cost(std::max(first, second), costs[0][0], costs[first >= 0][second >= 0]);
    }
  }
  const std::vector<bool> adopts = choices.solve();
  int64_t change = 0;
  for (const auto& [first, second, costs] : terms) {
    change += costs[first >= 0 && adopts[first]][second >= 0 && adopts[second]] - costs[0][0];
  }
  if (change >= 0) return false;
  for (const auto& [index, layout] : proposal) {
    if (adopts[choice(index)]) nodes_[index].layout = layout;
  }
  return true;
}

}  // namespace kiln::passes
