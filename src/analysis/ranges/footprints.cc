// Joins the ranges of a function's accesses, for each argument that they may go through.
#include "analysis/ranges/footprints.h"

#include "analysis/pointer_roots.h"
#include "analysis/ranges/guarded_ranges.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;
using Kind = RangeStep::Kind;

bool is_tensor_access(const Op& op) {
  return std::holds_alternative<TensorAttr>(op.attribute) ||
         std::holds_alternative<PaddingAttr>(op.attribute);
}

// It counts the whole tensor, which takes a launch few steps however the blocks are chosen.
RangeId addresses_in_tensor(const Op& op, const RangeAnalysis& ranges) {
  RangeFormula& formula = ranges.formula();
  const auto* edges = std::get_if<TensorAttr>(&op.attribute);
  if (edges && (edges->open | edges->wrapping) != 0) return formula.every_value_of(DType::int64);
  const TensorOperands tensor(op);
  RangeId elements = formula.constant(0);
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const RangeId indices = formula.count_to(ranges[tensor.extents[dim]]);
    const RangeId along = formula.apply(Kind::mul, indices, ranges[tensor.strides[dim]]);
    elements = formula.apply(Kind::add, elements, along);
  }
  const RangeId element_bytes = formula.constant(byte_width(tensor.base->type.dtype()));
  return formula.apply(Kind::add, ranges[tensor.base],
                       formula.apply(Kind::mul, elements, element_bytes));
}

RangeId bytes_touched(const Op& op, const RangeAnalysis& ranges) {
  // All the others start with (pointer, mask).
  const RangeId addresses = is_tensor_access(op)
                                ? addresses_in_tensor(op, ranges)
                                : GuardedRanges(ranges, op, op.mask())[op.pointer()];
  RangeFormula& formula = ranges.formula();
  const RangeId within = formula.constant({0, byte_width(op.pointer()->type.dtype()) - 1});
  return formula.apply(Kind::add, addresses, within);
}

}  // namespace

void add_footprints(const Function& function, RangeFormula& formula, Footprints& footprints) {
  const RangeAnalysis ranges(function, formula);
  const PointerRoots pointers(function);
  const PointerRoots ingredients(function, PointerRoots::Kind::ingredients);
  const Values& parameters = function.parameters();
  walk(function.body(), [&](const Op* op) {
    for (const Effect& effect : op->info().effects.accesses) {
      if (effect.space != Space::global) continue;
      const Value* pointer = op->operand(effect.operand);
      const bool is_unknown = pointers.roots(pointer) == kAnyRoot;
      const Roots roots = (is_unknown ? ingredients : pointers).roots(pointer);
      const RangeId bytes =
          is_unknown ? formula.every_value_of(DType::int64) : bytes_touched(*op, ranges);
      for (int position = 0; position < std::ssize(parameters); ++position) {
        if ((roots & pointers.roots(parameters[position])) == 0) continue;
        Footprint& footprint = footprints.try_emplace(position, Footprint{bytes}).first->second;
        footprint.bytes = formula.either(footprint.bytes, bytes);
        footprint.is_written |= effect.writes;
      }
    }
  });
}

}  // namespace kiln::analysis
