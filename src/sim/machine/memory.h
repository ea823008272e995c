// The one door to memory, behind which bounds, alignment and order are checked.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sim/machine/step.h"

namespace kiln::sim {

// A global address is a host address. The other spaces have generic addresses in windows that no
// host pointer reaches.
inline constexpr uint64_t kWindowBytes = uint64_t{1} << 32;
inline constexpr uint64_t kSharedWindow = uint64_t{1} << 62;
inline constexpr uint64_t kLocalWindow = kSharedWindow + 2 * kWindowBytes;
inline constexpr uint64_t kConstantWindow = kSharedWindow + 4 * kWindowBytes;
// The same bytes, for a module's variables, which may be written. Each launch has its own.
inline constexpr uint64_t kVariableWindow = kConstantWindow + kWindowBytes;

constexpr uint64_t to_generic(Space space, uint64_t address) {
  if (is_shared(space)) return kSharedWindow + address % kWindowBytes;
  return space == Space::local ? kLocalWindow + address % kWindowBytes : address;
}
constexpr uint64_t from_generic(Space space, uint64_t address) {
  return is_shared(space) || space == Space::local ? address % kWindowBytes : address;
}
constexpr bool in_window(uint64_t window, uint64_t address) {
  return address - window < kWindowBytes;
}

// From this bit up, an address of shared memory is the rank of its block in the cluster. As on the
// H100, that goes for a block's addresses of its own memory too.
inline constexpr int kRankShift = 24;

// The address, shared or generic, of the same byte in the block of that rank.
constexpr uint64_t map_to_rank(uint64_t address, uint64_t rank) {
  const uint64_t window = address - address % kWindowBytes;
  return window | rank << kRankShift | bit_field(address, 0, kRankShift);
}

struct SharedPlace {
  Block* block = nullptr;
  uint64_t offset = 0;  // in its shared memory; it may be out of bounds
};
SharedPlace locate_shared(const Step& step, uint64_t address);

struct Range {
  Space space = Space::generic;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t alignment = 1;  // a power of two
};

// An access that `lanes` make now, either themselves or through an asynchronous agent.
Access access_by(const Step& step, LaneMask lanes, AccessKind kind,
                 std::optional<AgentId> agent = std::nullopt, Proxy proxy = Proxy::generic);

// Returns the bytes of `range`, or null after reporting why `access` may not have them.
uint8_t* touch(Step& step, const Range& range, const Access& access);

// Notes an access to a shared address that the block which owns it must not exit before.
void note_visit(Step& step, uint64_t address, const Access& access);

// An address for each lane.
using LaneAddresses = std::array<uint64_t, kMaxLanes>;

// Counts the cycles beyond one for each group of lanes that shared memory needs to give each of
// `lanes` its `bytes`.
void count_bank_conflicts(Step& step, const BankRule& rule, const LaneAddresses& addresses,
                          LaneMask lanes, int bytes);

}  // namespace kiln::sim
