// A loop's candidates differ in where they cut its dots into two stages:
//  - Nowhere. Only the order within an iteration changes.
//  - Before the last wait. The matrix unit then goes from one dot to the next with no gap.
//  - Before any dot but the first. That dot and all that depends on it are late.
#include <algorithm>
#include <ranges>

#include "analysis/resources.h"
#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/schedule/dots/order_ops.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// A tile of no more registers than this counts among kSpareRegisters.
constexpr int kFewRegisters = 4;

class Finder {
 public:
  Finder(Op* loop, int available_registers)
      : loop_(loop),
        body_(*loop->regions[0]),
        dots_(dots_of(loop)),
        graph_(loop),
        spare_(available_registers - kSpareRegisters) {
    for (const Carry& carry : carries(loop)) spare_ -= registers_of(carry.argument());
  }

  Schedule without_late_ops() const {
    Schedule schedule{loop_};
    if (!objection_to_reordering() && order_ops(schedule, graph_, spare_)) return schedule;
    schedule.steps = steps_of(loop_);
    schedule.steps.pop_back();
    return schedule;
  }

  Verdict with_late_wait(Schedule& schedule) const {
    // The releases that have to follow each dot's wait.
    std::vector<std::vector<Op*>> releases(dots_.size());
    for (size_t index = 0; index < dots_.size(); ++index) {
      if (Verdict verdict = objection_to_staying_in_flight(dots_[index])) return verdict;
      for (const Value* operand : {dots_[index]->left(), dots_[index]->right()}) {
        const Op* channel = channel_of(operand);
        if (!channel) continue;
        Op* release = release_of(channel);
        for (std::vector<Op*>& earlier : releases) std::erase(earlier, release);
        if (release) releases[index].push_back(release);
      }
    }
    absl::flat_hash_set<const Op*> moved;
    for (size_t index = 0; index < dots_.size(); ++index) {
      moved.insert(dots_[index]->next);
      moved.insert(releases[index].begin(), releases[index].end());
    }
    schedule.late.insert(dots_.back()->next);
    schedule.late.insert(releases.back().begin(), releases.back().end());
    size_t previous = dots_.size() - 1;
    for (Op* op = body_.first; op != body_.last; op = op->next) {
      if (!moved.contains(op)) schedule.steps.push_back({op});
      if (op->kind != OpKind::mma_async) continue;
      schedule.steps.push_back({dots_[previous]->next, 1});
      for (Op* release : releases[previous]) schedule.steps.push_back({release});
      previous = (previous + 1) % dots_.size();
    }
    return {};
  }

  Verdict with_late_dots(size_t first_late, Schedule& schedule) const {
    if (Verdict verdict = objection_to_reordering()) return verdict;
    for (const Op* dot : dots_ | std::views::drop(first_late)) make_late(dot, schedule);
    for (const Op* op : body_.ops()) {
      const auto follows_late_op = [&](const Dependence& edge) {
        return edge.distance == 0 && schedule.late.contains(edge.on);
      };
      if (std::ranges::any_of(graph_.of(op), follows_late_op)) schedule.late.insert(op);
      if (op->kind == OpKind::add && schedule.late.contains(op))
        keep_scaling_with_addition(op, schedule);
    }
    if (Verdict verdict = objection_to_late_ops(schedule)) return verdict;

    int crossing = 0;
    int large_crossing = 0;
    for (const Value* value : crossing_values(schedule)) {
      const int registers = registers_of(value);
      crossing += registers;
      large_crossing += registers > kFewRegisters ? registers : 0;
    }
    // A carry that a late op computes is computed just before its use, and so is no longer one.
    for (const Carry& carry : carries(loop_)) {
      if (!schedule.late.contains(carry.next()->op)) continue;
      crossing -= registers_of(carry.argument());
      large_crossing -= registers_of(carry.argument());
    }
    if (registers_of(dots_[0]->result()) + large_crossing > spare_) {
      return Objection{"two iterations' tiles would not fit the registers",
                       "use smaller tiles or more warps"};
    }
    if (order_ops(schedule, graph_, spare_ - crossing)) return {};
    return Objection{"each iteration's first dot needs the last one of the iteration before"};
  }

  size_t dot_count() const { return dots_.size(); }

 private:
  Verdict objection_to_reordering() const {
    // A producer fills an inner loop's ring before it goes on, so no wait may pass that loop.
    if (holds_a_ring_loop(loop_)) return Objection{"an inner loop has loads of its own"};
    if (find_ops(body_, OpKind::acquire).empty()) return {};
    return Objection{"the warps that multiply also load",
                     "load strided boxes, which a producer warp can give to the copy engine"};
  }

  // Null if the slot is held for the whole loop.
  Op* release_of(const Op* channel) const {
    for (const Use& use : channel->result()->uses) {
      if (use.user->kind == OpKind::release && use.user->parent == &body_) return use.user;
    }
    return nullptr;
  }

  // Whether nothing but the matrix unit touches the dot's result until the loop ends.
  bool is_only_accumulated(const Op* dot) const {
    const auto only_adding_dot = [&](const Value* sum) {
      if (sum->uses.size() != 1) return false;
      const auto [user, index] = sum->uses[0];
      return user->kind == OpKind::mma_async && index == Op::kAccumulator &&
             user->attribute == dot->attribute;
    };
    const Value* sum = dot->next->result();
    if (sum->uses.size() != 1) return false;
    const std::optional<Carry> carry = carry_of(sum->uses[0]);
    return only_adding_dot(carry && carry->op == loop_ ? carry->argument() : sum);
  }

