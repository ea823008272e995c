// Inserts the barriers, proxy fences and waits that the ops' declared effects call for.
//
// It walks forwards with the set of earlier accesses that something is still owed for. A new access
// that overlaps one of them, where either writes, pays first. Loops repeat until the set settles.
// Accesses through one channel are ordered by the channel's own steps instead.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/alias_analysis.h"
#include "passes/passes.h"
#include "passes/shared_memory.h"

namespace kiln::passes {
namespace {

using namespace ir;

struct Access {
  const Op* op;
  Space space;
  bool writes;
  Proxy proxy = Proxy::generic;
  Roots roots = 0;              // in global memory
  int64_t begin = 0, end = 0;   // in shared memory
  const Op* channel = nullptr;  // that orders it
};

// What must still happen before another thread, or another proxy, may touch the same memory.
struct Debt {
  Access access;
  bool wait = false;     // the access may not have happened yet
  bool fence = false;    // it is not ordered before the asynchronous proxy
  bool barrier = false;  // it is not ordered before other threads
  // It has a fence, which counts for other threads once a barrier follows.
  bool barrier_after_fence = false;

  bool is_paid() const { return !wait && !fence && !barrier && !barrier_after_fence; }
};

// Keyed by op and access. A release is recorded too, with no memory, for the next acquire to find.
using Debts = std::map<std::pair<int, int>, Debt>;

// Gives whether `into` grew.
bool merge(Debts& into, const Debts& from) {
  bool grew = false;
  for (const auto& [key, debt] : from) {
    Debt& known = into.try_emplace(key, Debt{debt.access}).first->second;
    for (bool Debt::* owed :
         {&Debt::wait, &Debt::fence, &Debt::barrier, &Debt::barrier_after_fence}) {
      grew |= debt.*owed && !(known.*owed);
      known.*owed |= debt.*owed;
    }
  }
  return grew;
}

bool has_duplicates(const Value* tile, bool across_warps_only) {
  const Layout* layout = tile->type.layout();
  return !layout || (across_warps_only ? layout->warps : layout->threads()).duplicate_mask() != 0;
}

// Whether two accesses to global memory need no order, even where they overlap.
bool commute(const Op* earlier, const Op* later) {
  if (earlier->kind == OpKind::load && later->kind == OpKind::store) {
    // Each thread overwrites just what it has read itself.
    return earlier->operand(0) == later->operand(0) && earlier->parent == later->parent &&
           !has_duplicates(earlier->result(), false) && comes_before(earlier, later);
  }
  if (earlier->kind != OpKind::atomic || later->kind != OpKind::atomic) return false;
  const AtomicKind kind = later->attr<AtomicAttr>().kind;
  return earlier->attr<AtomicAttr>().kind == kind && kind < AtomicKind::exchange &&
         later->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->result()->uses.empty() && later->result()->uses.empty();
}

bool conflict(const Access& earlier, const Access& later) {
  if (earlier.space != later.space || (!earlier.writes && !later.writes)) return false;
  if (earlier.space == Space::shared) {
    const bool same_ring =
        earlier.channel && earlier.channel == later.channel && later.op->kind != OpKind::channel;
    return !same_ring && earlier.begin < later.end && later.begin < earlier.end;
  }
  // In-place use of two arguments is allowed, and a warp may be late with its duplicate of a load.
  const bool in_place = earlier.op->kind == OpKind::load && later.op->kind == OpKind::store &&
                        has_duplicates(earlier.op->result(), true) &&
                        earlier.op->result()->type.dtype() == later.op->operand(0)->type.dtype();
  return (in_place || (earlier.roots & later.roots) != 0) && !commute(earlier.op, later.op);
}

bool is_read_through(const Op* channel, Proxy proxy) {
  for (const Value* buffer : channel->operands()) {
    for (const Op* user : buffer_users(buffer)) {
      for (const Effect& effect : user->info().effects.accesses) {
        if (effect.space == Space::shared && !effect.writes && effect.proxy == proxy) return true;
      }
    }
  }
  return false;
}

class BarrierInserter {
 public:
  BarrierInserter(Function& function, const Target& target)
      : function_(function), target_(target), aliases_(function) {}

