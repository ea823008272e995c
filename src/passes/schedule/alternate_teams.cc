// Ping-pong: two teams of consumers take a persistent loop's tiles in turn, so that one multiplies
// while the other runs its epilogue.
//
//   for tile < n:                 for tile < n:
//     multiply(tile)      =>        if tile % 2 == team: multiply(tile); hand_over; store(tile)
//     store(tile)                   else: skip its slots; finish own stores; hand_over
//
// The teams meet once for each tile. So the multiplying parts follow each other, as the rings need,
// and so do the epilogues, which keeps their stores in order and lets them share their buffers.
//
// Legal when all but the epilogue only reads, and nothing that an epilogue writes; MemoryOrder
// decides that.
#include <algorithm>

#include "analysis/memory_order.h"
#include "analysis/resources.h"
#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/partition_sizes.h"
#include "passes/schedule/residency.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr int kTeams = 2;

// A loop over tiles, which is all that the consumers do.
struct Nest {
  Op* tiles = nullptr;
  Op* last_to_multiply = nullptr;  // a loop in its body, after which the epilogue starts
};

Nest find_nest(const std::vector<Stages>& rings, const Region& consumers) {
  Nest nest;
  for (const Stages& ring : rings) {
    if (!ring.loop || dots_of(ring.loop).empty()) continue;
    Op* outer = ring.loop->parent_op();
    if (outer->kind != OpKind::for_ || outer->parent != &consumers) continue;
    if (outer != nest.tiles || comes_before(nest.last_to_multiply, ring.loop))
      nest = {outer, ring.loop};
  }
  return nest;
}

// What both teams compute for every tile: how many slots it takes.
Slice slice_of_counts(const Nest& nest, const std::vector<Stages>& rings) {
  Slice counts(nest.tiles);
  for (const Stages& ring : rings) {
    if (ring.loop != nest.tiles) counts.add(ring.loop->trip_count());
  }
  return counts;
}

bool can_be_skipped(const Stages& ring, const Nest& nest) {
  if (!ring.loop || ring.transport != Transport::engine) return false;
  return ring.loop == nest.tiles || (ring.loop->parent_op() == nest.tiles &&
                                     ring.loop->trip_count()->type.dtype() == DType::int32);
}

// Such an op keeps a phase or a tensor map from one tile to the next.
bool has_state_of_its_own(const Op* op) {
  if (std::holds_alternative<TensorAttr>(op->attribute)) return !is_described_at_launch(*op);
  return op->kind == OpKind::acquire || op->kind == OpKind::reduce_blocks;
}

bool only_reads(const Op* op) {
  return !op->scratch() && !has_unknown_effects(op) && op->kind != OpKind::barrier &&
         std::ranges::none_of(op->info().effects.accesses, &Effect::writes);
}

Verdict objection_to_overlap(const Nest& nest, const Slice& counts, const Function& function) {
  absl::flat_hash_set<const Op*> epilogue;
  for (Op* op = nest.last_to_multiply->next; op; op = op->next) {
    if (counts.contains(op)) return Objection{"the epilogue has a loop with loads of its own"};
    walk(op, [&](const Op* part) { epilogue.insert(part); });
  }
  const MemoryOrder order(function);
  const Roots written = order.clobbered_around(nest.tiles);
  std::vector<const Op*> ops;
  walk(*nest.tiles->parent, [&](const Op* op) { ops.push_back(op); });
  for (const Op* op : ops) {
    if (has_state_of_its_own(op)) return Objection{"the consumers set up copies themselves"};
    if (epilogue.contains(op)) continue;
    if (counts.contains(op) && !is_pure(op) && op->kind != OpKind::load)
      return Objection{"a count of steps depends on the tile's own work"};
    if (!only_reads(op) || order.aliasing(order.read_by(op), written) != Aliasing::none)
      return Objection{"what comes before an epilogue is ordered with the previous one"};
  }
  return {};
}

