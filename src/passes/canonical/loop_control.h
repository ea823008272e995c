// The part of a loop that decides which iterations run, copied so that it can run first.
#pragma once

#include "analysis/memory_order.h"
#include "ir/core/builder.h"
#include "passes/slice.h"

namespace kiln::passes {

// A branch of which one arm ends the loop.
struct Exit {
  ir::Op* branch;
  int staying_arm;

  ir::Region* rest() const { return branch->regions[staying_arm]; }
};

// The dots in `region`, if it holds no loop.
std::vector<ir::Op*> dots_of_innermost(const ir::Region& region);

// Why the ops of `loop` that `value` depends on cannot run before all the others.
ir::Verdict objection_to_running_first(ir::Op* loop, ir::Value* value,
                                       const analysis::MemoryOrder& order);

// Puts a copy of the loop before it, with nothing but what `counter` needs, and gives its result.
ir::Value* count_first(ir::Function& function, const ir::Carry& counter);

// Copies a region's ops, with these as its arguments, and gives what the copy yields.
ir::Values inline_region(ir::Builder& builder, const ir::Region& region,
                         const ir::Values& arguments, ir::ValueMap& map);

// Makes `branch` take one arm. Other ops beside it that test the same value learn of that too.
void decide_branch(ir::Function& function, ir::Op* branch, int arm);

}  // namespace kiln::passes
