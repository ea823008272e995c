// How many iterations a tl::range makes, worked out so that no bounds overflow the arithmetic.
#pragma once

#include "frontend/trace.h"

namespace kiln::frontend {

struct TripCount {
  Tile start;  // these two have the index's dtype
  Tile step;
  Tile exact;      // unsigned, for a loop that is left early
  Tile saturated;  // signed, as the IR's `for` takes it
  bool may_saturate;
};

TripCount count_trips(Trace& trace, const Operand& start, const Operand& end, const Operand& step);

// Whether the bounds are C++ numbers that make at least one iteration.
bool is_never_empty(const Operand& start, const Operand& end, const Operand& step);

}  // namespace kiln::frontend
