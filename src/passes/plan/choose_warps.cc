// Chooses the warps of a kernel whose num_warps was tuned for another compiler.
//
// That number stays unless the tiles show it to be wrong in one of these ways:
//  - Threads would spill. They get more warps.
//  - The program is so small that a multiprocessor spends its time starting blocks. It gets one
//    warp, and shares a block with its neighbours in the grid, or two warps if it loads much.
//  - Many warps have little each to do, so that barriers and reductions outweigh the work. They are
//    halved.
//
// The choice rests on the IR alone, so a kernel gives the same bits in every run.
#include <algorithm>

#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// With more, a block's threads cannot have all the registers that they can name.
constexpr int kMostWarpsForRegisters = 8;
// Operands on their way to the matrix unit, and vectors that its layouts repeat in many threads.
constexpr int kSpareRegistersWithDots = 64;
constexpr int kManyWarps = 16;
constexpr int kFewElementsPerThread = 16;
constexpr int kFewSumsPerThread = 8;
// More than this takes one warp longer than the wait for memory does.
constexpr int kFewInstructionsPerThread = 600;
// The registers of more would keep too many warps out.
constexpr int kFewLoads = 2;
constexpr int kProgramsPerBlock = 4;

// Whether the op can tell how many warps run the program, or counts on which programs are resident.
bool observes_warps(const Op* op) {
  if (has_unknown_effects(op) || op->kind == OpKind::assembly || op->kind == OpKind::smid) {
    return true;
  }
  const auto* access = std::get_if<AccessAttr>(&op->attribute);
  const bool watches = op->kind == OpKind::atomic || (access && access->policy.is_volatile);
  return watches && enclosing(op->parent, OpKind::while_);
}

struct Survey {
  bool observes_warps = false;
  bool has_dots = false;
  bool has_loops = false;
  bool has_descriptors = false;  // the copy engine's buffers and signals belong to a whole block
  bool has_reductions = false;
  int tile_loads = 0;
  int64_t largest_tile = 1;
  int64_t largest_sum = 1;   // of a dot
  int64_t instructions = 0;  // of all threads together, with each loop's body once
};

Survey survey(const Function& function) {
  Survey found;
  walk(function.body(), [&](const Op* op) {
    found.observes_warps |= observes_warps(op);
    const bool is_dot = op->kind == OpKind::dot || op->kind == OpKind::dot_scaled;
    found.has_dots |= is_dot;
    found.has_loops |= op->is_loop();
    found.has_descriptors |= std::holds_alternative<TensorAttr>(op->attribute);
    found.has_reductions |= op->kind == OpKind::reduce;
    if (op->results.empty() || !op->results[0]->type.is_distributed()) return;
    found.tile_loads += op->kind == OpKind::load;
    const int64_t elements = element_count(op->results[0]->type.shape());
    found.largest_tile = std::max(found.largest_tile, elements);
    if (is_dot) found.largest_sum = std::max(found.largest_sum, elements);
    found.instructions += elements * instructions_per_element(*op);
  });
  return found;
}

bool is_small(const Survey& program, const Target& target) {
  return !program.has_dots && !program.has_loops && !program.has_descriptors &&
         program.largest_tile <= int64_t{kFewElementsPerThread} * target.wave_size &&
         program.instructions <= int64_t{kFewInstructionsPerThread} * target.wave_size;
}

// Of all threads together. An epilogue is left out, since it can take its tiles a part at a time.
int registers_needed(const Function& function) {
  const Liveness liveness(function);
  int in_loops = 0;
  for (const Op* dot : find_ops(function.body(), OpKind::dot)) {
    const Op* loop = enclosing_loop(dot);
    if (loop) in_loops = std::max(in_loops, liveness.peak_within(loop));
  }
  return in_loops > 0 ? in_loops : liveness.peak();
}

int more_warps(const Function& function, const Survey& program, const Target& target) {
  const int spare = program.has_dots ? kSpareRegistersWithDots : kSpareRegisters;
  const int registers = registers_needed(function);
  int warps = function.attr.num_warps;
  while (warps < kMostWarpsForRegisters &&
         registers / (warps * target.wave_size) + spare > target.registers_per_thread) {
    warps *= 2;
  }
  return warps;
}

int fewer_warps(int warps, const Survey& program, const Target& target) {
  const auto elements_per_thread = [&] { return program.largest_tile / warps / target.wave_size; };
  if (program.has_dots) {
    // Two groups would each take a sliver of every product, and wait for each other.
    const bool are_slivers = target.has_asynchronous_dots() && warps > target.partition_warps &&
                             program.largest_sum / warps / target.wave_size <= kFewSumsPerThread;
    return are_slivers && elements_per_thread() <= 2 * kFewElementsPerThread ? warps / 2 : warps;
  }
  const bool only_reduces = program.has_reductions && !program.has_loops;
  if ((warps >= kManyWarps && elements_per_thread() <= kFewElementsPerThread) ||
      (warps >= kManyWarps / 2 && only_reduces && elements_per_thread() < kFewElementsPerThread)) {
    warps /= 2;
  }
  while (warps > 1 && elements_per_thread() == 0) warps /= 2;
  return warps;
}

}  // namespace

absl::Status choose_warps(Function& function, const Target& target) {
  FunctionAttr& attr = function.attr;
  if (!attr.warps_are_hint || attr.is_cooperative || attr.blocks_per_program() > 1 ||
      attr.timer_buffer >= 0 || find_authored(function)) {
    return absl::OkStatus();
  }
  const Survey program = survey(function);
  if (program.observes_warps) return absl::OkStatus();
  const int hinted = attr.num_warps;
  if (!target.has_warp_barriers || !is_small(program, target)) {
    const int fewer = fewer_warps(attr.num_warps, program, target);
    attr.num_warps = fewer < attr.num_warps ? fewer : more_warps(function, program, target);
  } else if (program.tile_loads > kFewLoads && attr.num_warps > 2) {
    attr.num_warps = 2;
  } else {
    attr.num_warps = 1;
    attr.programs_per_block = kProgramsPerBlock;
  }
  if (attr.num_warps != hinted) {
    function.remarks.applied(
        function.location, absl::StrCat("num_warps is ", attr.num_warps, " in place of ", hinted));
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
