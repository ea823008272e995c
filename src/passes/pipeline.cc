// The table of passes, and the runner.
#include "passes/pipeline.h"

#include <algorithm>
#include <chrono>

#include <absl/strings/str_cat.h>

#include "ir/core/builder.h"
#include "ir/core/limits.h"
#include "ir/explicit.h"
#include "ir/rules/verifier.h"
#include "passes/passes.h"
#include "status_macros.h"

namespace kiln::passes {
namespace {

using enum ir::Level;

struct Step {
  const char* name;
  Pass* run;
  ir::Level takes;
  // Leaving it out gives a slower kernel with the same results.
  bool optional = false;
};

constexpr bool kOptional = true;

constexpr Step kSteps[] = {
    // First, since it must find the dividends that the launch found in the same IR.
    {"assume-signs", assume_signs, traced, kOptional},
    // Folds the launch's facts, which every later decision on alignment rests on.
    {"simplify", simplify, traced},
    // Before any pass changes a loop's count.
    {"guard-long-loops", guard_long_loops, traced},
    {"nest-loops", nest_loops, traced, kOptional},
    {"merge-branches", merge_branches, traced, kOptional},
    // All that follows knows a loop's iterations by their numbers.
    {"count-loops", count_loops, traced, kOptional},
    {"sink-loads", sink_loads, traced, kOptional},
    {"merge-counters", merge_counters, traced, kOptional},
    {"decode-scaled-dots", decode_scaled_dots, traced},
    {"unroll-short-loops", unroll_short_loops, traced, kOptional},
    {"merge-loads", merge_loads, traced, kOptional},
    // A carried tile of pointers would pin a layout and fill registers; a carried scalar does
    // neither.
    {"split-pointers", split_pointers, traced, kOptional},
    {"compact-loads", compact_loads, traced, kOptional},
    {"promote-pointers", promote_pointers, traced, kOptional},
    {"simplify", simplify, traced},
    // Only now, since it hides how addresses follow from the iteration's number.
    {"skip-iterations", skip_iterations, traced, kOptional},
    {"transpose-dots", transpose_dots, traced, kOptional},
    {"choose-warps", choose_warps, traced, kOptional},
    {"join-loops", join_loops, traced, kOptional},
    // Before anything that depends on the size of a tile.
    {"split-programs", split_programs, traced},
    {"unroll-loops", unroll_loops, traced, kOptional},
    // Before the plan, which decides how each of the shorter dots gets its operands.
    {"promote-sums", promote_sums, traced},
    {"legalize-descriptors", legalize_descriptors, traced},
    // Only now, since it hides the bounds that masks give.
    {"narrow-comparisons", narrow_comparisons, traced, kOptional},
    {"simplify", simplify, traced},
    {"plan-explicit", plan_explicit, traced},
    {"hoist-scalars", hoist_scalars, traced, kOptional},
    // Decides what lives in shared memory before layouts, which then only have to serve the plan.
    {"plan", plan, traced},
    {"simplify", simplify, planned},
    {"keep-accumulators", keep_accumulators, planned, kOptional},
    {"assign-layouts", assign_layouts, planned},
    {"stage-stores", stage_stores, laid_out},
    // Only now is it known how many registers a hoisted tile takes.
    {"hoist-tiles", hoist_tiles, laid_out, kOptional},
    {"prefetch-loads", prefetch_loads, laid_out, kOptional},
    {"fuse-reductions", fuse_reductions, laid_out, kOptional},
    {"make-scratch", make_scratch, laid_out},
    {"choose-stages", choose_stages, laid_out, kOptional},
    {"specialize-warps", specialize_warps, laid_out, kOptional},
    {"pair-dots", pair_dots, laid_out, kOptional},
    {"reread-operands", reread_operands, laid_out, kOptional},
    // Before rings are sized, since an epilogue can then no longer reuse their memory.
    {"make-persistent", make_persistent, laid_out, kOptional},
    {"alternate-teams", alternate_teams, laid_out, kOptional},
    // Rings get the memory that is left, so everything else must have been counted.
    {"size-rings", size_rings, laid_out, kOptional},
    // A dot in flight holds a slot, which shortens the distance that loads can run ahead.
    {"schedule-loops", schedule_loops, laid_out, kOptional},
    {"overlap-tensor-dots", overlap_tensor_dots, laid_out, kOptional},
    {"expand-stages", expand_stages, laid_out, kOptional},
    // Once the waits and releases are in their final places.
    {"overlap-reads", overlap_reads, laid_out, kOptional},
    {"simplify", simplify, laid_out},
    // With the registers and shared memory that the loops have left.
    {"hoist-loads", hoist_loads, laid_out, kOptional},
    {"mark-read-only", mark_read_only, laid_out, kOptional},
    {"finish-explicit", finish_explicit, laid_out},
    {"allocate-shared", allocate_shared, laid_out},
    // Only now, because buffers that share memory need barriers between them too.
    {"insert-barriers", insert_barriers, allocated},
    // Last, since other passes would take its wait for one that others' writes may precede.
    {"start-early", start_early, allocated, kOptional},
};

absl::Status unknown_pass(const std::string& name, bool only_optional) {
  std::string names;
  for (const Step& step : kSteps) {
    if ((only_optional && !step.optional) || names.find(step.name) != std::string::npos) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", step.name);
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no ", only_optional ? "optional " : "",
                                                 "pass `", name, "`: use one of ", names));
}

absl::Status verify_after(const char* pass, const ir::Function& function) {
  const absl::Status status = ir::verify(function);
  if (status.ok()) return status;
  return absl::InternalError(
      absl::StrCat(status.message(), " (after ", pass, ": a fault in Kiln)"));
}

// A kernel that was written for narrower waves may hint at more warps than a block can have.
absl::Status fit_warps(ir::Function& function, const ir::Target& target) {
  const int most = target.max_threads / target.wave_size;
  if (function.attr.num_warps <= most) return absl::OkStatus();
  if (!function.attr.warps_are_hint || ir::find_authored(function)) {
    return ir::error_at(function.location, "num_warps is ", function.attr.num_warps, ", but ",
                        target.name, " runs at most ", most);
  }
  function.attr.num_warps = most;
  return absl::OkStatus();
}

// Each element that a thread handles becomes instructions of its own, and past some number of those
// LLVM takes minutes and gigabytes.
absl::Status check_code_size(const ir::Function& function) {
  int64_t total = 0;
  int most = 0;
  ir::Location largest = function.location;
  ir::walk(function.body(), [&](const ir::Op* op) {
    int elements = 1;
    for (const ir::Values* values : {&op->operands(), &op->results}) {
      for (const ir::Value* value : *values) {
        if (value->type.layout()) elements = std::max(elements, value->type.layout()->slots());
      }
    }
    total += elements;
    if (elements > most) std::tie(most, largest) = std::pair(elements, op->location);
  });
  if (total <= ir::kMaxThreadElements) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(largest.text(), ": each thread would handle ", most, " elements here and ",
                   total, " in all of the kernel's ops, but the limit is ", ir::kMaxThreadElements,
                   ": use smaller tiles in a traced loop, or more warps"));
}

}  // namespace

