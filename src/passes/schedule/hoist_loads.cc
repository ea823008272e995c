// Starts loads before the ops that make warps wait, so that their waits for memory overlap.
//
//   x = load(p)                x = load(p)
//   m = reduce(x)       =>     w = load(q)
//   w = load(q)                m = reduce(x)
//
// An assembler moves no access across a barrier, so each load of such a chain would otherwise wait
// for memory in turn. A copy into shared memory moves likewise, and its wait stays where it was. It
// also passes long arithmetic, as a load that a branch keeps out of its loop's pipeline needs to.
//
// Legal when nothing that the load passes may write what it reads; MemoryOrder decides that. It
// goes as far as the registers and shared memory allow that cost no resident block.
#include <algorithm>
#include <ranges>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "analysis/memory_order.h"
#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Loads may raise a kernel's registers by this many: the estimate is no finer than that.
constexpr int kExtraRegisters = 8;
// The furthest that a load moves, which keeps the pass linear in a long kernel.
constexpr size_t kMostStalls = 24;

// Whether a barrier or a branch comes with the op.
bool stalls(const Op* op) {
  return op->scratch() || op->kind == OpKind::wait || op->kind == OpKind::shared_store ||
         op->kind == OpKind::if_;
}

// The assembler starts a load before such an op by itself, but leaves a copy where it is.
bool takes_long(const Op* op) {
  constexpr int kManyElements = 8;
  const bool is_slow =
      is_special_function(*op) || op->kind == OpKind::map || op->kind == OpKind::fma_dot;
  return is_slow && registers_of(op->results[0]) >= kManyElements;
}

// Whatever crossed a loop would be held for all of it, and turns count on what lies between them.
bool stops_loads(Op* op) {
  bool stops = false;
  walk(op, [&](const Op* part) {
    stops |= part->is_loop() || part->kind == OpKind::turn || part->kind == OpKind::hand_over;
  });
  return stops;
}

// Such a load already has its place in the loop.
bool is_pipelined(const Op* load) {
  const Op* channel = channel_filled_by(load);
  return channel && channel_stages(channel) > 1;
}

// A load, or the ops that fill a channel's only slot.
struct Candidate {
  std::vector<Op*> ops;
  int registers = 0;
  std::vector<Op*> buffers;  // those of its ops that allocate
};

std::optional<Candidate> candidate_at(Op* op) {
  if (op->kind == OpKind::load) {
    if (op->attr<AccessAttr>().policy.is_volatile || is_pipelined(op)) return std::nullopt;
    return Candidate{.ops = {op}, .registers = registers_in_flight(*op)};
  }
  if (op->kind != OpKind::acquire) return std::nullopt;
  Op* channel = op->channel();
  const auto& attr = channel->attr<ChannelAttr>();
  if (!is_copied(attr.transport) || attr.spans_blocks() || channel_depth(channel) != 1)
    return std::nullopt;
  const Stages stages = find_stages(channel);
  if (!stages.wait || stages.wait->parent != op->parent) return std::nullopt;
  Candidate copies{.ops = stages.producers};
  if (channel->parent != op->parent) return copies;
  copies.ops.push_back(channel);
  for (const Value* buffer : channel->operands()) {
    copies.ops.push_back(buffer->op);
    copies.buffers.push_back(buffer->op);
  }
  return copies;
}

class Hoister {
 public:
  Hoister(const Function& function, const Target& target)
      : function_(function),
        order_(function),
        index_tiles_(function),
        liveness_(function),
        places_(function.op_count()) {
    const int64_t shared_bytes = place_buffers(function).total_size;
    const BlockNeeds needs = estimate_needs(function, shared_bytes, target);
    const int programs = occupancy_of(needs, target).blocks() * function.attr.programs_per_block;
    most_shared_bytes_ = std::max(shared_bytes_for(programs, target), shared_bytes);
    most_registers_ = std::min(liveness_.peak() + kExtraRegisters,
                               available_registers(function, target) - kSpareRegisters);
  }

