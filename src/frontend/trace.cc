// Tracing: the live tiles, the open regions and the first mistake.
#include "frontend/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "frontend/host_state/user_body.h"
#include "ir/core/limits.h"
#include "ir/rules/verifier.h"
#include "status_macros.h"

namespace kiln::frontend {
namespace {

thread_local Trace* current_trace = nullptr;
std::atomic<uint64_t> next_trace_id = 1;

// A check repeats bodies, so it may be larger than the kernel.
std::string size_problem(const Trace& trace) {
  constexpr int kMaxCheckOps = 8 * ir::kMaxOps;
  if (trace.is_check() && trace.function().op_count() <= kMaxCheckOps) return "";
  return ir::size_problem(trace.function());
}

}  // namespace

ir::Location location_of(SourceLine line) {
  return ir::Location::at(line.file_name(), static_cast<int>(line.line()));
}

Trace::Trace(const Definition& definition, TargetInfo target)
    : outer_(std::exchange(current_trace, this)),
      id_(next_trace_id++),
      function_(std::make_unique<ir::Function>(definition.name, location_of(definition.line))),
      open_regions_{&function_->body()},
      options_(definition.options),
      target_(std::move(target)),
      location_(function_->location) {}

Trace::~Trace() { current_trace = outer_; }

Trace* Trace::current() { return current_trace; }

ir::Value* Trace::fail_with(const std::string& message) {
  transcribe(message);
  if (failures_++ == 0) {
    status_ = ir::error_at(location_, call_name_ ? call_name_ : "kernel", ": ", message);
    stand_in_ = ir::Builder(*function_, &function_->body(), nullptr, location_).int32(0);
  }
  return stand_in_;
}

bool Trace::check(const ir::Op* op) {
  const std::string problem = ir::type_problem(*op);
  if (!problem.empty()) fail(problem);
  return problem.empty();
}

absl::Status Trace::complete() {
  KILN_RETURN_IF_ERROR(status_);
  location_ = function_->location;
  builder().effect(ir::OpKind::yield, {});
  return is_check() ? absl::OkStatus() : ir::verify(*function_);
}

Traced Trace::finish() { return {complete(), std::move(function_), depends_on_target_}; }

bool Trace::is_check() const { return log && (log->variation || log->has_left_out); }

const TargetInfo& Trace::ask_for_target() {
  depends_on_target_ = true;
  return target_;
}

Tile Trace::tile(ir::Value* value) const {
  Tile result;
  detail::TraceAccess::handle(result) = handle(value);
  return result;
}

bool Trace::is_usable(detail::Handle handle) const {
  return handle.trace == id_ && handle.value &&
         std::ranges::count(open_regions_, handle.value->region()) != 0;
}

ir::Value* Trace::resolve(detail::Handle handle) {
  if (is_usable(handle)) return handle.value;
  if (handle.trace == 0) {
    return fail("a tile has no value: assign it first, inside the kernel's lambda");
  }
  if (handle.trace != id_) return fail("a tile belongs to another kernel");
  if (!handle.value) return fail("a tile is the result of an earlier mistake");
  return fail("a value escapes the region at ", handle.value->region()->parent->location.text(),
              ": give the tile a value before that region, so that it is carried out");
}

uint64_t Trace::add_variable(const Tile* tile) {
  return variables_.emplace_hint(variables_.end(), first_serial() + tally.variables++, tile)->first;
}

void Trace::remove_variable(uint64_t serial) {
  for (Trace* trace = this; trace; trace = trace->outer_) trace->variables_.erase(serial);
}

Variables Trace::variables() const {
  Variables serials;
  for (const auto& [serial, tile] : variables_) serials.push_back(serial);
  return serials;
}

detail::Handle* Trace::binding(uint64_t serial) const {
  const auto found = variables_.find(serial);
  return found == variables_.end() ? nullptr : &detail::TraceAccess::handle(*found->second);
}

Call::Call(const char* name, SourceLine line) : Call(name, location_of(line)) {}

Call::Call(const char* name, ir::Location location) {
  Trace* trace = Trace::current();
  if (!trace || trace->call_name_) return;
  outermost_in_ = trace;
  trace->call_name_ = name;
  trace->location_ = location;
  trace->transcribe(name);
}

Call::~Call() {
  if (outermost_in_) outermost_in_->call_name_ = nullptr;
}

Tile traced(const char* name, SourceLine line, absl::FunctionRef<ir::Value*(Trace&)> build) {
  Trace* trace = Trace::current();
  if (!trace) return {};
  const Call call(name, line);
  if (const std::string problem = size_problem(*trace); !problem.empty()) {
    trace->fail(problem);
    return poison();
  }
  const int failures = trace->failures();
  const ir::Region* region = trace->builder().region();
  const ir::Op* last_before = region->last;
  ir::Value* result = build(*trace);
  const ir::Op* op = last_before ? last_before->next : region->first;
  for (; op && trace->failures() == failures; op = op->next) trace->check(op);
  return trace->tile(trace->failures() == failures ? result : nullptr);
}

Tile poison() {
  const Trace* trace = Trace::current();
  return trace ? trace->tile(nullptr) : Tile();
}

}  // namespace kiln::frontend
