// Turns Operands into IR values, by Triton's rules of promotion and broadcasting.
#pragma once

#include <initializer_list>
#include <optional>

#include "frontend/trace.h"

namespace kiln::frontend {

inline SourceLine line_of(const Operand& operand) { return detail::TraceAccess::line(operand); }
bool is_given(const Operand& operand);
bool is_pointer(const Operand& operand);

// A number gets its own dtype.
ir::Value* value_of(Trace& trace, const Operand& operand);
// Converts a tile. An integer literal must fit an integer `dtype`.
ir::Value* value_as(Trace& trace, const Operand& operand, DType dtype);
// `!= 0`
ir::Value* truth_of(Trace& trace, const Operand& operand);

enum class Division : bool { no, yes };
// The dtype in which two numbers are combined.
DType promote(Trace& trace, const Operand& left, const Operand& right,
              Division division = Division::no);

// Broadcasts all to one shape, in place.
void broadcast_together(Trace& trace, ir::Values& values);
ir::Value* broadcast_to(Trace& trace, ir::Value* value, const ir::Dims& shape);

// Gives a valid shape, failing if `shape` is not one.
ir::Dims checked_shape(Trace& trace, const lang::Shape& shape);
// Counts a negative axis from the end, and fails if it is out of range.
std::optional<int> checked_axis(Trace& trace, int axis, int rank);

}  // namespace kiln::frontend