  Verdict objection_to_staying_in_flight(const Op* dot) const {
    if (!is_only_accumulated(dot)) return Objection{"the loop computes with a dot's result"};
    for (const Value* operand : {dot->left(), dot->right()}) {
      // The next iteration would overwrite it while the matrix unit reads it.
      if (!operand->type.is_shared() || allocation_of(operand)->is_inside(loop_)) {
        return Objection{"an operand is computed, and not only loaded",
                         "scale the dot's result instead, where that is the same"};
      }
      Op* channel = channel_of(operand);
      if (!channel || !release_of(channel)) continue;
      // Besides the two slots that dots hold, copies by all threads need one to be filling.
      const bool is_signalled = ir::is_signalled(channel->attr<ChannelAttr>().transport);
      if (channel_depth(channel) < (is_signalled ? 2 : 3)) {
        return Objection{"its loads have too few stages", "raise num_stages"};
      }
      // Only the last dot's slots are released late enough for any op of the iteration.
      const auto reads_later = [&](const Dependence& edge) {
        return edge.on->kind != OpKind::mma_wait && comes_before(dot, edge.on);
      };
      if (dot != dots_.back() && std::ranges::any_of(graph_.of(release_of(channel)), reads_later)) {
        return Objection{"other ops read an operand after its dot"};
      }
    }
    return {};
  }

  // What only prepares a dot's operands goes along, and then runs during the first dot.
  void make_late(const Op* dot, Schedule& schedule) const {
    schedule.late.insert(dot);
    for (const Value* view : {dot->left(), dot->right()}) {
      for (; view->type.is_shared() && view->op->parent == &body_; view = view->op->source()) {
        schedule.late.insert(view->op);
        if (!is_pure(view->op)) break;
      }
    }
    if (is_private(dot->accumulator()) && is_elementwise(dot->accumulator()->op->kind))
      make_late_with_factors(dot->accumulator()->op, schedule);
  }

  bool is_private(const Value* value) const {
    return value->op && value->op->parent == &body_ && value->uses.size() == 1;
  }

  void make_late_with_factors(const Op* op, Schedule& schedule) const {
    schedule.late.insert(op);
    for (const Value* factor : op->operands()) {
      if (is_private(factor) && factor->defined_by(OpKind::broadcast))
        schedule.late.insert(factor->op);
    }
  }

  // In `sum * factor + dot`, the two then still fuse, and only the factor waits for an iteration.
  void keep_scaling_with_addition(const Op* add, Schedule& schedule) const {
    for (const Value* term : add->operands()) {
      if (!is_private(term) || !term->defined_by(OpKind::mul)) continue;
      const auto is_carried = [&](const Value* factor) { return factor->argument_of == &body_; };
      if (std::ranges::any_of(term->op->operands(), is_carried))
        make_late_with_factors(term->op, schedule);
    }
  }

  Verdict objection_to_late_ops(const Schedule& schedule) const {
    if (schedule.late.contains(dots_[0])) return Objection{"its dots share a load"};
    bool waits = false;
    for (const Op* op : body_.ops()) {
      if (!schedule.late.contains(op)) continue;
      const bool is_dot = op->kind == OpKind::mma_async || op->kind == OpKind::mma_wait;
      if (!op->regions.empty() || !(is_dot || is_pure(op) || is_consumer_step(op))) {
        return Objection{"the last dot's operand or result passes through memory"};
      }
      if (op->kind != OpKind::wait) continue;
      waits = true;
      // Its slot stays full until the next iteration, whose loads the producer makes in order.
      if (channel_depth(op->channel()) == 1) {
        return Objection{"its loads have too few stages", "raise num_stages"};
      }
    }
    if (!waits) return Objection{"the last dot has no load of its own"};
    const auto is_buffer = [](const Value* value) { return value->type.is_shared(); };
    if (std::ranges::none_of(crossing_values(schedule), is_buffer)) return {};
    return Objection{"its dots share a load"};
  }

  // What late ops take from the rest of their iteration.
  std::vector<const Value*> crossing_values(const Schedule& schedule) const {
    std::vector<const Value*> values;
    for (const Op* op : body_.ops()) {
      if (!schedule.late.contains(op)) continue;
      for (const Value* operand : op->operands()) {
        const bool crosses =
            is_defined_inside(operand, loop_) && !schedule.late.contains(operand->op);
        if (crosses && std::ranges::count(values, operand) == 0) values.push_back(operand);
      }
    }
    return values;
  }

  Op* loop_;
  const Region& body_;
  std::vector<Op*> dots_;
  DependenceGraph graph_;
  int spare_;  // registers, beside the carries
};

}  // namespace

std::vector<Schedule> find_schedules(Op* loop, int available_registers,
                                     std::vector<Objection>& objections) {
  const Finder finder(loop, available_registers);
  std::vector<Schedule> schedules = {finder.without_late_ops()};
  const auto consider = [&](absl::FunctionRef<Verdict(Schedule&)> fill) {
    Schedule schedule{loop};
    if (const Verdict verdict = fill(schedule)) return objections.push_back(*verdict);
    schedules.push_back(std::move(schedule));
  };
  consider([&](Schedule& schedule) { return finder.with_late_wait(schedule); });
  for (size_t first_late = finder.dot_count() - 1; first_late > 0; --first_late) {
    consider([&](Schedule& schedule) { return finder.with_late_dots(first_late, schedule); });
  }
  return schedules;
}

}  // namespace kiln::passes
