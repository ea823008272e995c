// AMD's lane exchanges, arithmetic, barriers, buffers and copies.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include "machine.h"

namespace kiln::sim {
namespace {

int lanes_of(const std::string& target) { return target.starts_with("gfx9") ? 64 : 32; }

struct LaneCase {
  const char* target;
  const char* call;  // of an i32 intrinsic
  int lane;
  uint32_t expected;
};

// The values are worked out from the definitions of the instructions.
constexpr LaneCase kLaneCases[] = {
    {"gfx942", "readfirstlane.i32(i32 %hundreds)", 9, 100},
    {"gfx942", "readlane.i32(i32 %tid, i32 63)", 0, 63},
    {"gfx942", "ds.bpermute(i32 %hundreds, i32 %tid)", 60, 40},
    {"gfx1100", "ds.bpermute(i32 %hundreds, i32 %tid)", 28, 0},
    {"gfx942", "ds.swizzle(i32 %tid, i32 u0x401f)", 35, 51},  // swap 16
    {"gfx942", "ds.swizzle(i32 %tid, i32 u0x80b1)", 6, 7},    // quad_perm 1,0,3,2
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x4e, i32 15, i32 15, i1 false)", 5, 7},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x102, i32 15, i32 15, i1 false)", 17, 19},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x112, i32 15, i32 15, i1 false)", 17, 99},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x112, i32 15, i32 15, i1 true)", 17, 0},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x122, i32 15, i32 15, i1 true)", 17, 31},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x141, i32 15, i32 13, i1 true)", 20, 99},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x142, i32 10, i32 15, i1 true)", 50, 47},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x142, i32 10, i32 15, i1 true)", 40, 99},
    {"gfx942", "update.dpp.i32(i32 99, i32 %tid, i32 u0x143, i32 15, i32 15, i1 true)", 63, 31},
    {"gfx1201", "update.dpp.i32(i32 99, i32 %tid, i32 u0x168, i32 15, i32 15, i1 true)", 19, 27},
    {"gfx1100", "permlanex16.i32(i32 0, i32 %tid, i32 u0x76543210, i32 u0xfedcba98, i1 0, i1 0)",
     27, 11},
    {"gfx942", "mbcnt.hi(i32 -1, i32 32)", 45, 45},
    {"gfx1100", "ballot.i32(i1 true)", 3, 0xffffffff},
    {"gfx942", "perm(i32 u0x87060504, i32 u0x03020100, i32 u0x0c0b0401)", 0, 0x00ff0401},
    {"gfx942", "frexp.exp.i32.f32(float 8.0)", 0, 4},
    // 1 and 448 are 0x38 and 0x7e in OCP's E4M3. gfx942's has a bias of 8, and ends at 240.
    {"gfx950", "cvt.pk.fp8.f32(float 1.0, float 448.0, i32 u0x11112222, i1 true)", 0, 0x7e382222},
    {"gfx942", "cvt.pk.fp8.f32(float 1.0, float 448.0, i32 u0x11112222, i1 false)", 0, 0x11118040},
};

TEST(AmdLanes, ReadTheRightLane) {
  for (const LaneCase& test : kLaneCases) {
    Machine machine(test.target);
    const auto out = machine.zeros<uint32_t>(64);
    ASSERT_TRUE(succeeds(machine.run(absl::StrCat(R"(
      %hundreds = add i32 %tid, 100
      %x = call i32 @llvm.amdgcn.)",
                                                  test.call, R"(
      %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
      store i32 %x, ptr addrspace(1) %at)"),
                                     {.threads = lanes_of(test.target)})));
    EXPECT_EQ(out[test.lane], test.expected) << test.target << " " << test.call;
  }
}

