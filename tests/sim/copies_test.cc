// NVIDIA's asynchronous copies: cp.async and the tensor memory accelerator.
#include <absl/strings/str_cat.h>

#include "machine.h"

namespace kiln::sim {
namespace {

// Each thread copies 16 bytes twice, in two groups, and reads the first copy of thread `tid ^ 1`.
const std::string kCpAsync =
    absl::StrCat(R"(
  %from = getelementptr <4 x i32>, ptr addrspace(1) %p0, i32 %tid
  %to = getelementptr <4 x i32>, ptr addrspace(3) @shared, i32 %tid)",
                 ptx("cp.async.cg.shared.global [$0], [$1], 16, 12; cp.async.commit_group;"
                     "cp.async.ca.shared.global [$0 + 512], [$1], 16; cp.async.commit_group;",
                     "r,l", "ptr addrspace(3) %to, ptr addrspace(1) %from"),
                 ptx("cp.async.wait_group 1;"), ptx("bar.warp.sync 0xffffffff;"), R"(
  %partner = xor i32 %tid, 1
  %other = getelementptr <4 x i32>, ptr addrspace(3) @shared, i32 %partner
  %value = load <4 x i32>, ptr addrspace(3) %other
  %out = getelementptr <4 x i32>, ptr addrspace(1) %p1, i32 %tid
  store <4 x i32> %value, ptr addrspace(1) %out)",
                 ptx("cp.async.wait_all;"));

TEST(CpAsync, CopiesFillsWithZerosAndNeedsItsWaits) {
  Machine machine("sm80");
  machine.buffer(counting<int32_t>(128));
  const auto out = machine.zeros<int32_t>(128);
  ASSERT_TRUE(succeeds(machine.run(kCpAsync)));
  EXPECT_EQ(std::vector(out.begin(), out.begin() + 8), (std::vector{4, 5, 6, 0, 0, 1, 2, 0}));
  EXPECT_TRUE(reports(machine.run(replaced(kCpAsync, "wait_group 1", "wait_group 2")),
                      {"body:8: missing wait", "write by cp.async at body:3 (thread 1)"}));
  EXPECT_TRUE(reports(machine.run(replaced(kCpAsync, "bar.warp.sync 0xffffffff;", "")),
                      {"body:8: missing wait"}));
  EXPECT_TRUE(reports(machine.run(replaced(kCpAsync, "cp.async.wait_all;", "")),
                      {"body:3: unfinished work"}));
}

TEST(CpAsync, FillsWithZerosWhereItIsToldToIgnoreItsSource) {
  Machine machine("sm80");
  machine.buffer(counting<int32_t>(128));
  const auto out = machine.zeros<int32_t>(128);
  const std::string with_predicate =
      replaced(replaced(kCpAsync, "16, 12;", "16, $2;"), "\"r,l", "\"r,l,b");
  const std::string text = absl::StrCat(
      "  %is_first = icmp eq i32 %tid, 0",
      replaced(with_predicate, "ptr addrspace(1) %from)", "ptr addrspace(1) %from, i1 %is_first)"));
  ASSERT_TRUE(succeeds(machine.run(text)));
  EXPECT_EQ(std::vector(out.begin(), out.begin() + 8), (std::vector{4, 5, 6, 7, 0, 0, 0, 0}));
}

class Tma : public testing::Test {
 protected:
  static constexpr int kSide = 64;
  static constexpr int kBoxRows = 16;
  static constexpr int kBarrierOffset = 4096;

  runtime::TensorMapSpec spec(uint32_t row_bytes, int swizzle_bytes) const {
    return {.address = reinterpret_cast<uint64_t>(tensor_.data()),
            .element_bytes = 4,
            .rank = 2,
            .extents = {kSide - 2, kSide},
            .stride_bytes = {4, 4 * kSide},
            .box = {row_bytes / 4, kBoxRows},
            .swizzle_bytes = swizzle_bytes};
  }

