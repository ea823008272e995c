// Finds an author's ops and their warps, and keeps tiles and per-thread values apart.
#include "ir/explicit.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "ir/nvshmem.h"
#include "ir/queries.h"
#include "ir/rules/layout_rules.h"
#include "ir/rules/type_checks.h"

namespace kiln::ir {
namespace {

bool is_distributed(const Value* value) { return value->type.is_distributed(); }

}  // namespace

bool is_authored(const Op& op) {
  switch (op.kind) {
    case OpKind::shared_alloc: return op.attr<AllocAttr>().is_authored;
    case OpKind::shared_permute:
    case OpKind::shared_load:
    case OpKind::shared_store:
    case OpKind::copy_in:
    case OpKind::block_rank:
    case OpKind::partitions: return true;
    default: return op.kind >= OpKind::pin_layout;
  }
}

bool is_of_explicit_level(const Op& op) {
  return op.kind >= OpKind::partitions || (op.kind == OpKind::shared_alloc && is_authored(op));
}

const Op* find_authored(const Function& function) {
  const Op* found = nullptr;
  walk(function.body(), [&](const Op* op) {
    if (!found && is_of_explicit_level(*op)) found = op;
  });
  return found;
}

Op* enclosing(const Region* region, OpKind kind) {
  Op* op = region->parent;
  while (op && op->kind != kind) op = op->parent_op();
  return op;
}

const Region* partition_of(const Region* region) {
  while (region->parent && region->parent->kind != OpKind::partitions) {
    region = region->parent->parent;
  }
  return region->parent ? region : nullptr;
}

int warp_count(const Function& function, const Region* region) {
  const Region* partition = partition_of(region);
  if (!partition) return function.attr.num_warps;
  const auto& regions = partition->parent->regions;
  const auto index = std::ranges::find(regions, partition) - regions.begin();
  return partition->parent->attr<PartitionAttr>().warps[index];
}

bool plays_role(const Op& op, IntrinsicRole role) {
  using enum IntrinsicRole;
  static const auto* const kRoles = new absl::flat_hash_map<std::string, IntrinsicRole>{
      {"barrier_cluster_arrive", arrives_at_cluster_barrier},
      {"barrier_cluster_wait", waits},
      {"cp_async_bulk_wait_group", waits},
      {"cp_async_wait_group", waits},
      {"griddepcontrol_wait", waits},
      {"mbarrier_test_wait_parity", waits},
      {"mbarrier_try_wait", waits},
      {"mbarrier_try_wait_once", waits},
      {"tcgen05_alloc", allocates_tensor_memory},
      {"tcgen05_wait_ld", waits},
      {"tcgen05_wait_st", waits},
      {"tdm_async_wait", waits},
      {"tdm_mbarrier_wait", waits},
      {"wgmma_wait_group", waits}};
  if (op.kind == OpKind::per_thread) {
    return std::ranges::any_of(find_ops(*op.regions[0], OpKind::intrinsic),
                               [&](const Op* call) { return plays_role(*call, role); });
  }
  if (op.kind != OpKind::intrinsic) return false;
  const auto found = kRoles->find(op.attr<IntrinsicAttr>().name);
  return found != kRoles->end() && found->second == role;
}

Layout pinned_layout(const Op& op) {
  const auto& attr = op.attr<LayoutAttr>();
  const auto map = [](const Dims& bases) { return LinearMap{{bases.begin(), bases.end()}}; };
  return {principal_tile(op)->type.shape(), map(attr.registers), map(attr.lanes), map(attr.warps)};
}

LayoutAttr layout_attribute(const Layout& layout) {
  const auto dims = [](const LinearMap& map) { return Dims(map.bases.begin(), map.bases.end()); };
  return {dims(layout.registers), dims(layout.lanes), dims(layout.warps)};
}

bool is_implied(const Conversion& conversion, const Op& user) {
  const bool was_asked = user.kind == OpKind::pin_layout && user.attr<LayoutAttr>().converts;
  return conversion.kind > ConversionKind::renaming && !was_asked;
}

std::string placement_problem(const Op& op) {
  if (!op.parent) return "";
  if (!enclosing(op.parent, OpKind::per_thread)) {
    const bool needs_threads =
        (op.kind == OpKind::intrinsic && !nvshmem::is_call(op)) || op.kind == OpKind::thread_index;
    KILN_REQUIRE(!needs_threads, "it is per-thread code: put it inside kiln::per_thread");
    return "";
  }
  KILN_REQUIRE(
      op.kind != OpKind::per_thread && op.kind != OpKind::barrier && op.kind != OpKind::partitions,
      "it takes all of a partition's threads: put it outside kiln::per_thread");
  KILN_REQUIRE(op.info().effects.accesses.empty(),
               "inside kiln::per_thread, reach memory with ptx::ld, ptx::st and their like");
  // While it is being traced, a loop carries every tile that is in scope.
  const bool is_control = !op.regions.empty() || op.kind == OpKind::yield;
  KILN_REQUIRE(std::ranges::none_of(op.results, is_distributed) &&
                   (is_control || std::ranges::none_of(op.operands(), is_distributed)),
               "there are no tiles inside kiln::per_thread: use to_fragment and from_fragment");
  return "";
}

}  // namespace kiln::ir
