// LLVM's own instructions, control flow and scheduling.
#include <cmath>
#include <numeric>

#include <absl/strings/str_cat.h>

#include "machine.h"

namespace kiln::sim {
namespace {

struct Expression {
  const char* type;
  const char* text;
  uint64_t expected;
};

// The values are worked out from the definitions of the operations.
constexpr Expression kExpressions[] = {
    {"i8", "add i8 200, 100", 44},
    {"i32", "sdiv i32 -7, 2", 0xfffffffd},
    {"i32", "srem i32 -7, 2", 0xffffffff},
    {"i64", "sdiv i64 -9223372036854775808, -1", 0x8000000000000000},
    {"i24", "ashr i24 -256, 4", 0xfffff0},
    {"i32", "sext i1 true to i32", 0xffffffff},
    {"i1", "icmp slt i16 -1, 0", 1},
    {"i1", "icmp ult i16 -1, 0", 0},
    {"i1", "fcmp ult float 0x7FF8000000000000, 1.0", 1},
    {"i1", "fcmp one float 0x7FF8000000000000, 1.0", 0},
    {"i8", "call i8 @llvm.fshl.i8(i8 15, i8 15, i8 11)", 120},
    {"i8", "call i8 @llvm.fshr.i8(i8 15, i8 15, i8 11)", 225},
    {"i4", "call i4 @llvm.sadd.sat.i4(i4 -4, i4 -5)", 8},
    {"i16", "call i16 @llvm.ctlz.i16(i16 5, i1 false)", 13},
    {"i32", "call i32 @llvm.bswap.i32(i32 u0x01020304)", 0x04030201},
    {"i8", "call i8 @llvm.fptosi.sat.i8.f32(float -130.5)", 0x80},
    {"i8", "call i8 @llvm.fptoui.sat.i8.f32(float 377.0)", 255},
    {"i32", "call i32 @llvm.vector.reduce.add.v3i32(<3 x i32> <i32 1, i32 2, i32 4>)", 7},
    {"half", "fadd half 2048.0, 3.0", 0x6802},
    {"bfloat", "fptrunc float 257.0 to bfloat", 0x4380},
    {"float", "uitofp i64 u0x8000008000000001 to float", 0x5f000001},
    {"float", "call float @llvm.minnum.f32(float 0.0, float -0.0)", 0x80000000},
    {"float", "call float @llvm.ldexp.f32.i32(float 3.0, i32 -1)", 0x3fc00000},
    // (1 + 2^-12)^2 + 2^-60 lies just above a tie, which rounding to double would hide.
    {"float",
     "call float @llvm.fma.f32(float 0x3FF0010000000000, float 0x3FF0010000000000, "
     "float 0x3C30000000000000)",
     0x3f801001},
    {"i1", "call i1 @llvm.is.fpclass.f32(float -0.0, i32 32)", 1},
    {"i32", "bitcast <4 x i8> <i8 1, i8 2, i8 3, i8 4> to i32", 0x04030201},
    {"i8", "extractelement <2 x i8> <i8 5, i8 6>, i32 %tid", 5},
    {"<2 x i8>",
     "shufflevector <2 x i8> <i8 1, i8 2>, <2 x i8> <i8 3, i8 4>, "
     "<2 x i32> <i32 3, i32 0>",
     0x0104},
    {"float", "call float @llvm.nvvm.add.rp.f(float 1.0, float 0x3C30000000000000)", 0x3f800001},
    {"float", "call float @llvm.nvvm.ex2.approx.ftz.f32(float -130.0)", 0},
    {"float", "call float @llvm.nvvm.ex2.approx.f32(float -130.0)", 0x80000},
    {"float", "call float @llvm.nvvm.div.full(float 1.0, float 4.0)", 0x3e800000},
    {"float", "call float @llvm.nvvm.saturate.f(float 3.0)", 0x3f800000},
    {"i32", "call i32 @llvm.nvvm.f2i.rn(float -2.5)", 0xfffffffe},
    {"i32", "call i32 @llvm.nvvm.d2i.hi(double 1.0)", 0x3ff00000},
    {"i32", "call i32 @llvm.nvvm.prmt(i32 u0x83020100, i32 u0x07060504, i32 u0xb740)", 0xff070400},
    {"i16",
     R"(call i16 asm "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", "=h,f,f"(float 1000.0, )"
     "float -1.0)",
     0x7eb8},
    {"<2 x half>", R"(call <2 x half> asm "cvt.rn.f16x2.e5m2x2 $0, $1;", "=r,h"(i16 u0x3cc0))",
     0x3c00c000},
    {"i32", R"(call i32 asm "cvt.rna.tf32.f32 $0, $1;", "=r,f"(float 2049.0))", 0x45002000},
    {"i64",
     R"(call i64 asm "{ .reg .u32 l, h; mad.lo.cc.u32 l, $1, $1, $1; )"
     R"(madc.hi.u32 h, $1, $1, 0; mov.b64 $0, {l, h}; }", "=l,r"(i32 -1))",
     0xffffffff00000000},
};

TEST(Core, EvaluatesExpressions) {
  for (const Expression& expression : kExpressions) {
    Machine machine;
    const auto out = machine.zeros<uint64_t>(1);
    ASSERT_TRUE(succeeds(machine.run(absl::StrCat("%x = ", expression.text, "\nstore ",
                                                  expression.type, " %x, ptr addrspace(1) %p0"),
                                     {.threads = 1})));
    EXPECT_EQ(out[0], expression.expected) << expression.text;
  }
}

TEST(Core, DivisionByZeroAndWideShiftsDoNotTrap) {
  EXPECT_TRUE(succeeds(Machine().run(R"(
    %a = udiv i32 1, %block
    %b = srem i32 1, %block
    %c = shl i32 1, 4000)")));
}

TEST(Core, LanesLeaveALoopApartAndMeetAgain) {
  Machine machine;
  const auto out = machine.zeros<int32_t>(32);
  ASSERT_TRUE(succeeds(machine.run(R"(
      br label %loop
    loop:
      %i = phi i32 [0, %entry], [%next, %loop]
      %a = phi i32 [0, %entry], [%b, %loop]
      %b = phi i32 [1, %entry], [%sum, %loop]
      %sum = add i32 %a, %b
      %next = add i32 %i, 1
      %more = icmp ult i32 %i, %tid
      br i1 %more, label %loop, label %done
    done:
      %other = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %a, i32 31, i32 31)
      %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
      store i32 %other, ptr addrspace(1) %at)")));
  EXPECT_EQ(out[31], 0);  // Fibonacci numbers, reversed
  EXPECT_EQ(out[21], 55);
  EXPECT_EQ(out[0], 1346269);
  EXPECT_EQ(machine.statistics().count("nvvm.shfl"), 1);
  EXPECT_EQ(machine.statistics().count("store.global.b32"), 1);
}

TEST(Core, RunsSwitchesCallsTablesAndLocalArrays) {
  Machine machine;
  const auto out = machine.zeros<int32_t>(3);
  const char* declarations = R"(
    @table = internal addrspace(1) constant [3 x i32] [i32 10, i32 20, i32 30]
    define internal i32 @look_up(i32 %index) noinline {
      %copy = alloca [3 x i32]
      call void @llvm.memcpy.p0.p1.i64(ptr %copy, ptr addrspace(1) @table, i64 12, i1 false)
      %at = getelementptr [3 x i32], ptr %copy, i32 0, i32 %index
      %value = load i32, ptr %at
      ret i32 %value
    })";
  ASSERT_TRUE(succeeds(machine.run(R"(
      switch i32 %tid, label %call [i32 1, label %direct]
    direct:
      %last = load i32, ptr addrspace(1) getelementptr (i8, ptr addrspace(1) @table, i64 8)
      br label %done
    call:
      %found = call i32 @look_up(i32 %tid)
      br label %done
    done:
      %value = phi i32 [%last, %direct], [%found, %call]
      %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
      store i32 %value, ptr addrspace(1) %at)",
                                   {.threads = 3, .declarations = declarations})));
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector{10, 30, 30}));
}

