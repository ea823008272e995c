// Traces loops, and finds the tiles that they carry.
//
// Which tiles a body assigns is known only after it has run. So a loop starts by carrying every
// live tile, and at its end drops the carries that came through unchanged.
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/control.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "frontend/host_state/user_body.h"
#include "frontend/operands.h"
#include "frontend/trip_count.h"
#include "ir/core/carry.h"

namespace kiln::detail {

using namespace frontend;
using ir::OpKind;
using ir::Value;

class OpenLoop {
 public:
  OpenLoop(Trace& trace, const char* name, ir::Op* op, SourceLine line, UserBody user_body,
           Value* exact_iterations = nullptr)
      : trace_(trace),
        name_(name),
        op_(op),
        line_(line),
        user_body_(std::move(user_body)),
        exact_iterations_(exact_iterations) {
    for (uint64_t variable : trace.variables()) {
      if (!trace.is_usable(*trace.binding(variable))) continue;
      Value* initial = trace.binding(variable)->value;
      variables_.push_back(variable);
      initial_.push_back(initial);
      op->add_operand(initial);
      trace.function().add_result(op, initial->type);
    }
  }

  void trace_condition(const std::function<Tile()>& condition) {
    enter(op_->regions.front(), Body::Kind::function);
    const Tile test = condition();
    const Call call(name_, line_);
    leave({scalar_condition(trace_, test)});
  }

  // Gives whether the user's code is to run.
  bool enter_body() {
    enter(op_->regions.back(), Body::Kind::loop);
    return user_body_.enter();
  }

  // Gives false if this was a rehearsal, and the loop is to be traced again.
  bool finish() {
    const Exit exit = body_->close();
    user_body_.leave(exit);
    leave({});
    const Variables carried = drop_unchanged_carries();
    if (user_body_.rewind(op_, carried)) {
      bind(initial_);
      return false;
    }
    const Call call(name_, line_);
    if (trace_.check(op_) && trace_.failures() == 0)
      stop_early(trace_, op_, exact_iterations_, exit, line_);
    return true;
  }

  void abandon() {
    const Call call(name_, line_);
    trace_.fail("a C++ break or return leaves the loop while it is traced, and not on the device: ",
                "use tl::break_if or tl::return_if");
    finish();
  }

 private:
  // Binds each tile to an argument of `region`, and traces into it.
  void enter(ir::Region* region, Body::Kind kind) {
    arguments_.clear();
    for (const Value* result : op_->results) {
      arguments_.push_back(trace_.function().add_argument(region, result->type));
    }
    bind(arguments_);
    trace_.open(region);
    body_.emplace(trace_, kind);
  }

  // Yields `yielded`, and then what each tile now holds.
  void leave(ir::Values yielded) {
    body_.reset();
    const Call call(name_, line_);
    for (size_t index = 0; index < variables_.size(); ++index) {
      const Handle* binding = trace_.binding(variables_[index]);
      Value* value = binding ? trace_.resolve(*binding) : arguments_[index];
      if (value->type != arguments_[index]->type) {
        trace_.fail("a carried tile changes type from ", arguments_[index]->type.text(), " to ",
                    value->type.text(), ": give it its final dtype and shape before the loop");
      }
      yielded.push_back(value);
    }
    trace_.builder().effect(OpKind::yield, yielded);
    trace_.close();
  }

  // Gives the tiles that are left.
  Variables drop_unchanged_carries() {
    Variables carried;
    bind(op_->results);
    ir::ValueMap unchanged;
    const auto all = ir::carries(op_);
    for (const ir::Carry& carry : std::views::reverse(all)) {
      if (!passes_through(carry)) {
        carried.push_back(variables_[carry.index]);
        continue;
      }
      for (Value* target : carry.targets()) {
        unchanged.set(target, carry.initial());
        target->replace_uses_with(carry.initial());
      }
      carry.erase();
    }
    // This also covers copies made inside, such as those of a std::vector that grew.
    for (uint64_t variable : trace_.variables()) {
      Handle& binding = *trace_.binding(variable);
      binding.value = unchanged(binding.value);
    }
    return carried;
  }

  static bool passes_through(const ir::Carry& carry) {
    const auto sources = carry.sources();
    const ir::Values targets = carry.targets();
    for (size_t region = 0; region + 1 < sources.size(); ++region) {
      if (sources[region + 1].value() != targets[region]) return false;
    }
    return true;
  }

  void bind(const ir::Values& values) {
    for (size_t index = 0; index < variables_.size(); ++index) {
      if (Handle* binding = trace_.binding(variables_[index]))
        *binding = trace_.handle(values[index]);
    }
  }

