// Reads accesses from the op table's effects, and applies the language's rules of ordering.
#include "analysis/memory_order.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "analysis/linear_address.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/nvshmem.h"
#include "ir/queries.h"

namespace kiln::analysis {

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
  constexpr int kLargestDivisor = 16;  // so that the factor cannot overflow
  if (factor == 1) return true;
  if (const std::optional<int64_t> number = constant_integer(value)) return *number % factor == 0;
  if (!value->op || depth == kDeepest) return false;
  const auto holds = [&](const Value* operand) { return is_multiple(operand, factor, depth + 1); };
  switch (value->op->kind) {
    case OpKind::mul: return std::ranges::any_of(value->op->operands(), holds);
    case OpKind::add:
    case OpKind::sub: return std::ranges::all_of(value->op->operands(), holds);
    case OpKind::div: {
      const int64_t divisor = constant_integer(value->op->right()).value_or(0);
      return divisor > 0 && divisor <= kLargestDivisor &&
             is_multiple(value->op->left(), factor * divisor, depth + 1);
    }
    default: return false;
  }
}

// Whether any two runs of a store, by any blocks of the cluster, write the same box in the same
// block or do not meet at all.
bool stores_on_a_grid(const Op* store, int blocks) {
  const TensorOperands tensor(*store);
  const auto is_start_of_part = [](const Value* value) {
    return value->defined_by(OpKind::mul) && value->op->left()->defined_by(OpKind::block_rank);
  };
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const Value* offset = tensor.offsets[dim];
    int extent = store->block_of_warps()->type.shape()[dim];
    if (offset->defined_by(OpKind::add) && is_start_of_part(offset->op->right())) {
      offset = offset->op->left();
      extent *= blocks;
    }
    if (!is_multiple(offset, extent)) return false;
  }
  return true;
}

// Whether two updates give the same result in either order, even where they overlap.
bool commute(const Op* earlier, const Op* later) {
  const auto* first = std::get_if<TensorAttr>(&earlier->attribute);
  const auto* second = std::get_if<TensorAttr>(&later->attribute);
  const bool are_atomics = earlier->kind == OpKind::atomic && later->kind == OpKind::atomic;
  if (!are_atomics && !(first && second)) return false;
  if (earlier->pointer()->type.dtype() != later->pointer()->type.dtype()) return false;
  if (!are_atomics) return first->merge != Merge::none && first->merge == second->merge;
  const AtomicKind kind = later->attr<AtomicAttr>().kind;
  return earlier->attr<AtomicAttr>().kind == kind && kind < AtomicKind::exchange &&
         later->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->attr<AtomicAttr>().ordering == Ordering::relaxed &&
         earlier->result()->uses.empty() && later->result()->uses.empty();
}

// Whether the op lets this program see other programs' writes.
bool synchronizes(const Op* op) {
  if (const auto* atomic = std::get_if<AtomicAttr>(&op->attribute))
    return acquires(atomic->ordering);
  return op->kind == OpKind::barrier || op->kind == OpKind::cluster_barrier ||
         op->kind == OpKind::gdc_wait || has_unknown_effects(op);
}

// Whether it loads or stores a tile of which no two threads of a cluster hold the same place.
bool has_one_thread_for_each_place(const Op* access, const Function& function) {
  if (access->kind != OpKind::load && access->kind != OpKind::store) return false;
  const Layout* layout = access->pointer()->type.layout();
  // Each block of a cluster has a run of its own, and nothing shows that those are apart.
  return layout && layout->threads().duplicate_mask() == 0 && function.attr.num_ctas == 1;
}

struct AddressPair {
  LinearAddress first, second;
};

// The addresses of two accesses, if any that they share belongs to the same thread in both.
std::optional<AddressPair> on_one_grid(const Op* first, const Op* second,
                                       const Function& function) {
  if (!has_one_thread_for_each_place(first, function) ||
      !has_one_thread_for_each_place(second, function) ||
      first->pointer()->type != second->pointer()->type) {
    return std::nullopt;
  }
  const std::optional<LinearAddress> one = LinearAddress::of(first->pointer());
  const std::optional<LinearAddress> other = LinearAddress::of(second->pointer());
  if (!one || !other || !lie_on_one_grid(*one, *other)) return std::nullopt;
  return AddressPair{*one, *other};
}

}  // namespace

MemoryOrder::MemoryOrder(const Function& function) : function_(function), pointers_(function) {
  for (size_t position = 0; position < function.facts.size(); ++position) {
    if (!function.facts[position].may_overlap) continue;
    overlapping_ |= pointers_.roots(function.parameters()[position]);
  }
}

Roots MemoryOrder::read_by(const Op* op) const {
  Roots read = 0;
  for (const Effect& effect : op->info().effects.accesses) {
    if (effect.space != Space::global || effect.writes) continue;
    read |= pointers_.roots(op->operand(effect.operand));
  }
  return read;
}

