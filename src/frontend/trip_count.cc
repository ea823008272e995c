// Distances are taken unsigned, which holds the one between any two numbers of a type.
#include "frontend/trip_count.h"

#include <kiln/lang/arithmetic.h>

#include "frontend/literals.h"
#include "frontend/operands.h"
#include "ir/queries.h"

namespace kiln::frontend {
namespace {

using lang::where;
using enum DType;

struct Iterations {
  Tile exact;
  Tile saturated;
  bool may_saturate;
};

// int32, int64 or uint64: the first that holds every value of the bound's dtype.
DType holding_dtype(Trace& trace, const Operand& bound) {
  const ir::Type type = value_of(trace, bound)->type;
  if (!type.is_scalar() || !type.is_integer()) {
    trace.fail("a bound is ", type.text(), ", not one integer");
  }
  if (type.dtype() == uint64) return uint64;
  return type.dtype() == uint32 || type.dtype() == int64 ? int64 : int32;
}

bool may_be_negative(Trace& trace, const Tile& tile) {
  const ir::Value* value = value_of(trace, tile);
  while (const ir::Op* cast = value->defined_by(ir::OpKind::cast)) {
    if (value->type.element().bytes() <= cast->source()->type.element().bytes()) break;
    value = cast->source();
  }
  return ir::is_signed(value->type.dtype()) && !value->defined_by(ir::OpKind::program_id) &&
         !value->defined_by(ir::OpKind::num_programs) &&
         ir::constant_integer(value).value_or(-1) < 0;
}

// `from` and `to` have one width, but one may be unsigned. `step` is positive, or the lowest
// number.
Iterations count_upwards(Trace& trace, const Tile& from, const Tile& to, const Tile& step) {
  const int bits = ir::bit_width(from.dtype());
  const DType signed_dtype = ir::integer_dtype(bits, true);
  const DType unsigned_dtype = ir::integer_dtype(bits, false);
  const uint64_t most_iterations = (uint64_t{1} << (bits - 1)) - 1;
  Tile has_iterations = from < to;
  Tile gap = (to - from - 1).to(unsigned_dtype);
  if (from.dtype() == uint64 && to.dtype() == int64) has_iterations &= to > 0;
  if (from.dtype() == int64 && to.dtype() == uint64) {
    has_iterations |= from < 0;
    // No loop lives to cross 2^64 numbers one by one.
    gap = where((from < 0) & (to > 0) & (gap < to), UINT64_MAX - 1, gap);
  }
  const Tile later_iterations = gap / step.to(unsigned_dtype);

  const bool has_short_steps = ir::constant_integer(value_of(trace, step)).value_or(1) < 3;
  const bool may_be_long = may_be_negative(trace, from) || !ir::is_signed(to.dtype());
  const bool may_saturate = has_short_steps && may_be_long;
  const Tile counted =
      may_saturate ? lang::minimum(later_iterations, most_iterations - 1) : later_iterations;
  return {where(has_iterations, later_iterations + 1, 0),
          where(has_iterations, counted.to(signed_dtype) + 1, 0), may_saturate};
}

Iterations choose(const Tile& condition, const Iterations& if_true, const Iterations& if_false) {
  return {where(condition, if_true.exact, if_false.exact),
          where(condition, if_true.saturated, if_false.saturated),
          if_true.may_saturate || if_false.may_saturate};
}

Iterations count_either_way(Trace& trace, const Tile& start, const Tile& end, const Tile& step) {
  const std::optional<int64_t> known = ir::constant_integer(value_of(trace, step));
  if (known == 0) trace.fail("the step is zero");
  if (known && may_be_negative(trace, step)) {
    return count_upwards(trace, end, start, lang::cast(0 - uint64_t(*known), uint64));
  }
  if (known) return count_upwards(trace, start, end, step);

  const Tile upwards = step > 0;
  const Tile size = lang::abs(step) + (step == 0);
  Iterations iterations;
  if (!may_be_negative(trace, step)) {
    iterations = count_upwards(trace, start, end, size);
  } else if (start.dtype() == end.dtype()) {
    iterations = count_upwards(trace, where(upwards, start, end), where(upwards, end, start), size);
  } else {
    iterations = choose(upwards, count_upwards(trace, start, end, size),
                        count_upwards(trace, end, start, size));
  }
  return {where(step == 0, 0, iterations.exact), where(step == 0, 0, iterations.saturated),
          iterations.may_saturate};
}

}  // namespace

TripCount count_trips(Trace& trace, const Operand& start, const Operand& end, const Operand& step) {
  const DType start_dtype = holding_dtype(trace, start);
  const DType end_dtype = holding_dtype(trace, end);
  const DType step_dtype = holding_dtype(trace, step);
  const bool is_narrow = start_dtype == int32 && end_dtype == int32 && step_dtype == int32;
  const DType signed_dtype = is_narrow ? int32 : int64;
  const auto held = [&](const Operand& bound, DType dtype) {
    return lang::cast(bound, dtype == uint64 ? uint64 : signed_dtype);
  };
  const Tile first = held(start, start_dtype);
  const Tile stride = held(step, step_dtype);
  const Iterations iterations = count_either_way(trace, first, held(end, end_dtype), stride);

  // Short steps from a signed start never get as far as 2^63.
  const bool may_pass_int64 =
      start_dtype == uint64 ||
      (end_dtype == uint64 && step_dtype != int32 && !may_be_negative(trace, first));
  const DType index_dtype = may_pass_int64 ? uint64 : signed_dtype;
  return {first.to(index_dtype), stride.to(index_dtype), iterations.exact, iterations.saturated,
          is_narrow && iterations.may_saturate};
}

bool is_never_empty(const Operand& start, const Operand& end, const Operand& step) {
  if (!is_literal(start) || !is_literal(end) || !is_literal(step)) return false;
  return (exact_value(end) - exact_value(start)) * exact_value(step) > 0;
}

}  // namespace kiln::frontend
