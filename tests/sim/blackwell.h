// Runs PTX on a simulated Blackwell block, or pair of blocks, that has tensor memory allocated.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "machine.h"

namespace kiln::sim::blackwell {

inline constexpr int kLanes = 128;
inline constexpr int kColumns = 192;       // that the tests load and read back, of 256 allocated
inline constexpr int kImageBytes = 32768;  // of shared memory; mbarriers and scratch follow
inline constexpr int kOffsetOfB = 16384;

inline const std::string kBefore = "tcgen05.fence::before_thread_sync;";
inline const std::string kAfter = "tcgen05.fence::after_thread_sync;";
inline const std::string kWaitLoad = "tcgen05.wait::ld.sync.aligned;";
inline const std::string kWaitStore = "tcgen05.wait::st.sync.aligned;";
inline const std::string kMeet = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";
inline const std::string kSync = kBefore + kMeet + kAfter;
inline const std::string kCommit =
    "@leader tcgen05.commit.cta_group::1.mbarrier::arrive::one"
    ".shared::cluster.b64 [DONE];";
inline const std::string kPairCommit =
    "@even tcgen05.commit.cta_group::2.mbarrier::arrive::one"
    ".shared::cluster.multicast::cluster.b64 [DONE], 3;";
inline const std::string kFree = "@first tcgen05.dealloc.cta_group::1.sync.aligned.b32 TMEM, 256;";

// Such as "{r0, r1}".
std::string registers(int count, int first = 0);
std::string wait_for(const std::string& barrier, int parity = 0);
// Sets the register to a descriptor whose start is an offset in the block's shared memory.
std::string describe(const std::string& reg, uint64_t descriptor);

// Each block has 128 threads, and images of its shared and tensor memory. Its PTX sees
//   SMEM, TMEM        the addresses of those memories, and QUARTER that of the warp's lanes
//   ROW               the address of the thread's lane of the image
//   FULL, DONE, FREE  mbarriers for 1, 1 and 128 arrivals; FULL has been through one phase
//   leader, first     predicates for thread 0 and warp 0, and `even` for thread 0 of rank 0
//   r0 to r63, x, y, a, b, p   scratch, and the predicates `yes` and `no`
class Blackwell {
 public:
  explicit Blackwell(int blocks = 1, uint64_t seed = 0, const std::string& target = "sm100");

  uint8_t* shared(int block = 0) { return &shared_[block * kImageBytes]; }
  uint32_t& cell(int lane, int column, int block = 0) {
    return cells_[(block * kLanes + lane) * kColumns + column];
  }

  // In a pair, every .cta_group::1 becomes .cta_group::2.
  absl::Status run(const std::string& text);
  // Runs `text` between filling tensor memory from the image and reading it back.
  absl::Status transform(const std::string& text);
  // The same for instructions that one thread issues, each after `@even`.
  absl::Status issue(const std::string& text);

 private:
  int blocks_;
  Machine machine_;
  std::span<uint8_t> shared_ = machine_.zeros<uint8_t>(size_t{kImageBytes} * blocks_);
  std::span<uint32_t> cells_ = machine_.zeros<uint32_t>(size_t{kLanes} * kColumns * blocks_);
};

// A CuTe layout: sizes and strides, the fastest first.
using CuteLayout = std::vector<std::array<int, 2>>;

int evaluate(const CuteLayout& layout, int index);

}  // namespace kiln::sim::blackwell
