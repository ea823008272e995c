// Records an event wherever the ops of one timed span give way to those of another.
//
// This comes after all scheduling, so a span is timed in each partition and stage that got some of
// its ops. Events and activities are those of ir/timer_buffer.h.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "targets/common/emitter.h"

namespace kiln::targets {

// It emits nothing for a kernel that has no timer buffer.
class Timers {
 public:
  explicit Timers(Emitter& emitter) : emitter_(emitter) {}

  // Both are for all threads: at the kernel's start, and before each return.
  void begin_tracks(const ir::Dims& warps_by_partition);
  void end_track();

  // For each region and each of its ops, in the order in which they are lowered.
  void enter(const ir::Region& region);
  void before(const ir::Op& op);
  void leave(const ir::Region& region);

 private:
  int innermost_around(int span, int other) const;
  void turn_to(int activity);
  llvm::Value* block_number();
  llvm::Value* block_count();
  llvm::Value* word_at(llvm::Value* base, llvm::Value* index);
  void record(int activity);

  Emitter& emitter_;
  int activity_ = 0;  // that the last event has announced, on every path to here
  absl::flat_hash_map<const ir::Op*, int> activity_at_;  // the start of each op that has regions
  llvm::Value* track_end_ = nullptr;                     // the address of its last word
  llvm::AllocaInst* room_ = nullptr;                     // for how many more events
};

}  // namespace kiln::targets