TEST(AmdLanes, SwapRowsBetweenTwoRegisters) {
  Machine machine("gfx950");
  const auto out = machine.zeros<int32_t>(128);
  ASSERT_TRUE(succeeds(machine.run(R"(
    %hundreds = add i32 %tid, 100
    %pair = call {i32, i32} @llvm.amdgcn.permlane16.swap(i32 %tid, i32 %hundreds, i1 0, i1 0)
    %first = extractvalue {i32, i32} %pair, 0
    %second = extractvalue {i32, i32} %pair, 1
    %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
    %after = getelementptr i32, ptr addrspace(1) %at, i32 64
    store i32 %first, ptr addrspace(1) %at
    store i32 %second, ptr addrspace(1) %after)",
                                   {.threads = 64})));
  EXPECT_EQ((std::vector{out[1], out[17], out[64 + 1], out[64 + 17]}),
            (std::vector{1, 101, 17, 117}));
}

TEST(AmdMath, GivesTheValuesThatOcmlReliesOn) {
  Machine machine("gfx942");
  const auto doubles = machine.zeros<double>(1);
  const auto floats = machine.zeros<float>(4);
  ASSERT_TRUE(succeeds(machine.run(R"(
    %segment = call double @llvm.amdgcn.trig.preop.f64(double 10.0, i32 0)
    store double %segment, ptr addrspace(1) %p0
    %pair = call <2 x float> @llvm.amdgcn.cvt.pk.f32.bf8(i32 u0xc4400000, i1 true)
    %tiny = call float @llvm.amdgcn.exp2.f32(float -130.0)
    %fraction = call float @llvm.amdgcn.fract.f32(float -0.25)
    %two = shufflevector <2 x float> %pair, <2 x float> poison,
        <4 x i32> <i32 0, i32 1, i32 0, i32 0>
    %three = insertelement <4 x float> %two, float %tiny, i32 2
    %four = insertelement <4 x float> %three, float %fraction, i32 3
    store <4 x float> %four, ptr addrspace(1) %p1)",
                                   {.threads = 1})));
  EXPECT_EQ(doubles[0], 0x1.45f306dc9c882p-1);  // 2/pi, rounded toward zero
  EXPECT_EQ(std::vector(floats.begin(), floats.end()), (std::vector<float>{1, -2, 0, 0.75}));
}

TEST(AmdWorkgroup, ReadsTheGridSizeFromItsHiddenArguments) {
  Machine machine("gfx1100");
  const auto out = machine.zeros<int32_t>(4);
  ASSERT_TRUE(succeeds(machine.run(R"(
    %hidden = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
    %counts = load <4 x i32>, ptr addrspace(4) %hidden
    store <4 x i32> %counts, ptr addrspace(1) %p0)",
                                   {.threads = 2, .blocks = 5})));
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector{5, 1, 1, 0x10002}));
}

constexpr const char* kRelease = "fence syncscope(\"workgroup\") release\n";
constexpr const char* kBarrier = "call void @llvm.amdgcn.s.barrier()\n";
constexpr const char* kAcquire = "fence syncscope(\"workgroup\") acquire\n";

// Each thread writes its word, and after `between` reads that of thread `tid ^ distance`.
absl::Status exchange(const std::string& target, int distance, const std::string& between) {
  return Machine(target).run(absl::StrCat(R"(
    %own = getelementptr i32, ptr addrspace(3) @shared, i32 %tid
    store i32 %tid, ptr addrspace(3) %own
    )",
                                          between, "%partner = xor i32 %tid, ", distance, R"(
    %other = getelementptr i32, ptr addrspace(3) @shared, i32 %partner
    %value = load i32, ptr addrspace(3) %other)"),
                             {.threads = 128});
}

TEST(AmdWorkgroup, WavesNeedABarrierBetweenTwoFences) {
  EXPECT_TRUE(succeeds(exchange("gfx942", 64, absl::StrCat(kRelease, kBarrier, kAcquire))));
  EXPECT_TRUE(reports(exchange("gfx942", 64, absl::StrCat(kRelease, kBarrier)), {"race"}));
  EXPECT_TRUE(reports(exchange("gfx942", 64, absl::StrCat(kBarrier, kAcquire)), {"race"}));
  EXPECT_FALSE(exchange("gfx942", 64, absl::StrCat(kRelease, kAcquire)).ok());
}

TEST(AmdWorkgroup, TheLanesOfAWaveNeedNothing) {
  EXPECT_TRUE(succeeds(exchange("gfx942", 32, "")));
  EXPECT_FALSE(exchange("gfx1100", 32, "").ok());
}

