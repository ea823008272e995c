// Estimates of a thread's registers and instructions, for passes that trade them for speed.
#pragma once

#include <vector>

#include "analysis/index_tiles.h"
#include "analysis/registers/live_ranges.h"
#include "ir/core/ir.h"
#include "ir/hardware/occupancy.h"
#include "ir/hardware/target.h"

namespace kiln::analysis {

// For scalars, addresses and whatever else the estimates of tiles miss.
inline constexpr int kSpareRegisters = 24;

// What a value adds to the registers that its operands take. It needs a layout to have any.
int registers_of(const ir::Value* value);
// What a load holds until it is used. Each instruction takes a whole register, however narrow.
int registers_in_flight(const ir::Op& load);
// Whether it is a load that only dots read, which will go straight to shared memory.
bool is_loaded_for_dots(const ir::Op& op);
// Whether a dot's operand is in registers whole. If not, its read is spread among the products.
bool is_kept_apart(const ir::Op* read, const ir::Op* dot);
// What a thread that computes tiles may have.
int available_registers(const ir::Function& function, const ir::Target& target);
// Roughly what an op costs for each element of its first result.
int instructions_per_element(const ir::Op& op);

// The registers that tiles take at each op. Before layouts, it counts all threads' together.
class Liveness {
 public:
  explicit Liveness(const ir::Function& function);

  int peak() const;
  // Counting the tiles that only live across these ops. `first` is no later than `last`.
  int peak_between(const ir::Op* first, const ir::Op* last) const;
  int peak_within(const ir::Op* op) const { return peak_between(op, op); }
  // Records that more registers will be in use between the two.
  void reserve(const ir::Op* first, const ir::Op* last, int registers);

 private:
  void add(const ir::Value* value);

  IndexTiles index_tiles_;
  LiveRanges ranges_;
  std::vector<int> live_;  // by time
};

// What a block of laid-out IR takes of a multiprocessor, given its shared memory.
ir::BlockNeeds estimate_needs(const ir::Function& function, int64_t shared_bytes,
                              const ir::Target& target);
// The same with as few registers as the assembler may turn out to take. This is
// for a choice that gains little if the estimate is right, and costs a resident block if it is
// high.
ir::BlockNeeds least_needs(const ir::Function& function, int64_t shared_bytes,
                           const ir::Target& target);

}  // namespace kiln::analysis
