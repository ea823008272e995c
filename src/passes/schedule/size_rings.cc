// Shares out the memory that is left: first to the rings of the innermost loops, up to num_stages,
// then to the boxes that warps store through, and last to the rings of outer loops.
//
// Resident blocks cover each other's starts and ends, so only what num_stages asks for may cost
// one. Where num_stages is a hint, the inner rings get more if that costs none, and one fewer
// if that admits a second block.
//
// Any depth is legal: a channel means the same with one slot as with many.
#include <algorithm>

#include "analysis/resources.h"
#include "ir/core/limits.h"
#include "ir/hardware/occupancy.h"
#include "ir/layout/warp_boxes.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/residency.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// An iteration of an outer loop is long, so one load ahead is enough.
constexpr int kOuterDepth = 2;
// One slot is filled while the other is used.
constexpr int kFewestToOverlap = 2;
// Two slots are held by dots in flight, and it takes two more to cover the wait for memory.
constexpr int kAmpleDepth = 4;
// Small slots are soon used up, so it takes more of them.
constexpr int kAmpleBytes = 160 * 1024;
constexpr int kDeepestRing = 8;

// Buffers that would like `most` times `unit` slots each.
struct Claim {
  Values buffers;
  int most;
  int unit = 1;
  int most_if_free = most;
};

void give_slots(const Claim& claim, int count) {
  for (Value* buffer : claim.buffers) buffer->op->attr<AllocAttr>().slots = count * claim.unit;
}

// Gives the largest count, up to each claim's own, at which all of them fit.
int grant(const std::vector<Claim>& claims, const Function& function, int64_t shared_bytes) {
  int limit = 1;
  for (const Claim& claim : claims) limit = std::max(limit, claim.most);
  for (;; --limit) {
    for (const Claim& claim : claims) give_slots(claim, std::min(claim.most, limit));
    if (limit == 1 || place_buffers(function).total_size <= shared_bytes) return limit;
  }
}

// A loop that runs once needs no more slots than it has iterations, and one for a dot in flight.
int useful_depth(const Op* loop) {
  const std::optional<int64_t> iterations = constant_integer(loop->trip_count());
  if (!iterations || enclosing_loop(loop)) return kMaxStages;
  return static_cast<int>(std::clamp<int64_t>(*iterations, 0, kMaxStages - 1)) + 1;
}

int ample_depth(const Op* loop) {
  const int64_t filling = kAmpleBytes / std::max<int64_t>(bytes_of_a_stage(loop), 1);
  return static_cast<int>(std::clamp<int64_t>(filling, kAmpleDepth, kDeepestRing));
}

// What the kernel can grow to with as many blocks resident as now. Slots that nobody asked for gain
// too little to rest that on an estimate of the registers, which may be too high.
int64_t free_of_cost(const Function& function, const Target& target) {
  const int64_t bytes = place_buffers(function).total_size;
  const BlockNeeds needs = function.attr.warps_are_hint ? least_needs(function, bytes, target)
                                                        : estimate_needs(function, bytes, target);
  return shared_bytes_for(occupancy_of(needs, target).blocks(), target);
}

// For dots that block their warps, Triton keeps one stage in registers, so a hint was tuned with
// one slot fewer. The last slot is given up where it alone keeps a second block out.
void admit_second_block(std::vector<Claim>& rings, Function& function, const Target& target) {
  if (!function.attr.warps_are_hint || find_ops(function.body(), OpKind::mma).empty()) return;
  const auto resident_with = [&](const std::vector<Claim>& claims) {
    grant(claims, function, target.shared_bytes);
    return resident_blocks(function, place_buffers(function).total_size, target);
  };
  std::vector<Claim> shallower = rings;
  bool differs = false;
  for (Claim& ring : shallower) {
    if (ring.most <= kFewestToOverlap) continue;
    --ring.most;
    differs = true;
  }
  if (!differs || resident_with(rings) > 1 || resident_with(shallower) == 1) return;
  rings = std::move(shallower);
  function.remarks.applied(function.location, "one stage fewer lets a second block be resident");
}