TEST(AmdWorkgroup, ASplitBarrierNeedsBothHalves) {
  const char* signal = "call void @llvm.amdgcn.s.barrier.signal(i32 -1)\n";
  const char* wait = "call void @llvm.amdgcn.s.barrier.wait(i16 -1)\n";
  const std::string whole = absl::StrCat(kRelease, signal, wait, kAcquire);
  EXPECT_TRUE(succeeds(exchange("gfx1201", 32, whole)));
  EXPECT_FALSE(exchange("gfx1201", 32, replaced(whole, wait, "")).ok());
  EXPECT_TRUE(reports(exchange("gfx1201", 32, replaced(whole, signal, "")),
                      {"deadlock", "has not signalled"}));
  EXPECT_TRUE(reports(exchange("gfx1100", 32, whole), {"gfx1100 does not have"}));
}

// A resource for the first 24 bytes of buffer %p<index>.
std::string resource(int index) {
  return absl::Substitute(R"(
    %buffer$0 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(
        ptr addrspace(1) %p$0, i16 0, i64 24, i32 u0x31027000)
  )",
                          index);
}

TEST(AmdBuffers, ReadZerosAndDropStoresOutOfRange) {
  const std::string body = resource(0) + resource(1) + R"(
    %offset = mul i32 %tid, 16
    %x = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(
        ptr addrspace(8) %buffer0, i32 %offset, i32 0, i32 0)
    %y = shufflevector <4 x i32> %x, <4 x i32> poison, <4 x i32> <i32 3, i32 1, i32 2, i32 0>
    call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(
        <4 x i32> %y, ptr addrspace(8) %buffer1, i32 %offset, i32 0, i32 0))";
  Machine machine("gfx1201");
  machine.buffer(counting<int32_t>(8));
  const auto out = machine.buffer(std::vector<int32_t>(8, -1));
  ASSERT_TRUE(succeeds(machine.run(body)));
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector{3, 1, 2, 0, 0, 5, -1, -1}));
  EXPECT_TRUE(reports(machine.run(replaced(body, "i64 24", "i64 48")), {"out of bounds"}));
  EXPECT_TRUE(reports(machine.run(replaced(body, "i64 24", "i64 22")), {"partly out of range"}));
  EXPECT_TRUE(reports(machine.run(replaced(body, "u0x31027000", "u0x27000")), {"OOB_SELECT"}));
}

// Copies the first 1024 bytes of shared memory to %p1.
constexpr const char* kDump = R"(
  %first = icmp eq i32 %tid, 0
  %bytes = select i1 %first, i32 1024, i32 0
  call void @llvm.memcpy.p1.p3.i32(ptr addrspace(1) %p1, ptr addrspace(3) @shared, i32 %bytes, i1 0)
)";

TEST(AmdLds, DirectLoadsLandInLaneOrderAtAWait) {
  const std::string body = absl::StrCat(resource(0), R"(
    %reversed = sub i32 63, %tid
    %from = getelementptr <4 x i32>, ptr addrspace(1) %p0, i32 %reversed
    call void @llvm.amdgcn.global.load.lds(
        ptr addrspace(1) %from, ptr addrspace(3) @shared, i32 16, i32 0, i32 0)
    %second = getelementptr i8, ptr addrspace(3) @shared, i32 1024
    call void @llvm.amdgcn.raw.ptr.buffer.load.lds(
        ptr addrspace(8) %buffer0, ptr addrspace(3) %second, i32 4, i32 32, i32 0, i32 0, i32 0)
    call void @llvm.amdgcn.s.waitcnt(i32 u0x0f71))",
                                        kDump, "call void @llvm.amdgcn.s.waitcnt(i32 u0x0f70)");
  const RunOptions options{.threads = 64, .shared_bytes = 1280};
  Machine machine("gfx950");
  machine.buffer(counting<int32_t>(256));
  const auto out = machine.zeros<int32_t>(256);
  ASSERT_TRUE(succeeds(machine.run(body, options)));
  EXPECT_EQ((std::vector{out[0], out[5], out[255]}), (std::vector{252, 249, 3}));
  EXPECT_TRUE(reports(machine.run(replaced(body, "0x0f71", "0x0f72"), options), {"missing wait"}));
  EXPECT_TRUE(
      reports(machine.run(replaced(body, "0x0f70", "0x4f70"), options), {"unfinished work"}));
}

