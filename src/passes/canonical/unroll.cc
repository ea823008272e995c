// Unrolls each loop by its own factor. The iterations that are left over go to the original loop.
//
//   for i < n: body(i)     =>     for j < n / 2: body(2 * j); body(2 * j + 1)
//                                 for i < n % 2: body(n / 2 * 2 + i)
//
// Always legal: the same ops run in the same order.
#include "passes/canonical/unroll.h"

#include <ranges>

#include "analysis/resources.h"
#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/core/limits.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {

using namespace ir;

namespace {

Verdict objection_to_unrolling(const Op* loop, int factor, const Function& function,
                               const Target& target) {
  int64_t ops = function.op_count();
  int64_t staged_bytes = 0;
  walk(*loop->regions[0], [&](const Op* op) {
    ops += factor;
    if (!analysis::is_loaded_for_dots(*op)) return;
    const Type tile = op->result()->type;
    staged_bytes += element_count(tile.shape()) * tile.element().bytes();
  });
  if (ops > kMaxOps) return Objection{absl::StrCat("the kernel would have over ", kMaxOps, " ops")};
  // Each copy of a load gets a ring of its own.
  if (factor * stages_of(loop, function) * staged_bytes > target.shared_bytes / 2) {
    return Objection{"more rings would cost stages or a resident block", "use smaller tiles"};
  }
  return {};
}

}  // namespace

Op* unroll(Function& function, Op* loop, int factor) {
  LoopAttr& attribute = loop->attr<LoopAttr>();
  attribute.unroll = 1;
  const Region& body = *loop->regions[0];
  Value* iterations = loop->trip_count();
  Builder outside = Builder::before(function, loop);
  Value* step = outside.integer(iterations->type, factor);
  Value* groups = outside.value(OpKind::div, {iterations, step});
  Op* unrolled =
      outside.for_loop(groups, {loop->operands().begin() + 1, loop->operands().end()}, attribute);

  const Region& wide_body = *unrolled->regions[0];
  Builder inside = Builder::before(function, wide_body.last);
  Value* first = inside.value(OpKind::mul, {wide_body.arguments[0], step});
  Values carried = wide_body.last->operands();
  for (int copy = 0; copy < factor; ++copy) {
    ValueMap map;
    map.set(body.arguments[0],
            inside.value(OpKind::add, {first, inside.integer(iterations->type, copy)}));
    for (const Carry& carry : carries(loop)) map.set(carry.argument(), carried[carry.index]);
    for (const Op* op = body.first; op != body.last; op = op->next) inside.clone(op, map);
    for (const Carry& carry : carries(loop)) carried[carry.index] = map(carry.next());
  }
  for (int index = 0; index < std::ssize(carried); ++index) {
    wide_body.last->set_operand(index, carried[index]);
    loop->set_operand(1 + index, unrolled->results[index]);
  }

  Value* done = outside.value(OpKind::mul, {groups, step});
  loop->set_operand(Op::kTripCount, outside.value(OpKind::rem, {iterations, step}));
  renumber_iterations(function, loop, done);
  // So few iterations would not fill a pipeline.
  attribute.num_stages = 1;
  return unrolled;
}

absl::Status unroll_loops(Function& function, const Target& target) {
  // Inner loops first, so that their copies are unrolled already.
  const std::vector<Op*> loops = find_ops(function.body(), OpKind::for_);
  for (Op* loop : std::views::reverse(loops)) {
    int& factor = loop->attr<LoopAttr>().unroll;
    if (factor == 1) continue;
    if (function.remarks.declines(loop->location, "the loop is not unrolled",
                                  objection_to_unrolling(loop, factor, function, target))) {
      factor = 1;
    } else {
      unroll(function, loop, factor);
    }
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
