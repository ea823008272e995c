// Stops a launch at a loop whose iterations are too many for its int32 count.
//
//   for i < n:        =>        trap(unsigned(n) >= 2^31 - 1)
//                               for i < n:
//
// Such a loop would otherwise end early. Counting in int64 instead would slow down every loop whose
// start is not known, for the sake of one that takes seconds.
#include <utility>

#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

absl::Status guard_long_loops(Function& function, const Target& /*target*/) {
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    if (!std::exchange(loop->attr<LoopAttr>().may_be_too_long, false)) continue;
    const std::optional<uint64_t> known = constant_bits(loop->trip_count());
    if (known && *known < INT32_MAX) continue;
    Builder builder = Builder::before(function, loop);
    Value* count = builder.cast(loop->trip_count(), DType::uint32);
    Value* most = builder.integer(count->type, INT32_MAX);
    builder.effect(OpKind::trap, {builder.compare(Predicate::ge, count, most)});
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
