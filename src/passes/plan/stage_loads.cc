// Chooses the loads that go through shared memory, and gives each group of them a channel.
//
// Those are the copy engine's loads, the loads that a dot's operands are computed from, and every
// load of a loop that has its own num_stages.
#include <algorithm>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "analysis/block_variance.h"
#include "analysis/index_analysis.h"
#include "analysis/memory_order.h"
#include "ir/queries.h"
#include "passes/plan/plan.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

struct StagedLoad {
  Op* op;
  Transport transport;
  AccessAttr access;
  const Op* dot;  // the first that it feeds, if any
};

bool is_only_computed_with(const Value* tile) {
  return std::ranges::all_of(tile->uses, [](const Use& use) {
    if (use.user->kind == OpKind::reshape) return is_only_computed_with(use.user->result());
    return is_elementwise(use.user->kind) || use.user->kind == OpKind::broadcast;
  });
}

// Whether it spreads a matrix, such as one of packed weights or of their groups' scales. A vector
// takes few registers, and can wait in those.
bool unpacks(const Op* op) {
  const auto is_long = [](int extent) { return extent > 1; };
  return op->kind == OpKind::broadcast &&
         std::ranges::count_if(op->source()->type.shape(), is_long) > 1;
}

std::vector<StagedLoad> choose_loads(const Function& function, const Target& target) {
  const IndexAnalysis analysis(function);
  const auto fed = dots_fed_by_loads(function);
  std::vector<StagedLoad> loads;
  walk(function.body(), [&](Op* op) {
    const Op* dot = fed.contains(op) ? fed.at(op) : nullptr;
    if (op->kind == OpKind::tensor_load) {
      const bool is_counted = target.copy_engine->is_counted;
      loads.push_back({op,
                       is_counted ? Transport::async_copy : Transport::engine,
                       {op->result()->type.rank() - 1},
                       dot});
    }
    if (op->kind != OpKind::load || !op->result()->type.is_distributed()) return;
    const Type type = op->result()->type;
    const AccessAttr access = analysis.widest_access(*op);
    // For planning the dots, which stores their operands the way round that they were loaded.
    op->attr<AccessAttr>().axis = access.axis;
    if (access.policy.is_volatile || !function.stages_loads) return;
    const bool can_copy = target.async_copy_bytes != 0 && !type.is_boolean() &&
                          access.vector * type.element().bytes() >= target.async_copy_bytes;
    const Op* loop = op->parent_op();
    const bool asked = loop && loop->kind == OpKind::for_ && loop->attr<LoopAttr>().num_stages > 1;
    if (!dot && !(asked && can_copy)) return;
    // What is decoded from it will pass through shared memory anyway, and once is enough.
    const bool is_narrow = target.async_copy_bytes != 0 && !can_copy;
    if (is_narrow && target.has_async_proxy && is_only_computed_with(op->result())) return;
    loads.push_back({op, can_copy ? Transport::async_copy : Transport::registers, access, dot});
  });
  return loads;
}

// Makes `group`'s results unused until `later`, so that one wait after it can serve them all.
bool try_to_sink_users(const std::vector<StagedLoad>& group, Op* later, const MemoryOrder& order) {
  absl::flat_hash_set<const Op*> tainted;
  for (const StagedLoad& load : group) tainted.insert(load.op);
  const auto uses_tainted = [&](const Op* op) {
    return std::ranges::any_of(op->operands(),
                               [&](Value* value) { return tainted.contains(value->op); });
  };
  std::vector<Op*> users;
  for (Op* op = group.back().op->next; op != later; op = op->next) {
    if (!op->regions.empty() || order.clobbered_by(op) != 0) return false;
    if (!uses_tainted(op)) continue;
    if (!is_pure(op)) return false;
    tainted.insert(op);
    users.push_back(op);
  }
  if (uses_tainted(later)) return false;
  Op* anchor = later->next;
  for (Op* user : users) user->move_before(anchor);
  return true;
}

// The operands of one dot share a channel, and so a barrier.
std::vector<std::vector<StagedLoad>> group_loads(const Function& function,
                                                 const std::vector<StagedLoad>& loads) {
  const MemoryOrder order(function);
  std::vector<std::vector<StagedLoad>> groups;
  for (const StagedLoad& load : loads) {
    const StagedLoad* last = groups.empty() ? nullptr : &groups.back().back();
    const bool alike = last && last->dot == load.dot && last->transport == load.transport &&
                       last->op->parent == load.op->parent;
    if (!alike || !try_to_sink_users(groups.back(), load.op, order)) groups.emplace_back();
    groups.back().push_back(load);
  }
  return groups;
}

// Unless hardware dictates it, the layout waits for those of the tiles that read and write it.
Type buffer_type(const StagedLoad& load, const Target& target) {
  const Type tile = load.op->result()->type;
  const bool in_panels =
      load.transport == Transport::engine || (load.dot && target.has_matrix_loads);
  return Type::shared(tile.element(), tile.shape(),
                      in_panels ? panel_layout(tile, load.access.axis) : std::nullopt);
}

