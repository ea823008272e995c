// The arithmetic of exact functions. `+` might fuse with a product of the caller's, and so see an
// operand that was never rounded; `*` might do the like to the result.
#pragma once

#include "frontend/operands.h"

namespace kiln::frontend {

inline Tile add_rn(const Tile& x, const Tile& y) {
  return math("add_rn", ir::MathFunction::add_rn, x, y);
}

inline Tile mul_rn(const Tile& x, const Tile& y) {
  return math("mul_rn", ir::MathFunction::mul_rn, x, y);
}

}  // namespace kiln::frontend
