// Finds the index tiles in one walk forwards.
#include "analysis/index_tiles.h"

#include <algorithm>

namespace kiln::analysis {

using namespace ir;

IndexTiles::IndexTiles(const Function& function) : members_(function.value_count(), false) {
  // Random numbers come of coordinates too, but by a chain of ops that no index has.
  constexpr int kLongestChain = 24;
  std::vector<int> chains(function.value_count(), 0);
  walk(function.body(), [&](const Op* op) {
    if (op->results.size() != 1 || !op->result()->type.is_distributed()) return;
    const bool rearranges = op->kind >= OpKind::arange && op->kind <= OpKind::window;
    if (!rearranges && (!is_elementwise(op->kind) || op->kind == OpKind::math)) return;
    int& chain = chains[op->result()->id];
    for (const Value* operand : op->operands()) {
      if (operand->type.is_distributed() && !contains(operand)) return;
      chain = std::max(chain, chains[operand->id] + (rearranges ? 0 : 1));
    }
    const Type type = op->result()->type;
    members_[op->result()->id] = chain <= kLongestChain || !(type.is_float() || type.is_boolean());
  });
}

}  // namespace kiln::analysis