absl::Status run_pipeline(ir::Function& function, const ir::Target& target,
                          const RunOptions& options) {
  if (function.attr.level != traced) {
    return ir::error_at(function.location, "only traced IR can be compiled, and this is ",
                        ir::spelling(function.attr.level));
  }
  KILN_RETURN_IF_ERROR(fit_warps(function, target));
  for (const std::string& name : options.skip) {
    const auto matches = [&](const Step& step) { return step.optional && step.name == name; };
    if (std::ranges::none_of(kSteps, matches)) return unknown_pass(name, true);
  }
  if (std::ssize(function.parameters()) > ir::kMaxParameters) {
    return ir::error_at(function.location, "a kernel has at most ", ir::kMaxParameters,
                        " parameters, not ", function.parameters().size());
  }
  ir::add_report_parameter(function);
  int optional_left = options.optional_limit;
  for (const Step& step : kSteps) {
    if (step.optional) {
      if (std::ranges::count(options.skip, step.name) != 0 || optional_left == 0) continue;
      --optional_left;
    }
    function.remarks.start_pass(step.name);
    const auto start = std::chrono::steady_clock::now();
    KILN_RETURN_IF_ERROR(step.run(function, target));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (options.observe) options.observe(step.name, function, elapsed.count());
    if (options.verify_each) KILN_RETURN_IF_ERROR(verify_after(step.name, function));
  }
  KILN_RETURN_IF_ERROR(verify_after("the passes", function));
  return check_code_size(function);
}

absl::Status run_pass(const std::string& name, ir::Function& function, const ir::Target& target) {
  KILN_RETURN_IF_ERROR(fit_warps(function, target));
  const Step* named = nullptr;
  for (const Step& step : kSteps) {
    if (step.name != name) continue;
    named = &step;
    if (step.takes != function.attr.level) continue;
    function.remarks.start_pass(step.name);
    KILN_RETURN_IF_ERROR(step.run(function, target));
    return verify_after(step.name, function);
  }
  if (!named) return unknown_pass(name, false);
  return ir::error_at(function.location, name, " takes IR that is ", ir::spelling(named->takes),
                      ", and this is ", ir::spelling(function.attr.level));
}

}  // namespace kiln::passes