void fill_slot(Builder& builder, const StagedLoad& load, Value* slot) {
  const Op* op = load.op;
  builder.location = op->location;
  if (op->kind == OpKind::tensor_load) {
    Values operands = op->operands();
    operands.push_back(slot);
    builder.effect(OpKind::tensor_copy_in, operands, op->attribute);
  } else if (load.transport == Transport::async_copy) {
    builder.effect(OpKind::copy_in, {op->pointer(), op->mask(), slot}, load.access);
  } else {
    builder.effect(OpKind::shared_store, {slot, op->result()});
  }
}

void read_slot(Builder& builder, const StagedLoad& load, Value* slot) {
  Op* op = load.op;
  builder.location = op->location;
  Value* tile = builder.value(OpKind::shared_load, {slot}, op->result()->type);
  // A copy can only fill with zeros.
  if (load.transport == Transport::async_copy && op->kind == OpKind::load &&
      constant_bits(op->other()) != 0) {
    tile = builder.value(OpKind::select, {op->mask(), tile, op->other()});
  }
  for (const Use& use : std::vector(op->result()->uses)) {
    const bool fills_the_slot =
        use.user->kind == OpKind::shared_store && use.user->buffer()->defined_by(OpKind::acquire);
    if (!fills_the_slot) use.user->set_operand(use.index, tile);
  }
  if (load.transport != Transport::registers) op->erase();
}

bool can_multicast(const StagedLoad& load, Type buffer, const BlockVariance& variance, int blocks) {
  if (blocks == 1 || load.transport != Transport::engine || variance.varies(load.op)) return false;
  if (TensorOperands(*load.op).by_rows()) return false;
  const int bytes = buffer.element().bytes();
  const Panels panels = *buffer.shared_layout()->as_panels(buffer.shape(), bytes);
  return multicast_share(buffer.shape(), bytes, panels, blocks).has_value();
}

void stage_group(Function& function, const Target& target, const std::vector<StagedLoad>& group,
                 const BlockVariance& variance) {
  Op* last = group.back().op;
  Builder builder = Builder::after(function, last);
  // Outside the loop, so that later iterations' loads can be put in it.
  Op* loop = last->parent_op();
  Builder outside = loop && loop->kind == OpKind::for_ ? Builder::before(function, loop) : builder;
  Values buffers;
  Types types;
  ChannelAttr attribute{group[0].transport};
  for (const StagedLoad& load : group) {
    outside.location = load.op->location;
    types.push_back(buffer_type(load, target));
    // A ring that other blocks write keeps its memory for good, which pays only in a loop.
    if (loop && can_multicast(load, types.back(), variance, function.attr.num_ctas)) {
      attribute.multicast |= 1 << buffers.size();
    }
    buffers.push_back(outside.value(OpKind::shared_alloc, {}, types.back()));
  }
  Value* channel = outside.value(OpKind::channel, buffers, Type::channel(), attribute);

  const Op* acquire = builder.op(OpKind::acquire, {channel}, types);
  for (size_t index = 0; index < group.size(); ++index) {
    fill_slot(builder, group[index], acquire->results[index]);
  }
  builder.effect(OpKind::commit, {channel, builder.boolean(true)});
  const Op* wait = builder.op(OpKind::wait, {channel}, types);
  for (size_t index = 0; index < group.size(); ++index) {
    read_slot(builder, group[index], wait->results[index]);
  }
}

}  // namespace

absl::flat_hash_map<const Op*, const Op*> dots_fed_by_loads(const Function& function) {
  absl::flat_hash_map<const Op*, const Op*> fed;
  absl::flat_hash_set<const Op*> seen;
  std::vector<Op*> dots = find_ops(function.body(), OpKind::dot);
  for (Op* scaled : find_ops(function.body(), OpKind::dot_scaled)) dots.push_back(scaled);
  for (const Op* dot : dots) {
    // All but the accumulator.
    std::vector<const Value*> pending(dot->operands().begin(), dot->operands().end());
    pending.erase(pending.begin() + 2);
    while (!pending.empty()) {
      const Op* op = pending.back()->op;
      pending.pop_back();
      if (!op || !seen.insert(op).second) continue;
      if (op->kind == OpKind::load || op->kind == OpKind::tensor_load) fed[op] = dot;
      if (is_elementwise(op->kind) || op->kind == OpKind::permute || op->kind == OpKind::reshape ||
          unpacks(op)) {
        pending.insert(pending.end(), op->operands().begin(), op->operands().end());
      }
    }
  }
  return fed;
}

void stage_loads(Function& function, const Target& target) {
  const std::vector<StagedLoad> loads = choose_loads(function, target);
  for (const StagedLoad& load : loads) {
    if (load.transport == Transport::async_copy && enclosing_loop(load.op))
      copy_indices(function, load.op);
  }
  const BlockVariance variance(function);
  for (const auto& group : group_loads(function, loads)) {
    stage_group(function, target, group, variance);
  }
}

}  // namespace kiln::passes
