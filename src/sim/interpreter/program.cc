// Steps through a function's ops, and through its loops and branches.
#include "sim/interpreter/program.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "sim/interpreter/promises.h"
#include "sim/interpreter/pure_ops.h"

namespace kiln::sim::interpreter {
namespace {

using ir::OpKind;

std::span<ir::Value* const> after_first(const ir::Values& values) {
  return std::span(values).subspan(1);
}

}  // namespace

Program::Program(Grid& grid, GridIndex id)
    : grid_(&grid), id_(id), frame_(grid.function), next_(grid.function.body().first) {
  const Cells& arguments = grid.memory.arguments();
  for (size_t index = 0; index < arguments.size(); ++index) {
    frame_[grid.function.parameters()[index]] = {arguments[index]};
  }
}

const ir::Op* Program::spinning_in() const {
  return idle_version_ == grid_->memory.version() ? idle_loop_ : nullptr;
}

absl::Status Program::take_turn() {
  while (!is_done()) {
    const ir::Op& op = *next_;
    next_ = op.next;
    const bool accesses_memory = !op.info().effects.accesses.empty();
    const absl::Status status =
        accesses_memory ? grid_->memory.run(op, id_, frame_) : check_promises(op, frame_);
    if (!status.ok()) {
      return {status.code(), absl::StrCat(op.location.text(), ": ", op.info().name, " in ", name(),
                                          ": ", status.message())};
    }
    if (accesses_memory) break;
    run_local(op);
    if (op.kind == OpKind::yield && op.parent_op() && op.parent_op()->kind == OpKind::while_) break;
  }
  if (is_done()) grid_->memory.finish(id_);
  return absl::OkStatus();
}

void Program::run_local(const ir::Op& op) {
  if (op.kind == OpKind::constant || ir::is_elementwise(op.kind)) {
    return run_elementwise(op, frame_);
  }
  const auto run_region = [&] { run_whole(*op.regions[0]); };
  switch (op.kind) {
    case OpKind::program_id: frame_[op.result()] = {{id_[op.attr<ir::AxisAttr>().axis]}}; return;
    case OpKind::num_programs:
      frame_[op.result()] = {{grid_->extents[op.attr<ir::AxisAttr>().axis]}};
      return;
    case OpKind::dot: return run_dot(op, frame_);
    case OpKind::dot_scaled: return run_dot_scaled(op, frame_);
    case OpKind::reduce: return run_reduce(op, frame_, run_region);
    case OpKind::scan: return run_scan(op, frame_, run_region);
    case OpKind::map: return run_map(op, frame_, run_region);
    case OpKind::histogram: return run_histogram(op, frame_);
    case OpKind::assume:
    case OpKind::trap: return;
    case OpKind::for_: return start_iteration(op, 0, after_first(op.operands()));
    case OpKind::while_: iteration_versions_.erase(&op); return start_test(op, op.operands());
    case OpKind::if_:
      next_ = op.regions[frame_.integer(op.condition()) != 0 ? 0 : 1]->first;
      return;
    case OpKind::yield: return run_yield(op);
    // A program has no threads here: each op is complete before the next starts.
    case OpKind::barrier: return;
    default: return run_rearrangement(op, frame_);
  }
}

void Program::run_whole(const ir::Region& region) {
  const ir::Op* after = std::exchange(next_, region.first);
  while (next_ != region.last) run_local(*std::exchange(next_, next_->next));
  next_ = after;
}

void Program::run_yield(const ir::Op& yield) {
  const ir::Op* owner = yield.parent_op();
  if (!owner) return;
  if (owner->kind == OpKind::if_) return leave(*owner, yield.operands());
  if (owner->kind == OpKind::for_) {
    return start_iteration(*owner, frame_.integer(yield.parent->arguments[0]) + 1,
                           yield.operands());
  }
  const ir::Region* body = owner->regions[1];
  if (yield.parent == body) return start_test(*owner, yield.operands());
  if (frame_.integer(yield.condition()) == 0) return leave(*owner, after_first(yield.operands()));
  assign(body->arguments, after_first(yield.operands()));
  next_ = body->first;
}

void Program::start_iteration(const ir::Op& loop, int64_t iteration,
                              std::span<ir::Value* const> carries) {
  if (iteration >= frame_.integer(loop.trip_count())) return leave(loop, carries);
  const ir::Region* body = loop.regions[0];
  assign(after_first(body->arguments), carries);
  frame_[body->arguments[0]] = {{static_cast<uint64_t>(iteration)}};
  next_ = body->first;
}

void Program::start_test(const ir::Op& loop, std::span<ir::Value* const> carries) {
  const bool carries_changed = assign(loop.regions[0]->arguments, carries);
  next_ = loop.regions[0]->first;

  // An iteration is a function of the carries and the memory. If it changed neither, so will the
  // next.
  const uint64_t version = grid_->memory.version();
  const auto [previous, is_first_iteration] = iteration_versions_.try_emplace(&loop, version);
  if (!is_first_iteration && !carries_changed && previous->second == version) {
    idle_loop_ = &loop;
    idle_version_ = version;
  }
  previous->second = version;
}

void Program::leave(const ir::Op& op, std::span<ir::Value* const> results) {
  assign(op.results, results);
  next_ = op.next;
}

bool Program::assign(std::span<ir::Value* const> targets, std::span<ir::Value* const> sources) {
  if (in_transit_.size() < sources.size()) in_transit_.resize(sources.size());
  for (size_t index = 0; index < sources.size(); ++index) {
    in_transit_[index] = frame_[sources[index]];
  }
  bool changed = false;
  for (size_t index = 0; index < targets.size(); ++index) {
    changed = changed || frame_[targets[index]] != in_transit_[index];
    frame_[targets[index]].swap(in_transit_[index]);
  }
  return changed;
}

}  // namespace kiln::sim::interpreter
