// Counts the sectors and lines that a warp touches, from index facts or from sampled addresses.
#include "passes/layout/access_costs.h"

#include <algorithm>
#include <bit>

#include <absl/container/flat_hash_set.h>

#include "ir/hardware/hardware.h"
#include "ir/layout/layout.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

namespace {

constexpr int kSectorBytes = 32;
// L2 merges a write into a sector that it only partly covers, which takes it this much longer.
constexpr int kPartialSectorFactor = 8;
// A layout that gives the halves of a word to different lanes was measured to lose much more than
// its count of instructions says.
constexpr int kSplitWordFactor = 3;
// An atomic on one 16-bit element is a loop of compare-and-swap, in which neighbours collide.
constexpr int kHalfWordAtomicFactor = 32;
// By a constant, that is a multiplication and a shift, and for a remainder as much again.
constexpr int kDivisionCost = 3;

// How many aligned pieces of `bytes` the sorted addresses lie in.
int count_pieces(std::span<const int64_t> addresses, int bytes) {
  const int shift = ceil_log2(bytes);
  int count = 1;
  for (size_t index = 1; index < addresses.size(); ++index) {
    count += addresses[index] >> shift != addresses[index - 1] >> shift;
  }
  return count;
}

}  // namespace

bool accesses_global(const Op& op) {
  return op.kind == OpKind::load || op.kind == OpKind::store || op.kind == OpKind::atomic ||
         op.kind == OpKind::copy_in;
}

AccessCosts::AccessCosts(const Function& function, const IndexAnalysis& indices,
                         const Target& target)
    : indices_(indices), target_(target) {
  walk(function.body(), [&](const Op* op) {
    if (!accesses_global(*op) || !op->pointer()->type.is_distributed()) return;
    find_divisions(op);
    const AccessAttr access = widest(*op);
    const int run = indices[op->pointer()].axes[access.axis].contiguity;
    const bool fills_lines = run * byte_width(op->pointer()->type.dtype()) >= kLineBytes;
    if (access.vector > 1 || fills_lines || op->kind == OpKind::copy_in) return;
    if (std::optional<AddressSteps> steps = sample_address_steps(op->pointer(), indices))
      steps_[op] = *std::move(steps);
  });
}

// Only those of whole tiles. One of a row or a column is shared by many elements in any layout.
void AccessCosts::find_divisions(const Op* access) {
  constexpr size_t kMostOps = 64;
  std::vector<const Op*> pending = {access->pointer()->op};
  absl::flat_hash_set<const Op*> seen;
  while (!pending.empty() && seen.size() < kMostOps) {
    const Op* op = pending.back();
    pending.pop_back();
    const bool keeps_shape = op && (is_elementwise(op->kind) || op->kind == OpKind::hint);
    if (!keeps_shape || !seen.insert(op).second) continue;
    if (op->kind == OpKind::div || op->kind == OpKind::rem) {
      divisions_[access].push_back(op);
      ++sharers_[op];
    }
    for (const Value* operand : op->operands()) pending.push_back(operand->op);
  }
}

AccessAttr AccessCosts::widest(const Op& op) const {
  AccessAttr access = indices_.widest_access(op);
  const auto* atomic = std::get_if<AtomicAttr>(&op.attribute);
  if (!atomic) return access;
  const DType dtype = op.pointer()->type.dtype();
  const bool adds_floats =
      atomic->kind == AtomicKind::add && is_float(dtype) && dtype != DType::float64;
  if (adds_floats && target_.has_vector_atomics) return access;
  const bool adds_pairs = adds_floats && dtype == DType::float16 && target_.has_paired_atomics;
  access.vector = std::min(access.vector, adds_pairs ? 2 : 1);
  return access;
}

uint32_t AccessCosts::constant_bits_of(const Value* tile) const {
  const Cover cover(tile->type.shape());
  uint32_t bits = 0;
  for (int dim = 0; dim < tile->type.rank(); ++dim) {
    bits |= cover.position(dim, indices_[tile].axes[dim].constancy - 1);
  }
  return bits;
}