TEST(AmdLds, AsyncLoadsAndTransposingReads) {
  // Shared memory holds 0, 1, 2, ... as halves, of which each lane addresses its own run.
  const char* body = R"(
    %from = getelementptr <$0 x i16>, ptr addrspace(1) %p0, i32 %tid
    %own = getelementptr <$0 x i16>, ptr addrspace(3) @shared, i32 %tid
    $1
    %x = call <$0 x i16> @llvm.amdgcn.$2(ptr addrspace(3) %own)
    %to = getelementptr <$0 x i16>, ptr addrspace(1) %p1, i32 %tid
    store <$0 x i16> %x, ptr addrspace(1) %to)";
  const auto lane_21 = [&](const std::string& target, int count, const char* fill,
                           const char* read) {
    Machine machine(target);
    machine.buffer(counting<int16_t>(256));
    const auto out = machine.zeros<int16_t>(256);
    EXPECT_TRUE(succeeds(
        machine.run(absl::Substitute(body, count, fill, read), {.threads = lanes_of(target)})));
    return std::vector<int>(out.begin() + 21 * count, out.begin() + 22 * count);
  };
  // Column 5 of the second matrix of 4 by 16, and of the third of 8 by 8.
  EXPECT_EQ(lane_21("gfx950", 4,
                    "%v = load i64, ptr addrspace(1) %from\nstore i64 %v, ptr addrspace(3) %own",
                    "ds.read.tr16.b64.v4i16"),
            (std::vector{69, 85, 101, 117}));
  EXPECT_EQ(lane_21("gfx1250", 8, R"(
                      call void @llvm.amdgcn.global.load.async.to.lds.b128(
                          ptr addrspace(1) %from, ptr addrspace(3) %own, i32 0, i32 0)
                      call void @llvm.amdgcn.s.wait.asynccnt(i16 0))",
                    "ds.load.tr16.b128.v8i16"),
            (std::vector{133, 141, 149, 157, 165, 173, 181, 189}));
}

TEST(AmdLds, WideReadsConflictByEachChipsLaneGroups) {
  // Lane 0 and one other read different words of the same banks.
  const auto collides_with_lane_0 = [](const std::string& target, int other) {
    Machine machine(target);
    EXPECT_TRUE(succeeds(machine.run(absl::Substitute(R"(
      %own = getelementptr <4 x i32>, ptr addrspace(3) @shared, i32 %tid
      store <4 x i32> zeroinitializer, ptr addrspace(3) %own
      %is_other = icmp eq i32 %tid, $0
      %offset = select i1 %is_other, i32 256, i32 0
      %at = getelementptr i8, ptr addrspace(3) @shared, i32 %offset
      %is_first = icmp eq i32 %tid, 0
      %reads = or i1 %is_first, %is_other
      br i1 %reads, label %read, label %done
    read:
      %x = load <4 x i32>, ptr addrspace(3) %at
      br label %done
    done:)",
                                                      other),
                                     {.threads = lanes_of(target)})));
    return !machine.statistics().bank_conflicts.empty();
  };
  for (const char* target : {"gfx942", "gfx950", "gfx1100", "gfx1201"}) {
    const bool is_rdna4 = target == std::string("gfx1201");
    EXPECT_EQ(collides_with_lane_0(target, 4), is_rdna4) << target;
    EXPECT_EQ(collides_with_lane_0(target, 12), target == std::string("gfx950")) << target;
    EXPECT_EQ(collides_with_lane_0(target, 20), !is_rdna4) << target;
  }
}

