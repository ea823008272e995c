// The ops that only compute their results from their operands. Each reads and writes the frame.
#pragma once

#include "ir/ir.h"
#include "sim/interpreter/frame.h"

namespace kiln::sim::interpreter {

// A constant, or an op for which ir::is_elementwise holds.
void run_elementwise(const ir::Op& op, Frame& frame);
// arange, splat, broadcast, reshape, permute or window.
void run_rearrangement(const ir::Op& op, Frame& frame);
void run_dot(const ir::Op& op, Frame& frame);
void run_reduce(const ir::Op& op, Frame& frame);
void run_scan(const ir::Op& op, Frame& frame);

}  // namespace kiln::sim::interpreter
