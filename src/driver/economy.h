// What a kernel that spills can give up for registers.
//
// The passes decide by an estimate, and only the back end knows. So a kernel that it finds to spill
// is compiled again with each of these in turn. None depends on a timing.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "passes/pipeline.h"

namespace kiln::driver {

struct Economy {
  int warps = 0;  // if they are to be more than the passes chose
  bool hoists = true;
  bool pipelines = true;  // which takes registers, or shared memory that operands could stay in
  bool orders_by_demand = false;
  int tolerable_spill = 32;  // so many bytes cost less than it does

  // The kernel that makes these savings, given `options` too.
  std::unique_ptr<ir::Function> apply(const ir::Function& source,
                                      passes::RunOptions& options) const;
  // Such as "num_warps is 8, and nothing is computed or loaded early".
  std::string text() const;
};

// Whether it is worth asking the assembler what a kernel spills. Asynchronous dots in registers
// need all of their overlap, and were measured to gain more by a second block than spills cost.
bool may_gain_by_economy(const ir::Function& lowered, const ir::Target& target);

// For a kernel that the passes took from `source` to `lowered`. The least harmful is first.
std::vector<Economy> economies_for(const ir::Function& source, const ir::Function& lowered,
                                   const ir::Target& target);

}  // namespace kiln::driver
