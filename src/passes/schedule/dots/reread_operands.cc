// Leaves a dot's operand in shared memory until the dot, where there are no registers to keep it
// in. Even reading it in every iteration costs less than a spill, which goes to global memory.
//
//   q = shared_load(slot); release(ring)         for i < n:
//   for i < n: mma(q, k(i))               =>       mma(shared_load(slot), k(i))
//                                                release(ring)
//
// Legal because the slot does not change until it is released.
#include <algorithm>
#include <vector>

#include "analysis/resources.h"
#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/plan/dot_operands.h"
#include "passes/plan/plan.h"
#include "passes/schedule/stages.h"
#include "passes/slice.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// The one that gives back the slot, unless that comes after `holder` already.
Op* release_before(const Op* holder, const Op* read) {
  for (Op* op = read->next; op && op != holder; op = op->next) {
    if (op->kind == OpKind::release && op->channel() == channel_of(read->buffer())) return op;
  }
  return nullptr;
}

// The op until whose end an operand that `source` gives would stay in shared memory: the dot, or
// the loop or branch around it.
Op* holder_of(const Op* source, Op* dot) {
  while (dot->parent != source->parent) dot = dot->parent_op();
  return dot;
}

bool is_crowded(const Op* source, const Op* holder, const Function& function,
                const Target& target) {
  const int peak = Liveness(function).peak_between(has_carries(holder) ? holder : source, holder);
  return peak + 2 * kSpareRegisters > available_registers(function, target);
}

// Asynchronous copies need room for a second slot too, or they overlap nothing.
bool buffers_fit(const Op* dot, const Function& function, const Target& target) {
  const Op* loop = enclosing_loop(dot);
  const bool is_pipelined = loop && loop->kind == OpKind::for_ && target.async_copy_bytes != 0 &&
                            stages_of(loop, function) > 1;
  const int64_t second_slot = is_pipelined ? bytes_of_a_stage(loop) : 0;
  return place_buffers(function).total_size + second_slot <= target.shared_bytes;
}

// Gives whether the read has moved.
bool move_read(Function& function, const Target& target, Op* dot, int side) {
  const std::vector<Op*> read = read_of(dot->operand(side));
  if (read.empty()) return false;
  Op* holder = holder_of(read[0], dot);
  if (!is_kept_apart(read[0], dot)) return false;
  const auto is_shared = [](const Op* op) { return op->result()->uses.size() > 1; };
  if (holder == dot && std::ranges::any_of(read, is_shared)) return false;
  if (!is_crowded(read[0], holder, function, target)) return false;
  if (Op* release = release_before(holder, read[0])) {
    Op* place = release->next;
    release->move_before(holder->next);
    if (!buffers_fit(dot, function, target)) {
      release->move_before(place);
      return false;
    }
  }
  // Another loop may take the same operand.
  Builder builder = Builder::before(function, dot);
  ValueMap copies;
  for (const Op* op : read) builder.clone(op, copies);
  dot->set_operand(side, copies(dot->operand(side)));
  erase_unused(read);
  return true;
}

// A conversion through scratch ends with all of its result in registers. Gives whether the tile has
// a buffer in its place.
bool keep_in_buffer(Function& function, const Target& target, Op* dot, int side) {
  Op* conversion = dot->operand(side)->defined_by(OpKind::convert_layout);
  if (!conversion || !conversion->scratch() || conversion->result()->uses.size() != 1) return false;
  if (!is_crowded(conversion, holder_of(conversion, dot), function, target)) return false;
  Builder builder = Builder::after(function, conversion);
  Value* buffer = store_in_shared(builder, conversion->source(), std::nullopt);
  Value* read = Builder::before(function, dot)
                    .value(OpKind::shared_load, {buffer}, conversion->result()->type);
  choose_shared_layout(buffer->op, target);
  const bool fits = buffers_fit(dot, function, target);
  if (fits) dot->set_operand(side, read);
  erase_unused(fits ? std::vector{conversion->scratch()->op, conversion}
                    : std::vector{buffer->op, buffer->op->next, read->op});
  return fits;
}

}  // namespace

absl::Status reread_operands(Function& function, const Target& target) {
  for (Op* dot : find_ops(function.body(), OpKind::mma)) {
    bool has_moved = false;
    // A new buffer's barrier would come between a ring's read and the dot, so that read moves last.
    for (const auto keep : {keep_in_buffer, move_read}) {
      for (const int side : {0, 1}) has_moved |= keep(function, target, dot, side);
    }
    if (!has_moved) continue;
    function.remarks.applied(dot->location,
                             "an operand stays in shared memory until its dot, to save registers");
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
