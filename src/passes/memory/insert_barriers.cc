// Inserts the barriers, proxy fences and waits that the ops' declared effects call for.
//
// It walks forwards with the set of earlier accesses that are not yet ordered before later ones. A
// new access that overlaps one of them, where either writes, first gets what orders the two. Loops
// repeat until the set settles. Accesses through one channel are ordered by the channel's own steps
// instead.
//
//   shared_store(buffer, x)             shared_store(buffer, x); barrier
//   y = shared_load(buffer)      =>     y = shared_load(buffer)
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "analysis/memory_order.h"
#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// What must still happen before another thread, or another proxy, may touch the same memory.
struct Hazard {
  Access access;
  bool wait = false;     // the access may not have happened yet
  bool fence = false;    // it is not ordered before the asynchronous proxy
  bool barrier = false;  // it is not ordered before other threads
  // It has a fence, which counts for other threads once a barrier follows.
  bool barrier_after_fence = false;

  // The same two, for the cluster's other blocks.
  bool cluster_barrier = false;
  bool cluster_barrier_after_fence = false;

  static constexpr std::array kParts = {
      &Hazard::wait,    &Hazard::fence,           &Hazard::barrier_after_fence,
      &Hazard::barrier, &Hazard::cluster_barrier, &Hazard::cluster_barrier_after_fence};
  // An author's own copy may land at any of the author's later waits.
  bool may_land_later() const {
    return access.op->kind == OpKind::copy_in && !access.channel && access.writes;
  }
  bool is_resolved() const {
    return !may_land_later() &&
           std::ranges::none_of(kParts, [&](bool Hazard::* needed) { return this->*needed; });
  }
};

// Keyed by op and access. A release is recorded too, with no memory, for the next acquire to find.
using Hazards = std::map<std::pair<int, int>, Hazard>;
constexpr int kNoOp = -1;
constexpr size_t kMostHazards = 48;

// Both give whether `into` grew.
bool merge(Hazards& into, Hazards::key_type key, const Hazard& hazard) {
  Hazard& known = into.try_emplace(key, Hazard{hazard.access}).first->second;
  bool grew = (hazard.access.roots & ~known.access.roots) != 0;
  known.access.roots |= hazard.access.roots;
  for (bool Hazard::* needed : Hazard::kParts) {
    grew |= hazard.*needed && !(known.*needed);
    known.*needed |= hazard.*needed;
  }
  return grew;
}

bool merge(Hazards& into, const Hazards& from) {
  bool grew = false;
  for (const auto& [key, hazard] : from) grew |= merge(into, key, hazard);
  return grew;
}

bool copies_out(const Op* op) {
  return op->kind == OpKind::tensor_copy_out || op->kind == OpKind::warp_copy_out;
}

