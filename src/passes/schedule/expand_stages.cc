// Software pipelining: makes a loop's producers run `distance` iterations ahead of its consumers.
//
//   for i < n:                       for j < distance: if j < n: produce(j)
//     produce(i)            =>       for i < n:
//     consume(i)                       consume(i), and within it: if i + distance < n: produce(i +
//     distance)
//
// The producers get their own copy of each carry that they depend on. The transport decides where
// in the iteration they go, and so how far ahead a ring of a given depth lets them be.
#include <algorithm>
#include <ranges>

#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/early_iteration.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace ir;

// A refill waits until every warp has released the slot. If that follows all of an iteration's
// dots, the matrix unit would idle meanwhile, so the refill goes behind the start of the next dot.
bool refills_behind_dot(const Stages& ring) {
  const std::vector<Op*> dots = dots_of(ring.loop);
  const auto is_within_use = [&](const Op* dot) {
    return comes_before(ring.wait, dot) && comes_before(dot, ring.release);
  };
  return ring.transport == Transport::engine && !ring.release_lags && !dots.empty() &&
         std::ranges::all_of(dots, is_within_use);
}

int distance_for(const Stages& ring) {
  const int held = ring.release_lags || ring.channel->attr<ChannelAttr>().released_by_unit ? 1 : 0;
  switch (ring.transport) {
    // Otherwise it refills a slot as soon as that is released.
    case Transport::engine:
      return channel_depth(ring.channel) - (refills_behind_dot(ring) ? 1 : held);
    // They refill at the start of the next iteration, behind the barrier that the wait needs
    // anyway.
    case Transport::async_copy: return channel_depth(ring.channel) - held - 1;
    case Transport::registers:
    case Transport::producer_copy:
    case Transport::matrix_unit: break;
  }
  return 1;
}

void compute_operands(Builder& builder, EarlyIteration& iteration, const Stages& ring) {
  for (const Op* producer : ring.producers) {
    for (Value* operand : producer->operands()) {
      if (operand->type.is_tile()) iteration.compute(builder, operand);
    }
  }
}

// The commit runs on every iteration, so that a wait can count commits.
void fill(Builder& builder, EarlyIteration& iteration, const Stages& ring) {
  builder.location = ring.producers.front()->location;
  const auto produce = [&](Builder& where) {
    for (const Op* op : ring.producers) {
      if (op->kind != OpKind::commit) iteration.clone(where, op);
    }
  };
  // Back ends sink loads to a branch that holds their only use, where they overlap nothing. The
  // slot is free, so storing what masked loads gave does no harm.
  if (ring.transport == Transport::registers) {
    produce(builder);
  } else {
    builder.if_then(iteration.exists(), produce);
  }
  builder.effect(OpKind::commit, {ring.channel->result(), iteration.exists()});
}

class Expander {
 public:
  Expander(Function& function, std::vector<Stages> rings)
      : function_(function), rings_(std::move(rings)), loop_(rings_[0].loop), slice_(loop_) {
    distance_ = std::ranges::min(rings_ | std::views::transform(distance_for));
    for (const Stages& ring : rings_) {
      for (Op* producer : ring.producers) slice_.add(producer);
    }
    for (const Carry& carry : carries(loop_)) {
      if (slice_.contains(carry)) needed_.push_back(carry);
    }
  }

  void run() {
    const Op* prologue = make_prologue();
    run_ahead_in_loop(prologue->results);
    for (const Stages& ring : rings_) {
      for (Op* producer : std::views::reverse(ring.producers)) producer->erase();
    }
    if (rings_[0].transport == Transport::async_copy) count_commits();
  }

 private:
  // Each ring commits once an iteration, after its own wait and before the next. So between a
  // slot's commit and its wait come `distance` iterations' worth of commits, less its own, and less
  // those that the wait has been moved above.
  void count_commits() {
    const int count = std::ssize(rings_);
    for (int index = 0; index < count; ++index) {
      rings_[index].wait->attr<WaitAttr>().in_flight =
          distance_ * count - 1 - (waits_together() ? index : 0);
    }
  }

  // Each wait brings a barrier. With many rings, those cost more than waiting a little early.
  bool waits_together() const {
    constexpr size_t kManyRings = 3;
    return rings_[0].transport == Transport::async_copy && rings_.size() >= kManyRings;
  }

  Value* iteration_number(const Op* loop) const { return loop->regions[0]->arguments[0]; }

  EarlyIteration start_iteration(Value* number, Value* exists,
                                 const std::vector<Carry>& copies) const {
    ValueMap map;
    map.set(iteration_number(loop_), number);
    for (size_t index = 0; index < needed_.size(); ++index) {
      map.set(needed_[index].argument(), copies[index].argument());
    }
    return {loop_, slice_, std::move(map), exists};
  }

