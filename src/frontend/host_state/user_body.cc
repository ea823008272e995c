// Records the user's bodies in the real trace, and rehearses or skips them in a checking one.
#include "frontend/host_state/user_body.h"

#include <algorithm>

namespace kiln::frontend {

bool leaves_out(Trace& trace, BodyRole role) {
  BodyLog* log = trace.log;
  if (!log || log->scouting == Scouting::none || trace.is_in_call() || trace.is_traced_once) {
    return false;
  }
  const bool is_second_arm = role == BodyRole::second_arm;
  const bool goes_around = role == BodyRole::arm ||
                           (is_second_arm && log->scouting == Scouting::around_all) ||
                           (role == BodyRole::loop && log->scouting != Scouting::through_loops);
  if (!goes_around) return false;
  log->choices.push_back(role);
  if (std::ranges::binary_search(log->entered, std::ssize(log->choices) - 1)) return false;
  log->has_left_out = true;
  log->has_left_out_second_arm |= is_second_arm;
  return true;
}

void note_derived(Trace& trace, const ir::Op* op) {
  if (trace.log) trace.log->uncompared.insert(op);
}

UserBody::UserBody(Trace& trace, BodyRole role, const char* construct, SourceLine line)
    : trace_(&trace), log_(trace.is_in_call() ? nullptr : trace.log), tally_before_(trace.tally) {
  if (!log_) return;
  if (!log_->variation) log_->records.push_back({role, construct, location_of(line), log_->depth});
  ++trace.tally.bodies;
  ++log_->depth;
}

bool UserBody::is_varied() const {
  return log_ && log_->variation &&
         std::ranges::binary_search(log_->variation->bodies, tally_before_.bodies);
}

bool UserBody::enter() {
  if (log_ && !log_->variation) {
    for (uint64_t serial : trace_->variables()) {
      bindings_before_.emplace_back(serial, *trace_->binding(serial));
    }
  }
  if (!is_varied() || log_->variation->rehearsals > 0) return true;
  trace_stand_in(log_->records[tally_before_.bodies]);
  return false;
}

void UserBody::trace_stand_in(const BodyRecord& record) {
  ir::Builder builder = trace_->builder();
  log_->skipped.insert(builder.region());
  for (const auto& [variable, type] : record.assignments) {
    detail::Handle* binding = trace_->binding(trace_->first_serial() + variable);
    if (!binding) continue;
    *binding = trace_->handle(type ? builder.value(ir::OpKind::undefined, {}, *type) : nullptr);
  }
  if (record.furthest_exit != ExitCode::none) {
    const Exit exit{builder.int32(static_cast<int>(record.furthest_exit)), record.furthest_exit};
    trace_->body->skip_rest_if(record.construct, false, exit);
  }
  // What follows is numbered as in the real trace, but no two variables may share a number.
  const uint64_t variables = std::max(trace_->tally.variables, record.tally_after.variables);
  trace_->tally = record.tally_after;
  trace_->tally.variables = variables;
}

void UserBody::leave(Exit exit) {
  if (!log_) return;
  --log_->depth;
  if (log_->variation) return;
  BodyRecord& record = log_->records[tally_before_.bodies];
  for (const auto& [serial, before] : bindings_before_) {
    const detail::Handle* after = trace_->binding(serial);
    if (!after || after->value == before.value) continue;
    record.assignments.push_back({serial - trace_->first_serial()});
    if (trace_->is_usable(*after)) record.assignments.back().type = after->value->type;
  }
  record.furthest_exit = exit.furthest;
  record.tally_after = trace_->tally;
}

bool UserBody::rewind(const ir::Op* op, const Variables& carried) {
  if (!is_varied()) return false;
  std::vector<Variables>& earlier = log_->carried_in_rehearsals[tally_before_.bodies];
  // Two vectors that start equal and change places give the same IR, from other tiles.
  if (!earlier.empty() && earlier.back() != carried) trace_->fail("the loop carries other tiles");
  if (std::ssize(earlier) >= log_->variation->rehearsals) return false;
  earlier.push_back(carried);
  log_->uncompared.insert(op);
  trace_->tally.bodies = tally_before_.bodies;
  trace_->tally.reports = tally_before_.reports;
  return true;
}

}  // namespace kiln::frontend
