// A loop's schedule: the order of its ops in the steady state, and which of them are late.
//
// A late op belongs to the iteration before. That is all that a software pipeline of two stages
// can say, and it covers both a matmul that waits for each dot after starting the next, and
// FlashAttention-3, whose second dot runs during the next iteration's softmax. How far the loads
// run ahead is a matter of their channels' depths.
#pragma once

#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "analysis/timing.h"
#include "ir/core/ir.h"

namespace kiln::passes {

struct Schedule {
  ir::Op* loop;
  std::vector<analysis::Step> steps;  // all of the body but its yield
  absl::flat_hash_set<const ir::Op*> late;
  // Groups of warps start their dots in turn, so that one's arithmetic meets another's dots.
  bool alternates_groups = false;

  // If not, the late ops only wait and release.
  bool has_late_dot() const;
  // Such as "start dot 1, wait for the previous dot 1".
  std::string text() const;
};

// The schedules that the dependences and the registers allow, the plainest first. The objections to
// others go to `objections`. The loop's own ops include asynchronous dots, each before its wait.
std::vector<Schedule> find_schedules(ir::Op* loop, int available_registers,
                                     std::vector<ir::Objection>& objections);

// Rewrites the loop, with a prologue and an epilogue if it has late ops.
void expand_schedule(ir::Function& function, const Schedule& schedule);

// The body's own asynchronous dots, in order.
std::vector<ir::Op*> dots_of(const ir::Op* loop);

}  // namespace kiln::passes
