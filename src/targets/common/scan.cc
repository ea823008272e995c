// Lowers a scan, for any order of register, lane and warp bits along its axis.
//
// Each step joins neighbouring groups of elements into larger ones. On the way up it finds each
// group's total and its *prefix*, the total of the groups that come before it in the larger one. On
// the way down, a group's prefix is put in front of those of its parts, and last of its elements.
#include <utility>

#include "targets/common/combiner.h"

namespace kiln::targets {
namespace {

using ir::Layout;
using llvm::Value;

// A total that may stand for no elements.
struct Partial {
  Tuple tuple;
  Value* counts = nullptr;
};

// One for each slot of a partial layout.
struct Prefixes {
  Layout layout;
  std::vector<Partial> values;
};

class Scan {
 public:
  Scan(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        combine_(emitter, op),
        attr_(op.attr<ir::ScanAttr>()),
        layout_(*op.result()->type.layout()),
        totals_(combine_.inputs()) {}

  void run() {
    const Layout whole = layout_;
    Tuples results = totals_;
    std::vector<Prefixes> levels;
    bool scratch_is_busy = false;
    for (const ir::ScanStep& step : ir::plan_scan(whole, attr_.axis)) {
      Prefixes& prefixes =
          levels.emplace_back(Prefixes{layout_, std::vector<Partial>(layout_.slots())});
      if (step.holder == ir::ScanStep::Holder::lanes) {
        for (uint32_t bit : ir::deposit_map(step.bits).bases) join_lanes(bit, prefixes);
        continue;
      }
      if (step.exchange) {
        if (std::exchange(scratch_is_busy, true)) emitter_.vendor->barrier();
        totals_ = combine_.exchange(totals_, *step.exchange);
        layout_ = step.exchange->to;
      }
      join_registers(step.bits, prefixes);
    }

    for (int level = std::ssize(levels) - 2; level >= 0; --level) {
      const Prefixes& outer = levels[level + 1];
      Prefixes& inner = levels[level];
      for (int slot = 0; slot < inner.layout.slots(); ++slot) {
        const Partial& before =
            outer.values[outer.layout.slot_of(inner.layout.registers.apply(slot))];
        inner.values[slot] = join(before, inner.values[slot]);
      }
    }
    for (int slot = 0; slot < whole.slots() && !levels.empty(); ++slot) {
      if (results[slot].empty()) continue;
      results[slot] = join(levels[0].values[slot], {results[slot], emitter_.getTrue()}).tuple;
    }
    combine_.bind_results(results);
  }

 private:
  Partial join(const Partial& earlier, const Partial& later) {
    if (earlier.tuple.empty()) return later;
    if (later.tuple.empty()) return earlier;
    const bool counts = Emitter::is_true(earlier.counts) || Emitter::is_true(later.counts);
    return {combine_.combine_present(earlier.tuple, earlier.counts, later.tuple, later.counts),
            counts ? emitter_.getTrue() : emitter_.CreateOr(earlier.counts, later.counts)};
  }

  // Going forwards, padding comes after every element and so can do no harm.
  Value* counts(const Layout& layout, uint32_t position) {
    return attr_.reverse ? is_present_along(emitter_, layout, attr_.axis, position)
                         : emitter_.getTrue();
  }

  void join_lanes(uint32_t bit, Prefixes& prefixes) {
    const int lane_mask = static_cast<int>(layout_.lanes.inputs_touching(bit));
    Value* is_upper = emitter_.CreateIsNotNull(emitter_.CreateAnd(emitter_.lane(), lane_mask));
    Value* is_later = attr_.reverse ? emitter_.CreateNot(is_upper) : is_upper;
    const Layout joined = ir::combined_over(layout_, bit);
    Tuples totals(joined.slots());
    for (int slot = 0; slot < joined.slots(); ++slot) {
      const uint32_t position = joined.registers.apply(slot);
      const Tuple& own = totals_[layout_.slot_of(position)];
      if (own.empty()) continue;
      const Tuple other = combine_.shuffle_xor(own, lane_mask);
      Value* earlier_counts = counts(joined, position | bit);
      Partial& prefix = prefixes.values[prefixes.layout.slot_of(position)];
      prefix = join({other, emitter_.both(is_later, earlier_counts)}, prefix);
      totals[slot] = join({combine_.select(is_later, other, own), earlier_counts},
                          {combine_.select(is_later, own, other), emitter_.getTrue()})
                         .tuple;
    }
    layout_ = joined;
    totals_ = std::move(totals);
  }

  // `bits` are registers now. In `prefixes` they still are, or they are warps that pick their own.
  void join_registers(uint32_t bits, Prefixes& prefixes) {
    const Layout joined = ir::combined_over(layout_, bits);
    const ir::LinearMap parts = ir::deposit_map(bits);
    const ir::LinearMap warp_part =
        prefixes.layout.threads().then([&](uint32_t basis) { return basis & bits; });
    Value* own_part =
        warp_part.output_mask() != 0 ? emitter_.apply(warp_part, emitter_.thread()) : nullptr;
    Tuples totals(joined.slots());
    for (int slot = 0; slot < joined.slots(); ++slot) {
      Partial running;
      for (int index = 0; index < parts.inputs(); ++index) {
        const uint32_t part = parts.apply(attr_.reverse ? parts.inputs() - 1 - index : index);
        const uint32_t position = joined.registers.apply(slot) | part;
        Partial& prefix = prefixes.values[prefixes.layout.slot_of(position)];
        prefix = own_part ? pick(emitter_.CreateICmpEQ(own_part, emitter_.getInt32(part)), running,
                                 prefix)
                          : running;
        running = join(running, {totals_[layout_.slot_of(position)], counts(layout_, position)});
      }
      totals[slot] = running.tuple;
    }
    layout_ = joined;
    totals_ = std::move(totals);
  }

  Partial pick(Value* condition, const Partial& if_true, const Partial& if_false) {
    if (if_true.tuple.empty()) return if_false;
    if (if_false.tuple.empty()) return {if_true.tuple, emitter_.both(condition, if_true.counts)};
    return {combine_.select(condition, if_true.tuple, if_false.tuple),
            emitter_.CreateSelect(condition, if_true.counts, if_false.counts)};
  }

  Emitter& emitter_;
  Combiner combine_;
  ir::ScanAttr attr_;
  Layout layout_;
  Tuples totals_;
};

}  // namespace

void lower_scan(Emitter& emitter, const ir::Op& op) { Scan(emitter, op).run(); }

}  // namespace kiln::targets
