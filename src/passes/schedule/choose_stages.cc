// Gives a second stage to a kernel that hints at one, if no resident block is lost by that.
//
// Another compiler's pipeliner may have been slow on the kernel's loop, or have refused it. Once a
// loop has two stages, later passes may give it a producer and more slots. Any number is legal.
#include "analysis/resources.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

absl::Status choose_stages(Function& function, const Target& target) {
  if (!function.attr.warps_are_hint || function.attr.num_stages > 1) return absl::OkStatus();
  Values buffers;
  for (Op* channel : find_ops(function.body(), OpKind::channel)) {
    const Stages stages = find_stages(channel);
    if (stages.loop && is_copied(stages.transport) && !holds_a_ring_loop(stages.loop))
      buffers.insert(buffers.end(), channel->operands().begin(), channel->operands().end());
  }
  if (buffers.empty()) return absl::OkStatus();
  const int registers = Liveness(function).peak();
  const auto resident_with = [&](int slots) {
    for (Value* buffer : buffers) buffer->op->attr<AllocAttr>().slots = slots;
    const int64_t bytes = place_buffers(function).total_size;
    return occupancy_of(estimate_needs(function, registers, bytes, target), target).blocks();
  };
  const int with_two = resident_with(2);
  if (with_two < resident_with(1)) return absl::OkStatus();
  function.attr.num_stages = 2;
  function.remarks.applied(function.location, "num_stages is 2 in place of 1");
  return absl::OkStatus();
}

}  // namespace kiln::passes