  Trace& trace_;
  const char* name_;
  ir::Op* op_;
  SourceLine line_;
  UserBody user_body_;
  Value* exact_iterations_;
  Variables variables_;
  ir::Values initial_;
  ir::Values arguments_;
  std::optional<Body> body_;
};

}  // namespace kiln::detail

namespace kiln::lang {
namespace {

using namespace frontend;
using ir::OpKind;
using ir::Value;

ir::LoopAttr attribute_for(const RangeOptions& options) {
  ir::LoopAttr attribute{.num_stages = options.num_stages,
                         .disable_licm = options.disable_licm,
                         .unroll = options.loop_unroll_factor,
                         .disallow_acc_multi_buffer = options.disallow_acc_multi_buffer,
                         .flatten = options.flatten};
  if (options.warp_specialize) {
    attribute.warp_specialize = *options.warp_specialize ? ir::Wish::yes : ir::Wish::no;
  }
  return attribute;
}

}  // namespace

Range::Range(const Operand& start, const Operand& end, const Operand& step, RangeOptions options)
    : start_(start), end_(end), step_(step), options_(options) {}

Range::~Range() {
  if (loop_) loop_->abandon();
}

Range::Iterator Range::begin() {
  Trace* trace = Trace::current();
  if (!trace) return Iterator(this);
  const BodyRole role =
      is_never_empty(start_, end_, step_) ? BodyRole::nonempty_loop : BodyRole::loop;
  if (leaves_out(*trace, role)) return Iterator(nullptr);
  UserBody user_body(*trace, role, "range", line_of(end_));
  const Call call("range", line_of(end_));
  if (loop_) {
    trace->fail("a loop over this range is already open: give the inner loop a range of its own");
    return Iterator(nullptr);
  }
  const TripCount iterations = count_trips(*trace, start_, end_, step_);
  ir::LoopAttr attribute = attribute_for(options_);
  attribute.may_be_too_long = iterations.may_saturate;
  ir::Op* op =
      trace->builder().effect(OpKind::for_, {value_of(*trace, iterations.saturated)}, attribute);
  Value* exact_iterations = value_of(*trace, iterations.exact);
  Value* iteration = trace->function().add_argument(op->regions[0], op->trip_count()->type);
  index_ = Tile();
  loop_ = std::make_unique<detail::OpenLoop>(*trace, "range", op, line_of(end_),
                                             std::move(user_body), exact_iterations);
  if (loop_->enter_body()) {
    index_ =
        iterations.start + trace->tile(iteration).to(iterations.start.dtype()) * iterations.step;
  } else {
    close();
  }
  return Iterator(this);
}

void Range::close() {
  if (!loop_) return;
  const bool is_done = loop_->finish();
  loop_.reset();
  if (!is_done) begin();
}

Range range(const Operand& end, RangeOptions options) { return {0, end, 1, options}; }

Range range(const Operand& start, const Operand& end, RangeOptions options) {
  return {start, end, 1, options};
}

Range range(const Operand& start, const Operand& end, const Operand& step, RangeOptions options) {
  return {start, end, step, options};
}

void while_(const std::function<Tile()>& condition, const std::function<void()>& body,
            WhileOptions options, SourceLine line) {
  Trace* trace = Trace::current();
  if (!trace) return;
  if (leaves_out(*trace, BodyRole::loop)) {
    condition();
    return;
  }
  UserBody user_body(*trace, BodyRole::loop, "while_", line);
  ir::Op* op = nullptr;
  {
    const Call call("while_", line);
    op = trace->builder().effect(OpKind::while_, {},
                                 ir::LoopAttr{.disable_licm = options.disable_licm});
  }
  detail::OpenLoop loop(*trace, "while_", op, line, std::move(user_body));
  loop.trace_condition(condition);
  if (loop.enter_body()) body();
  if (!loop.finish()) while_(condition, body, options, line);
}

void trace_once() {
  if (Trace* trace = Trace::current()) trace->is_traced_once = true;
}

void async_task(const std::vector<int>& task_ids, const std::function<void()>& body,
                SourceLine line) {
  Trace* trace = Trace::current();
  if (!trace) return;
  if (task_ids.empty() || std::ranges::min(task_ids) < 0) {
    const Call call("async_task", line);
    trace->fail("it needs one or more partitions, numbered from 0");
  }
  const ir::Dims outer = std::exchange(trace->tasks, {task_ids.begin(), task_ids.end()});
  body();
  trace->tasks = outer;
}

}  // namespace kiln::lang
