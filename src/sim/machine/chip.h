// What the simulator's core must know of a chip. Each vendor's folder supplies its own.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <absl/status/status.h>

#include "sim/machine/bits.h"

namespace kiln::sim {

class Builder;
struct Call;

// How shared memory serves one instruction: a group of lanes at a time, and for each group one
// four-byte word from each bank in a cycle.
struct BankRule {
  int banks = 32;
  std::span<const LaneMask> groups;
};

struct Chip {
  std::string name;
  int version = 0;  // in the vendor's own numbering
  int lanes = 32;   // in a warp or wave
  // Whether a warp's lanes always run together, so that their accesses are in program order.
  bool lockstep = false;
  int shared_capacity = 0;   // for one block, in bytes
  uint64_t shared_base = 0;  // the address of a block's first byte of shared memory
  bool has_tensor_maps = false;
  int max_cluster_size = 1;

  // The rule for an access of `bytes` by each lane.
  BankRule (*bank_rule)(const Chip& chip, int bytes, bool is_store) = nullptr;
  // Emits one of the vendor's intrinsics, a fence or a piece of inline assembly.
  absl::Status (*decode)(Builder& builder, const Call& call) = nullptr;
};

}  // namespace kiln::sim
