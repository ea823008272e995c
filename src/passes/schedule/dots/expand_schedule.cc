// Late ops have nothing to do in the first iteration, and still have to run after the last.
//
// If they only wait and release, a branch skips them. Otherwise the first iteration's other ops are
// peeled, and what they hand to the late ones becomes carries.
#include <algorithm>
#include <ranges>

#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

void put_in_order(const Schedule& schedule) {
  for (const auto& [op, in_flight] : schedule.steps) {
    op->move_before(schedule.loop->regions[0]->last);
    if (op->kind == OpKind::mma_wait) op->attr<WaitAttr>().in_flight = in_flight;
  }
}

// Dots that add to each other's results need no wait between them. Each wait then stands for the
// dot before the one that it follows.
void chain_dots(const Schedule& schedule) {
  const std::vector<Op*> dots = dots_of(schedule.loop);
  for (Op* dot : dots) {
    Op* wait = dot->next;
    const bool is_carried = wait->result()->uses[0].user->kind == OpKind::yield;
    if (is_carried && (dot == dots.front() || !schedule.late.contains(wait))) continue;
    wait->result()->replace_uses_with(dot->result());
    if (schedule.late.contains(wait)) wait->set_operand(Op::kSource, dots[0]->result());
  }
}

void finish_after_loop(Function& function, Op* guard, const Carry& sum) {
  Builder after = Builder::after(function, sum.op);
  after.location = sum.next()->op->location;
  Value* finished = after.value(OpKind::mma_wait, {sum.result()});
  sum.result()->replace_uses_with(finished);
  finished->op->set_operand(Op::kSource, sum.result());

  // A wait hides the zeros from LLVM, which would otherwise move the epilogue into the branch. The
  // first dot could overwrite them, but ptxas 12.8 then runs the dots one at a time.
  if (constant_bits(sum.initial()) != 0) return;
  Op* skipped = guard->regions[1]->last;
  skipped->set_operand(sum.index,
                       Builder::before(function, skipped).value(OpKind::mma_wait, {sum.initial()}));
}

// The other team's first dot can then queue behind this one's last.
void hand_over_early(Function& function, Op* guard, Op* loop) {
  Op* hand_over = guard->next;
  if (hand_over->kind != OpKind::hand_over) return;
  hand_over->move_before(loop->next);
  Builder::before(function, guard->regions[1]->first).effect(OpKind::hand_over, {});
}

void expand_by_predicate(Function& function, const Schedule& schedule) {
  Op* loop = schedule.loop;
  std::vector<Carry> sums;
  for (const Carry& carry : carries(loop)) {
    if (carry.next()->defined_by(OpKind::mma_wait) && is_defined_inside(carry.next(), loop)) {
      sums.push_back(carry);
    }
  }
  chain_dots(schedule);
  put_in_order(schedule);
  Op* guard = guard_loop(function, loop);
  for (const Carry& sum : sums) finish_after_loop(function, guard, sum);
  hand_over_early(function, guard, loop);

  Builder before = Builder::before(function, dots_of(loop)[0]);
  Value* iteration = loop->regions[0]->arguments[0];
  Value* is_later = before.compare(Predicate::gt, iteration, before.integer(iteration->type, 0));
  for (const Step& step : schedule.steps) {
    Op* release = step.op;
    if (release->kind != OpKind::release || !schedule.late.contains(release)) continue;
    Op* branch = Builder::before(function, release).if_then(is_later, [](Builder&) {});
    release->move_before(branch->regions[0]->last);
    ValueMap unchanged;
    Builder::before(function, guard->regions[0]->last).clone(release, unchanged);
  }
}

class Peeler {
 public:
  Peeler(Function& function, const Schedule& schedule)
      : function_(function), schedule_(schedule), loop_(schedule.loop), body_(*loop_->regions[0]) {
    for (Op* op : body_.ops()) {
      if (schedule.late.contains(op)) late_ops_.push_back(op);
    }
    for (const Carry& carry : carries(loop_)) {
      if (schedule.late.contains(carry.next()->op)) late_carries_.push_back(carry);
    }
  }

  void run() {
    guard_loop(function_, loop_);
    make_prologue();
    carry_to_late_ops();
    make_epilogue();
    put_in_order(schedule_);
    Builder before = Builder::before(function_, loop_);
    renumber_iterations(function_, loop_, before.integer(loop_->trip_count()->type, 1));
  }

 private:
  void make_prologue() {
    Builder before = Builder::before(function_, loop_);
    Value* count = loop_->trip_count();
    in_prologue_.set(body_.arguments[0], before.integer(count->type, 0));
    for (const Carry& carry : carries(loop_)) in_prologue_.set(carry.argument(), carry.initial());
    for (Op* op = body_.first; op != body_.last; op = op->next) {
      if (!schedule_.late.contains(op)) before.clone(op, in_prologue_);
    }
    for (const Carry& carry : carries(loop_)) {
      if (schedule_.late.contains(carry.next()->op)) continue;
      carry.set_initial(in_prologue_(carry.next()));
    }
    loop_->set_operand(Op::kTripCount,
                       before.value(OpKind::sub, {count, before.integer(count->type, 1)}));
  }

  void carry_to_late_ops() {
    ValueMap carried;
    for (Op* op : late_ops_) {
      for (int index = 0; index < std::ssize(op->operands()); ++index) {
        Value* value = op->operand(index);
        if (!is_defined_inside(value, loop_) || schedule_.late.contains(value->op)) continue;
        if (carried(value) == value) {
          const Carry carry = add_carry(function_, loop_, in_prologue_(value));
          carry.set_next(value);
          carried.set(value, carry.argument());
          in_epilogue_.set(carry.argument(), carry.result());
        }
        op->set_operand(index, carried(value));
      }
    }
  }

  // What a late op used to carry to the next iteration, it now computes there.
  void make_epilogue() {
    Builder after = Builder::after(function_, loop_);
    for (const Op* op : late_ops_) after.clone(op, in_epilogue_);
    for (const Carry& carry : std::views::reverse(late_carries_)) {
      carry.result()->replace_uses_with(in_epilogue_(carry.next()));
      carry.argument()->replace_uses_with(carry.next());
      carry.erase();
    }
  }

  Function& function_;
  const Schedule& schedule_;
  Op* loop_;
  const Region& body_;
  std::vector<Op*> late_ops_;  // as written
  std::vector<Carry> late_carries_;
  ValueMap in_prologue_;
  ValueMap in_epilogue_;
};

// A turn lasts from the first dot to the first wait for one.
void alternate_groups(Function& function, const Region& body) {
  const auto step_before = [&](Op* op, TurnStep step) {
    Builder::before(function, op).effect(OpKind::turn, {}, TurnAttr{step});
  };
  step_before(find_ops(body, OpKind::mma_async).front(), TurnStep::take);
  step_before(find_ops(body, OpKind::mma_wait).front(), TurnStep::pass);
  step_before(body.last, TurnStep::end);
}

}  // namespace

void expand_schedule(Function& function, const Schedule& schedule) {
  if (schedule.has_late_dot()) {
    Peeler(function, schedule).run();
  } else if (!schedule.late.empty()) {
    expand_by_predicate(function, schedule);
  } else {
    put_in_order(schedule);
  }
  if (schedule.alternates_groups) alternate_groups(function, *schedule.loop->regions[0]);
}

}  // namespace kiln::passes