// Where analysis cannot follow the addresses, adjacent elements are guessed to be contiguous, as
// those of a gather often are, and elements further apart to share nothing.
AccessCosts::Transactions AccessCosts::proved_transactions(const Op& op, const Layout& layout,
                                                           int axis, int vector) const {
  const int bytes = byte_width(op.pointer()->type.dtype());
  const Cover cover = layout.cover();
  // Lanes with one address share a transaction.
  const uint32_t repeating = op.kind == OpKind::load ? constant_bits_of(op.pointer()) : 0;
  const uint32_t lane_bits = layout.lanes.output_mask() & ~repeating;
  const unsigned skipped = cover.coordinate(repeating, axis);
  const unsigned together = cover.coordinate(lane_bits, axis) | (vector - 1) | skipped;
  const int repeats = 1 << std::countr_one(skipped);
  const int adjacent = 1 << std::countr_one(together);
  const int contiguity = indices_[op.pointer()].axes[axis].contiguity;
  const auto count = [&](int piece_bytes) {
    const int elements = std::min(repeats * piece_bytes / bytes, std::max(contiguity, adjacent));
    const uint32_t within_a_piece = cover.position(axis, elements - 1);
    return 1 << std::popcount(lane_bits & ~within_a_piece);
  };
  const int run = bytes * adjacent / repeats;
  return {count(kSectorBytes), count(kLineBytes), run < kSectorBytes && contiguity * bytes > run};
}

AccessCosts::Transactions AccessCosts::sampled_transactions(const Op& op,
                                                            const Layout& layout) const {
  const AddressSteps& steps = steps_.at(&op);
  absl::InlinedVector<int64_t, 64> addresses = {0};
  for (uint32_t bits = layout.lanes.output_mask(); bits != 0; bits &= bits - 1) {
    const int64_t step = steps[std::countr_zero(bits)];
    for (size_t lane = addresses.size(); lane-- > 0;) addresses.push_back(addresses[lane] + step);
  }
  std::ranges::sort(addresses);
  const int bytes = byte_width(op.pointer()->type.dtype());
  const int sectors = count_pieces(addresses, kSectorBytes);
  const bool are_half_empty = 2 * bytes * std::ssize(addresses) <= sectors * kSectorBytes;
  return {sectors, count_pieces(addresses, kLineBytes),
          are_half_empty && std::ranges::count(steps, bytes) != 0};
}

// A thread divides once for each run that it holds, along which the result is the same or counts.
int AccessCosts::division_cost(const Op& op, const Layout& layout) const {
  const auto found = divisions_.find(&op);
  if (found == divisions_.end()) return 0;
  const Cover cover = layout.cover();
  int cost = 0;
  for (const Op* division : found->second) {
    uint32_t within_runs = 0;
    for (int dim = 0; dim < std::ssize(layout.shape); ++dim) {
      const AxisFacts& facts = indices_[division->result()].axes[dim];
      within_runs |= cover.position(dim, std::max(facts.contiguity, facts.constancy) - 1);
    }
    const int runs =
        layout.live_slots() >> std::popcount(layout.registers.output_mask() & within_runs);
    cost += kDivisionCost * runs / sharers_.at(division);
  }
  return cost;
}

int AccessCosts::cost(const Op& op, const Layout& layout) const {
  const AccessAttr access = widest(op);
  const int vector = std::min(access.vector, layout.run_length(access.axis));
  // A thread's loads of one address share an instruction.
  const uint32_t merged =
      op.kind == OpKind::load ? constant_bits_of(op.pointer()) & constant_bits_of(op.mask()) : 0;
  const int instructions = std::max(
      (layout.live_slots() / vector) >> std::popcount(merged & layout.registers.output_mask()), 1);
  const auto [sectors, lines, splits_sectors] =
      is_sampled(op) ? sampled_transactions(op, layout)
                     : proved_transactions(op, layout, access.axis, vector);
  const bool writes = op.kind == OpKind::store || (op.kind == OpKind::atomic && access.vector == 1);
  const int sector_cost = writes && splits_sectors ? kPartialSectorFactor : 1;
  const int cost = instructions * (8 + sectors * sector_cost + 2 * lines) / 4;
  const bool splits_words =
      vector < access.vector && byte_width(op.pointer()->type.dtype()) * vector < kRegisterBytes;
  const int factor = op.kind == OpKind::atomic ? kHalfWordAtomicFactor : kSplitWordFactor;
  return (splits_words ? cost * factor : cost) + division_cost(op, layout);
}

}  // namespace kiln::passes