  // Loads the box at `coordinates`, and copies shared memory as it is to `image_`.
  static std::string load(int bytes, const std::string& coordinates) {
    return absl::StrCat(
        "%barrier = add i32 %smem, ", kBarrierOffset,
        ptx(absl::StrCat("mbarrier.init.shared.b64 [$1], 1; fence.proxy.async;"
                         "mbarrier.arrive.expect_tx.shared.b64 _, [$1], ",
                         bytes,
                         ";"
                         "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"
                         " [$0], [$2, {",
                         coordinates, "}], [$1];"),
            "r,r,l", "i32 %smem, i32 %barrier, ptr %map0"),
        kWait,
        "call void @llvm.memcpy.p1.p3.i32(ptr addrspace(1) %p1, ptr addrspace(3) @shared, i32 ",
        bytes, ", i1 false)\n");
  }

  static std::string store(const std::string& coordinates) {
    return ptx("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$1, {" + coordinates +
                   "}], [$0]; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;",
               "r,l", "i32 %smem, ptr %map0");
  }

  absl::Status run(const std::string& body) {
    return machine_.run(body, {.threads = 1, .shared_bytes = kBarrierOffset + 8});
  }

  static inline const std::string kWait =
      ptx("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [$0], 0; }", "r", "i32 %barrier");

  Machine machine_;
  std::span<int32_t> tensor_ = machine_.buffer(counting<int32_t>(kSide * kSide));
  std::span<int32_t> image_ = machine_.zeros<int32_t>(1024);
};

// Which 16-byte chunk of the box lies at each place in the first 128-byte lines of shared memory,
// for CuTe's Swizzle<1,4,3> to <3,4,3>, which the PTX manual gives for the three modes.
struct SwizzlePicture {
  int bytes;
  std::vector<std::string> lines;
};

class TmaSwizzle : public Tma, public testing::WithParamInterface<int> {};

TEST_P(TmaSwizzle, PlacesEachChunkByItsLine) {
  const SwizzlePicture kPictures[] = {
      {32, {"01234567", "10325476", "01234567", "10325476"}},
      {64, {"01234567", "10325476", "23016745", "32107654", "01234567"}},
      {128,
       {"01234567", "10325476", "23016745", "32107654", "45670123", "54761032", "67452301",
        "76543210", "01234567"}}};
  const auto& [bytes, lines] = kPictures[GetParam()];
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(bytes, bytes))));
  ASSERT_TRUE(succeeds(run(load(bytes * kBoxRows, "0, 0"))));
  for (int place = 0; place < 8 * static_cast<int>(lines.size()); ++place) {
    const int offset = place / 8 * 128 + (lines[place / 8][place % 8] - '0') * 16;
    EXPECT_EQ(image_[4 * place], offset / bytes * kSide + offset % bytes / 4) << place;
  }
}

INSTANTIATE_TEST_SUITE_P(Modes, TmaSwizzle, testing::Range(0, 3));

TEST_F(Tma, ReadsZerosOutsideTheTensor) {
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(16, 0))));
  ASSERT_TRUE(succeeds(run(load(256, "60, -1"))));
  EXPECT_EQ(std::vector(image_.begin(), image_.begin() + 8),
            (std::vector{0, 0, 0, 0, 60, 61, 0, 0}));
}

TEST_F(Tma, WalksFiveDimensionsInnermostFirst) {
  ASSERT_TRUE(succeeds(machine_.tensor_map({.address = spec(16, 0).address,
                                            .element_bytes = 4,
                                            .rank = 5,
                                            .extents = {4, 3, 3, 3, 3},
                                            .stride_bytes = {4, 4000, 400, 1600, 16},
                                            .box = {4, 2, 1, 2, 2}})));
  ASSERT_TRUE(succeeds(run(replaced(load(128, "0, 1, 2, 0, 2"), ".2d", ".5d"))));
  std::vector<int> row_starts;
  for (int row = 0; row < 8; ++row) row_starts.push_back(image_[4 * row]);
  EXPECT_EQ(row_starts, (std::vector{1208, 2208, 1608, 2608, 0, 0, 0, 0}));
}

