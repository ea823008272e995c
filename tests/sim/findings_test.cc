// Races, bounds and barriers: the findings that need no asynchronous instruction.
#include <absl/strings/str_cat.h>

#include "machine.h"

namespace kiln::sim {
namespace {

constexpr const char* kBarrier = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)";
constexpr const char* kWarpBarrier = "call void @llvm.nvvm.bar.warp.sync(i32 -1)";

// Each thread writes its word, reads that of thread `tid ^ distance`, and writes its own again.
std::string exchange(int distance, const std::string& first, const std::string& second) {
  return absl::StrCat(R"(
    %own = getelementptr i32, ptr addrspace(3) @shared, i32 %tid
    store i32 %tid, ptr addrspace(3) %own
    )",
                      first, R"(
    %partner = xor i32 %tid, )",
                      distance, R"(
    %other = getelementptr i32, ptr addrspace(3) @shared, i32 %partner
    %value = load i32, ptr addrspace(3) %other
    )",
                      second, R"(
    store i32 %value, ptr addrspace(3) %own)");
}

TEST(Races, BarriersOrderAnExchange) {
  EXPECT_TRUE(succeeds(Machine().run(exchange(32, kBarrier, kBarrier), {.threads = 64})));
  EXPECT_TRUE(succeeds(Machine().run(exchange(1, kWarpBarrier, kWarpBarrier), {.threads = 64})));
  EXPECT_TRUE(succeeds(Machine().run(exchange(0, "", ""), {.threads = 64})));
}

TEST(Races, AMissingBarrierIsFoundWithEverySeed) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Machine machine("sm90", {.seed = seed});
    EXPECT_TRUE(reports(machine.run(exchange(32, kBarrier, ""), {.threads = 64}),
                        {"race", "body:6", "body:7", "thread 0", "thread 32"}));
    EXPECT_FALSE(machine.run(exchange(32, kWarpBarrier, kBarrier), {.threads = 64}).ok());
  }
}

TEST(Races, LanesOfOneWarpAreNotOrderedByRunningTogether) {
  EXPECT_TRUE(reports(Machine().run(exchange(1, "", kBarrier)),
                      {"body:5: race in block (0, 0, 0): thread 0: read of byte 4 of shared memory "
                       "is not ordered after the write at body:2 (thread 1)"}));
}

TEST(Races, TwoStoresToOneByteRace) {
  EXPECT_TRUE(reports(Machine().run("store i8 1, ptr addrspace(3) @shared"), {"body:1: race"}));
}

TEST(Races, ANamedBarrierOrdersOnlyItsMembers) {
  const char* pairs = R"(
    %half = lshr i32 %tid, 6
    %number = add i32 %half, 1
    call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 %number, i32 64))";
  EXPECT_TRUE(succeeds(Machine().run(exchange(32, pairs, kBarrier), {.threads = 128})));
  EXPECT_FALSE(Machine().run(exchange(64, pairs, kBarrier), {.threads = 128}).ok());
}

TEST(Races, GlobalAccessesOfOneBlockNeedABarrierToo) {
  const auto run = [](const std::string& barrier) {
    Machine machine;
    machine.zeros<int32_t>(64);
    const std::string body = replaced(exchange(32, barrier, kBarrier), "@shared", "%p0");
    return machine.run(replaced(body, "addrspace(3)", "addrspace(1)"), {.threads = 64});
  };
  EXPECT_TRUE(succeeds(run(kBarrier)));
  EXPECT_TRUE(reports(run(""), {"race", "of a buffer of 256 bytes"}));
}

TEST(Races, AScatterMayNameAnAddressTwice) {
  Machine machine;
  machine.zeros<int32_t>(1);
  EXPECT_TRUE(succeeds(machine.run("store i32 %tid, ptr addrspace(1) %p0", {.threads = 64})));
}