Roots MemoryOrder::clobbered_by(Op* op) const {
  Roots clobbered = 0;
  walk(op, [&](const Op* part) {
    if (synchronizes(part)) clobbered = kAnyRoot;
    const auto* access = std::get_if<AccessAttr>(&part->attribute);
    const bool is_volatile = access && access->policy.is_volatile;
    for (const Effect& effect : part->info().effects.accesses) {
      if (effect.space == Space::global && (effect.writes || is_volatile)) {
        clobbered |= pointers_.roots(part->operand(effect.operand));
      }
    }
  });
  return clobbered;
}

Roots MemoryOrder::clobbered_around(Op* op) const {
  bool has_release = false;
  walk(op, [&](const Op* part) {
    const auto* atomic = std::get_if<AtomicAttr>(&part->attribute);
    has_release |= atomic && releases(atomic->ordering);
  });
  return has_release ? kAnyRoot : clobbered_by(op);
}

Roots MemoryOrder::clobbered_ahead_of(const Op* load) const {
  Roots clobbered = 0;
  for (Op* op : load->parent->ops()) {
    const auto addresses =
        op->kind == OpKind::store ? on_one_grid(load, op, function_) : std::nullopt;
    const auto are_apart_after = [&](int iterations) {
      return are_apart(addresses->first, addresses->second, load->parent_op(), iterations);
    };
    if (addresses && are_apart_after(1) && (comes_before(load, op) || are_apart_after(0))) continue;
    clobbered |= clobbered_by(op);
  }
  return clobbered;
}

Aliasing MemoryOrder::aliasing(Roots first, Roots second) const {
  if ((first & second) != 0) return Aliasing::same_argument;
  const bool both_overlap = (first & overlapping_) != 0 && (second & overlapping_) != 0;
  return both_overlap ? Aliasing::overlapping_arguments : Aliasing::none;
}

Objection MemoryOrder::explain_overlap() const {
  std::vector<size_t> positions;
  for (size_t position = 0; position < function_.facts.size(); ++position) {
    if (function_.facts[position].may_overlap) positions.push_back(position);
  }
  return {absl::StrCat("arguments ", absl::StrJoin(positions, ", "), " may overlap"),
          "if they do not, pass each as a Buffer or a span, or declare it tl::Restrict"};
}

const BlockVariance& MemoryOrder::variance() const {
  if (!variance_) variance_.emplace(function_);
  return *variance_;
}

std::vector<Access> MemoryOrder::list(const Op* op, bool (*orders_all)(Ordering)) const {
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
          atomic && orders_all(atomic->ordering) ? kAnyRoot : pointers_.roots(operand);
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

bool MemoryOrder::has_one_thread_for_each_address(const Op* access) const {
  if (!has_one_thread_for_each_place(access, function_)) return false;
  const Value* pointers = access->pointer();
  // It sees that addresses differ only where they are one run, since a stride might be zero.
  if (!indices_) indices_.emplace(function_);
  const int64_t count = element_count(pointers->type.shape());
  return std::ranges::any_of((*indices_)[pointers].axes,
                             [&](const AxisFacts& axis) { return axis.contiguity >= count; });
}

// Whether each address that both accesses touch belongs to one thread.
bool MemoryOrder::stay_within_threads(const Op* earlier, const Op* later) const {
  if (earlier->operands().empty() || later->operands().empty()) return false;
  if (on_one_grid(earlier, later, function_)) return true;
  if (earlier->pointer() != later->pointer()) return false;
  // Pointers that a loop computes are others in its next iteration. A load and a later store may
  // still pair up, since that store's conflict with the next load puts a barrier between
  // iterations.
  const bool are_same_pointers = is_computed_once(earlier->pointer()) ||
                                 (earlier->kind == OpKind::load &&
                                  earlier->parent == later->parent && comes_before(earlier, later));
  return are_same_pointers && has_one_thread_for_each_address(earlier) &&
         has_one_thread_for_each_address(later);
}

Conflict MemoryOrder::conflict(const Access& earlier, const Access& later) const {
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
  if (aliasing(earlier.roots, later.roots) == Aliasing::none) return Conflict::none;
  if (commute(earlier.op, later.op)) return Conflict::none;
  if (warps_repeat && stores_on_a_grid(later.op, function_.attr.num_ctas)) {
    return Conflict::within_warps;
  }
  return when(!stay_within_threads(earlier.op, later.op));
}

Access MemoryOrder::without_op(Access earlier) const {
  earlier.op = function_.body().last;
  return earlier;
}

bool MemoryOrder::may_need_cluster_barriers() const {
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
      const bool can_follow = first.op != second.op || enclosing_loop(first.op);
      needs |= can_follow && conflict(first, second) == Conflict::across_threads;
    }
  }
  return needs;
}

}  // namespace kiln::analysis