TEST_F(Tma, StoresUndoTheSwizzleAndStayInsideTheTensor) {
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(128, 128))));
  ASSERT_TRUE(succeeds(run(load(2048, "0, 0") + store("32, 56"))));
  EXPECT_EQ(tensor_[63 * kSide + 61], 7 * kSide + 29);
  EXPECT_EQ(tensor_[63 * kSide + 62], 63 * kSide + 62);
}

TEST_F(Tma, AReducingStoreUsesTheMapsElementType) {
  runtime::TensorMapSpec map = spec(16, 0);
  map.element_kind = runtime::ElementKind::signed_integer;
  ASSERT_TRUE(succeeds(machine_.tensor_map(map)));
  const auto reduce = [&](const std::string& operation) {
    return run(load(256, "4, 0") +
               replaced(store("0, 0"), "cp.async.bulk.tensor.2d.global.shared::cta",
                        "cp.reduce.async.bulk.tensor.2d.global.shared::cta." + operation));
  };
  ASSERT_TRUE(succeeds(reduce("add")));
  EXPECT_EQ(tensor_[kSide + 1], (kSide + 1) + (kSide + 5));
  tensor_[4] = -7;
  ASSERT_TRUE(succeeds(reduce("min")));
  EXPECT_EQ(tensor_[0], -7);
  EXPECT_TRUE(reports(reduce("inc"), {"invalid operand", "does not have this reduction"}));
}

TEST_F(Tma, AWaitForItsReadsDoesNotCoverAStoresWrites) {
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(16, 0))));
  const std::string body =
      load(256, "4, 0") + store("0, 0") + "%x = load i32, ptr addrspace(1) %p0";
  EXPECT_TRUE(reports(run(body), {"missing wait", "write by a bulk copy"}));
  EXPECT_TRUE(succeeds(run(replaced(body, "wait_group.read", "wait_group"))));
}

TEST_F(Tma, AGlobalStoreNeedsAFenceForGlobalMemoryBeforeItIsCopied) {
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(16, 0))));
  const std::string body = "store i32 1, ptr addrspace(1) %p0\n" + load(256, "0, 0");
  EXPECT_TRUE(succeeds(run(body)));
  EXPECT_TRUE(reports(run(replaced(body, "proxy.async;", "proxy.async.shared::cta;")),
                      {"missing proxy fence", "write at body:1"}));
}

TEST_F(Tma, KeepsTheHardwaresRules) {
  ASSERT_TRUE(succeeds(machine_.tensor_map(spec(16, 0))));
  const std::string body = load(256, "0, 0");
  EXPECT_TRUE(reports(run(load(256, "2, 0")), {"misaligned", "innermost coordinate, 2"}));
  EXPECT_TRUE(reports(run(replaced(body, "[$0],", "[$0 + 64],")), {"aligned to 128 bytes"}));
  EXPECT_TRUE(reports(run(body + store("0, -1")), {"negative coordinate"}));
  EXPECT_TRUE(reports(run(replaced(load(256, "0"), ".2d", ".1d")), {"tensor map of rank 2"}));
  EXPECT_TRUE(
      reports(run(replaced(body, "ptr %map0", "ptr addrspace(1) %p0")), {"not a tensor map"}));
  EXPECT_TRUE(reports(run(body.substr(0, body.find(kWait))), {"unfinished work", "still landing"}));
}

TEST_F(Tma, RefusesTheMapsThatTheDriverRefuses) {
  const auto encode_with = [&](auto change) {
    runtime::TensorMapSpec changed = spec(64, 64);
    change(changed);
    return machine_.tensor_map(changed);
  };
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.address += 8; }), {"address"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.rank = 6; }), {"rank"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.extents[1] = 0; }), {"extents"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.stride_bytes[1] = 264; }), {"strides"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.box[1] = 257; }), {"box extents"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.box[0] = 6; }), {"multiple of 16"}));
  EXPECT_TRUE(reports(encode_with([](auto& map) { map.swizzle_bytes = 32; }), {"its swizzle"}));
  EXPECT_TRUE(reports(Machine("sm89").tensor_map(spec(64, 64)), {"sm89 does not have"}));
}

}  // namespace
}  // namespace kiln::sim