  void run() {
    for (Op* channel : find_ops(function_.body(), OpKind::channel)) synchronize_steps(channel);
    visit_to_the_end(function_.body());
  }

 private:
  // What a channel's transport leaves to the threads.
  void synchronize_steps(const Op* channel) {
    const bool by_engine = channel->attr<ChannelAttr>().transport == Transport::engine;
    const bool crosses_proxies =
        target_.has_async_proxy &&
        is_read_through(channel, by_engine ? Proxy::generic : Proxy::async);
    for (const Use& use : channel->result()->uses) {
      if (by_engine && use.user->kind == OpKind::release && crosses_proxies) {
        Builder::before(function_, use.user).effect(OpKind::proxy_fence, {});
      } else if (!by_engine && use.user->kind == OpKind::wait) {
        // Each thread has waited only for its own part of the slot.
        Builder builder = Builder::after(function_, use.user);
        if (crosses_proxies) builder.effect(OpKind::proxy_fence, {});
        builder.effect(OpKind::barrier, {});
      }
    }
  }

  void visit_to_the_end(const Region& region) {
    Debts debts;
    visit(region, debts);
    // Shared memory goes to another block when this one ends.
    const auto in_flight = std::ranges::find_if(debts, [](const auto& entry) {
      return entry.second.wait && entry.second.access.space == Space::shared;
    });
    if (in_flight == debts.end()) return;
    Builder builder = Builder::before(function_, region.last);
    builder.location = in_flight->second.access.op->location;
    builder.effect(OpKind::copy_out_wait, {});
  }

  void visit(const Region& region, Debts& debts) {
    for (Op* op : region.ops()) {
      if (op->kind == OpKind::partitions) {
        for (const Region* partition : op->regions) visit_to_the_end(*partition);
      } else if (op->kind == OpKind::if_) {
        Debts otherwise = debts;
        visit(*op->regions[0], debts);
        visit(*op->regions[1], otherwise);
        merge(debts, otherwise);
      } else if (op->is_loop()) {
        visit_loop(op, debts);
      } else {
        visit_op(op, debts);
      }
    }
  }

  void visit_loop(const Op* loop, Debts& debts) {
    // Starting from what an outer loop's last visit found keeps nests from taking exponential time.
    Debts& at_top = loop_tops_[loop->id];
    merge(at_top, debts);
    Debts after_trip;
    do {
      after_trip = debts = at_top;
      visit(*loop->regions[0], after_trip);
      if (loop->kind != OpKind::while_) continue;
      debts = after_trip;
      visit(*loop->regions[1], after_trip);
    } while (merge(at_top, after_trip));
  }

  Access shared_access(const Op* op, const Value* view, bool writes, Proxy proxy) const {
    const Op* alloc = allocation_of(view);
    const auto& [slots, offset] = alloc->attr<AllocAttr>();
    return {op,
            Space::shared,
            writes,
            proxy,
            0,
            offset,
            offset + slots * slot_bytes(alloc->result()->type),
            op->kind == OpKind::channel ? op : channel_of(view)};
  }

  std::vector<Access> accesses_of(const Op* op) const {
    std::vector<Access> accesses;
    if (op->kind == OpKind::channel) {
      // A ring claims its memory once, here, rather than at each copy inside the loop.
      const bool by_engine = op->attr<ChannelAttr>().transport == Transport::engine;
      for (const Value* buffer : op->operands()) {
        accesses.push_back(
            shared_access(op, buffer, true, by_engine ? Proxy::async : Proxy::generic));
      }
    }
    for (const Effect& effect : op->info().effects.accesses) {
      const Value* operand = op->operand(effect.operand);
      if (effect.space == Space::global) {
        const auto* atomic = std::get_if<AtomicAttr>(&op->attribute);
        const bool orders_all = atomic && releases(atomic->ordering);
        accesses.push_back({op, Space::global, effect.writes, effect.proxy,
                            orders_all ? kAnyRoot : aliases_.roots(operand)});
      } else if (operand->type.is_shared()) {
        accesses.push_back(shared_access(op, operand, effect.writes, effect.proxy));
      }
    }
    if (op->scratch()) accesses.push_back(shared_access(op, op->scratch(), true, Proxy::generic));
    return accesses;
  }

