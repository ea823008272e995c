// The cost model of layout assignment.
#include "passes/layout/layout_costs.h"

#include <algorithm>
#include <bit>

#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "ir/rules/layout_rules.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int kWordBytes = 4;
constexpr int kShuffleCost = 3;
constexpr int kExchangeCost = 50;

bool accesses_shared(const Op& op) {
  return op.kind == OpKind::shared_load || op.kind == OpKind::shared_store ||
         op.kind == OpKind::tensor_store;
}

// Whether a load goes straight to a buffer whose layout is still open.
bool fills_free_buffer(const Op& op) {
  if (op.kind != OpKind::load || op.result()->uses.size() != 1) return false;
  const Op* user = op.result()->uses[0].user;
  return user->kind == OpKind::shared_store && !user->buffer()->type.shared_layout();
}

bool reads_free_buffer(const Op& op) {
  if (op.kind != OpKind::shared_load || op.buffer()->type.shared_layout()) return false;
  const Op* channel = channel_of(op.buffer());
  return channel && channel->attr<ChannelAttr>().transport == Transport::registers;
}

// The dimension along which neighbours are closest in the buffer that an op accesses.
int contiguous_dim(const Op& op) {
  const Type buffer = op.operand(op.kind == OpKind::tensor_store ? -1 : 0)->type;
  int best = buffer.rank() - 1;
  const SharedLayout* layout = buffer.shared_layout();
  for (int dim = 0; layout && dim < buffer.rank(); ++dim) {
    Dims next(buffer.rank(), 0);
    next[dim] = 1;
    if (buffer.shape()[dim] > 1 && layout->offset(next) == 1) best = dim;
  }
  return best;
}

// Whether four lanes hold the words of one row of an 8x8 matrix, as a matrix unit's operand does.
bool is_in_matrix_rows(const Layout& layout, int dim, int bytes) {
  const int in_a_word = kWordBytes / bytes;
  return in_a_word > 0 && layout.run_length(dim) == in_a_word &&
         layout.shape[dim] >= 4 * in_a_word &&
         layout.lanes.apply(1) == layout.cover().position(dim, in_a_word) &&
         layout.lanes.apply(2) == layout.cover().position(dim, 2 * in_a_word);
}

int combining_cost(const Layout& layout, int axis) {
  const uint32_t bits = layout.cover().mask(axis);
  const int groups = layout.slots() >> std::popcount(layout.registers.output_mask() & bits);
  const int shuffles = groups * std::popcount(layout.thread_mask() & bits) * kShuffleCost;
  return shuffles + ((layout.warps.output_mask() & bits) != 0 ? kExchangeCost : 0);
}

// Only the registers that hold neighbours spare shuffles, which is unlike a reduction.
int scan_cost(const Layout& layout, int axis) {
  int totals = layout.slots();
  int cost = 2 * totals;
  for (const ScanStep& step : plan_scan(layout, axis)) {
    const int bits = std::popcount(step.bits);
    switch (step.holder) {
      case ScanStep::Holder::registers: totals >>= bits; break;
      case ScanStep::Holder::lanes: cost += 2 * kShuffleCost * totals * (bits + 1); break;
      case ScanStep::Holder::warps: cost += kExchangeCost + (totals << bits); break;
    }
  }
  return cost;
}

// At each step along k, a thread reads one value for each of its rows and each of its columns.
int fma_dot_cost(const Op& dot, const Layout& layout) {
  const int rank = std::ssize(layout.shape);
  int reads = 0;
  for (int dim : {rank - 2, rank - 1}) {
    const uint32_t others = layout.registers.output_mask() & layout.cover().mask(dim);
    reads += layout.slots() >> std::popcount(others);
  }
  return dot.left()->type.shape().back() * (layout.live_slots() + reads);
}

}  // namespace

LayoutCosts::LayoutCosts(const Function& function, const Target& target)
    : function_(function),
      analysis_(function),
      accesses_(function, analysis_, target),
      wave_size_(target.wave_size),
      async_copy_bytes_(target.async_copy_bytes),
      has_matrix_loads_(target.has_matrix_loads) {}

Layout LayoutCosts::blocked(const Value* tile, int inner_dim, int vector, int least_vector) const {
  const Dims& shape = tile->type.shape();
  const int warps = warp_count(function_, tile->region());
  Dims order = row_major_order(std::ssize(shape));
  order.erase(std::ranges::find(order, inner_dim));
  order.insert(order.begin(), inner_dim);
  // A vector is not worth leaving threads with nothing of their own.
  const int per_thread = (1 << Cover(shape).bits()) / (wave_size_ * warps);
  vector = std::max(std::min(vector, per_thread), least_vector);
  return Layout::blocked(shape, order, vector, wave_size_, warps);
}