  void hoist_within(const Region& region) {
    std::vector<Stall> passed;
    for (Op* op : region.ops()) {
      for (const Region* nested : op->regions) hoist_within(*nested);
      places_[op->id] = now_ += 2;
    }
    for (Op* op : region.ops()) {
      if (const std::optional<Candidate> candidate = candidate_at(op)) hoist(*candidate, passed);
      if (stops_loads(op)) {
        passed.clear();
        continue;
      }
      if (stalls(op) || takes_long(op)) passed.push_back({op});
      if (passed.size() > kMostStalls) passed.erase(passed.begin());
      const Roots clobbered = order_.clobbered_by(op);
      for (Stall& stall : passed) stall.clobbered_since |= clobbered;
    }
  }

 private:
  struct Stall {
    Op* op;
    Roots clobbered_since = 0;
  };

  // What a candidate needs from `earliest` on: the arithmetic that can come along, and the place of
  // the last op that cannot.
  struct Needs {
    absl::flat_hash_set<Op*> ops;
    int ready = 0;
  };

  bool is_address_arithmetic(const Op* op) const {
    if (op->results.size() != 1 || !op->regions.empty() || !is_pure(op)) return false;
    return op->result()->type.is_scalar() || index_tiles_.contains(op->result());
  }

  Needs needs_of(const Candidate& candidate, const Op* earliest) const {
    Needs needs{.ops = {candidate.ops.begin(), candidate.ops.end()}};
    std::vector<Op*> pending = candidate.ops;
    while (!pending.empty()) {
      const Op* user = pending.back();
      pending.pop_back();
      for (const Value* operand : user->operands()) {
        Op* op = operand->op;
        if (!op || op->parent != earliest->parent || needs.ops.contains(op)) continue;
        if (places_[op->id] < places_[earliest->id]) continue;
        if (is_address_arithmetic(op)) {
          needs.ops.insert(op);
          pending.push_back(op);
        } else {
          needs.ready = std::max(needs.ready, places_[op->id]);
        }
      }
    }
    return needs;
  }

  bool has_room(const Candidate& candidate, Op* place) const {
    if (candidate.registers != 0) {
      return stalls(place) &&
             liveness_.peak_between(place, candidate.ops[0]) + candidate.registers <=
                 most_registers_;
    }
    if (candidate.buffers.empty()) return true;
    // An earlier buffer may lie where others have not yet begun, so this takes a trial.
    for (Op* buffer : candidate.buffers) buffer->move_before(place);
    const bool fits = place_buffers(function_).total_size <= most_shared_bytes_;
    for (Op* buffer : candidate.buffers) buffer->move_before(candidate.ops[0]->channel());
    return fits;
  }

  void hoist(const Candidate& candidate, const std::vector<Stall>& passed) {
    if (passed.empty()) return;
    Roots read = 0;
    for (const Op* op : candidate.ops) read |= order_.read_by(op);
    const Needs needs = needs_of(candidate, passed[0].op);
    const Op* first = candidate.ops[0];
    const auto stall = std::ranges::find_if(passed, [&](const Stall& next) {
      return places_[next.op->id] > needs.ready &&
             order_.aliasing(read, next.clobbered_since) == Aliasing::none &&
             has_room(candidate, next.op);
    });
    if (stall == passed.end()) return;
    liveness_.reserve(stall->op, first, candidate.registers);
    move_before(stall->op, needs.ops);
  }

  // Keeps their order, and leaves those that are early enough.
  void move_before(Op* anchor, const absl::flat_hash_set<Op*>& ops) {
    const int place = places_[anchor->id];
    auto left = std::ranges::count_if(ops, [&](const Op* op) { return places_[op->id] > place; });
    for (Op *op = anchor->next, *next = nullptr; left > 0; op = next) {
      next = op->next;
      if (!ops.contains(op)) continue;
      op->move_before(anchor);
      places_[op->id] = place - 1;
      --left;
    }
  }

  const Function& function_;
  MemoryOrder order_;
  IndexTiles index_tiles_;
  Liveness liveness_;
  std::vector<int> places_;  // by op, rising along each region. Those that have moved are odd.
  int now_ = 0;
  int64_t most_shared_bytes_;
  int most_registers_;
};

}  // namespace

absl::Status hoist_loads(Function& function, const Target& target) {
  bool is_authored = false;
  walk(function.body(), [&](const Op* op) {
    is_authored |= is_of_explicit_level(*op) && op->kind != OpKind::partitions;
  });
  if (!is_authored) Hoister(function, target).hoist_within(function.body());
  return absl::OkStatus();
}

}  // namespace kiln::passes
