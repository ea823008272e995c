// The dots keep their order. Each starts as soon as what it depends on allows, and is waited for
// only when nothing else can be done, or when registers run out.
#include "passes/schedule/dots/order_ops.h"

#include <algorithm>

#include <absl/container/node_hash_map.h>

#include "analysis/resources.h"
#include "ir/core/carry.h"
#include "ir/queries.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

class ListScheduler {
 public:
  ListScheduler(Schedule& schedule, int spare_registers)
      : schedule_(schedule), ops_(schedule.loop->regions[0]->ops()), spare_(spare_registers) {
    ops_.pop_back();
    const auto late =
        std::ranges::stable_partition(ops_, [&](const Op* op) { return !is_late(op); });
    const auto after_first_dot = std::ranges::find(ops_, OpKind::mma_async, &Op::kind) + 1;
    std::rotate(after_first_dot, late.begin(), late.end());
    std::ranges::copy_if(ops_, std::back_inserter(dots_),
                         [](const Op* op) { return op->kind == OpKind::mma_async; });
  }

  // Keeps the edges whose ends fall in one iteration of the new loop.
  bool take_edges(const DependenceGraph& graph) {
    absl::flat_hash_set<const Op*> earlier;
    Op* last_dot = nullptr;
    for (Op* op : ops_) {
      for (const auto& [on, distance] : graph.of(op)) {
        if (distance + is_late(op) - is_late(on) > 0) continue;
        if (!earlier.contains(on)) return false;
        before_[op].push_back(on);
      }
      earlier.insert(op);
      if (op->kind != OpKind::mma_async) continue;
      if (last_dot) keep_order(last_dot, op);
      last_dot = op;
    }
    for (const Op* dot : dots_) protect_left_operand(dot);
    return true;
  }

  void run() {
    for (Op* dot : dots_) {
      while (finished_ < started_ && (waits_needed_by(dot) > finished_ || room() < 0)) {
        finish_oldest();
      }
      if (dot->left()->type.is_shared()) load_ahead();
      place(dot);
      release_finished_slots();
    }
    while (finished_ < started_) finish_oldest();
    for (Op* op : ops_) place(op);
  }

 private:
  bool is_late(const Op* op) const { return schedule_.late.contains(op); }
  static Op* wait_of(const Op* dot) { return dot->next; }

  void keep_order(Op* first, Op* second) {
    before_[second].push_back(first);
    before_[wait_of(second)].push_back(wait_of(first));
  }

  // The op that computes a dot's left operand for the next iteration, if the loop carries that.
  Op* carried_from(const Op* dot) const {
    const std::optional<Carry> carry = carry_of(dot->left());
    if (carry && carry->op == schedule_.loop) return carry->next()->op;
    Op* definition = dot->left()->op;
    const bool crosses =
        definition && definition->parent == dot->parent && is_late(dot) && !is_late(definition);
    return crosses ? definition : nullptr;
  }

  // The next iteration's operand goes in the registers that the matrix unit is still reading.
  void protect_left_operand(const Op* dot) {
    Op* writer = carried_from(dot);
    if (writer && writer->kind == OpKind::convert_layout) writer = writer->source()->op;
    const auto place = std::ranges::find(ops_, writer);
    if (place == ops_.end() || place <= std::ranges::find(ops_, wait_of(dot))) return;
    before_[writer].push_back(wait_of(dot));
  }

  int waits_needed_by(const Op* op) {
    if (const auto found = waits_needed_.find(op); found != waits_needed_.end()) {
      return found->second;
    }
    int count = 0;
    if (op->kind == OpKind::mma_wait) {
      count = 1 + static_cast<int>(std::ranges::find(dots_, op->source()->op) - dots_.begin());
    }
    for (const Op* earlier : before_[op]) count = std::max(count, waits_needed_by(earlier));
    return waits_needed_[op] = count;
  }

  // The registers that are left beside the tiles of the next dot and of the ones in flight.
  int room() const {
    int registers = 0;
    for (int index = finished_; index <= started_; ++index) {
      const Op* dot = dots_[index];
      if (!carried_from(dot) && dot->left()->op) registers += registers_of(dot->left());
      if (constant_bits(dot->adds_accumulator()) == 0) registers += registers_of(dot->result());
    }
    return spare_ - registers;
  }

  // A dot with both operands in shared memory takes all of its bandwidth. So what the earlier dots'
  // arithmetic reads from there is loaded first, if there is room for it.
  void load_ahead() {
    std::vector<Op*> pending;
    std::ranges::copy_if(ops_, std::back_inserter(pending), [&](const Op* op) {
      const int needed = waits_needed_by(op);
      return needed > 0 && needed <= started_;
    });
    absl::flat_hash_set<const Op*> seen;
    int left = room();
    while (!pending.empty()) {
      Op* op = pending.back();
      pending.pop_back();
      if (placed_.contains(op) || !seen.insert(op).second) continue;
      if (op->kind != OpKind::shared_load) {
        std::ranges::copy(before_[op], std::back_inserter(pending));
      } else if (waits_needed_by(op) == 0 && registers_of(op->result()) <= left) {
        left -= registers_of(op->result());
        place(op);
      }
    }
  }

  void finish_oldest() {
    // Arithmetic on what is already there comes first. Anything that needs no dot at all can wait
    // for its first use, but for loads, whose latency is worth hiding.
    for (Op* op : ops_) {
      const int needed = waits_needed_by(op);
      const bool is_due = needed > 0 ? needed <= finished_ : op->kind == OpKind::load;
      if (is_due && op->kind != OpKind::mma_async) place(op);
    }
    place(wait_of(dots_[finished_]));
    release_finished_slots();
  }

  void release_finished_slots() {
    const auto is_placed = [&](const Op* op) { return placed_.contains(op); };
    for (Op* op : ops_) {
      if (op->kind == OpKind::release && std::ranges::all_of(before_[op], is_placed)) place(op);
    }
  }

  void place(Op* op) {
    if (!placed_.insert(op).second) return;
    for (Op* earlier : before_[op]) place(earlier);
    if (op->kind == OpKind::mma_async) ++started_;
    if (op->kind == OpKind::mma_wait) ++finished_;
    schedule_.steps.push_back({op, started_ - finished_});
  }

  Schedule& schedule_;
  std::vector<Op*> ops_;  // as written, but with the late ones right after the first dot
  std::vector<Op*> dots_;
  int spare_;
  absl::node_hash_map<const Op*, std::vector<Op*>> before_;
  absl::flat_hash_map<const Op*, int> waits_needed_;
  absl::flat_hash_set<const Op*> placed_;
  int started_ = 0;
  int finished_ = 0;
};

}  // namespace

bool order_ops(Schedule& schedule, const DependenceGraph& graph, int spare_registers) {
  ListScheduler scheduler(schedule, spare_registers);
  if (!scheduler.take_edges(graph)) return false;
  scheduler.run();
  return true;
}

}  // namespace kiln::passes
