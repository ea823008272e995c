// Compares a run of indices with one bound, as a mask does, with one instruction for each.
//
//   first + k < bound, for many constants k      =>      k < how many from `first` on lie below it
//
// A thread then neither computes nor keeps each index, which for int64 is most of a narrow access.
// Legal because the run is aligned to its length, and so does not wrap.
#include <algorithm>
#include <bit>
#include <map>

#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using ir::Predicate;
using llvm::Value;

// The bits of a position, among a thread's own, along which one side counts and the other stays.
// Those within which the outcome is known to be the same are left out.
struct Run {
  int side = 0;
  uint32_t bits = 0;
  uint32_t settled_bits = 0;
};

Run find_run(const Emitter& emitter, const ir::Op& op, int side) {
  const analysis::IndexFacts* indices = emitter.indices.find(op.operand(side));
  const analysis::IndexFacts* bounds = emitter.indices.find(op.operand(1 - side));
  const analysis::IndexFacts* outcomes = emitter.indices.find(op.result());
  Run run{side};
  if (!indices || !bounds || !outcomes) return run;
  const ir::Layout& layout = *op.result()->type.layout();
  const auto own_bits = [&](int dim, int64_t length) {
    return layout.cover().position(dim, static_cast<int>(length) - 1) &
           layout.registers.output_mask();
  };
  for (int dim = 0; dim < std::ssize(layout.shape); ++dim) {
    const analysis::AxisFacts& axis = indices->axes[dim];
    const int64_t length =
        std::min<int64_t>({axis.contiguity, axis.divisor, bounds->axes[dim].constancy});
    const uint32_t settled = own_bits(dim, outcomes->axes[dim].constancy);
    run.settled_bits |= settled;
    // Two dimensions' distances could together leave the run.
    const uint32_t bits = own_bits(dim, length) & ~settled;
    if (std::popcount(bits) > std::popcount(run.bits)) run.bits = bits;
  }
  return run;
}

// Of the indices from `first` on, up to a number that no tile reaches.
Value* count_below(Emitter& emitter, Value* first, Value* bound, bool counts_equal) {
  constexpr int kPlenty = 1 << 30;
  Value* distance =
      emitter.CreateBinaryIntrinsic(llvm::Intrinsic::umin, emitter.CreateSub(bound, first),
                                    llvm::ConstantInt::get(first->getType(), kPlenty));
  Value* count = emitter.CreateAdd(emitter.CreateTrunc(distance, emitter.getInt32Ty()),
                                   emitter.getInt32(counts_equal ? 1 : 0));
  return emitter.CreateSelect(emitter.CreateICmpSLT(bound, first), emitter.getInt32(0), count);
}

}  // namespace

bool try_to_compare_runs(Emitter& emitter, const ir::Op& op) {
  const ir::Type type = op.left()->type;
  const Predicate predicate = op.attr<ir::CompareAttr>().predicate;
  if (!type.layout() || !type.is_integer() || !ir::is_signed(type.dtype()) ||
      ir::bit_width(type.dtype()) < 32 || predicate == Predicate::eq ||
      predicate == Predicate::ne) {
    return false;
  }
  const auto length_of = [](const Run& run) { return 1 << std::popcount(run.bits); };
  const Run run =
      std::ranges::max(find_run(emitter, op, 0), find_run(emitter, op, 1), {}, length_of);
  // Counting takes a few instructions too.
  const int shortest = ir::bit_width(type.dtype()) == 32 ? 8 : 4;
  if (length_of(run) < shortest) return false;

  const bool left_is_less = predicate == Predicate::lt || predicate == Predicate::le;
  const bool holds_if_equal = predicate == Predicate::le || predicate == Predicate::ge;
  const bool holds_below = left_is_less == (run.side == 0);
  const ir::Layout& layout = *type.layout();
  std::map<std::pair<Value*, Value*>, Value*> counts;
  std::map<std::pair<Value*, int>, Value*> outcomes;
  const auto outcome_in = [&](int slot) {
    const uint32_t position = layout.registers.apply(slot) & ~run.settled_bits;
    const int first_slot = layout.slot_of(position & ~run.bits);
    Value* first = emitter.slots(op.operand(run.side))[first_slot];
    Value* bound = emitter.slots(op.operand(1 - run.side))[first_slot];
    Value*& count = counts[{first, bound}];
    if (!count) count = count_below(emitter, first, bound, holds_if_equal == holds_below);
    const int distance = std::ranges::max(layout.cover().coordinates(position & run.bits));
    Value*& outcome = outcomes[{count, distance}];
    if (!outcome) {
      outcome = holds_below ? emitter.CreateICmpULT(emitter.getInt32(distance), count)
                            : emitter.CreateICmpUGE(emitter.getInt32(distance), count);
    }
    return outcome;
  };
  emitter.bind(op.result(), Emitter::make_slots(layout, outcome_in));
  return true;
}

}  // namespace kiln::targets