TEST(Core, PredicatedLoadKeepsItsTiedDefault) {
  Machine machine;
  const auto data = machine.buffer<int32_t>({0, 0, 0, 0, 7, 8});
  ASSERT_TRUE(succeeds(machine.run(R"(
    %first = icmp eq i32 %tid, 0
    %pair = call {i32, i32} asm "@$3 ld.global.L1::evict_last.v2.b32 {$0, $1}, [$2 + 16];",
        "=r,=r,l,b,0,1"(ptr addrspace(1) %p0, i1 %first, i32 -1, i32 -2)
    %value = extractvalue {i32, i32} %pair, 1
    %at = getelementptr i32, ptr addrspace(1) %p0, i32 %tid
    store i32 %value, ptr addrspace(1) %at)",
                                   {.threads = 2})));
  EXPECT_EQ(data[0], 8);
  EXPECT_EQ(data[1], -2);
}

TEST(Core, LabelsAndRegistersBelongToTheirScope) {
  Machine machine;
  const auto out = machine.zeros<int32_t>(1);
  const std::string loop =
      "{ .reg .pred p; .reg .b32 i; mov.b32 i, 0; again: add.s32 i, i, 1; add.s32 sum, sum, i;"
      "setp.lt.s32 p, i, 4; @p bra again; } /* 1 + 2 + 3 + 4 */";
  ASSERT_TRUE(
      succeeds(machine.run(ptx("{ .reg .b32 sum; .reg .b64 policy; mov.b32 sum, 0;" + loop + loop +
                                   "createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
                                   "st.global.L2::cache_hint.b32 [$0], sum, policy; }",
                               "l", "ptr addrspace(1) %p0"))));
  EXPECT_EQ(out[0], 20);
}