// A copy of 4 rows of 8 dwords at LDS address 0, for a tensor of 3 rows of 6 with a stride of 16.
std::string tensor_copy(const std::string& operation, const std::string& buffer, uint32_t flags) {
  const uint32_t dwords[] = {2 << 16 | flags, 6 << 16, 3 << 16, 8 << 16, 4, 16, 0, 0};
  return absl::Substitute(R"(
    %address$0 = ptrtoint ptr addrspace(1) %$0 to i64
    %typed$0 = or i64 %address$0, u0x8000000000000000
    %halves$0 = insertelement <2 x i64> <i64 1, i64 0>, i64 %typed$0, i32 1
    %group$0 = bitcast <2 x i64> %halves$0 to <4 x i32>
    call void @llvm.amdgcn.tensor.$1.d2(<4 x i32> %group$0, <8 x i32> <i32 $2>, i32 0)
    call void @llvm.amdgcn.s.wait.tensorcnt(i16 0)
  )",
                          buffer, operation, absl::StrJoin(dwords, ", i32 "));
}

TEST(AmdTensors, TheLastTwoGroupsDescribeTheOuterDimensions) {
  // A tile of 1 by 1 by 2 by 2 by 2 dwords, innermost first, with outer strides of 10, 100 and 3.
  Machine machine("gfx1250");
  machine.buffer(counting<int32_t>(128));
  const auto out = machine.zeros<int32_t>(8);
  ASSERT_TRUE(succeeds(machine.run(R"(
    %address = ptrtoint ptr addrspace(1) %p0 to i64
    %typed = or i64 %address, u0x8000000000000000
    %halves = insertelement <2 x i64> <i64 1, i64 0>, i64 %typed, i32 1
    %group = bitcast <2 x i64> %halves to <4 x i32>
    call void @llvm.amdgcn.tensor.load.to.lds(<4 x i32> %group,
        <8 x i32> <i32 u0x20000, i32 u0x10000, i32 u0x10000, i32 u0x10000,
                   i32 u0x20001, i32 1, i32 u0xa0000, i32 0>,
        <4 x i32> <i32 2, i32 2, i32 100, i32 u0x20000>,
        <4 x i32> <i32 3, i32 u0x20000, i32 u0x20000, i32 0>, i32 0)
    call void @llvm.amdgcn.s.wait.tensorcnt(i16 0)
    %x = load <8 x i32>, ptr addrspace(3) @shared
    store <8 x i32> %x, ptr addrspace(1) %p1)",
                                   {.threads = 1})));
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector{0, 10, 100, 110, 3, 13, 103, 113}));
}

TEST(AmdTensors, LoadsPadAndFillWithZerosAndStoresClip) {
  constexpr uint32_t kOneDwordAfterEight = 1 << 20 | 2 << 22;
  Machine machine("gfx1250");
  machine.buffer(counting<int32_t>(64));
  const auto out = machine.buffer(std::vector<int32_t>(64, -1));
  const auto row = [&](int index) {
    return std::vector(out.begin() + 16 * index, out.begin() + 16 * index + 7);
  };
  const std::string round_trip =
      tensor_copy("load.to.lds", "p0", 0) + tensor_copy("store.from.lds", "p1", 0);
  ASSERT_TRUE(succeeds(machine.run(round_trip)));
  EXPECT_EQ(row(2), (std::vector{32, 33, 34, 35, 36, 37, -1}));
  EXPECT_EQ(row(3), std::vector(7, -1));
  EXPECT_TRUE(reports(machine.run(replaced(round_trip, "i16 0", "i16 1")), {"missing wait"}));

  const std::string padded = tensor_copy("load.to.lds", "p0", kOneDwordAfterEight) + R"(
    %second_row = getelementptr i32, ptr addrspace(3) @shared, i32 9
    %x = load <7 x i32>, ptr addrspace(3) %second_row, align 4
    store <7 x i32> %x, ptr addrspace(1) %p1)";
  ASSERT_TRUE(succeeds(machine.run(padded, {.threads = 1})));
  EXPECT_EQ(row(0), (std::vector{16, 17, 18, 19, 20, 21, 0}));
  EXPECT_TRUE(
      reports(machine.run(replaced(padded, "@shared, i32 9", "@shared, i32 8"), {.threads = 1}),
              {"read of unwritten memory"}));
}

}  // namespace
}  // namespace kiln::sim