  void visit_op(Op* op, Debts& debts) {
    std::vector<Access> accesses = accesses_of(op);
    pay_before(op, accesses, debts);
    apply_synchronization(op, debts);
    // The copies into a ring are known to be over by the time that its consumers go on.
    if (op->kind == OpKind::channel || op->kind == OpKind::tensor_copy_in) return;
    if (op->kind == OpKind::release &&
        op->operand(0)->op->attr<ChannelAttr>().transport != Transport::engine) {
      accesses.push_back({op, Space::shared, false});
    }
    for (int index = 0; index < std::ssize(accesses); ++index) {
      Access& access = accesses[index];
      const bool is_async = access.proxy == Proxy::async;
      if (const auto* atomic = std::get_if<AtomicAttr>(&op->attribute); atomic && index == 0) {
        access.roots = acquires(atomic->ordering) ? kAnyRoot : aliases_.roots(op->operand(0));
      }
      // An op with scratch has a barrier of its own between its other accesses and its last loads.
      const bool is_synchronized = op->scratch() && access.space == Space::global;
      debts[{op->id, index}] = {.access = access,
                                .wait = is_async,
                                .fence = !is_async && target_.has_async_proxy,
                                .barrier = !is_synchronized};
    }
  }

  void pay_before(Op* op, const std::vector<Access>& accesses, Debts& debts) {
    std::array<Debt, 2> owed{};  // by space
    for (const auto& [key, debt] : debts) {
      Debt& total = owed[static_cast<int>(debt.access.space)];
      const Op* earlier = debt.access.op;
      if (op->kind == OpKind::acquire && earlier->kind == OpKind::release) {
        total.barrier |= debt.barrier && earlier->operand(0) == op->operand(0);
      }
      for (const Access& access : accesses) {
        if (!conflict(debt.access, access)) continue;
        const bool is_async = access.proxy == Proxy::async;
        total.wait |= debt.wait && earlier->kind == OpKind::tensor_copy_out;
        total.fence |= debt.fence && is_async;
        total.barrier |= debt.barrier || (debt.barrier_after_fence && is_async);
      }
    }
    Builder builder = Builder::before(function_, op);
    const auto insert = [&](OpKind kind, const Attribute& attribute) {
      apply_synchronization(builder.effect(kind, {}, attribute), debts);
    };
    for (Space space : {Space::shared, Space::global}) {
      const Debt& total = owed[static_cast<int>(space)];
      if (total.wait) insert(OpKind::copy_out_wait, SpaceAttr{space});
      if (total.fence) insert(OpKind::proxy_fence, SpaceAttr{space});
    }
    if (!owed[0].is_paid() || !owed[1].is_paid()) insert(OpKind::barrier, {});
  }

  static void apply_synchronization(const Op* op, Debts& debts) {
    const bool is_barrier = op->kind == OpKind::barrier || op->scratch();
    const bool finishes_products =
        op->kind == OpKind::mma_wait && op->attr<WaitAttr>().in_flight == 0;
    const auto* space = std::get_if<SpaceAttr>(&op->attribute);
    if (!is_barrier && !finishes_products && !space) return;
    for (auto& [key, debt] : debts) {
      const OpKind source = debt.access.op->kind;
      if (is_barrier) {
        debt.barrier &= debt.wait;
        debt.barrier_after_fence = false;
      } else if (finishes_products) {
        debt.wait &= source != OpKind::mma_async;
      } else if (op->kind == OpKind::copy_out_wait) {
        // A copy that has reached global memory has also left shared memory.
        const bool covers = space->space == Space::global || debt.access.space == Space::shared;
        debt.wait &= source != OpKind::tensor_copy_out || !covers;
      } else if (debt.fence && debt.access.space == space->space) {
        debt.fence = false;
        debt.barrier_after_fence = true;
      }
    }
    std::erase_if(debts, [](const auto& entry) { return entry.second.is_paid(); });
  }

  Function& function_;
  const Target& target_;
  AliasAnalysis aliases_;
  std::map<int, Debts> loop_tops_;
};

}  // namespace

absl::Status insert_barriers(Function& function, const Target& target) {
  BarrierInserter(function, target).run();
  return absl::OkStatus();
}

}  // namespace kiln::passes