  void finish_iteration(EarlyIteration& iteration, const Op* loop,
                        const std::vector<Carry>& copies) {
    Builder end = Builder::before(function_, loop->regions[0]->last);
    for (size_t index = 0; index < needed_.size(); ++index) {
      copies[index].set_next(iteration.compute(end, needed_[index].next()));
    }
  }

  Op* make_prologue() {
    Builder builder = Builder::before(function_, loop_);
    Value* iterations = loop_->trip_count();
    Op* prologue = builder.for_loop(builder.integer(iterations->type, distance_), {});
    std::vector<Carry> copies;
    for (const Carry& carry : needed_)
      copies.push_back(add_carry(function_, prologue, carry.initial()));
    Builder body = builder.inside(prologue->regions[0]);
    Value* number = iteration_number(prologue);
    EarlyIteration iteration =
        start_iteration(number, body.compare(Predicate::lt, number, iterations), copies);
    for (const Stages& ring : rings_) {
      compute_operands(body, iteration, ring);
      fill(body, iteration, ring);
    }
    finish_iteration(iteration, prologue, copies);
    return prologue;
  }

  void run_ahead_in_loop(const Values& initial) {
    std::vector<Carry> copies;
    for (Value* value : initial) copies.push_back(add_carry(function_, loop_, value));
    Builder start = Builder::before(function_, loop_->regions[0]->first);
    Builder before = Builder::before(function_, loop_);
    Value* ahead = before.integer(loop_->trip_count()->type, distance_);
    Value* number = start.value(OpKind::add, {iteration_number(loop_), ahead});
    // As a bound on this iteration's number, since the sum may overflow.
    Value* end =
        before.value(OpKind::sub, {before.value(OpKind::max, {loop_->trip_count(), ahead}), ahead});
    EarlyIteration iteration =
        start_iteration(number, start.compare(Predicate::lt, iteration_number(loop_), end), copies);

    // Rings share cloned ops, so all are computed before the first place that any is needed.
    const Transport transport = rings_[0].transport;
    Builder early =
        transport == Transport::registers ? Builder::after(function_, rings_[0].wait) : start;
    for (const Stages& ring : rings_) compute_operands(early, iteration, ring);
    Op* after_waits = waits_together() ? gather_waits() : nullptr;
    for (const Stages& ring : rings_) {
      Builder builder = after_waits ? Builder::before(function_, after_waits)
                                    : Builder::after(function_, ring.wait);
      if (rings_.size() == 1) builder = place_for_copies(ring);
      if (transport == Transport::engine) {
        builder =
            Builder::after(function_, refills_behind_dot(ring) ? dots_of(loop_)[0] : ring.release);
      }
      if (transport == Transport::registers) builder = at_the_end(ring);
      fill(builder, iteration, ring);
    }
    finish_iteration(iteration, loop_, copies);
  }

  // Gives the op that then follows them.
  Op* gather_waits() {
    Op* last = rings_[0].wait;
    for (const Stages& ring : rings_ | std::views::drop(1)) {
      if (last->next != ring.wait) ring.wait->move_before(last->next);
      last = ring.wait;
    }
    return last->next;
  }

  // Copies go once an asynchronous dot has started. They would keep any other's reads from being
  // spread among its products, since the assembler takes them to write what those read.
  Builder place_for_copies(const Stages& ring) {
    Op* anchor = ring.wait->next;
    if (!find_ops(*loop_->regions[0], OpKind::mma).empty())
      return Builder::before(function_, anchor);
    while (anchor != ring.release && anchor->kind != OpKind::mma_wait) anchor = anchor->next;
    return Builder::before(function_, anchor);
  }

  // Loads into registers need the whole iteration to arrive. With a second slot their stores go
  // before the releases, so that the next iteration's barrier serves for both.
  Builder at_the_end(const Stages& filled) {
    Op* end = loop_->regions[0]->last;
    if (!sunk_releases_) {
      for (const Stages& ring : rings_) ring.release->move_before(end);
      sunk_releases_ = true;
    }
    return Builder::before(function_, channel_depth(filled.channel) == 1 ? end : rings_[0].release);
  }

  Function& function_;
  std::vector<Stages> rings_;
  Op* loop_;
  Slice slice_;  // of the producers
  int distance_;
  std::vector<Carry> needed_;
  bool sunk_releases_ = false;
};

}  // namespace

absl::Status expand_stages(Function& function, const Target& /*target*/) {
  // The rings of one loop and one transport go together, in the order of their waits.
  std::vector<std::vector<Stages>> groups;
  for (const Op* wait : find_ops(function.body(), OpKind::wait)) {
    Stages ring = find_stages(wait->channel());
    if (!ring.loop || ring.is_specialized || channel_stages(ring.channel) == 1) continue;
    auto group = std::ranges::find_if(groups, [&](const std::vector<Stages>& rings) {
      return rings[0].loop == ring.loop && rings[0].transport == ring.transport;
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(std::move(ring));
  }
  for (std::vector<Stages>& rings : groups) Expander(function, std::move(rings)).run();
  return absl::OkStatus();
}

}  // namespace kiln::passes
