// Chooses the warps of a kernel whose num_warps was tuned for another compiler.
//
// That number stays unless the tiles show it to be wrong in one of these ways:
//  - Threads would spill, or one group of warps would have a multiprocessor to itself, with none to
//    multiply while it computes. They get more warps.
//  - The program is so small that a multiprocessor spends its time starting blocks. It gets one
//    warp, and shares a block with its neighbours in the grid, or two warps if it loads much.
//  - Many warps have little each to do, so that barriers and reductions outweigh the work. They are
//    halved.
//
// The choice rests on the IR alone, so a kernel gives the same bits in every run.
#include <algorithm>

#include "analysis/placement.h"
#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/plan.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// With more, a block's threads cannot have all the registers that they can name.
constexpr int kMostWarpsForRegisters = 8;
// Operands on their way to the matrix unit, and vectors that its layouts repeat in many threads.
constexpr int kSpareRegistersWithDots = 64;
constexpr int kRegistersBesideSums = 48;
constexpr int kRowsOfTwoGroups = 128;
constexpr int kSignalsAndScratch = 1024;
constexpr int kManyWarps = 16;
constexpr int kFewElementsPerThread = 16;
// Half of the warps, with more than this each, would leave too few resident.
constexpr int kFewRegisters = 80;
constexpr int kFewSumsPerThread = 8;
// More than this takes one warp longer than the wait for memory does.
constexpr int kFewInstructionsPerThread = 600;
// The registers of more would keep too many warps out.
constexpr int kFewLoads = 2;
constexpr int kProgramsPerBlock = 4;

struct Survey {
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

int registers_of_all_threads(const Value* tile) {
  return static_cast<int>(element_count(tile->type.shape()) * tile->type.element().bytes() / 4);
}

// What the dot's loop carries, and its result if that is another tile. Unlike other tiles, these
// cannot be computed a part at a time.
int registers_for_sums(const Op* dot, const Op* loop) {
  int registers = constant_bits(dot->accumulator()) ? registers_of_all_threads(dot->result()) : 0;
  for (const Value* carried : loop->results) {
    if (carried->type.is_distributed() && !carried->type.is_pointer())
      registers += registers_of_all_threads(carried);
  }
  return registers;
}

int64_t bytes_of_operands(const Function& function) {
  int64_t in_loops = 0, outside = 0;
  absl::flat_hash_map<const Op*, int64_t> by_loop;
  for (const auto& [load, dot] : dots_fed_by_loads(function)) {
    const Type tile = load->result()->type;
    const Op* loop = enclosing_loop(load);
    int64_t& bytes = loop ? by_loop[loop] : outside;
    bytes += element_count(tile.shape()) * tile.element().bytes();
    if (loop) in_loops = std::max(in_loops, bytes);
  }
  return in_loops * function.attr.num_stages + outside;
}

// A second group takes the registers of a second resident block, which is worth more than a few
// spills. So it is for a block that would be alone anyway, or whose tiles are far too large.
bool wants_second_group(const Function& function, const Target& target) {
  const int threads = function.attr.num_warps * target.wave_size;
  const int most = target.registers_per_thread;
  if (registers_needed(function) / threads + kSpareRegistersWithDots > 2 * most) return true;
  bool has_rows_for_two = false;
  for (const Op* dot : find_ops(function.body(), OpKind::dot)) {
    const Op* loop = enclosing_loop(dot);
    if (!loop) continue;
    if (registers_for_sums(dot, loop) / threads + kRegistersBesideSums > most) return true;
    has_rows_for_two |= dot->result()->type.shape()[0] >= kRowsOfTwoGroups;
  }
  return has_rows_for_two &&
         bytes_of_operands(function) >= shared_bytes_for(2, target) - kSignalsAndScratch;
}

int more_warps(const Function& function, const Survey& program, const Target& target) {
  int warps = function.attr.num_warps;
  if (program.has_dots && target.has_asynchronous_dots() && target.tensor_memory_columns == 0 &&
      warps == target.partition_warps) {
    return wants_second_group(function, target) ? 2 * warps : warps;
  }
  const int spare = program.has_dots ? kSpareRegistersWithDots : kSpareRegisters;
  const int registers = registers_needed(function);
  while (warps < kMostWarpsForRegisters &&
         registers / (warps * target.wave_size) + spare > target.registers_per_thread) {
    warps *= 2;
  }
  return warps;
}

int fewer_warps(const Function& function, const Survey& program, const Target& target) {
  int warps = function.attr.num_warps;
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
    if (registers_needed(function) / (warps / 2 * target.wave_size) <= kFewRegisters) warps /= 2;
  }
  while (warps > 1 && elements_per_thread() == 0) warps /= 2;
  return warps;
}

}  // namespace

absl::Status choose_warps(Function& function, const Target& target) {
  FunctionAttr& attr = function.attr;
  if (!attr.warps_are_hint || find_authored(function) || observes_placement(function))
    return absl::OkStatus();
  const Survey program = survey(function);
  const int hinted = attr.num_warps;
  if (!target.has_warp_barriers || !is_small(program, target)) {
    const int fewer = fewer_warps(function, program, target);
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