Verdict objection_to(const Nest& nest, const std::vector<Stages>& rings, const Function& function,
                     int registers) {
  if (!nest.tiles->results.empty()) return Objection{"each tile needs a value of the one before"};
  if (!function.spans.empty()) return Objection{"the kernel is timed by spans"};
  if (!std::ranges::all_of(rings, [&](const Stages& ring) { return can_be_skipped(ring, nest); }))
    return Objection{"not all loads go to the copy engine once for each tile or step"};
  if (Liveness(function).peak_within(nest.last_to_multiply) + kSpareRegisters > registers)
    return Objection{"two tiles would not fit the registers", "use smaller tiles"};
  return objection_to_overlap(nest, slice_of_counts(nest, rings), function);
}

void wait_for_other_team(Builder& builder, const Nest& nest, const std::vector<Stages>& rings) {
  for (const Stages& ring : rings) {
    Value* count = ring.loop == nest.tiles ? builder.int32(1) : ring.loop->trip_count();
    builder.effect(OpKind::skip,
                   {ring.channel->result(), builder.value(OpKind::max, {count, builder.int32(0)})});
  }
  // Different programs need no order in global memory.
  const Space space = builder.function().attr.is_persistent ? Space::shared : Space::global;
  builder.effect(OpKind::copy_out_wait, {}, SpaceAttr{space});
  builder.effect(OpKind::proxy_fence, {}, SpaceAttr{Space::shared});
  if (space == Space::global) builder.effect(OpKind::proxy_fence, {}, SpaceAttr{space});
  builder.effect(OpKind::hand_over, {});
}

void alternate(Function& function, const Nest& nest, const std::vector<Stages>& rings) {
  const Region& body = *nest.tiles->regions[0];
  const Slice counts = slice_of_counts(nest, rings);
  Builder::after(function, nest.last_to_multiply).effect(OpKind::hand_over, {});
  const std::vector<Op*> ops = body.ops();
  Builder end = Builder::before(function, body.last);
  Value* parity = end.value(OpKind::bit_and,
                            {end.cast(body.arguments[0], DType::int32), end.int32(kTeams - 1)});
  const Op* branch =
      end.if_then(end.compare(Predicate::eq, parity, end.value(OpKind::team, {})), [](Builder&) {});
  for (Op* op : ops) {
    if (op != body.last && !counts.contains(op)) op->move_before(branch->regions[0]->last);
  }
  Builder idle = end.inside(branch->regions[1]);
  wait_for_other_team(idle, nest, rings);
}

}  // namespace

absl::Status alternate_teams(Function& function, const Target& target) {
  Op* partitions = find_partitions(function);
  // A team is one group of warps, which takes the matrix unit to itself.
  if (!partitions || function.attr.num_warps != target.partition_warps) return absl::OkStatus();
  const std::vector<Stages> rings = shared_rings(function);
  const Nest nest = find_nest(rings, *partitions->regions[0]);
  if (!nest.tiles || nest.tiles->attr<LoopAttr>().disallow_acc_multi_buffer)
    return absl::OkStatus();
  const PartitionAttr sizes = trading_registers(function, 1, kTeams, target);
  Verdict verdict = objection_to(nest, rings, function, sizes.registers[0]);
  if (!verdict && !function.attr.is_persistent && function.attr.schedule_rank == 0 &&
      resident_blocks(function, shared_bytes_wanted(function, rings, RingMemory::is_reused),
                      target) > 1) {
    verdict = Objection{"a second resident block does the same"};
  }
  if (function.remarks.declines(nest.tiles->location,
                                "epilogues do not overlap the next tile's dots", verdict))
    return absl::OkStatus();
  function.remarks.applied(nest.tiles->location, "two teams of warps take the tiles in turn");
  partitions->attribute = sizes;
  alternate(function, nest, rings);
  return absl::OkStatus();
}

}  // namespace kiln::passes
