// Clusters: their barrier, each other's shared memory, multicast, and how long a block must live.
#include <absl/strings/str_cat.h>

#include "machine.h"

namespace kiln::sim {
namespace {

const std::string kArrive = "barrier.cluster.arrive.aligned;";
const std::string kWait = "barrier.cluster.wait.aligned;";

// %mine is a word of this thread's and %bar an mbarrier; %theirs and %their_bar are the same in the
// other block of a pair. %out is a word of %p0 for each thread of the grid.
const std::string kPair = R"(
  %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
  %peer = xor i32 %rank, 1
  %offset = shl i32 %tid, 2
  %mine = add i32 %smem, %offset
  %bar = add i32 %smem, 1016
  %theirs = call i32 asm "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r"(i32 %mine, i32 %peer)
  %their_bar = call i32 asm "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r"(i32 %bar, i32 %peer)
  %first = shl i32 %block, 5
  %id = add i32 %first, %tid
  %out = getelementptr i32, ptr addrspace(1) %p0, i32 %id
)";

// One line of PTX, in which $0 to $5 are %mine, %theirs, %bar, %their_bar, %id and %out, the
// predicate `leader` holds in thread 0, and `done` and `value` are scratch.
std::string line(const std::string& text) {
  return ptx(
      "{ .reg .pred leader, done; .reg .b32 value; setp.eq.u32 leader, %tid.x, 0;" + text + "}",
      "r,r,r,r,r,l",
      "i32 %mine, i32 %theirs, i32 %bar, i32 %their_bar, i32 %id, ptr addrspace(1) %out");
}

std::string set_up_barrier(int count) {
  return line(absl::StrCat("@leader mbarrier.init.shared.b64 [$2], ", count, ";")) +
         line("fence.mbarrier_init.release.cluster;") +
         line("barrier.cluster.arrive.relaxed;" + kWait);
}

const std::string kWaitForBarrier =
    "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [$2], 0;";
const std::string kCopyOut = "ld.shared.b32 value, [$0]; st.global.b32 [$5], value;";

// Every finding must be made whichever block runs first.
class Clusters : public testing::TestWithParam<int> {
 protected:
  absl::Status run(const std::string& body) {
    return machine_.run(kPair + body, {.blocks = 4, .cluster_size = 2});
  }

  void expect_ids_of_peers() {
    for (int id = 0; id < 128; ++id) EXPECT_EQ(out_[id], id ^ 32);
  }

  Machine machine_{"sm90", {.seed = static_cast<uint64_t>(GetParam()), .resident_blocks = 1}};
  std::span<int32_t> out_ = machine_.zeros<int32_t>(128);
};

INSTANTIATE_TEST_SUITE_P(Seeds, Clusters, testing::Range(0, 4));

TEST(Cluster, BlocksKnowTheirPlace) {
  Machine machine;
  const auto out = machine.zeros<int32_t>(6);
  const std::string body = R"(
    %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
    %cluster = call i32 @llvm.nvvm.read.ptx.sreg.clusterid.x()
    %clusters = call i32 @llvm.nvvm.read.ptx.sreg.nclusterid.x()
    %tens = mul i32 %cluster, 10
    %hundreds = mul i32 %clusters, 100
    %high = add i32 %tens, %hundreds
    %digits = add i32 %high, %rank
    %out = getelementptr i32, ptr addrspace(1) %p0, i32 %block
    store i32 %digits, ptr addrspace(1) %out)";
  ASSERT_TRUE(succeeds(machine.run(body, {.blocks = 6, .cluster_size = 3})));
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector{200, 201, 202, 210, 211, 212}));
  EXPECT_TRUE(reports(machine.run(body, {.blocks = 5, .cluster_size = 3}), {"clusters of 3"}));
  EXPECT_TRUE(reports(Machine("sm80").run("", {.blocks = 2, .cluster_size = 2}),
                      {"sm80 does not have clusters"}));
}

// An H100 does this, so an address must be masked before it goes into a matrix descriptor.
TEST_P(Clusters, ABlocksOwnSharedAddressesCarryItsRank) {
  ASSERT_TRUE(succeeds(run(line("shr.u32 value, $0, 24; st.global.b32 [$5], value;"))));
  for (int id = 0; id < 128; ++id) EXPECT_EQ(out_[id], id / 32 % 2);
}

TEST_P(Clusters, TheBarrierOrdersStoresToAnotherBlock) {
  const std::string start = line(kArrive + kWait);
  const std::string store = line("st.shared::cluster.b32 [$1], $4;");
  const auto finish = [](const std::string& arrive) { return line(arrive + kWait + kCopyOut); };
  ASSERT_TRUE(succeeds(run(start + store + finish(kArrive))));
  expect_ids_of_peers();
  const std::string relaxed = "barrier.cluster.arrive.relaxed;";
  EXPECT_TRUE(reports(run(start + store + finish(relaxed)),
                      {"body:13: race", "write at body:12 (thread 0 of the block of rank"}));
  EXPECT_TRUE(succeeds(run(start + store + finish("fence.acq_rel.cluster;" + relaxed))));
  EXPECT_TRUE(reports(run(start + store + finish("fence.acq_rel.cta;" + relaxed)), {"race"}));
  EXPECT_TRUE(reports(run(store + finish(kArrive)), {"body:11: absent block", "has started"}));
  EXPECT_TRUE(
      reports(run(start + replaced(store, "::cluster", "::cta")), {"only its own block's"}));
}

