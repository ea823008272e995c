// Gives a second stage to a kernel that hints at one, if no resident block is lost by that.
//
// Another compiler's pipeliner may have been slow on the kernel's loop, or have refused it. Once a
// loop has two stages, later passes may give it a producer and more slots. Any number is legal.
#include "passes/passes.h"
#include "passes/schedule/residency.h"

namespace kiln::passes {

using namespace ir;

absl::Status choose_stages(Function& function, const Target& target) {
  if (!function.attr.warps_are_hint || function.attr.num_stages > 1) return absl::OkStatus();
  std::vector<Stages> rings;
  for (Op* channel : find_ops(function.body(), OpKind::channel)) {
    const Stages stages = find_stages(channel);
    if (stages.loop && is_copied(stages.transport) && !holds_a_ring_loop(stages.loop))
      rings.push_back(stages);
  }
  const auto resident_with = [&](int slots) {
    const auto depth_of = [&](const Stages&) { return slots; };
    return resident_blocks(
        function, shared_bytes_with(function, rings, depth_of, RingMemory::is_reused), target);
  };
  if (rings.empty() || resident_with(2) < resident_with(1)) return absl::OkStatus();
  function.attr.num_stages = 2;
  function.remarks.applied(function.location, "num_stages is 2 in place of 1");
  return absl::OkStatus();
}

}  // namespace kiln::passes
