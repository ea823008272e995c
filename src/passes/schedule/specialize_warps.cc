// Warp specialization: moves the producers of a loop's channels to warps of their own.
//
//   for i < n:                            producer: for i < n: acquire; copy(i); commit
//     acquire; copy(i); commit     =>     consumer: for i < n: use(wait); release
//     use(wait); release
//
// The producer partition is the backward slice of those ops, with its own copy of every loop around
// them. It runs ahead as far as the rings allow, across the tiles of a persistent loop too, and the
// channels are all that joins it to the consumers. Where one thread drives the matrix unit, the
// dots get a third partition in the same way.
//
// One thread is enough to drive the copy engine. For copies that threads make, such as a gather's,
// the producer has as many warps as the consumers, so that its tiles keep their layouts.
//
// Legal when the slice reads nothing that the consumers may write; MemoryOrder decides that.
#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/memory_order.h"
#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/partition_sizes.h"
#include "passes/schedule/residency.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr const char* kDeclined = "warps are not specialized";

// With more groups than this, the producer's would leave the others too few registers.
constexpr int kMaxConsumerGroups = 2;

// A producer that runs on across a nest of loops is what `flatten` is for.
Wish own_wish(const Op* loop) {
  const auto& attr = loop->attr<LoopAttr>();
  return attr.flatten && attr.warp_specialize == Wish::none ? Wish::yes : attr.warp_specialize;
}

// What the user asks of a loop, by its option or by pinning its ops to partitions.
Wish wish_for(const Op* loop) {
  for (const Op* outer = loop; outer; outer = outer->parent_op()) {
    const Wish wish = outer->is_loop() ? own_wish(outer) : Wish::none;
    if (wish != Wish::none) return wish;
  }
  std::set<Dims> tasks;
  walk(*loop->regions[0], [&](const Op* op) {
    if (!op->tasks.empty()) tasks.insert(op->tasks);
  });
  if (tasks.empty()) return Wish::none;
  return tasks.size() > 1 ? Wish::yes : Wish::no;
}

// A loop that keeps an asynchronous matrix unit busy loses most by issuing its own loads. Any other
// gains a little from a warp for them, which it gets if the kernel's warps are only a hint, or if
// the chip has no better way to multiply.
bool would_gain(const Stages& stages, const Function& function, const Target& target) {
  if (!stages.loop) return false;
  if (const Wish wish = wish_for(stages.loop); wish != Wish::none) return wish == Wish::yes;
  const Region& body = *stages.loop->regions[0];
  if (stages_of(stages.loop, function) == 1) return false;
  const bool takes_small_gain = function.attr.warps_are_hint || !target.has_asynchronous_dots();
  if (takes_small_gain &&
      !(find_ops(body, OpKind::mma).empty() && find_ops(body, OpKind::mma_scaled).empty()))
    return true;
  return !find_ops(body, OpKind::mma_async).empty() || !find_ops(body, OpKind::tmem_mma).empty();
}

// The rings never give their memory back, and those of inner loops need two slots.
bool rings_fit(const std::vector<Stages>& channels, const Function& function,
               const Target& target) {
  const auto fewest = [](const Stages& ring) { return holds_a_ring_loop(ring.loop) ? 1 : 2; };
  return shared_bytes_with(function, channels, fewest, RingMemory::is_kept) <= target.shared_bytes;
}

void remark_on_wishes(Function& function, const char* objection) {
  for (const Op* loop : find_ops(function.body(), OpKind::for_)) {
    if (own_wish(loop) != Wish::yes) continue;
    function.remarks.declined(loop->location, kDeclined, {objection});
  }
}

bool holds_tiles(const Slice& slice, const Function& function) {
  bool holds = false;
  walk(function.body(), [&](const Op* op) {
    holds |= slice.contains(op) && !has_carries(op) && !op->results.empty() &&
             op->results[0]->type.is_distributed();
  });
  return holds;
}

Verdict objection_to(const Slice& slice, bool may_hold_tiles, const Function& function,
                     const Target& target) {
  if (function.attr.num_warps < target.partition_warps && !function.attr.warps_are_hint) {
    return Objection{"there is no whole group of warps"};
  }
  if (function.attr.num_warps > kMaxConsumerGroups * target.partition_warps) {
    return Objection{"there are too many warps to give registers to more"};
  }
  const MemoryOrder order(function);
  if (order.may_need_cluster_barriers()) {
    return Objection{"the cluster's barriers would wait for the producer too"};
  }
  if (!may_hold_tiles && holds_tiles(slice, function))
    return Objection{"an address or a count of iterations depends on a tile"};
  return specialization_objection(slice, function, order);
}

