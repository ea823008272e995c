// Marks the loads that follow a store, but read memory that nothing writes while the kernel runs.
//
//   store(out, x); y = load(in)      =>      store(out, x); y = load(in) <read_only>
//
// The assembler may then issue the load before the store. It could not prove that for itself, since
// it does not know that the launch has found `in` and `out` disjoint. Other loads stay as they are,
// since it would be as free to move those down, between the stores that use them.
#include <algorithm>

#include "analysis/memory_order.h"
#include "ir/core/carry.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

namespace {

// The assembler would be as free to sink such a load to its use in the next iteration.
bool is_prefetched(const Op* load) {
  return std::ranges::any_of(load->result()->uses, [](const Use& use) {
    const std::optional<Carry> carry = carry_of(use);
    return carry && carry->op->is_loop();
  });
}

}  // namespace

absl::Status mark_read_only(Function& function, const Target& /*target*/) {
  // A kernel that starts early runs beside the one that writes its inputs.
  if (function.attr.launch_pdl) return absl::OkStatus();
  const MemoryOrder order(function);
  Roots ever_written = 0;
  for (Op* op : function.body().ops()) ever_written |= order.clobbered_around(op);
  bool follows_a_store = false;
  walk(function.body(), [&](Op* op) {
    if (op->regions.empty()) follows_a_store |= order.clobbered_by(op) != 0;
    if (op->kind != OpKind::load || !follows_a_store || is_prefetched(op)) return;
    CachePolicy& policy = op->attr<AccessAttr>().policy;
    policy.is_read_only = !policy.is_volatile && policy.modifier != CacheModifier::cv &&
                          order.aliasing(order.read_by(op), ever_written) == Aliasing::none;
  });
  return absl::OkStatus();
}

}  // namespace kiln::passes