// Each thread takes a few neighbouring rows of its vector, so that it can store the tile to shared
// memory in vectors along either dimension. Lanes still read whole lines.
Layout LayoutCosts::in_patches(const Value* tile, const AccessAttr& access) const {
  const Dims& shape = tile->type.shape();
  const Layout plain = blocked(tile, access.axis, access.vector);
  const Cover cover(shape);
  const int last = tile->type.rank() - 1;
  if (last < 1 || access.axis < last - 1) return plain;
  const int across = access.axis == last ? last - 1 : last;
  if (shape[access.axis] * shape[across] != 1 << cover.bits()) return plain;
  const int bytes = tile->type.element().bytes();
  const int vector = std::min(access.vector, plain.run_length(access.axis));
  const int rows = std::min(plain.slots() / vector, kWidestAccess / bytes);
  uint32_t unplaced = ~(cover.position(access.axis, vector - 1) | cover.position(across, rows - 1));
  LinearMap threads;
  for (uint32_t part : {cover.position(access.axis, kLineBytes / bytes - 1), cover.mask(across),
                        cover.mask(access.axis)}) {
    threads = threads.joined(deposit_map(part & unplaced));
    unplaced &= ~part;
  }
  threads.bases.resize(plain.threads().bits(), 0);
  const auto first_warp = threads.bases.begin() + plain.lanes.bits();
  return Layout::from_threads(shape, {{threads.bases.begin(), first_warp}},
                              {{first_warp, threads.bases.end()}});
}

std::optional<Layout> LayoutCosts::within_warps(const Op& op, const Layout& layout) {
  if (op.kind != OpKind::reduce && op.kind != OpKind::scan) return std::nullopt;
  const int axis = op.kind == OpKind::scan ? op.attr<ScanAttr>().axis : op.attr<AxisAttr>().axis;
  const uint32_t along = layout.cover().mask(axis);
  if ((layout.warps.output_mask() & along) == 0) return std::nullopt;
  uint32_t spare = layout.registers.output_mask() & ~along;
  LinearMap warps = layout.warps;
  for (auto& basis : warps.bases) {
    if ((basis & along) == 0) continue;
    if (spare == 0) return std::nullopt;
    basis = lowest_bit(spare);
    spare &= ~basis;
  }
  return Layout::from_threads(layout.shape, layout.lanes, warps);
}

Layout LayoutCosts::default_layout(const Value* tile) const {
  return blocked(tile, tile->type.rank() - 1,
                 kWidestAccess / std::max(tile->type.element().bytes(), 4));
}

std::optional<Layout> LayoutCosts::preferred_layout(const Op& op) const {
  const Value* tile = principal_tile(op);
  if (accesses_shared(op)) {
    return blocked(tile, contiguous_dim(op), kWidestAccess / tile->type.element().bytes());
  }
  if (const auto* scan = std::get_if<ScanAttr>(&op.attribute)) {
    return blocked(tile, scan->axis, static_cast<int>(lowest_bit(tile->type.shape()[scan->axis])));
  }
  if (!accesses_global(op)) return std::nullopt;
  const AccessAttr access = widest_access(op);
  if (fills_free_buffer(op)) return in_patches(tile, access);
  const int least =
      op.kind == OpKind::copy_in ? async_copy_bytes_ / byte_width(tile->type.dtype()) : 1;
  // A thread that holds all the elements with one address loads them once.
  const int repeats = analysis_[op.pointer()].axes[access.axis].constancy;
  const bool is_packed = op.kind == OpKind::load && repeats < tile->type.shape()[access.axis];
  Layout best = blocked(tile, access.axis, std::max(access.vector, is_packed ? repeats : 1), least);
  for (int dim = 0; accesses_.is_sampled(op) && dim < tile->type.rank(); ++dim) {
    Layout along = blocked(tile, dim, 1);
    if (accesses_.cost(op, along) < accesses_.cost(op, best)) best = std::move(along);
  }
  return best;
}

int LayoutCosts::cost(const Op& op, const Layout& layout) const {
  if (accesses_global(op)) return accesses_.cost(op, layout);
  const int slots = layout.live_slots();
  if (accesses_shared(op)) {
    const int bytes = principal_tile(op)->type.element().bytes();
    int run = layout.run_length(contiguous_dim(op));
    // The buffer will be laid out for its reader.
    for (int dim = 0; reads_free_buffer(op) && dim < std::ssize(layout.shape); ++dim) {
      run = std::max(run, layout.run_length(dim));
    }
    // One instruction reads four such matrices, and transposes them if their elements have 16 bits.
    if (has_matrix_loads_ && op.kind == OpKind::shared_load) {
      for (int dim = 0; dim < std::ssize(layout.shape); ++dim) {
        if ((bytes == 2 || dim == contiguous_dim(op)) && is_in_matrix_rows(layout, dim, bytes))
          run = kWidestAccess;
      }
    }
    const int vector = std::min(run, kWidestAccess / bytes);
    return slots / vector / 2 + slots * bytes / 4;
  }
  switch (op.kind) {
    case OpKind::reduce: return slots + combining_cost(layout, op.attr<AxisAttr>().axis);
    case OpKind::scan: return std::ssize(op.results) * scan_cost(layout, op.attr<ScanAttr>().axis);
    case OpKind::fma_dot: return fma_dot_cost(op, layout);
    case OpKind::map:
    case OpKind::shared_gather:
    case OpKind::shared_count: return slots;
    default: return is_elementwise(op.kind) ? slots : 0;
  }
}

}  // namespace kiln::passes
