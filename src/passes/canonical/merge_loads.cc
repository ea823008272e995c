// Uses a tile that has been loaded already in place of loading it again.
//
//   total = sum(load(p))       =>       x = load(p); total = sum(x)
//   store(q, load(p) / total)           store(q, x / total)
//
// That is what is left of a kernel that passes over a row twice, once its loops are known to run
// once. A large tile is loaded again, as its author may have meant, since it would have to wait in
// registers. Legal when nothing between the two may write that memory; MemoryOrder decides that.
#include <algorithm>
#include <vector>

#include "analysis/memory_order.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr int kMostElementsPerThread = 32;
constexpr size_t kMostTiles = 8;

// How long the cache keeps them makes no difference to what they read.
bool read_the_same(const Op* first, const Op* second) {
  return first->operands() == second->operands() &&
         first->attr<AccessAttr>().policy.modifier == second->attr<AccessAttr>().policy.modifier;
}

bool is_worth_keeping(const Op* op, int threads) {
  if (op->kind != OpKind::load || has_side_effect(op)) return false;
  const Type tile = op->result()->type;
  return tile.is_distributed() && element_count(tile.shape()) <= kMostElementsPerThread * threads;
}

bool merge_in(const Region& region, int threads, const MemoryOrder& order) {
  bool has_merged = false;
  std::vector<Op*> kept;
  for (Op* op : region.ops()) {
    for (const Region* inner : op->regions) has_merged |= merge_in(*inner, threads, order);
    // It would take the loop's registers.
    if (op->is_loop()) kept.clear();
    const Roots clobbered = kept.empty() ? 0 : order.clobbered_by(op);
    std::erase_if(kept, [&](const Op* load) {
      return order.aliasing(order.read_by(load), clobbered) != Aliasing::none;
    });
    if (!is_worth_keeping(op, threads)) continue;
    const auto earlier =
        std::ranges::find_if(kept, [&](const Op* load) { return read_the_same(load, op); });
    if (earlier == kept.end()) {
      if (kept.size() == kMostTiles) kept.erase(kept.begin());
      kept.push_back(op);
      continue;
    }
    op->result()->replace_uses_with((*earlier)->result());
    has_merged = true;
  }
  return has_merged;
}

}  // namespace

absl::Status merge_loads(Function& function, const Target& target) {
  // A dot's operands go through shared memory, where each load can have a layout of its own.
  if (find_authored(function) || !find_ops(function.body(), OpKind::dot).empty())
    return absl::OkStatus();
  const int threads = function.attr.num_warps * target.wave_size;
  const bool has_merged = merge_in(function.body(), threads, MemoryOrder(function));
  return has_merged ? simplify(function, target) : absl::OkStatus();
}

}  // namespace kiln::passes