bool takes_turns(const Op* loop) {
  const Op* end = loop->regions[0]->last->previous;
  return end && end->kind == OpKind::turn;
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

// Then no producer waits for its slot again.
bool is_filled_once(const Op* channel) {
  const auto& attr = channel->attr<ChannelAttr>();
  if (attr.spans_blocks() || attr.released_by_unit) return false;
  return std::ranges::none_of(channel->result()->uses,
                              [](const Use& use) { return enclosing_loop(use.user) != nullptr; });
}

class BarrierInserter {
 public:
  BarrierInserter(Function& function, const Target& target)
      : function_(function), target_(target), order_(function) {}

  void run() {
    walk(function_.body(), [&](const Op* op) {
      if (op->kind == OpKind::barrier || op->kind == OpKind::cluster_barrier ||
          plays_role(*op, IntrinsicRole::arrives_at_cluster_barrier)) {
        authors_barriers_.insert(op);
      }
    });
    for (Op* channel : find_ops(function_.body(), OpKind::channel)) synchronize_steps(channel);
    visit_to_the_end(function_.body());
    for (Op* channel : find_ops(function_.body(), OpKind::channel)) {
      const auto& attr = channel->attr<ChannelAttr>();
      if (attr.spans_blocks() && attr.transport == Transport::engine) drain(channel);
    }
  }

 private:
  // What a channel's transport leaves to the threads.
  void synchronize_steps(const Op* channel) {
    const Transport transport = channel->attr<ChannelAttr>().transport;
    if (transport == Transport::matrix_unit) return;
    const Proxy other_proxy = transport == Transport::engine ? Proxy::generic : Proxy::async;
    const bool crosses_proxies = target_.has_async_proxy && is_read_through(channel, other_proxy);
    for (const Use& use : std::vector(channel->result()->uses)) {
      Op* step = use.user;
      if (transport == Transport::engine && step->kind == OpKind::release) {
        if (is_filled_once(channel)) {
          step->erase();
        } else if (crosses_proxies) {
          Builder::before(function_, step).effect(OpKind::proxy_fence, {});
        }
      } else if (transport == Transport::producer_copy && step->kind == OpKind::wait) {
        if (crosses_proxies) Builder::after(function_, step).effect(OpKind::proxy_fence, {});
      } else if (!is_signalled(transport) && step->kind == OpKind::wait) {
        synchronize_after(step, crosses_proxies);
      }
    }
  }

  // Each thread has waited only for its own part of the slot. Waits in a row share what follows.
  void synchronize_after(Op* wait, bool needs_fence) {
    while (wait->next->kind == OpKind::wait) wait = wait->next;
    Builder builder = Builder::after(function_, wait);
    if (needs_fence && fenced_waits_.insert(wait).second) builder.effect(OpKind::proxy_fence, {});
    if (synchronized_waits_.insert(wait).second) builder.effect(OpKind::barrier, {});
  }

  // No block may end while the others still release its slots, so its producer takes each once
  // more.
  void drain(Op* channel) {
    const auto& steps = channel->result()->uses;
    const Op* acquire = std::ranges::find(steps, OpKind::acquire, [](const Use& use) {
                          return use.user->kind;
                        })->user;
    const Region* partition = partition_of(acquire->parent);
    if (channel->parent != &function_.body()) {
      channel->move_before(function_.body().first);
      for (const Value* buffer : channel->operands()) buffer->op->move_before(channel);
    }
    Builder end = Builder::before(function_, (partition ? partition : &function_.body())->last);
    end.location = acquire->location;
    Builder body = end.inside(end.for_loop(end.int32(channel_depth(channel)), {})->regions[0]);
    ValueMap unused;
    body.clone(acquire, unused);
    body.effect(OpKind::commit, {channel->result(), body.boolean(true)});
  }

  void visit_to_the_end(const Region& region) {
    Hazards hazards;
    visit(region, hazards);
    // Shared memory goes to another block when this one ends.
    const auto in_flight = std::ranges::find_if(hazards, [](const auto& entry) {
      const Hazard& hazard = entry.second;
      return hazard.wait && hazard.access.space == Space::shared &&
             hazard.access.op->kind != OpKind::tmem_mma;
    });
    if (in_flight == hazards.end()) return;
    Builder builder = Builder::before(function_, region.last);
    builder.location = in_flight->second.access.op->location;
    builder.effect(OpKind::copy_out_wait, {});
  }

  void visit(const Region& region, Hazards& hazards) {
    for (Op* op : region.ops()) {
      if (op->kind == OpKind::partitions) {
        for (const Region* partition : op->regions) visit_to_the_end(*partition);
      } else if (op->kind == OpKind::if_) {
        // The cluster's blocks cannot meet inside a branch that only some of them take.
        if (order_.variance().varies(op)) resolve_outside(op, hazards);
        Hazards otherwise = hazards;
        visit(*op->regions[0], hazards);
        visit(*op->regions[1], otherwise);
        merge(hazards, otherwise);
      } else if (op->is_loop()) {
        // Nor can groups of warps meet while one of them waits for its turn.
        if (takes_turns(op)) resolve_outside(op, hazards);
        resolve_invariant_reads(op, hazards);
        visit_loop(op, hazards);
      } else {
        visit_op(op, hazards);
      }
    }
  }

  // Resolves the hazards of an op's accesses to global memory before it starts.
  void resolve_outside(Op* control, Hazards& hazards) {
    std::vector<Access> accesses;
    walk(control, [&](const Op* op) {
      std::ranges::copy_if(order_.of(op), std::back_inserter(accesses),
                           [](const Access& access) { return access.space == Space::global; });
    });
    resolve_before(control, accesses, hazards);
  }

  // What a loop reads of shared memory and never writes needs one barrier, not one an iteration.
  // So does scratch whose memory an earlier copy out may still be reading.
  void resolve_invariant_reads(Op* loop, Hazards& hazards) {
    if (hazards.empty()) return;
    std::vector<Access> reads, writes;
    walk(loop, [&](const Op* op) {
      for (const Access& access : order_.of(op)) {
        if (access.space == Space::shared && !access.channel)
          (access.writes ? writes : reads).push_back(access);
      }
    });
    std::erase_if(reads, [&](const Access& read) {
      return std::ranges::any_of(writes, [&](const Access& write) {
        return order_.conflict(write, read) != Conflict::none;
      });
    });
    const auto is_copying_out = [&](const auto& entry) {
      const Hazard& hazard = entry.second;
      return hazard.wait && copies_out(hazard.access.op) && !hazard.access.op->is_inside(loop);
    };
    if (std::ranges::any_of(hazards, is_copying_out)) {
      std::ranges::copy_if(writes, std::back_inserter(reads),
                           [](const Access& write) { return write.op->scratch() != nullptr; });
    }
    resolve_before(loop, reads, hazards);
  }

  void visit_loop(const Op* loop, Hazards& hazards) {
    // Starting from what an outer loop's last visit found keeps nests from taking exponential time.
    Hazards& at_top = loop_tops_[loop->id];
    merge(at_top, hazards);
    Hazards after_iteration;
    do {
      after_iteration = hazards = at_top;
      visit(*loop->regions[0], after_iteration);
      if (loop->kind != OpKind::while_) continue;
      hazards = after_iteration;
      visit(*loop->regions[1], after_iteration);
    } while (merge(at_top, after_iteration));
    if (loop->kind == OpKind::for_ && constant_integer(loop->trip_count()) > 0)
      hazards = after_iteration;
  }

  void visit_op(Op* op, Hazards& hazards) {
    if (authors_barriers_.contains(op)) order_all_arguments(op, hazards);
    if (plays_role(*op, IntrinsicRole::waits)) {
      for (auto& [key, hazard] : hazards)
        hazard.fence |= hazard.may_land_later() && target_.has_async_proxy;
    }
    resolve_before(op, order_.of(op), hazards);
    apply_synchronization(op, hazards);
    std::vector<Access> accesses = order_.left_by(op);
    if (op->kind == OpKind::release &&
        !is_signalled(op->channel()->attr<ChannelAttr>().transport)) {
      accesses.push_back({op, Space::shared, false});
    }
    // The copies into a ring are known to be over by the time that its consumers go on.
    const bool is_over = op->kind == OpKind::channel || op->kind == OpKind::tensor_copy_in;
    for (int index = 0; index < std::ssize(accesses); ++index) {
      const Access& access = accesses[index];
      const bool is_async = access.proxy == Proxy::async;
      const bool is_global = access.space == Space::global;
      // An op with scratch has a barrier of its own between its other accesses and its last loads.
      const bool is_synchronized = op->scratch() && is_global;
      const bool crosses_blocks = is_global && function_.attr.num_ctas > 1;
      const Hazard hazard{.access = access,
                          .wait = is_async && !is_over,
                          .fence = !is_async && !is_over && target_.has_async_proxy,
                          .barrier = !is_synchronized && !is_over,
                          .cluster_barrier = crosses_blocks,
                          .cluster_barrier_after_fence = crosses_blocks && !is_async};
      if (!hazard.is_resolved()) hazards[{op->id, index}] = hazard;
    }
    if (op->kind == OpKind::wait && function_.attr.num_ctas > 1) renew_reads(op, hazards);
    if (hazards.size() > kMostHazards) consolidate(hazards);
  }

  // A copy may read global memory until its wait, so a cluster's barrier before that is too early
  // to order it before the other blocks' stores.
  void renew_reads(const Op* wait, Hazards& hazards) {
    for (const Value* buffer : wait->channel()->operands()) {
      for (const Op* copy : buffer_users(buffer)) {
        if (copy->kind != OpKind::copy_in && copy->kind != OpKind::tensor_copy_in) continue;
        const std::vector<Access> accesses = order_.left_by(copy);
        for (int index = 0; index < std::ssize(accesses); ++index) {
          if (accesses[index].space != Space::global) continue;
          merge(hazards, {copy->id, index}, {.access = accesses[index], .cluster_barrier = true});
        }
      }
    }
  }

  // An author's barrier orders the copy engine's accesses too, whichever argument they go through.
  // Its stores are waited for here. A fence can wait until an access needs it.
  void order_all_arguments(Op* barrier, Hazards& hazards) {
    bool is_storing = false;
    for (auto& [key, hazard] : hazards) {
      if (hazard.access.space != Space::global) continue;
      is_storing |= hazard.wait && copies_out(hazard.access.op);
      hazard.access.roots = kAnyRoot;
    }
    if (!is_storing) return;
    Builder builder = Builder::before(function_, barrier);
    apply_synchronization(builder.effect(OpKind::copy_out_wait, {}, SpaceAttr{Space::global}),
                          hazards);
  }

  // Keeps one hazard for all plain accesses to the same memory, so that a long kernel takes linear
  // time. That may add a barrier, and a cluster's cannot go just anywhere, so those hazards stay.
  void consolidate(Hazards& hazards) {
    Hazards fewer;
    for (std::pair<Hazards::key_type, Hazard> entry : hazards) {
      auto& [key, hazard] = entry;
      Access& access = hazard.access;
      const bool is_plain = access.proxy == Proxy::generic && !access.channel &&
                            !hazard.may_land_later() && access.op->kind != OpKind::release &&
                            !hazard.cluster_barrier && !hazard.cluster_barrier_after_fence &&
                            !access.in_tensor_memory;
      if (is_plain) {
        access = order_.without_op(access);
        const auto memory =
            std::tuple(access.space, access.writes, access.roots, access.begin, access.end);
        key = {kNoOp, memory_numbers_.try_emplace(memory, memory_numbers_.size()).first->second};
      }
      merge(fewer, key, hazard);
    }
    hazards = std::move(fewer);
  }

  void resolve_before(Op* op, const std::vector<Access>& accesses, Hazards& hazards) {
    if (accesses.empty() && op->kind != OpKind::acquire) return;
    std::array<Hazard, 2> needed{};  // by space
    Aliasing cause = Aliasing::none;
    for (const auto& [key, hazard] : hazards) {
      Hazard& total = needed[static_cast<int>(hazard.access.space)];
      const Op* earlier = hazard.access.op;
      if (op->kind == OpKind::acquire && earlier->kind == OpKind::release) {
        // In a ring with more slots, a wait's barrier has passed since this one's release.
        const Op* ring = op->channel();
        total.barrier |= hazard.barrier && earlier->channel() == ring && channel_depth(ring) == 1;
      }
      for (const Access& access : accesses) {
        const Conflict conflict = order_.conflict(hazard.access, access);
        if (conflict == Conflict::none) continue;
        cause = std::max(cause, order_.aliasing(hazard.access.roots, access.roots));
        total.wait |= hazard.wait && copies_out(earlier);
        if (conflict == Conflict::within_warps) continue;
        const bool is_async = access.proxy == Proxy::async;
        total.fence |= hazard.fence && is_async;
        total.barrier |= hazard.barrier || (hazard.barrier_after_fence && is_async);
        total.cluster_barrier |=
            hazard.cluster_barrier || (hazard.cluster_barrier_after_fence && is_async);
        total.barrier |= total.fence || (hazard.wait && copies_out(earlier));
      }
    }
    Builder builder = Builder::before(function_, op);
    const auto insert = [&](OpKind kind, const Attribute& attribute) {
      apply_synchronization(builder.effect(kind, {}, attribute), hazards);
    };
    // A copy that has reached global memory has also left shared memory.
    needed[static_cast<int>(Space::shared)].wait &= !needed[static_cast<int>(Space::global)].wait;
    for (Space space : {Space::shared, Space::global}) {
      const Hazard& total = needed[static_cast<int>(space)];
      if (total.wait) insert(OpKind::copy_out_wait, SpaceAttr{space});
      if (total.fence) insert(OpKind::proxy_fence, SpaceAttr{space});
    }
    if (needed[static_cast<int>(Space::global)].cluster_barrier) {
      insert(OpKind::cluster_barrier, {});
    } else if (needed[0].barrier || needed[1].barrier) {
      insert(OpKind::barrier, {});
    }
    const Hazard& global = needed[static_cast<int>(Space::global)];
    if (cause == Aliasing::overlapping_arguments && (global.barrier || global.cluster_barrier)) {
      function_.remarks.declined(op->location, "all warps wait here for earlier accesses",
                                 order_.explain_overlap());
    }
  }

  static void apply_synchronization(const Op* op, Hazards& hazards) {
    const bool spans_cluster = op->kind == OpKind::cluster_barrier;
    const bool is_barrier = op->kind == OpKind::barrier || op->scratch() || spans_cluster;
    const bool finishes_dots = op->kind == OpKind::mma_wait && op->attr<WaitAttr>().in_flight == 0;
    if (op->kind == OpKind::wait) {
      // Every warp now knows that the dots of this channel are done.
      std::erase_if(hazards, [&](const auto& entry) {
        const Op* source = entry.second.access.op;
        return source->kind == OpKind::tmem_mma &&
               channel_of(source->accumulator()) == op->channel();
      });
    }
    const auto* space = std::get_if<SpaceAttr>(&op->attribute);
    if (!is_barrier && !finishes_dots && !space) return;
    for (auto& [key, hazard] : hazards) {
      const OpKind source = hazard.access.op->kind;
      if (is_barrier) {
        hazard.barrier &= hazard.wait;
        hazard.barrier_after_fence = false;
        hazard.cluster_barrier &= hazard.wait || !spans_cluster;
        hazard.cluster_barrier_after_fence &= hazard.fence || !spans_cluster;
      } else if (finishes_dots) {
        hazard.wait &= source != OpKind::mma_async;
      } else if (op->kind == OpKind::copy_out_wait) {
        // A copy that has reached global memory has also left shared memory.
        const bool covers = space->space == Space::global || hazard.access.space == Space::shared;
        hazard.wait &= !copies_out(hazard.access.op) || !covers;
      } else if (hazard.fence && hazard.access.space == space->space) {
        hazard.fence = false;
        hazard.barrier_after_fence = true;
      }
    }
    std::erase_if(hazards, [](const auto& entry) { return entry.second.is_resolved(); });
  }

  Function& function_;
  const Target& target_;
  MemoryOrder order_;
  absl::flat_hash_set<const Op*> authors_barriers_;
  absl::flat_hash_set<const Op*> fenced_waits_;
  absl::flat_hash_set<const Op*> synchronized_waits_;
  std::map<int, Hazards> loop_tops_;
  std::map<std::tuple<Space, bool, Roots, int64_t, int64_t>, int> memory_numbers_;
};

}  // namespace

absl::Status insert_barriers(Function& function, const Target& target) {
  BarrierInserter(function, target).run();
  // It would wait for ever for the other partitions.
  for (const Op* barrier : find_ops(function.body(), OpKind::cluster_barrier)) {
    if (function.attr.num_ctas == 1 || !partition_of(barrier->parent)) continue;
    return error_at(barrier->location,
                    "this needs a barrier across the cluster, which a partition ",
                    "cannot have: set warp_specialize to false, or num_ctas to 1");
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