// Gives all rings as many more slots as fit, up to what each would take for free.
void deepen(const std::vector<Claim>& rings, const Function& function, int64_t shared_bytes) {
  int extra = 0;
  for (const Claim& ring : rings) extra = std::max(extra, ring.most_if_free - ring.most);
  for (;; --extra) {
    for (const Claim& ring : rings)
      give_slots(ring, std::min(ring.most + extra, ring.most_if_free));
    if (extra == 0 || place_buffers(function).total_size <= shared_bytes) return;
  }
}

}  // namespace

absl::Status size_rings(Function& function, const Target& target) {
  const MemoryOrder order(function);
  std::vector<Claim> inner;
  std::vector<Claim> outer;
  for (Op* channel : find_ops(function.body(), OpKind::channel)) {
    const Stages stages = find_stages(channel);
    if (stages.transport == Transport::matrix_unit) continue;
    if (!stages.loop) {
      if (stages.wait && enclosing_loop(stages.wait)) {
        function.remarks.declined(channel->location, "not pipelined",
                                  {"the load is not made in each iteration of a counted loop"});
      }
      continue;
    }
    int depth = stages_of(stages.loop, function);
    // A load that passes through registers is only one iteration ahead, which takes two slots.
    if (stages.transport == Transport::registers) depth = std::min(depth, 2);
    if (depth > 1 && !stages.is_specialized &&
        function.remarks.declines(channel->location, "not pipelined",
                                  pipelining_objection(stages, order))) {
      continue;
    }
    const int most_useful = useful_depth(stages.loop);
    depth = std::min(depth, most_useful);
    const bool has_only_registers =
        stages.transport == Transport::registers && target.async_copy_bytes == 0;
    if (stages.loop->attr<LoopAttr>().num_stages == 0 && holds_a_ring_loop(stages.loop)) {
      // What ran ahead in registers would hold them all through the inner loop.
      if (!has_only_registers) outer.push_back({channel->operands(), std::min(depth, kOuterDepth)});
    } else if (depth > 1 && has_only_registers) {
      // A second slot only saves a barrier, and these chips have little shared memory.
      channel->attr<ChannelAttr>().waits_in_registers = true;
      inner.push_back({.buffers = channel->operands(), .most = 1, .most_if_free = depth});
    } else {
      Claim& ring = inner.emplace_back(Claim{channel->operands(), depth});
      if (function.attr.warps_are_hint && depth > 1 && stages.transport != Transport::registers) {
        ring.most_if_free = std::clamp(ample_depth(stages.loop), depth, most_useful);
      }
    }
  }
  std::vector<Claim> boxes;
  for (const Op* store : find_ops(function.body(), OpKind::warp_copy_out)) {
    const int count = std::ssize(plan_warp_boxes(store->block_of_warps()->type));
    boxes.push_back({{store->block()}, count, function.attr.num_warps});
  }

  admit_second_block(inner, function, target);
  const int limit = grant(inner, function, target.shared_bytes);
  bool has_room = true;
  for (const Claim& ring : inner) {
    if (ring.most <= limit) continue;
    has_room = false;
    function.remarks.declined(
        ring.buffers[0]->op->location, absl::StrCat(limit, " stages in place of ", ring.most),
        {absl::StrCat("no more fit the shared memory of ", target.name), "use smaller tiles"});
  }
  const auto may_deepen = [](const Claim& ring) { return ring.most_if_free > ring.most; };
  if (!boxes.empty() || std::ranges::any_of(inner, may_deepen)) {
    const int64_t free_bytes = free_of_cost(function, target);
    if (has_room) deepen(inner, function, free_bytes);
    grant(boxes, function, free_bytes);
  }
  // Another compiler gives an outer loop no ring, so a hint does not ask for one.
  if (!outer.empty()) {
    grant(outer, function,
          function.attr.warps_are_hint ? free_of_cost(function, target) : target.shared_bytes);
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
