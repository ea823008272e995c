// Loops, branches and calls. A call is inlined, whatever `noinline` says.
#include <algorithm>

#include "frontend/triton/ops.h"
#include "ir/core/limits.h"
#include "ir/queries.h"

namespace kiln::frontend::triton {
namespace {

using ir::OpKind;

// They were tuned for another compiler, so what Kiln cannot follow is no error.
ir::LoopAttr loop_options(Reading& op) {
  const int stages = op.integer("tt.num_stages", 0);
  return {.num_stages = op.has("tt.num_stages") ? std::clamp(stages, 1, ir::kMaxStages) : 0,
          .disable_licm = op.has("llvm.loop_annotation"),
          .unroll = std::clamp(op.integer("tt.loop_unroll_factor", 1), 1, ir::kMaxUnroll),
          .disallow_acc_multi_buffer = op.has("tt.disallow_acc_multi_buffer"),
          .flatten = op.has("tt.flatten"),
          .warp_specialize = op.has("tt.warp_specialize") ? ir::Wish::yes : ir::Wish::none};
}

ir::Values add_arguments(ir::Function& function, ir::Region* region, const ir::Values& models) {
  ir::Values arguments;
  for (const ir::Value* model : models)
    arguments.push_back(function.add_argument(region, model->type));
  return arguments;
}

void add_results(ir::Function& function, ir::Op* op, const ir::Values& models) {
  for (const ir::Value* model : models) function.add_result(op, model->type);
}

// Ends the open region with a yield.
void close_with(Trace& trace, const ir::Values& yielded) {
  trace.builder().effect(OpKind::yield, yielded);
  trace.close();
}

// How often `for (i = start; i < end; i += step)` runs. The distance is taken unsigned, so that
// bounds near the ends of the type do not overflow it.
ir::Value* count_trips(ir::Builder& builder, const ir::Values& bounds, Sign sign) {
  const ir::Type type = bounds[0]->type;
  const auto as = [&](Sign wanted, ir::Value* value) { return with_sign(builder, value, wanted); };
  ir::Value* one = builder.integer(type, 1);
  ir::Value* zero = builder.integer(type, 0);
  ir::Value* distance = builder.value(OpKind::sub, {bounds[1], bounds[0]});
  ir::Value* later_iterations = builder.value(
      OpKind::div, {as(Sign::is_unsigned, builder.value(OpKind::sub, {distance, one})),
                    as(Sign::is_unsigned, bounds[2])});
  ir::Value* iterations = builder.value(OpKind::add, {as(Sign::is_signed, later_iterations), one});
  ir::Value* runs =
      builder.value(OpKind::bit_and,
                    {builder.compare(ir::Predicate::lt, as(sign, bounds[0]), as(sign, bounds[1])),
                     builder.compare(ir::Predicate::gt, as(sign, bounds[2]), as(sign, zero))});
  return builder.value(OpKind::select, {runs, iterations, zero});
}

// Whether 2^31 steps may fit between the bounds.
bool may_be_too_long(const ir::Values& bounds, Sign sign) {
  const bool starts_at_zero_or_more =
      bounds[0]->defined_by(OpKind::program_id) || ir::constant_integer(bounds[0]) >= 0;
  return bounds[0]->type.dtype() == DType::int32 && ir::constant_integer(bounds[2]) < 3 &&
         (sign == Sign::is_unsigned || !starts_at_zero_or_more);
}

void read_for(Reading& op) {
  const ir::Type index_type = op.value(0)->type;
  const Sign sign = op.has_word("unsigned") ? Sign::is_unsigned : Sign::is_signed;
  const DType counter = ir::bit_width(index_type.dtype()) > 32 ? DType::int64 : DType::int32;
  ir::Values bounds;
  for (int index = 0; index < 3; ++index) {
    ir::Value* bound = op.value(index);
    require(bound->type == index_type && index_type.is_scalar() && index_type.is_integer(),
            "its bounds and its step must be integers of one type");
    const bool is_narrow = index_type.dtype() != counter;
    bounds.push_back(is_narrow ? op.builder.cast(with_sign(op.builder, bound, sign), counter)
                               : bound);
  }
  const Values initial(op.operands.begin() + 3, op.operands.end());
  const ir::Values carried = parts_of(initial);
  ir::Values operands = carried;
  operands.insert(operands.begin(), count_trips(op.builder, bounds, sign));
  ir::LoopAttr options = loop_options(op);
  options.may_be_too_long = may_be_too_long(bounds, sign);
  ir::Op* loop = op.builder.effect(OpKind::for_, operands, options);

  ir::Function& function = op.trace.function();
  ir::Region* body = loop->regions[0];
  ir::Value* iteration = function.add_argument(body, operands[0]->type);
  Values arguments = with_parts(initial, add_arguments(function, body, carried));
  op.trace.open(body);
  ir::Builder inside = op.trace.builder();
  ir::Value* index =
      inside.value(OpKind::add, {bounds[0], inside.value(OpKind::mul, {iteration, bounds[2]})});
  arguments.insert(arguments.begin(), {{truncated(inside, index, index_type.dtype())}});
  close_with(op.trace, parts_of(op.translator.run(op.op.regions[0], arguments, "scf.yield")));
  add_results(function, loop, carried);
  op.results = with_parts(initial, loop->results);
}

// Triton's loop may pass on other values than it carries. Kiln's has one list for both, so each
// that is passed on and is not a carry becomes one more.
void read_while(Reading& op) {
  ir::Function& function = op.trace.function();
  ir::Op* loop = op.builder.effect(OpKind::while_, parts_of(op.operands), loop_options(op));
  ir::Region* test = loop->regions[0];
  ir::Region* body = loop->regions[1];
  ir::Values carries = add_arguments(function, test, loop->operands());
  const size_t own_count = carries.size();

  op.trace.open(test);
  Values passed =
      op.translator.run(op.op.regions[0], with_parts(op.operands, carries), "scf.condition");
  if (!require(!passed.empty(), "it needs a condition")) return op.trace.close();
  ir::Values yielded = {passed.front().parts[0]};
  passed.erase(passed.begin());
  for (ir::Value* part : parts_of(passed)) {
    if (std::ranges::count(carries, part) != 0) continue;
    carries.push_back(part);
    loop->add_operand(placeholder(ir::Builder::before(function, loop), part->type));
    function.add_argument(test, part->type);
  }
  yielded.insert(yielded.end(), carries.begin(), carries.end());
  close_with(op.trace, yielded);

  const auto passed_among = [&](const ir::Values& targets) {
    ir::Values parts = parts_of(passed);
    for (ir::Value*& part : parts)
      part = targets[std::ranges::find(carries, part) - carries.begin()];
    return with_parts(passed, parts);
  };
  const ir::Values arguments = add_arguments(function, body, carries);
  op.trace.open(body);
  ir::Values next =
      parts_of(op.translator.run(op.op.regions[1], passed_among(arguments), "scf.yield"));
  next.insert(next.end(), arguments.begin() + own_count, arguments.end());
  close_with(op.trace, next);
  add_results(function, loop, carries);
  op.results = passed_among(loop->results);
}

void read_if(Reading& op) {
  ir::Op* branch = op.builder.effect(OpKind::if_, {op.value(0)});
  Values yielded;
  for (size_t arm : {0, 1}) {
    op.trace.open(branch->regions[arm]);
    const bool is_written = arm < op.op.regions.size();
    yielded = is_written ? op.translator.run(op.op.regions[arm], {}, "scf.yield") : Values();
    close_with(op.trace, parts_of(yielded));
  }
  add_results(op.trace.function(), branch, parts_of(yielded));
  op.results = with_parts(yielded, branch->results);
}

void read_call(Reading& op) {
  const auto callee = op.translator.functions.find(op.literal());
  if (!require(callee != op.translator.functions.end(), "there is no function @", op.literal())) {
    return;
  }
  op.results = op.translator.call(*callee->second, op.operands);
}

// It also chooses between whole descriptors.
void read_select(Reading& op) {
  Value chosen = op.operands[1];
  const ir::Values& others = op.operands[2].parts;
  if (!require(chosen.parts.size() == others.size(), "its choices differ in type")) return;
  for (size_t index = 0; index < others.size(); ++index) {
    ir::Value* condition = op.value(0);
    const ir::Dims& shape = others[index]->type.shape();
    if (condition->type.is_scalar()) condition = op.builder.broadcast(condition, shape);
    ir::Value*& part = chosen.parts[index];
    part = op.builder.value(OpKind::select, {condition, part, others[index]});
  }
  op.results = {chosen};
}

// Its words name the kinds of memory to order, and Kiln's orders all.
void read_barrier(Reading& op) {
  for (size_t index = 0; index < op.op.words.size(); ++index) op.word(index);
  op.builder.effect(OpKind::barrier, {});
}

}  // namespace

OpRows control_ops() {
  return {
      {"scf.for", at_least(3), read_for, 1}, {"scf.while", at_least(0), read_while, 2},
      {"scf.if", 1, read_if, {1, 2}},        {"tt.call", at_least(0), read_call},
      {"arith.select", 3, read_select},      {"gpu.barrier", 0, read_barrier},
      {"ttg.barrier", 0, read_barrier},      {"ttg.local_barrier", 0, read_barrier},
  };
}

}  // namespace kiln::frontend::triton
