// Lowers a reduction: within each thread, then across lanes by shuffles, then across warps through
// scratch. Every thread that shares a result ends up with it.
#include <algorithm>
#include <ranges>

#include "targets/common/combiner.h"

namespace kiln::targets {
namespace {

using ir::Layout;
using llvm::Value;

class Reduction {
 public:
  Reduction(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        combine_(emitter, op),
        axis_(op.attr<ir::AxisAttr>().axis),
        layout_(*op.source()->type.layout()),
        tuples_(combine_.inputs()) {}

  void run(const Layout& result) {
    const Layout source = layout_;
    reduce_within_warps();
    if (const std::optional<ir::Exchange> exchange = ir::plan_reduction(source, axis_)) {
      tuples_ = combine_.exchange(tuples_, *exchange);
      layout_ = exchange->to;
      reduce_within_warps();
    }
    Tuples results;
    for (int slot = 0; slot < result.slots(); ++slot) {
      ir::Dims coordinates = result.cover().coordinates(result.registers.apply(slot));
      coordinates.insert(coordinates.begin() + axis_, 0);
      results.push_back(tuples_[layout_.slot_of(layout_.cover().position(coordinates))]);
    }
    combine_.bind_results(results);
  }

 private:
  void reduce_within_warps() {
    const uint32_t axis_bits = layout_.cover().mask(axis_);
    // From the top, where the padding is, so that the later steps need no masks. But a run that is
    // too long for the registers must be combined as it arrives.
    ir::LinearMap in_registers = ir::deposit_map(axis_bits & layout_.registers.output_mask());
    if (in_registers.inputs() <= emitter_.chip.registers_per_thread)
      std::ranges::reverse(in_registers.bases);
    for (uint32_t bit : in_registers.bases) halve(bit);
    const ir::LinearMap in_lanes = ir::deposit_map(axis_bits & layout_.lanes.output_mask());
    for (uint32_t bit : std::views::reverse(in_lanes.bases)) halve(bit);
  }

  // Combines each pair of partial results whose positions differ in `bit`.
  void halve(uint32_t bit) {
    const Layout halved = ir::combined_over(layout_, bit);
    const int lane_mask = static_cast<int>(layout_.lanes.inputs_touching(bit));
    Tuples results(halved.slots());
    for (int slot = 0; slot < halved.slots(); ++slot) {
      const uint32_t position = halved.registers.apply(slot);
      Tuple lower = tuples_[layout_.slot_of(position)];
      if (lower.empty()) continue;
      Tuple upper = lane_mask != 0 ? combine_.shuffle_xor(lower, lane_mask)
                                   : tuples_[layout_.slot_of(position | bit)];
      Value* upper_counts = is_present_along(emitter_, halved, axis_, position | bit);
      // The combiner commutes, so the two lanes need to know which is which only next to padding.
      if (lane_mask != 0 && !Emitter::is_true(upper_counts)) {
        Value* is_lower = emitter_.CreateIsNull(emitter_.CreateAnd(emitter_.lane(), lane_mask));
        const Tuple own = lower;
        lower = combine_.select(is_lower, own, upper);
        upper = combine_.select(is_lower, upper, own);
      }
      results[slot] = combine_.combine_present(lower, emitter_.getTrue(), upper, upper_counts);
    }
    layout_ = halved;
    tuples_ = std::move(results);
  }

  Emitter& emitter_;
  Combiner combine_;
  int axis_;
  Layout layout_;
  Tuples tuples_;
};

}  // namespace

void lower_reduce(Emitter& emitter, const ir::Op& op) {
  Reduction(emitter, op).run(emitter.layout(op.result()));
}

}  // namespace kiln::targets
