// Lets each block run one program after another, where no second block would cover its start and
// end.
//
//   producer: load(program_id)           producer: for n < program_count: load(nth_program(n))
//   consumer: multiply; store     =>     consumer: for n < program_count: multiply; store
//
// The producer then fills the rings for the next program while the consumers store this one's
// result. Legal when the kernel cannot tell where its programs run, since programs are unordered.
#include <algorithm>

#include "analysis/placement.h"
#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/schedule/dots/schedule.h"
#include "passes/schedule/residency.h"
#include "passes/schedule/stages.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// The chip starts a block wherever one ends, which fixed shares match only if programs take equally
// long.
bool is_alike_in_all_programs(const Stages& ring) {
  Slice slice;
  slice.add(ring.loop->trip_count());
  bool varies = ring.loop->parent_op()->kind != OpKind::partitions;
  walk(*ring.loop->parent, [&](const Op* op) {
    varies |= slice.contains(op) && (op->kind == OpKind::program_id || !is_pure(op));
  });
  return !varies;
}

Verdict objection_to(const std::vector<Stages>& rings, const Function& function,
                     const Target& target) {
  if (!std::ranges::all_of(rings, is_alike_in_all_programs))
    return Objection{"programs may differ in their work"};
  const bool overlaps_launches = !find_ops(function.body(), OpKind::gdc_launch_dependents).empty();
  if (observes_placement(function) || overlaps_launches)
    return Objection{"the kernel can tell where and when its programs run"};
  if (shared_bytes_wanted(function, rings, RingMemory::is_kept) > target.shared_bytes)
    return Objection{"the rings would not fit beside the epilogue's buffers"};
  return {};
}

void repeat_for_programs(Function& function, const Region& partition) {
  const std::vector<Op*> ops = partition.ops();
  Builder builder = Builder::before(function, partition.first);
  builder.location = function.location;
  const Region& body = *builder.for_loop(builder.value(OpKind::program_count, {}), {})->regions[0];
  for (Op* op : ops) {
    if (op != partition.last) op->move_before(body.last);
  }
  for (Op* id : find_ops(body, OpKind::program_id)) {
    Builder before = Builder::before(function, id);
    id->result()->replace_uses_with(
        before.value(OpKind::nth_program, {body.arguments[0]}, id->attribute));
    id->erase();
  }
}

}  // namespace

absl::Status make_persistent(Function& function, const Target& target) {
  const Op* partitions = find_partitions(function);
  if (!partitions) return absl::OkStatus();
  const std::vector<Stages> rings = shared_rings(function);
  // A kernel with a nest of loops has seen to this itself.
  const auto is_of_lone_loop = [](const Stages& ring) {
    return ring.loop && !enclosing_loop(ring.loop) && !dots_of(ring.loop).empty();
  };
  if (rings.empty() || !std::ranges::all_of(rings, is_of_lone_loop)) return absl::OkStatus();
  // Several resident blocks gain nothing by it.
  if (resident_blocks(function, shared_bytes_wanted(function, rings, RingMemory::is_reused),
                      target) != 1)
    return absl::OkStatus();
  if (function.remarks.declines(function.location, "the grid is not persistent",
                                objection_to(rings, function, target))) {
    return absl::OkStatus();
  }
  function.remarks.applied(function.location, "each block runs one program after another");
  function.attr.is_persistent = true;
  for (const Region* partition : partitions->regions) repeat_for_programs(function, *partition);
  return absl::OkStatus();
}

}  // namespace kiln::passes
