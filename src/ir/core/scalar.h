// The meaning of each elementwise op on one element. The interpreter and constant folding share it.
//
// Integers wrap, and divide towards zero. Float arithmetic rounds once to the result's dtype. A
// cast to int1 is `!= 0`. Division by zero gives zero, a shift by the width or more shifts every
// bit out, and a cast of a float to an integer saturates, with zero for NaN.
#pragma once

#include <cstdint>
#include <span>

#include "ir/core/ir.h"

namespace kiln::ir {

// Operands and result are bits, zero-extended. A pointer is its address.
uint64_t evaluate_scalar(const Op& op, std::span<const uint64_t> operands);

uint64_t cast_scalar(DType from, DType to, uint64_t bits);

// The predicate that holds with the operands swapped.
Predicate mirrored(Predicate predicate);

}  // namespace kiln::ir