TEST(Memory, SharedMemoryMustBeWrittenBeforeItIsRead) {
  EXPECT_TRUE(reports(Machine().run(R"(
    store i16 1, ptr addrspace(3) @shared
    %x = load i32, ptr addrspace(3) @shared)",
                                    {.threads = 1}),
                      {"body:2: read of unwritten memory", "byte 2 of shared memory"}));
}

TEST(Memory, AccessesMustBeInBoundsAndAligned) {
  Machine machine;
  machine.zeros<int32_t>(31);
  const std::string global = R"(
    %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
    %x = load i32, ptr addrspace(1) %at)";
  EXPECT_TRUE(reports(machine.run(global),
                      {"body:2: out of bounds", "thread 31", "byte 124 of a buffer of 124 bytes"}));
  EXPECT_TRUE(reports(machine.run(global + ", align 8"), {"body:2: misaligned", "thread 1:"}));
  EXPECT_TRUE(reports(machine.run("store i8 0, ptr addrspace(1) null"), {"in no buffer"}));
  EXPECT_TRUE(reports(machine.run(ptx("st.shared.b32 [$0 + 1024], 0;", "r", "i32 %smem")),
                      {"out of bounds", "byte 1024 of shared memory, which has 1024 bytes"}));
  EXPECT_TRUE(reports(machine.run(ptx("st.shared.v2.b32 [$0 + 4], {0, 0};", "r", "i32 %smem")),
                      {"must be aligned to 8 bytes"}));
}

std::string barrier_for_threads_below(int limit, const std::string& barrier) {
  return absl::StrCat("%low = icmp ult i32 %tid, ", limit,
                      "\nbr i1 %low, label %then, label %done\nthen:\n", barrier,
                      "\nbr label %done\ndone:");
}

TEST(Barriers, PartOfAWarpAtABarrierIsDivergence) {
  EXPECT_TRUE(reports(Machine().run(barrier_for_threads_below(16, kBarrier)),
                      {"body:4: divergence", "threads 0-15", "threads 16-31 to join"}));
}

TEST(Barriers, WarpsThatHaveExitedAreNotWaitedFor) {
  EXPECT_TRUE(succeeds(Machine().run(barrier_for_threads_below(32, kBarrier), {.threads = 96})));
}

TEST(Barriers, ADeadlockSaysWhoWaitsForWhat) {
  const char* barrier = "call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 3, i32 64)";
  EXPECT_TRUE(
      reports(Machine().run(barrier_for_threads_below(32, barrier), {.threads = 64}),
              {"body:4: deadlock",
               "threads 0-31 at body:4: waiting for barrier 3: 1 of 2 warps have arrived"}));
}

TEST(Traps, ATrapNamesItsLine) {
  EXPECT_TRUE(reports(Machine().run("call void @llvm.trap()"), {"body:1: trap"}));
}

// With a stride of s words, 32 lanes meet in 32 / gcd(s, 32) banks.
TEST(Banks, CountsTheCyclesBeyondTheFewest) {
  const auto conflicts = [](const std::string& type, int stride) {
    Machine machine;
    EXPECT_TRUE(succeeds(
        machine.run(absl::StrCat("%index = mul i32 %tid, ", stride, "\n%at = getelementptr ", type,
                                 ", ptr addrspace(3) @shared, i32 %index\nstore ", type,
                                 " zeroinitializer, ptr addrspace(3) %at"),
                    {.shared_bytes = 8192})));
    const auto& by_line = machine.statistics().bank_conflicts;
    return by_line.empty() ? 0 : by_line.at("body:3");
  };
  EXPECT_EQ(conflicts("i8", 1), 0);
  EXPECT_EQ(conflicts("i32", 1), 0);
  EXPECT_EQ(conflicts("i32", 2), 1);
  EXPECT_EQ(conflicts("i32", 3), 0);
  EXPECT_EQ(conflicts("i32", 32), 31);
  EXPECT_EQ(conflicts("<4 x i32>", 1), 0);
  EXPECT_EQ(conflicts("<4 x i32>", 8), 28);
}

}  // namespace
}  // namespace kiln::sim
