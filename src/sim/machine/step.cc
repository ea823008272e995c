// The ways in which an instruction can wait or fail.
#include "sim/machine/step.h"

#include <numeric>

#include <absl/strings/str_cat.h>

namespace kiln::sim {
namespace {

uint64_t identify(const Step& step, int lane, Identity identity, int axis) {
  const int cluster_size = axis == 0 ? step.grid.cluster_size : 1;
  const int multiprocessors = step.grid.device.info().multiprocessors;
  switch (identity) {
    case Identity::thread: return axis == 0 ? step.thread(lane) : 0;
    case Identity::lane: return lane;
    case Identity::warp: return step.warp.index;
    case Identity::block: return step.block.index[axis];
    case Identity::block_size: return axis == 0 ? step.grid.threads : 1;
    case Identity::grid_size: return step.grid.size[axis];
    case Identity::rank: return axis == 0 ? step.block.rank : 0;
    case Identity::cluster: return step.block.index[axis] / cluster_size;
    case Identity::cluster_size: return cluster_size;
    case Identity::cluster_count: return step.grid.size[axis] / cluster_size;
    case Identity::multiprocessor: return step.block.index[0] % multiprocessors;
    case Identity::multiprocessor_count: return multiprocessors;
    case Identity::time: return std::reduce(step.grid.executed.begin(), step.grid.executed.end());
  }
  return 0;
}

}  // namespace

uint64_t Step::uniform_input(size_t operand) {
  const uint64_t* values = input(operand);
  const uint64_t value = values[first_lane(mask)];
  for (int lane : lanes()) {
    if (values[lane] == value) continue;
    fail(Finding::divergence, lane_bit(first_lane(mask)) | lane_bit(lane),
         absl::StrCat("an operand of ", grid.program.mnemonics[instruction.mnemonic],
                      " must be the same in all lanes, but is ", value, " and ", values[lane]));
    break;
  }
  return value;
}

bool Step::converge(LaneMask required) {
  const LaneMask missing = required & ~mask;
  if (missing == 0) return true;
  outcome_ = Outcome::diverged;
  if (explanation_ != nullptr) {
    *explanation_ = absl::StrCat(block.describe_threads(warp.index, missing), " to join in ",
                                 grid.program.mnemonics[instruction.mnemonic]);
  }
  return false;
}

void Step::poll() {
  outcome_ = Outcome::polled;
  if (warp.changes_seen != grid.global_changes) warp.idle_polls = 0;
  warp.changes_seen = grid.global_changes;
  warp.poll_location = instruction.location;
  ++warp.idle_polls;
}

void Step::fail(Finding finding, LaneMask culprits, const std::string& message) {
  grid.report(finding, instruction.location, block,
              absl::StrCat(block.describe_threads(warp.index, culprits), ": ", message));
}

void Step::refuse(const std::string& what) {
  grid.status.Update(absl::UnimplementedError(absl::StrCat(
      grid.program.locations[instruction.location], ": ", not_modelled(what).message())));
}

void emit_identity(Builder& builder, Register output, Identity identity, int axis) {
  builder.emit({output}, {}, [identity, axis](Step& step) {
    for (int lane : step.lanes()) step.output(0)[lane] = identify(step, lane, identity, axis);
  });
}

}  // namespace kiln::sim
