// Walks a function once, in program order, and stops at the first fault.
#include "ir/rules/verifier.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "ir/core/carry.h"
#include "ir/core/limits.h"
#include "ir/explicit.h"
#include "ir/rules/layout_rules.h"
#include "ir/timer_buffer.h"
#include "status_macros.h"

namespace kiln::ir {
namespace {

constexpr int kMaxWarps = 32;
constexpr int kMaxCtas = 16;

bool has_any_number_of_results(const Op& op) {
  return !op.regions.empty() || op.kind == OpKind::acquire || op.kind == OpKind::wait ||
         op.kind == OpKind::assembly || op.kind == OpKind::intrinsic ||
         op.kind == OpKind::to_fragment;
}

std::string layout_problem(const Op& op) {
  for (const Carry& carry : carries(const_cast<Op*>(&op))) {
    Values values = carry.targets();
    for (const Use& source : carry.sources()) values.push_back(source.value());
    for (const Value* value : values) {
      if (value->type != carry.result()->type) return "a carry changes its layout";
    }
  }
  const Value* principal = principal_tile(op);
  if (!principal) return "";
  for (const Values* values : {&op.operands(), &op.results}) {
    for (const Value* value : *values) {
      if (!value->type.is_distributed()) continue;
      if (*value->type.layout() != layout_from_principal(op, value, *principal->type.layout())) {
        return "its layouts do not agree";
      }
    }
  }
  return "";
}

std::string timers_problem(const Function& function) {
  const int buffer = function.attr.timer_buffer;
  if (buffer == -1) return function.spans.empty() ? "" : "spans need a timer_buffer";
  if (buffer < 0 || buffer >= std::ssize(function.parameters()) ||
      function.parameters()[buffer]->type != Type::tile({DType::uint64, true})) {
    return "timer_buffer is the number of a parameter of type *u64";
  }
  if (std::ssize(function.spans) > timer_buffer::kMaxSpans) {
    return absl::StrCat("a kernel has at most ", timer_buffer::kMaxSpans, " timed spans");
  }
  for (int index = 0; index < std::ssize(function.spans); ++index) {
    const int parent = function.spans[index].parent;
    if (parent < 0 || parent > index) return "a span can only be in an earlier one";
  }
  return "";
}

class Verifier {
 public:
  explicit Verifier(const Function& function)
      : function_(function), visible_(function.value_count(), false) {}

  absl::Status run() {
    const FunctionAttr& attr = function_.attr;
    if (attr.num_warps < 1 || attr.num_warps > kMaxWarps ||
        !std::has_single_bit(unsigned(attr.num_warps))) {
      return error_at(function_.location, "num_warps is ", attr.num_warps,
                      ", but must be a power of two up to ", kMaxWarps);
    }
    if (attr.num_ctas < 1 || attr.num_ctas > kMaxCtas ||
        !std::has_single_bit(unsigned(attr.num_ctas))) {
      return error_at(function_.location, "num_ctas is ", attr.num_ctas,
                      ", but must be a power of two up to ", kMaxCtas);
    }
    if (attr.cluster_size < 1) return error_at(function_.location, "cluster_size is at least 1");
    if (attr.programs_per_block != 1 && (attr.num_warps != 1 || attr.programs_per_block < 1 ||
                                         attr.programs_per_block > kMaxWarps)) {
      return error_at(function_.location, "a block has up to ", kMaxWarps,
                      " programs, and several only if each has one warp");
    }
    if (attr.is_persistent &&
        (attr.level < Level::laid_out || attr.programs_per_block * attr.blocks_per_program() > 1)) {
      return error_at(function_.location, "only the passes make a kernel persistent");
    }
    if (attr.schedule_rank < 0) return error_at(function_.location, "schedule_rank is negative");
    if (attr.num_stages < 1 || attr.num_stages > kMaxStages) {
      return error_at(function_.location, "num_stages is ", attr.num_stages, ", but must be 1 to ",
                      kMaxStages);
    }
    for (const Value* parameter : function_.parameters()) {
      if (!parameter->type.is_scalar()) {
        return error_at(function_.location, "a parameter is a scalar, not ",
                        parameter->type.text());
      }
      const int divisor = function_.facts[parameter->index()].divisor;
      if (divisor < 1 || !std::has_single_bit(unsigned(divisor))) {
        return error_at(function_.location, "a parameter's divisor is a power of two");
      }
    }
    if (std::string problem = timers_problem(function_); !problem.empty()) {
      return error_at(function_.location, problem);
    }
    return check_region(function_.body(), function_.location, 0);
  }

