// Lets a loop's warps compute while the matrix unit works in tensor memory. A dot that needs no
// tile starts an iteration early, and one whose result is only carried is waited for an iteration
// late.
//
//   for i < n:                           start first(0)
//     s = wait(start first(i))           for i < n:
//     p = f(s)                   =>        s = wait first; if i + 1 < n: start first(i + 1)
//     sum = wait(start last(p, g(sum)))    p = f(s)
//                                          sum = if i > 0: wait last, else: its initial value
//                                          start last(p, g(sum))
//                                        sum = wait last
//
// Legal because each channel's steps keep their order. The loop then holds two iterations' slots,
// so its rings need two each, and a producer that does not wait for these warps' other steps.
#include <algorithm>
#include <utility>
#include <vector>

#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/queries.h"
#include "passes/memory/shared_memory.h"
#include "passes/passes.h"
#include "passes/schedule/stages.h"
#include "passes/slice.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr const char* kDeclined = "the warps wait for the dot as soon as it starts";

// The ops from a dot's wait to the release of its result, which include those of its operands.
std::vector<Op*> ending_of(const Op* dot) {
  std::vector<Op*> ending = {wait_for_dot(dot)};
  while (ending.back()->kind != OpKind::release || ending.back()->channel() != ending[0]->channel())
    ending.push_back(ending.back()->next);
  return ending;
}

Value* result_of(const std::vector<Op*>& ending) {
  const auto load = std::ranges::find(ending, OpKind::tmem_load, &Op::kind);
  return load == ending.end() ? nullptr : (*load)->result();
}

// The ops of the loop that starting the dot takes, in order.
std::vector<Op*> start_of(Op* dot) {
  Slice slice(dot->parent_op());
  slice.add(dot);
  slice.add(dot->next);
  std::vector<Op*> start = dot->parent->ops();
  std::erase_if(start, [&](const Op* op) { return !slice.contains(op); });
  return start;
}

Verdict objection_to_loop(const Op* loop) {
  for (const Op* wait : find_ops(*loop->regions[0], OpKind::wait)) {
    const auto& attr = wait->channel()->attr<ChannelAttr>();
    if (wait->parent_op() != loop) return Objection{"a dot is under a branch or in an inner loop"};
    if (attr.spans_blocks()) return Objection{"a cluster shares the loop's loads"};
    if (attr.transport == Transport::matrix_unit) continue;
    if (!find_stages(wait->channel()).is_specialized) {
      return Objection{"the warps that multiply also load",
                       "load strided boxes, which a producer warp can give to the copy engine"};
    }
    if (channel_depth(wait->channel()) == 1)
      return Objection{"its loads have too few stages", "raise num_stages"};
  }
  return {};
}

// Whether each operand is in the dot's own slot, in one that it is the last to read, or in one that
// is held for the whole loop.
bool keeps_its_operands(const Op* dot) {
  const std::vector<Op*> ending = ending_of(dot);
  return std::ranges::all_of(factors_of(dot), [&](const Value* operand) {
    const Op* channel = channel_of(operand);
    return channel && std::ranges::all_of(channel->result()->uses, [&](const Use& use) {
             return use.user->kind != OpKind::release || !use.user->is_inside(dot->parent_op()) ||
                    std::ranges::count(ending, use.user) != 0;
           });
  });
}

bool can_start_early(Op* dot) {
  const std::vector<Op*> start = start_of(dot);
  const auto is_own = [&](const Use& use) { return std::ranges::count(start, use.user) != 0; };
  const auto is_of_iteration = [&](const Value* value) {
    return value->argument_of == dot->parent;
  };
  return std::ranges::all_of(start, [&](const Op* op) {
    if (std::ranges::any_of(op->operands(), is_of_iteration)) return false;
    if (op->kind == OpKind::tmem_alloc || op->kind == OpKind::channel) return true;
    const bool is_step = op->kind == OpKind::acquire || op->kind == OpKind::wait;
    if (!is_step && !is_pure(op)) return op == dot || op == dot->next;
    return std::ranges::all_of(op->results, [&](const Value* result) {
      return result->type.is_shared() ? std::ranges::all_of(result->uses, is_own)
                                      : result->type.is_scalar();
    });
  });
}

// The carry that takes the dot's result, if nothing else does and it starts as a constant.
std::optional<Carry> carry_of_result(const Op* dot) {
  const Value* result = result_of(ending_of(dot));
  if (!result || result->uses.size() != 1) return std::nullopt;
  const std::optional<Carry> carry = carry_of(result->uses[0]);
  if (!carry || carry->op != dot->parent_op() || !constant_bits(carry->initial()))
    return std::nullopt;
  return carry;
}

// Its tensor memory is then taken for the whole loop.
Verdict take_channel_out(const Op* dot, const Function& function, const Target& target) {
  Op* channel = channel_of(dot->accumulator());
  Op* place = channel->next;
  const auto move_before = [&](Op* anchor) {
    for (const Value* buffer : channel->operands()) buffer->op->move_before(anchor);
    channel->move_before(anchor);
  };
  move_before(dot->parent_op());
  if (place_buffers(function, Memory::tensor).total_size <= target.tensor_memory_columns) return {};
  move_before(place);
  return Objection{"the loop's dots would not fit tensor memory together", "use smaller tiles"};
}

