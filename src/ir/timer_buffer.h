// The buffer of 64-bit words through which timers reach the host. It describes itself, so reading
// it needs nothing of the kernel.
//
// After the header come the names: the kernel's, then each span's. One is a word with its parent in
// the upper half and its length in the lower, then its bytes. The rest is divided evenly into a
// *track* for each partition of each block. A track holds events in order, and its last word is how
// many more would have fitted, which is negative if some were dropped.
#pragma once

#include <cstdint>

namespace kiln::ir::timer_buffer {

// The host writes the first two words, and the kernel the others.
enum Header : uint8_t { kVersion, kWords, kBlocks, kPartitions, kNameWords, kHeaderWords };

inline constexpr uint64_t kVersionOne = 0x4b49'4c4e'5449'0001;  // "KILNTI", 1
inline constexpr int64_t kMaxWords = 1 << 30;
inline constexpr int kMaxSpans = 4096;
inline constexpr int kMaxNameBytes = 256;
inline constexpr int kParentShift = 32;

// An event says what its partition does from then on: its *activity*, which is a span's number
// times kPhases plus a phase. Above that are the low bits of the time, in nanoseconds.
enum Phase : uint8_t { kWorking, kWaitingForData, kWaitingForSlot, kPhases };
inline constexpr int kActivityBits = 16;
static_assert((kMaxSpans + 1) * kPhases <= 1 << kActivityBits);

}  // namespace kiln::ir::timer_buffer