// The ops with effects that a partition takes from the consumers, and the channels that join them.
struct Role {
  std::vector<Op*> ops;
  std::vector<Op*> channels;
};

Role loading_role(const std::vector<Stages>& rings) {
  Role role;
  for (const Stages& ring : rings) {
    role.channels.push_back(ring.channel);
    role.ops.insert(role.ops.end(), ring.producers.begin(), ring.producers.end());
  }
  return role;
}

// Dots that start from nothing and read only the loading role's rings need no tile.
Role multiplying_role(const Function& function, const Role& loading) {
  Role role;
  for (Op* dot : find_ops(function.body(), OpKind::tmem_mma)) {
    const auto is_handed_over = [&](const Value* operand) {
      Op* ring = channel_of(operand);
      return std::ranges::count(loading.channels, ring) != 0 &&
             ring->attr<ChannelAttr>().released_by_unit;
    };
    Values buffers = factors_of(dot);
    Value* sum = dot->accumulator();
    if (sum->uses.size() != 1 || !std::ranges::all_of(buffers, is_handed_over)) continue;
    role.channels.push_back(channel_of(sum));
    role.ops.push_back(dot);
    buffers.push_back(sum);
    for (const Value* buffer : buffers) {
      for (const Use& step : channel_of(buffer)->result()->uses) {
        const bool produces =
            step.user->kind == OpKind::acquire || step.user->kind == OpKind::commit;
        if (produces == (buffer == sum)) role.ops.push_back(step.user);
      }
    }
  }
  return role;
}

// A second accumulator lets the next tile's dots run during this tile's epilogue.
void double_accumulators(const Function& function, const Target& target) {
  const Op* partitions = find_partitions(function);
  for (const Op* dot : find_ops(*partitions->regions.back(), OpKind::tmem_mma)) {
    int loops = 0;
    bool is_allowed = true;
    for (const Op* outer = dot; outer; outer = outer->parent_op()) {
      if (!outer->is_loop()) continue;
      ++loops;
      is_allowed &= !outer->attr<LoopAttr>().disallow_acc_multi_buffer;
    }
    if (!is_allowed || loops == 1) continue;
    const auto fits_with = [&](int slots) {
      for (const Value* buffer : channel_of(dot->accumulator())->operands()) {
        buffer->op->attr<AllocAttr>().slots = slots;
      }
      return place_buffers(function, Memory::tensor).total_size <= target.tensor_memory_columns;
    };
    if (!fits_with(2)) fits_with(1);
  }
}

// Each role is a copy of the kernel, cut down to what its ops need.
void split(Function& function, const std::vector<Role>& roles, const PartitionAttr& sizes) {
  Op* end = function.body().last;
  Op* partitions = Builder::before(function, end).effect(OpKind::partitions, {}, sizes);
  Region* consumer = function.add_region(partitions);
  while (function.body().first != partitions)
    consumer->insert_before(nullptr, function.body().first);
  Builder(function, consumer, nullptr, end->location).effect(OpKind::yield, {});
  std::vector<Op*> originals;
  absl::flat_hash_set<const Op*> taken;
  for (const Role& role : roles) {
    taken.insert(role.ops.begin(), role.ops.end());
    // The channels now outlive every loop, and all partitions must see them.
    for (Op* channel : role.channels) {
      for (const Value* buffer : channel->operands()) buffer->op->move_before(partitions);
      channel->move_before(partitions);
    }
  }
  walk(*consumer, [&](Op* op) { originals.push_back(op); });

  for (const Role& role : roles) {
    Builder builder(function, function.add_region(partitions), nullptr, end->location);
    ValueMap map;
    for (const Op* op : consumer->ops()) builder.clone(op, map);
    Slice slice(partitions);
    auto original = originals.begin();
    walk(*builder.region(), [&](Op* copy) {
      if (std::ranges::count(role.ops, *original++) != 0) slice.add(copy);
    });
    for (Op* wait : find_ops(*builder.region(), OpKind::gdc_wait)) slice.add(wait);
    slice.erase_rest(*builder.region());
    if (!sizes.trades_registers() || !builds_maps(function)) continue;
    // It has few registers, and what builds a map would leave its loops and take them all.
    for (Op* loop : find_ops(*builder.region(), OpKind::for_))
      loop->attr<LoopAttr>().disable_licm = true;
  }
  Slice rest(partitions);
  for (Op* op : originals) {
    if (must_run(op) && !taken.contains(op)) rest.add(op);
  }
  rest.erase_rest(*consumer);
}

