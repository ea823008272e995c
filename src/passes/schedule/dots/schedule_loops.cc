// Overlaps a loop's asynchronous dots with each other and with its arithmetic.
//
//   for i < n:                     s = wait(start first(0)); p = f(s)
//     s = first(i)        =>       for 0 < i < n:
//     p = f(s)                       start first(i); start last(p, sum)
//     sum = last(p, sum)             p = f(wait first); sum = wait last
//                                  sum = wait(start last(p, sum))
//
// It knows no kernel. find_schedules.cc proposes what the dependence graph and the registers allow,
// the machine model ranks those, and expand_schedule.cc rewrites the loop for the best. Legal
// because every schedule keeps each edge of the graph.
#include <algorithm>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

namespace {

// A group must reach no barrier while it is its turn.
bool may_synchronize(const Op* loop) {
  bool synchronizes = false;
  walk(*loop->regions[0], [&](const Op* op) {
    synchronizes |= op->scratch() || op->kind == OpKind::barrier ||
                    std::ranges::any_of(op->info().effects.accesses, &Effect::writes);
  });
  return synchronizes;
}

Verdict objection_to_scheduling(const Op* loop) {
  if (loop->kind == OpKind::while_) {
    return Objection{"the number of iterations is not known when the loop starts",
                     "end it by a condition on its counters"};
  }
  if (dots_of(loop).size() != find_ops(*loop->regions[0], OpKind::mma_async).size()) {
    return Objection{"a dot is under a branch or in an inner loop"};
  }
  return {};
}

void schedule(Function& function, const Target& target, Op* loop) {
  constexpr const char* kDeclined = "dots do not overlap across iterations";
  if (function.remarks.declines(loop->location, kDeclined, objection_to_scheduling(loop))) return;
  const int warps = warp_count(function, loop->parent);
  std::vector<Objection> objections;
  std::vector<Schedule> schedules =
      find_schedules(loop, available_registers(function, target), objections);
  const auto cycles_of = [&](const Schedule& candidate) {
    return estimate_timing(candidate.steps, warps, target).computing;
  };
  std::ranges::stable_sort(schedules, {}, cycles_of);
  Schedule& chosen = schedules[std::min<size_t>(function.attr.schedule_rank, schedules.size() - 1)];
  chosen.alternates_groups =
      chosen.has_late_dot() && warps > target.partition_warps && !may_synchronize(loop);
  function.remarks.applied(loop->location, absl::StrFormat("scheduled in %.0f cycles: %s",
                                                           cycles_of(chosen), chosen.text()));
  // A loop of one stage has asked for no overlap.
  if (schedules.size() == 1 && stages_of(loop, function) > 1) {
    function.remarks.declined(loop->location, kDeclined, objections.back());
  }
  expand_schedule(function, chosen);
}

}  // namespace

std::vector<Op*> dots_of(const Op* loop) {
  std::vector<Op*> dots = loop->regions.back()->ops();
  std::erase_if(dots, [](const Op* op) { return op->kind != OpKind::mma_async; });
  return dots;
}

bool Schedule::has_late_dot() const {
  return std::ranges::any_of(late, [](const Op* op) { return op->kind == OpKind::mma_async; });
}

std::string Schedule::text() const {
  const std::vector<Op*> dots = dots_of(loop);
  std::vector<std::string> parts;
  for (const Step& step : steps) {
    const Op* op = step.op;
    const auto describe = [&](const char* verb, const Op* dot) {
      parts.push_back(absl::StrCat(verb, late.contains(op) ? " the previous" : "", " dot ",
                                   std::ranges::find(dots, dot) - dots.begin() + 1));
    };
    const bool computes = is_elementwise(op->kind) && op->result()->type.is_distributed() &&
                          op->result()->type.is_float();
    if (op->kind == OpKind::mma_async) describe("start", op);
    if (op->kind == OpKind::mma_wait) describe("wait for", op->source()->op);
    if (computes && (parts.empty() || parts.back() != "compute")) parts.emplace_back("compute");
  }
  if (alternates_groups) parts.emplace_back("with groups of warps in turn");
  return absl::StrJoin(parts, ", ");
}

absl::Status schedule_loops(Function& function, const Target& target) {
  std::vector<Op*> loops;
  for (const Op* dot : find_ops(function.body(), OpKind::mma_async)) {
    Op* loop = enclosing_loop(dot);
    if (loop && std::ranges::count(loops, loop) == 0) loops.push_back(loop);
  }
  for (Op* loop : loops) schedule(function, target, loop);
  return absl::OkStatus();
}

}  // namespace kiln::passes