void clone_all(Builder& builder, const std::vector<Op*>& ops, ValueMap& map) {
  for (const Op* op : ops) builder.clone(op, map);
}

void start_an_iteration_early(Function& function, Op* dot) {
  Op* loop = dot->parent_op();
  const std::vector<Op*> start = start_of(dot);
  const auto clone_start = [&](Builder& builder) {
    ValueMap map;
    clone_all(builder, start, map);
  };
  Builder before = Builder::before(function, loop);
  clone_start(before);
  Value* count = loop->trip_count();
  Value* last = before.value(OpKind::sub, {count, before.integer(count->type, 1)});
  Builder after = Builder::after(function, ending_of(dot).back());
  after.if_then(after.compare(Predicate::lt, loop->regions[0]->arguments[0], last), clone_start);
  erase_unused(start);
}

// The matrix unit frees a slot that only it reads as soon as it is done, and not at the late wait.
// Only the warp that drives it then waits for the slot's copy, so no other may store in the loop.
void leave_releases_to_unit(const Op* dot, const analysis::MemoryOrder& order) {
  if (order.clobbered_by(dot->parent_op()) != 0) return;
  const auto leaves_alone = [&](const Op* user) {
    return user == dot || user->kind == OpKind::tensor_copy_in ||
           user->info().effects.accesses.empty();
  };
  const auto is_private = [&](const Value* buffer) {
    return std::ranges::all_of(buffer_users(buffer), leaves_alone);
  };
  // The wait for the commit then also covers the releases, which must land before the block exits.
  Op* commit = dot->next;
  for (Op* release : ending_of(dot)) {
    if (release->kind != OpKind::release) continue;
    auto& attr = release->channel()->attr<ChannelAttr>();
    if (attr.transport != Transport::engine ||
        !std::ranges::all_of(release->channel()->operands(), is_private)) {
      continue;
    }
    attr.released_by_unit = true;
    release->move_before(commit);
  }
}

void wait_an_iteration_late(Function& function, const Op* dot, const Carry& sum) {
  Op* loop = sum.op;
  leave_releases_to_unit(dot, analysis::MemoryOrder(function));
  const std::vector<Op*> ending = ending_of(dot);
  Value* result = result_of(ending);
  // Before the dot's next start, and no earlier than the sum is needed.
  Op* anchor = dot->accumulator()->op;
  for (const Use& use : sum.argument()->uses) {
    Op* user = use.user;
    while (user->parent_op() != loop) user = user->parent_op();
    if (comes_before(user, anchor)) anchor = user;
  }
  Builder builder = Builder::before(function, anchor);
  Value* iteration = loop->regions[0]->arguments[0];
  ValueMap in_loop, after_loop;
  Op* branch = builder.if_then(
      builder.compare(Predicate::gt, iteration, builder.integer(iteration->type, 0)),
      [&](Builder& then) { clone_all(then, ending, in_loop); });
  sum.argument()->replace_uses_with(function.add_result(branch, result->type));
  branch->regions[0]->last->add_operand(in_loop(result));
  branch->regions[1]->last->add_operand(sum.initial());

  Builder after = Builder::after(function, loop);
  clone_all(after, ending, after_loop);
  sum.result()->replace_uses_with(after_loop(result));
  sum.erase();
  erase_unused(ending);
}

void overlap(Function& function, const Target& target, Op* loop, const std::vector<Op*>& dots) {
  if (function.remarks.declines(loop->location, kDeclined, objection_to_loop(loop))) return;
  bool is_guarded = false;
  for (Op* dot : dots) {
    const std::optional<Carry> sum = carry_of_result(dot);
    Verdict verdict = Objection{"it needs this iteration's tiles, which also need its result"};
    if (!keeps_its_operands(dot)) {
      verdict = Objection{"other ops write or read an operand after it"};
    } else if (sum || can_start_early(dot)) {
      verdict = take_channel_out(dot, function, target);
    }
    if (function.remarks.declines(dot->location, kDeclined, verdict)) continue;
    if (!std::exchange(is_guarded, true)) guard_loop(function, loop);
    function.remarks.applied(dot->location, sum ? "the dot is waited for an iteration late"
                                                : "the dot starts an iteration early");
    sum ? wait_an_iteration_late(function, dot, *sum) : start_an_iteration_early(function, dot);
  }
}

}  // namespace

absl::Status overlap_tensor_dots(Function& function, const Target& target) {
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    std::vector<Op*> dots = loop->regions[0]->ops();
    // One whose channel has left the loop keeps its accumulator in tensor memory.
    std::erase_if(dots, [&](const Op* op) {
      return op->kind != OpKind::tmem_mma || !channel_of(op->accumulator())->is_inside(loop);
    });
    if (!dots.empty()) overlap(function, target, loop, dots);
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
