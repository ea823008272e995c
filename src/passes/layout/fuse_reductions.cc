// Makes one reduction of independent ones that cross warps, so that they share their barriers.
//
//   a = reduce(x, add)                 y = f(x)
//   y = f(x)                    =>     a, b = reduce(x, y, (add, max))
//   b = reduce(y, max)
//
// Legal when only pure ops lead to the second, and none of them takes the first. Each result is
// combined in the same order as before.
#include <algorithm>
#include <ranges>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "ir/core/builder.h"
#include "ir/layout/exchange.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

// More would take many registers for their tiles at once.
constexpr size_t kMostResults = 4;

bool crosses_warps(const Op* op) {
  return op->kind == OpKind::reduce &&
         plan_reduction(*op->source()->type.layout(), op->attr<AxisAttr>().axis);
}

bool are_alike(const Op* first, const Op* second) {
  return first->attribute == second->attribute &&
         *first->source()->type.layout() == *second->source()->type.layout() &&
         widest_result_bytes(*first) == widest_result_bytes(*second) &&
         first->results.size() + second->results.size() <= kMostResults;
}

// The ops between the two that the second needs, if they can all go before the first.
std::optional<std::vector<Op*>> ops_to_hoist(const Op* first, const Op* second) {
  absl::flat_hash_set<const Op*> needed;
  const auto need_operands_of = [&](const Op* op) {
    for (const Value* operand : op->operands()) needed.insert(operand->op);
  };
  walk(const_cast<Op*>(second), need_operands_of);
  std::vector<Op*> hoisted;
  for (Op* op = second->previous; op != first; op = op->previous) {
    if (!needed.contains(op)) continue;
    if (!is_pure(op) || !op->regions.empty()) return std::nullopt;
    need_operands_of(op);
    hoisted.insert(hoisted.begin(), op);
  }
  return needed.contains(first) ? std::nullopt : std::optional(hoisted);
}

Op* fuse(Function& function, const std::array<Op*, 2>& parts) {
  Values operands;
  Types types;
  for (const Op* part : parts) {
    std::ranges::copy(part->operands(), std::back_inserter(operands));
    std::ranges::transform(part->results, std::back_inserter(types), &Value::type);
  }
  Builder builder = Builder::before(function, parts[0]);
  Op* fused = builder.op(OpKind::reduce, operands, types, parts[0]->attribute);
  ValueMap map;
  for (const size_t side : {0, 1}) {
    for (const Op* part : parts) {
      for (size_t index = 0; index < part->results.size(); ++index) {
        const Value* scalar = part->regions[0]->arguments[side * part->results.size() + index];
        map.set(scalar, function.add_argument(fused->regions[0], scalar->type));
      }
    }
  }
  Builder body = builder.inside(fused->regions[0]);
  Values combined;
  for (Op* part : parts) {
    const Region& combiner = *part->regions[0];
    for (const Op* op = combiner.first; op != combiner.last; op = op->next) body.clone(op, map);
    for (Value* result : part->results) {
      result->replace_uses_with(fused->results[combined.size()]);
      combined.push_back(map(combiner.last->operand(result->index())));
    }
    part->erase();
  }
  body.effect(OpKind::yield, combined);
  return fused;
}

}  // namespace

absl::Status fuse_reductions(Function& function, const Target& /*target*/) {
  std::vector<Op*> reductions = find_ops(function.body(), OpKind::reduce);
  std::erase_if(reductions, [](const Op* op) { return !crosses_warps(op); });
  Op* earlier = nullptr;
  for (Op* reduction : reductions) {
    const bool may_join =
        earlier && earlier->parent == reduction->parent && are_alike(earlier, reduction);
    const auto hoisted = may_join ? ops_to_hoist(earlier, reduction) : std::nullopt;
    if (!hoisted) {
      earlier = reduction;
      continue;
    }
    function.remarks.applied(reduction->location, "it shares the barriers of the reduction before");
    for (Op* op : *hoisted) op->move_before(earlier);
    earlier = fuse(function, {earlier, reduction});
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
