// Reads accesses from the op table's effects, and applies the language's rules of ordering.
#include "passes/accesses.h"

#include <algorithm>

#include "ir/nvshmem.h"
#include "ir/queries.h"
#include "ir/tensor_memory.h"

namespace kiln::passes {

using namespace ir;

namespace {

Access shared_access(const Op* op, const Value* view, bool writes, Proxy proxy) {
  const Op* alloc = allocation_of(view);
  const auto& [slots, offset, is_authored] = alloc->attr<AllocAttr>();
  const bool in_tensor_memory = alloc->kind == OpKind::tmem_alloc;
  const Type type = alloc->result()->type;
  return {.op = op,
          .space = Space::shared,
          .writes = writes,
          .proxy = in_tensor_memory ? Proxy::generic : proxy,
          .begin = offset,
          .end = offset + slots * (in_tensor_memory ? tensor_columns(type) : slot_bytes(type)),
          .channel = op->kind == OpKind::channel ? op : channel_of(view),
          .in_tensor_memory = in_tensor_memory};
}

bool is_multiple(const Value* value, int64_t factor, int depth = 0) {
  constexpr int kDeepest = 8;
  if (factor == 1) return true;
  if (const std::optional<int64_t> number = constant_integer(value)) return *number % factor == 0;
  if (!value->op || depth == kDeepest) return false;
  const auto holds = [&](const Value* operand) { return is_multiple(operand, factor, depth + 1); };
  switch (value->op->kind) {
    case OpKind::mul: return std::ranges::any_of(value->op->operands(), holds);
    case OpKind::add:
    case OpKind::sub: return std::ranges::all_of(value->op->operands(), holds);
    default: return false;
  }
}

// Whether any two runs of a store, by any blocks of the cluster, write the same box in the same
// block or do not meet at all.
bool stores_on_a_grid(const Op* store, int blocks) {
  const TensorOperands tensor(*store);
  const auto is_start_of_part = [](const Value* value) {
    return value->defined_by(OpKind::mul) && value->op->operand(0)->defined_by(OpKind::block_rank);
  };
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const Value* offset = tensor.offsets[dim];
    int extent = store->operand(-2)->type.shape()[dim];
    if (offset->defined_by(OpKind::add) && is_start_of_part(offset->op->operand(1))) {
      offset = offset->op->operand(0);
      extent *= blocks;
    }
    if (!is_multiple(offset, extent)) return false;
  }
  return true;
}

bool is_in_a_loop(const Op* op) {
  while (op && !op->is_loop()) op = op->parent_op();
  return op != nullptr;
}

}  // namespace

std::vector<Access> Accesses::list(const Op* op, bool (*orders_all)(Ordering)) const {
  std::vector<Access> accesses;
  if (op->kind == OpKind::channel) {
    // A ring claims its memory once, here, rather than at each copy inside the loop.
    const bool by_engine = op->attr<ChannelAttr>().transport == Transport::engine;
    for (const Value* buffer : op->operands()) {
      accesses.push_back(
          shared_access(op, buffer, true, by_engine ? Proxy::async : Proxy::generic));
    }
  }
  for (const Effect& effect : op->info().effects.accesses) {
    if (effect.operand >= std::ssize(op->operands())) continue;
    const Value* operand = op->operand(effect.operand);
    if (effect.space == Space::global) {
      const auto* atomic = std::get_if<AtomicAttr>(&op->attribute);
      const Roots roots =
          atomic && orders_all(atomic->ordering) ? kAnyRoot : aliases_.roots(operand);
      accesses.push_back({op, Space::global, effect.writes, effect.proxy, roots});
    } else if (operand->type.is_shared()) {
      accesses.push_back(shared_access(op, operand, effect.writes, effect.proxy));
    }
  }
  if (nvshmem::orders_memory(*op)) {
    accesses.push_back({op, Space::global, true, Proxy::generic, kAnyRoot});
  }
  if (op->scratch()) accesses.push_back(shared_access(op, op->scratch(), true, Proxy::generic));
  return accesses;
}

bool Accesses::is_duplicated(const Op* load) const {
  const Layout* layout = load->result()->type.layout();
  if (!layout || (function_.attr.num_ctas > 1 && !variance_.varies(load))) return true;
  return layout->threads().duplicate_mask() != 0;
}

