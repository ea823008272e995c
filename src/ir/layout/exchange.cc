// Plans for moving values between threads.
#include "ir/layout/exchange.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "ir/hardware/hardware.h"
#include "ir/layout/swizzle.h"

namespace kiln::ir {
namespace {

// A larger exchange goes in rounds, so that it leaves room for rings and for other blocks.
constexpr int kLargestBuffer = 16 << 10;
// Where shared memory is small, a buffer takes more rounds so that about this many blocks fit.
constexpr int kBlocksBesideScratch = 8;
// Up to this many partial results are cheaper to read whole than to spread over lanes again.
constexpr int kFewSlots = 8;

constexpr int kShuffleCost = 2;
constexpr int kWideAccessCost = 5;
constexpr int kBarrierCost = 40;

uint32_t lowest_bits(uint32_t mask, int count) {
  const LinearMap bits = deposit_map(mask);
  return bits.apply((1U << std::min(count, bits.bits())) - 1);
}

}  // namespace

Conversion plan_conversion(const Layout& from, const Layout& to, int element_bytes) {
  if (from == to) return {ConversionKind::none, 0};
  if (from.lanes == to.lanes && from.warps == to.warps) return {ConversionKind::renaming, 0};
  const int traffic = (from.live_slots() + to.live_slots()) * std::max(element_bytes, 2);
  const int through_memory = kBarrierCost + traffic * kWideAccessCost / kWidestAccess;
  if (from.warps == to.warps) {
    // A lane bit that was a register bit doubles the registers that a value may come from.
    const int choices = 1 << std::popcount(to.lanes.output_mask() & from.registers.output_mask());
    const int words = element_bytes > 4 ? 2 : 1;
    const int shuffled = to.live_slots() * choices * words * kShuffleCost;
    if (shuffled <= through_memory) return {ConversionKind::shuffles, shuffled};
  }
  return {ConversionKind::shared_memory, through_memory};
}

ExchangeBuffer plan_buffer(const Exchange& exchange, int element_bytes, const Target& target) {
  const auto& [from, to] = exchange;
  const int largest = std::min<int>(
      std::bit_ceil(unsigned(target.shared_bytes / kBlocksBesideScratch)), kLargestBuffer);
  const uint32_t common = from.registers.output_mask() & to.registers.output_mask();
  uint32_t stored = from.registers.output_mask() | from.thread_mask();
  // Rounds can only take bits that are registers on both sides, which the vector wants too.
  // It is worth twice the room, where that is not scarce.
  const int tolerated = largest == kLargestBuffer ? 2 * largest : largest;
  const int needed = std::popcount(stored) - ceil_log2(tolerated / element_bytes);
  const int spare = std::max(std::popcount(common) - std::max(needed, 0), 0);
  const uint32_t vector =
      lowest_bits(common, std::min(ceil_log2(kWidestAccess / element_bytes), spare));
  uint32_t round_mask = 0;
  while (element_bytes << std::popcount(stored) > largest && (common & stored & ~vector) != 0) {
    round_mask |= std::bit_floor(common & stored & ~vector);
    stored &= ~round_mask;
  }

  const LinearMap order = deposit_map(vector).joined(deposit_map(stored & ~vector));
  const std::array accesses = {SharedAccess{from.registers, from.lanes, false},
                               read_as_served(to, order, element_bytes, target)};
  const LinearMap offsets = choose_swizzle(order, accesses, element_bytes, target.banks).offsets;

  SharedLayout layout;
  for (int extent : from.shape) layout.atom.push_back(1 << ceil_log2(extent));
  layout.strides.resize(from.shape.size(), 0);
  layout.offsets = deposit_map((1U << from.cover().bits()) - 1).then([&](uint32_t position) {
    return offsets.apply(order.inputs_touching(position));
  });
  return {layout, round_mask, std::max(element_bytes << order.bits(), kWidestAccess)};
}

Layout combined_over(const Layout& layout, uint32_t bits) {
  const auto drop = [&](uint32_t position) { return position & ~bits; };
  return {layout.shape, deposit_map(drop(layout.registers.output_mask())), layout.lanes.then(drop),
          layout.warps.then(drop)};
}

std::optional<Exchange> plan_reduction(const Layout& layout, int axis) {
  const uint32_t axis_bits = layout.cover().mask(axis);
  const uint32_t warp_bits = axis_bits & layout.warps.output_mask();
  if (warp_bits == 0) return std::nullopt;
  // Combining puts the registers in order. With nothing to combine, they stay as they are.
  const Layout from =
      warp_bits == axis_bits ? layout : combined_over(layout, axis_bits & ~warp_bits);
  Layout to = combined_over(from, warp_bits);
  uint32_t unplaced = warp_bits;
  if (to.slots() << std::popcount(warp_bits) > kFewSlots) {
    for (uint32_t& lane : to.lanes.bases) {
      if (lane != 0) continue;
      lane = unplaced & -unplaced;
      unplaced -= lane;
    }
  }
  to.registers = deposit_map(to.registers.output_mask() | unplaced);
  return Exchange{from, to};
}

std::vector<ScanStep> plan_scan(const Layout& layout, int axis) {
  using Holder = ScanStep::Holder;
  std::vector<ScanStep> steps;
  for (uint32_t bit : deposit_map(layout.cover().mask(axis)).bases) {
    Holder holder = Holder::registers;
    if ((bit & layout.lanes.output_mask()) != 0) holder = Holder::lanes;
    if ((bit & layout.warps.output_mask()) != 0) holder = Holder::warps;
    if (steps.empty() || steps.back().holder != holder) steps.push_back({holder, 0});
    steps.back().bits |= bit;
  }
  Layout totals = layout;
  for (ScanStep& step : steps) {
    const Layout before = std::exchange(totals, combined_over(totals, step.bits));
    if (step.holder != Holder::warps) continue;
    step.exchange = Exchange{before, totals};
    step.exchange->to.registers = deposit_map(totals.registers.output_mask() | step.bits);
  }
  return steps;
}

}  // namespace kiln::ir
