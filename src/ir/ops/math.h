// What each function of the `math` op takes and computes.
#pragma once

#include "ir/core/attributes.h"

namespace kiln::ir {

struct MathInfo {
  const char* library_name;
  int operands;
  double (*evaluate)(double x, double y);
};

const MathInfo& info(MathFunction function);

}  // namespace kiln::ir