 private:
  std::string value_problem(const Value* value) const {
    const Type type = value->type;
    if (std::string problem = shape_problem(type.shape()); !problem.empty()) return problem;
    const bool laid_out = function_.attr.level >= Level::laid_out;
    if (type.is_distributed() && laid_out != (type.layout() != nullptr)) {
      return laid_out ? "a tile has no layout" : "a tile has a layout before they are assigned";
    }
    if (type.is_shared() && laid_out && !type.shared_layout()) return "a buffer has no layout";
    for (const Use& use : value->uses) {
      if (!use.user->parent || use.value() != value) return "a use list is out of date";
    }
    return "";
  }

  absl::Status define(const Values& values, Location location) {
    for (const Value* value : values) {
      if (std::string problem = value_problem(value); !problem.empty()) {
        return error_at(location, problem);
      }
      visible_[value->id] = true;
    }
    return absl::OkStatus();
  }

  absl::Status check_region(const Region& region, Location location, int depth) {
    if (depth > kMaxNesting) return error_at(location, "regions nest over ", kMaxNesting, " deep");
    if (!region.last || region.last->kind != OpKind::yield) {
      return error_at(location, "a region must end in a yield");
    }
    KILN_RETURN_IF_ERROR(define(region.arguments, location));
    for (const Op* op = region.first; op; op = op->next) KILN_RETURN_IF_ERROR(check_op(*op, depth));
    for (const Value* argument : region.arguments) visible_[argument->id] = false;
    for (const Op* op = region.first; op; op = op->next) {
      for (const Value* result : op->results) visible_[result->id] = false;
    }
    return absl::OkStatus();
  }

  absl::Status check_op(const Op& op, int depth) {
    const auto fail = [&](const std::string& problem) {
      return error_at(op.location, op.info().name, ": ", problem);
    };
    if (op.location.span < 0 || op.location.span > std::ssize(function_.spans)) {
      return fail(absl::StrCat("there is no span ", op.location.span));
    }
    const bool spans_blocks = op.kind >= OpKind::block_rank && op.kind <= OpKind::reduce_blocks;
    if (spans_blocks && function_.attr.blocks_per_program() == 1)
      return fail("it needs num_ctas above 1");
    if (!spans_blocks && is_made_by_passes(op.kind) && !is_authored(op) &&
        function_.attr.level == Level::traced) {
      return fail("it does not exist before planning");
    }
    for (const Value* operand : op.operands()) {
      if (!visible_[operand->id]) return fail("an operand is used outside its scope");
    }
    for (const Region* region : op.regions) {
      KILN_RETURN_IF_ERROR(check_region(*region, op.location, depth + 1));
    }
    KILN_RETURN_IF_ERROR(define(op.results, op.location));
    std::string problem = type_problem(op);
    if (problem.empty() && function_.attr.level >= Level::laid_out) problem = layout_problem(op);
    return problem.empty() ? absl::OkStatus() : fail(problem);
  }

  const Function& function_;
  std::vector<bool> visible_;
};

}  // namespace

absl::Status verify(const Function& function) { return Verifier(function).run(); }

std::string type_problem(const Op& op) {
  const OpInfo& row = op.info();
  if (row.operands >= 0 && std::ssize(op.operands_without_scratch()) != row.operands) {
    return absl::StrCat("it takes ", row.operands, " operands, not ", op.operands().size());
  }
  if (row.regions >= 0 && std::ssize(op.regions) != row.regions) {
    return absl::StrCat("it has ", row.regions, " regions, not ", op.regions.size());
  }
  if (row.result_rule == ResultRule::none) {
    if (!op.results.empty()) return "it has no result";
  } else if (!has_any_number_of_results(op) && op.results.size() != 1) {
    return "it has one result";
  }
  for (const Value* result : op.results) {
    if (std::string problem = shape_problem(result->type.shape()); !problem.empty()) return problem;
  }
  if (std::string problem = placement_problem(op); !problem.empty()) return problem;
  return row.type_rule(op);
}

}  // namespace kiln::ir