TEST_P(Clusters, ABlockMustOutliveTheReadsOfItsMemory) {
  const std::string body = line("st.shared.b32 [$0], $4;" + kArrive + kWait) +
                           line("ld.shared::cluster.b32 value, [$1]; st.global.b32 [$5], value;");
  EXPECT_TRUE(reports(run(body), {"body:12: absent block", "exit"}));
  ASSERT_TRUE(succeeds(run(body + line("barrier.cluster.arrive.relaxed;" + kWait))));
  expect_ids_of_peers();
}

TEST_P(Clusters, ThreadsThatHaveExitedCountAsArrived) {
  const std::string body = R"(
    %stays = icmp eq i32 %rank, 0
    br i1 %stays, label %stay, label %done
    stay:)" + line(kArrive + kWait) +
                           "br label %done\ndone:";
  EXPECT_TRUE(succeeds(run(body)));
  EXPECT_TRUE(reports(run(replaced(body, kArrive, "")), {"deadlock", "the cluster barrier"}));
  EXPECT_TRUE(reports(run(replaced(body, kWait, kArrive)), {"a second arrival"}));
}

TEST_P(Clusters, AnArrivalAtAnotherBlocksMbarrierReleasesToIt) {
  const std::string body = set_up_barrier(32) + line("st.shared::cluster.b32 [$1], $4;") +
                           line("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [$3];") +
                           line(kWaitForBarrier + kCopyOut);
  ASSERT_TRUE(succeeds(run(body)));
  expect_ids_of_peers();
  EXPECT_TRUE(reports(run(replaced(body, "fence.mbarrier_init.release.cluster;", "")),
                      {"body:15: race", "write at body:11"}));
  EXPECT_TRUE(reports(run(replaced(body, kWaitForBarrier + kCopyOut, "")), {"absent block"}));
  EXPECT_TRUE(reports(run(replaced(body, "@leader mbarrier.init.shared.b64 [$2], 32;", "")),
                      {"body:15: read of unwritten memory", "shared memory of rank"}));
  EXPECT_TRUE(reports(run(replaced(body, "done, [$2]", "done, [$3]")), {"only its own block's"}));
}

TEST_P(Clusters, AnAsynchronousStoreCompletesOnTheReceiversMbarrier) {
  const std::string body =
      set_up_barrier(1) + line("@leader mbarrier.arrive.expect_tx.shared.b64 _, [$2], 128;") +
      line("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [$1], $4, [$3];") +
      line(kWaitForBarrier + kCopyOut);
  ASSERT_TRUE(succeeds(run(body)));
  expect_ids_of_peers();
  EXPECT_TRUE(reports(run(replaced(body, "[$2], 128", "[$2], 64")), {"body:16: missing wait"}));
  EXPECT_TRUE(reports(run(replaced(body, "$4, [$3]", "$4, [$2]")), {"different blocks"}));
}

TEST_P(Clusters, TheSourceOfACopyBetweenBlocksMustOutliveIt) {
  const std::string body =
      line("st.shared.b32 [$0 + 128], $4; fence.proxy.async;") + set_up_barrier(1) +
      line("@leader mbarrier.arrive.expect_tx.shared.b64 _, [$2], 128;") +
      line(
          "@leader cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
          " [$1], [$0 + 128], 128, [$3];") +
      line(kWaitForBarrier + kCopyOut);
  EXPECT_TRUE(reports(run(body), {"body:16: absent block"}));
  ASSERT_TRUE(succeeds(run(body + line(kArrive + kWait))));
  expect_ids_of_peers();
}

TEST_P(Clusters, EachBlockMulticastsItsHalfOfATile) {
  const auto tensor = machine_.buffer(counting<int32_t>(128));
  ASSERT_TRUE(succeeds(machine_.tensor_map({.address = reinterpret_cast<uint64_t>(tensor.data()),
                                            .element_bytes = 4,
                                            .rank = 1,
                                            .extents = {128},
                                            .box = {32}})));
  const std::string multicast =
      "%half = shl i32 %rank, 7\n%to = add i32 %smem, %half" +
      ptx("{ .reg .pred leader; setp.eq.u32 leader, %tid.x, 0;"
          "@leader mbarrier.arrive.expect_tx.shared.b64 _, [$1], 256;"
          "@leader cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster.L2::cache_hint [$0], [$2, {$3}], [$1], 3, 0; }",
          "r,r,l,r", "i32 %to, i32 %bar, ptr %map0, i32 %first");
  const std::string body = set_up_barrier(1) + multicast +
                           line(kWaitForBarrier + replaced(kCopyOut, "[$0]", "[$0 + 64]"));
  ASSERT_TRUE(succeeds(run(body)));
  for (int id = 0; id < 128; ++id) EXPECT_EQ(out_[id], id / 64 * 64 + 16 + id % 32);
  EXPECT_TRUE(reports(run(replaced(body, "[$1], 3,", "[$1], 7,")), {"outside a cluster of 2"}));
  EXPECT_TRUE(reports(run(replaced(body, "[$1], 256", "[$1], 384")),
                      {"deadlock", "of the block of rank 1 at body:17"}));
  // The other block may still be using its buffer.
  const std::string clobber = line("@leader st.shared.b32 [$0], $4; fence.proxy.async;");
  EXPECT_TRUE(reports(run(replaced(body, multicast, clobber + multicast)), {"not ordered after"}));
}

}  // namespace
}  // namespace kiln::sim