// It sees that only for one run of addresses, since a stride might be zero.
bool Accesses::are_distinct(const Value* pointers) const {
  if (!indices_) indices_.emplace(function_);
  const int64_t count = element_count(pointers->type.shape());
  return std::ranges::any_of((*indices_)[pointers].axes,
                             [&](const AxisFacts& axis) { return axis.contiguity >= count; });
}

// An update in place may go through two arguments. It then depends on its own thread's load, but
// another thread may be late with a duplicate of that.
bool Accesses::may_update_in_place(const Op* load, const Op* write) const {
  if (load->kind != OpKind::load || !is_duplicated(load)) return false;
  if (write->info().effects.accesses.empty()) return false;
  const Type loaded = load->result()->type;
  const DType written = write->operand(0)->type.dtype();
  if (write->kind == OpKind::store && written == loaded.dtype()) return true;
  const auto is_whole_tile = [&](const Value* operand) {
    return element_count(operand->type.shape()) == element_count(loaded.shape());
  };
  return loaded.is_distributed() && byte_width(written) == loaded.element().bytes() &&
         std::ranges::any_of(write->operands(), is_whole_tile);
}

// Whether two accesses to global memory need no order, even where they overlap.
bool Accesses::commute(const Op* earlier, const Op* later) const {
  if (earlier->kind == OpKind::load && later->kind == OpKind::store) {
    // Each thread overwrites just what it has read itself.
    return earlier->operand(0) == later->operand(0) && earlier->parent == later->parent &&
           !is_duplicated(earlier) && comes_before(earlier, later) &&
           are_distinct(later->operand(0));
  }
  const auto* first = std::get_if<TensorAttr>(&earlier->attribute);
  const auto* second = std::get_if<TensorAttr>(&later->attribute);
  if (first && second) return first->merge != Merge::none && first->merge == second->merge;
  if (earlier->kind != OpKind::atomic || later->kind != OpKind::atomic) return false;
  const AtomicKind kind = later->attr<AtomicAttr>().kind;
  return earlier->attr<AtomicAttr>().kind == kind && kind < AtomicKind::exchange &&
         later->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->result()->uses.empty() && later->result()->uses.empty();
}

Conflict Accesses::conflict(const Access& earlier, const Access& later) const {
  const auto when = [](bool truth) { return truth ? Conflict::across_threads : Conflict::none; };
  if (earlier.space != later.space || (!earlier.writes && !later.writes)) return Conflict::none;
  const bool warps_repeat = earlier.op == later.op && later.op->kind == OpKind::warp_copy_out;
  if (earlier.space == Space::shared) {
    if (warps_repeat) return Conflict::within_warps;
    if (earlier.in_tensor_memory != later.in_tensor_memory) return Conflict::none;
    // Both are the producer's, so their channel does not order them.
    if (earlier.op->kind == OpKind::tmem_store && later.op->kind == OpKind::tmem_mma)
      return Conflict::across_threads;
    const bool same_ring = earlier.channel && earlier.channel == later.channel;
    return when(!same_ring && earlier.begin < later.end && later.begin < earlier.end);
  }
  if (commute(earlier.op, later.op)) return Conflict::none;
  if (warps_repeat && stores_on_a_grid(later.op, function_.attr.num_ctas)) {
    return Conflict::within_warps;
  }
  return when((earlier.roots & later.roots) != 0 || may_update_in_place(earlier.op, later.op));
}

Access Accesses::without_op(Access earlier) const {
  if (earlier.op->kind == OpKind::load && is_duplicated(earlier.op)) earlier.roots = kAnyRoot;
  earlier.op = function_.body().last;
  return earlier;
}

bool Accesses::may_need_cluster_barriers() const {
  if (function_.attr.num_ctas == 1) return false;
  bool needs = false;
  std::vector<Access> earlier;
  std::vector<Access> later;
  walk(function_.body(), [&](const Op* op) {
    needs |= op->kind == OpKind::cluster_barrier;
    const auto is_global = [](const Access& access) { return access.space == Space::global; };
    std::ranges::copy_if(left_by(op), std::back_inserter(earlier), is_global);
    std::ranges::copy_if(of(op), std::back_inserter(later), is_global);
  });
  for (const Access& first : earlier) {
    for (const Access& second : later) {
      const bool can_follow = first.op != second.op || is_in_a_loop(first.op);
      needs |= can_follow && conflict(first, second) == Conflict::across_threads;
    }
  }
  return needs;
}

}  // namespace kiln::passes
