// Lays the buffers out on trial, and leaves the rings as they were.
#include "passes/schedule/residency.h"

#include <utility>

#include "analysis/resources.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"

namespace kiln::passes {

using namespace analysis;
using namespace ir;

std::vector<Stages> shared_rings(const Function& function) {
  std::vector<Stages> rings;
  for (Op* op : function.body().ops()) {
    if (op->kind == OpKind::channel) rings.push_back(find_stages(op));
  }
  return rings;
}

int64_t shared_bytes_with(const Function& function, const std::vector<Stages>& rings,
                          absl::FunctionRef<int(const Stages&)> depth_of, RingMemory memory) {
  int64_t kept_bytes = 0;
  std::vector<std::pair<int*, int>> former_depths;
  for (const Stages& ring : rings) {
    for (const Value* buffer : ring.channel->operands()) {
      int& slots = buffer->op->attr<AllocAttr>().slots;
      former_depths.emplace_back(&slots, slots);
      slots = depth_of(ring);
      if (memory == RingMemory::is_kept)
        kept_bytes += std::exchange(slots, 0) * slot_bytes(buffer->type);
    }
  }
  const int64_t placed_bytes = place_buffers(function).total_size;
  for (const auto& [slots, depth] : former_depths) *slots = depth;
  return kept_bytes + placed_bytes;
}

int64_t shared_bytes_wanted(const Function& function, const std::vector<Stages>& rings,
                            RingMemory memory) {
  const auto as_asked = [&](const Stages& ring) { return stages_of(ring.loop, function); };
  return shared_bytes_with(function, rings, as_asked, memory);
}

int resident_blocks(const Function& function, int64_t shared_bytes, const Target& target) {
  return occupancy_of(estimate_needs(function, shared_bytes, target), target).blocks();
}

}  // namespace kiln::passes