// The rings of this transport whose loops would gain by a producer.
std::vector<Stages> find_rings(Transport transport, const Function& function,
                               const Target& target) {
  std::vector<Stages> rings;
  for (Op* channel : find_ops(function.body(), OpKind::channel)) {
    Stages stages = find_stages(channel);
    if (stages.transport == transport && would_gain(stages, function, target))
      rings.push_back(std::move(stages));
  }
  return rings;
}

Verdict objection_to_producer(const std::vector<Stages>& rings, const Function& function,
                              const Target& target) {
  Slice slice;
  for (const Stages& ring : rings) {
    for (Op* producer : ring.producers) slice.add(producer);
  }
  // The producer waits for the previous kernel itself, where the program does.
  for (Op* wait : find_ops(function.body(), OpKind::gdc_wait)) slice.add(wait);
  const bool copies = rings.back().transport == Transport::async_copy;
  if (Verdict verdict = objection_to(slice, copies, function, target)) return verdict;
  if (rings_fit(rings, function, target)) return {};
  return Objection{"its rings would not fit beside the other buffers"};
}

// Gives whether a producer now makes the threads' copies, and those of `engine_rings` too.
bool specialize_copies(Function& function, const Target& target,
                       const std::vector<Stages>& engine_rings) {
  if (!target.copy_engine || function.attr.num_ctas > 1) return false;
  std::vector<Stages> rings = find_rings(Transport::async_copy, function, target);
  // Dots that block their warps leave those enough to do while they wait at a barrier.
  std::erase_if(rings, [](const Stages& ring) { return dots_of(ring.loop).empty(); });
  if (rings.empty()) return false;
  const Op* loop = rings.back().loop;
  rings.insert(rings.begin(), engine_rings.begin(), engine_rings.end());
  const Role loading = loading_role(rings);
  PartitionAttr sizes;
  Verdict verdict = objection_to_producer(rings, function, target);
  if (!verdict && wish_for(loop) == Wish::none)
    verdict = objection_to_copying_warps(loop, function, target);
  if (!verdict) verdict = size_copying_partitions(loading.ops, loop, function, target, sizes);
  if (function.remarks.declines(loop->location, "the warps that multiply also copy", verdict))
    return false;
  function.remarks.applied(loop->location, "warps of their own make the loop's copies");
  for (const Stages& ring : rings) {
    if (ring.transport == Transport::async_copy)
      ring.channel->attr<ChannelAttr>().transport = Transport::producer_copy;
  }
  split(function, {loading}, sizes);
  return true;
}

void specialize_engine(Function& function, const Target& target, const std::vector<Stages>& rings) {
  if (rings.empty())
    return remark_on_wishes(function, "no load in the loop goes through the copy engine");
  Verdict verdict = objection_to_producer(rings, function, target);
  if (!verdict && wish_for(rings[0].loop) == Wish::none &&
      producer_costs_residency(rings, function, target)) {
    verdict = Objection{"one more warp would keep other blocks out"};
  }
  const Location place = rings[0].loop->location;
  if (function.remarks.declines(place, kDeclined, verdict)) return;
  function.remarks.applied(place, "a warp of their own makes the loop's loads");
  const Role loading = loading_role(rings);
  const Role multiplying = multiplying_role(function, loading);
  if (multiplying.ops.empty())
    return split(function, {loading}, partition_sizes(rings.back().loop, function, target));
  // The epilogue is all that is left to the consumers, and needs no more registers.
  split(function, {loading, multiplying}, {{function.attr.num_warps, 1, 1}, {0, 0, 0}});
  double_accumulators(function, target);
}

}  // namespace

absl::Status specialize_warps(Function& function, const Target& target) {
  // An author who has written for the block's threads counts on there being no others.
  if (find_authored(function)) return absl::OkStatus();
  if (target.partition_warps == 0) {
    remark_on_wishes(function, "the chip's warps cannot take different roles");
    return absl::OkStatus();
  }
  const std::vector<Stages> rings = find_rings(Transport::engine, function, target);
  if (!specialize_copies(function, target, rings)) specialize_engine(function, target, rings);
  return absl::OkStatus();
}

}  // namespace kiln::passes