// Every block adds one to %p0[1] under the lock in %p0[0].
constexpr const char* kLockedIncrement = R"(
    br label %spin
  spin:
    %old = call i32 asm sideeffect "atom.acquire.gpu.global.cas.b32 $0, [$1], 0, 1;",
        "=r,l"(ptr addrspace(1) %p0)
    %held = icmp ne i32 %old, 0
    br i1 %held, label %spin, label %locked
  locked:
    %at = getelementptr i32, ptr addrspace(1) %p0, i32 1
    %count = load volatile i32, ptr addrspace(1) %at
    %more = add i32 %count, 1
    store volatile i32 %more, ptr addrspace(1) %at
    %ignored = atomicrmw xchg ptr addrspace(1) %p0, i32 0 release)";

TEST(Scheduler, LocksMakeProgressAcrossBlocksAndWithinAWarp) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    Machine machine("sm90", {.seed = seed});
    const auto state = machine.zeros<int32_t>(2);
    ASSERT_TRUE(succeeds(machine.run(kLockedIncrement, {.threads = 2, .blocks = 9})));
    EXPECT_EQ(state[1], 18);
  }
}

TEST(Scheduler, AGridBarrierNeedsAllItsBlocksResident) {
  const char* body = R"(
      %ticket = atomicrmw add ptr addrspace(1) %p0, i32 1 release
      br label %spin
    spin:
      %count = load atomic i32, ptr addrspace(1) %p0 acquire, align 4
      %all = icmp eq i32 %count, 3
      br i1 %all, label %done, label %spin
    done:)";
  for (int resident : {2, 3}) {
    Machine machine("sm90", {.resident_blocks = resident});
    machine.zeros<int32_t>(1);
    const absl::Status status = machine.run(body, {.threads = 1, .blocks = 3});
    EXPECT_TRUE(resident == 3 ? succeeds(status)
                              : reports(status, {"body:4: deadlock", "spinning"}));
  }
}

TEST(Scheduler, TheSeedDecidesTheOrder) {
  const auto tickets = [](uint64_t seed) {
    Machine machine("sm90", {.seed = seed});
    const auto out = machine.zeros<int32_t>(8);
    machine.zeros<int32_t>(1);
    EXPECT_TRUE(succeeds(machine.run(R"(
      %ticket = atomicrmw add ptr addrspace(1) %p1, i32 1 monotonic
      %at = getelementptr i32, ptr addrspace(1) %p0, i32 %ticket
      store i32 %block, ptr addrspace(1) %at)",
                                     {.threads = 1, .blocks = 8})));
    return std::vector(out.begin(), out.end());
  };
  EXPECT_EQ(tickets(1), tickets(1));
  EXPECT_NE(tickets(1), tickets(2));
}

TEST(Core, LooksBitsUpInATruthTable) {
  Machine machine;
  const auto out = machine.zeros<uint32_t>(1);
  // (0xf0 & 0xcc) ^ 0xaa is the table of (a & b) ^ c.
  ASSERT_TRUE(succeeds(
      machine.run(ptx("{ .reg .b32 d; lop3.b32 d, 0xff00ff00, 0xffff0000, 0x0ff00ff0, 0x6a;"
                      "st.global.b32 [$0], d; }",
                      "l", "ptr addrspace(1) %p0"))));
  EXPECT_EQ(out[0], (0xff00ff00 & 0xffff0000) ^ 0x0ff00ff0);
}

TEST(Core, RefusesWhatItCannotRun) {
  EXPECT_TRUE(reports(open_simulator("sm35", {}).status(), {"does not model the target sm35"}));
  EXPECT_TRUE(reports(Machine().run("%x = add i32"), {"not valid LLVM IR"}));
  EXPECT_TRUE(
      reports(Machine().run(ptx("nanosleep.u32 1;")), {"body:1", "not model nanosleep.u32"}));
  EXPECT_TRUE(reports(Machine().run(ptx("st.shared.weird.b32 [0], 1;")), {"not model .weird"}));
  EXPECT_TRUE(reports(Machine().run(ptx("st.shared.v2.b32 [0], 1;")), {"takes 2 registers"}));
  EXPECT_TRUE(reports(Machine().run(ptx("{ bra nowhere; }")), {"'nowhere' is not defined"}));
  EXPECT_TRUE(reports(Machine().run(ptx("mov.b32 x, 1;")), {"'x' is not declared"}));
  EXPECT_TRUE(reports(Machine("sm120").run(ptx("wgmma.fence.sync.aligned;")),
                      {"sm120 does not have wgmma.fence"}));
  EXPECT_TRUE(reports(Machine("sm86").run("", {.shared_bytes = 100 * 1024}),
                      {"sm86 does not have 102400 bytes of shared memory"}));
}

}  // namespace
}  // namespace kiln::sim
