// Makes straight code of a loop with a few iterations, whose loads can then all start at once.
//
//   for i < 2: s += load(i)     =>     s += load(0); s += load(1)
//
// So few would fill no pipeline. Always legal: the same ops run in the same order.
#include <vector>

#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/canonical/unroll.h"
#include "passes/passes.h"
#include "status_macros.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr int kIterationsWithDots = 2;
constexpr int kMostIterations = 8;
// For each thread, in all iterations together. More bytes would cost resident warps, and more
// instructions the assembler's time.
constexpr int kMostLoadedBytes = 128;
constexpr int kMostInstructions = 1000;

bool is_small(const Op* loop, int64_t iterations, int threads) {
  int64_t bytes = 0, instructions = 0;
  walk(*loop->regions[0], [&](const Op* op) {
    if (op->results.empty() || !op->results[0]->type.is_distributed()) return;
    const Type tile = op->results[0]->type;
    const int64_t elements = ceil_div(element_count(tile.shape()), threads);
    if (op->kind == OpKind::load) bytes += elements * tile.element().bytes();
    if (tile.is_float() || op->kind == OpKind::load)
      instructions += elements * instructions_per_element(*op);
  });
  return bytes > 0 && iterations * bytes <= kMostLoadedBytes &&
         iterations * instructions <= kMostInstructions;
}

bool is_short(const Op* loop, int threads) {
  const Region& body = *loop->regions[0];
  const int64_t iterations = constant_integer(loop->trip_count()).value_or(0);
  if (iterations < 2 || iterations > kMostIterations || loop->attr<LoopAttr>() != LoopAttr() ||
      !find_ops(body, OpKind::for_).empty() || !find_ops(body, OpKind::while_).empty()) {
    return false;
  }
  if (find_ops(body, OpKind::dot).empty()) return is_small(loop, iterations, threads);
  return iterations == kIterationsWithDots && !enclosing_loop(loop);
}

}  // namespace

absl::Status unroll_short_loops(Function& function, const Target& target) {
  if (find_authored(function)) return absl::OkStatus();
  const int threads = function.attr.num_warps * target.wave_size;
  // A loop may be short once those inside it are gone.
  for (bool has_unrolled = true; has_unrolled;) {
    std::vector<Op*> loops = find_ops(function.body(), OpKind::for_);
    std::erase_if(loops, [&](const Op* loop) { return !is_short(loop, threads); });
    for (Op* loop : loops)
      unroll(function, loop, static_cast<int>(*constant_integer(loop->trip_count())));
    has_unrolled = !loops.empty();
    if (has_unrolled) KILN_RETURN_IF_ERROR(simplify(function, target));
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
