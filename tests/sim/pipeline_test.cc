// A warp-specialized Hopper matmul with a ring of two slots, whole and with parts of its
// synchronisation taken out.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include "machine.h"
#include "sim/machine/floats.h"

namespace kiln::sim {
namespace {

// A block computes 64 by 64 of C from A and B, both with K innermost, 64 of K at a time.
constexpr int kTile = 64;
constexpr int kAccumulators = kTile / 2;

// Shared memory has A and B of each slot, then C, then the full and the empty barriers.
constexpr int kSharedBytes = 49152 + 32;

std::string wait_for(const std::string& barrier, const std::string& parity) {
  return ptx(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; "
      "@!done bra again; }",
      "r,r", absl::StrCat("i32 ", barrier, ", i32 ", parity));
}

// Names that differ in a prefix, as in `%pslot` for the producer and `%cslot` for the consumers.
std::string ring_position(const std::string& prefix) {
  return absl::Substitute(R"(
    %$0slot = and i32 %$0k, 1
    %$0lap = lshr i32 %$0k, 1
    %$0parity = and i32 %$0lap, 1
    %$0offset = mul i32 %$0slot, 16384
    %$0a = add i32 %smem, %$0offset
    %$0index = mul i32 %$0slot, 8
    %$0full = add i32 %barriers, %$0index
    %$0empty = add i32 %$0full, 16
    %$0next = add i32 %$0k, 1
    %$0more = icmp ult i32 %$0next, STEPS
  )",
                          prefix);
}

const std::string kInitFence = ptx("@$0 fence.proxy.async.shared::cta;", "b", "i1 %first");
const std::string kInitBarrier = "\ncall void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)\n";
const std::string kEmptyWait = wait_for("%pempty", "%flipped");
const std::string kFullWait = wait_for("%cfull", "%cparity");
const std::string kStoreFence = ptx("fence.proxy.async.shared::cta;");
const std::string kStoreBarrier =
    "\ncall void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 1, i32 128)\n";

std::string producer() {
  const std::string load =
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
  return absl::StrCat(
      R"(
    producer:
      %election = call {i32, i1} @llvm.nvvm.elect.sync(i32 -1)
      %elected = extractvalue {i32, i1} %election, 1
      br i1 %elected, label %fill, label %done
    fill:
      %pk = phi i32 [0, %producer], [%pnext, %fill])",
      ring_position("p"), R"(
      %flipped = xor i32 %pparity, 1
      %depth = mul i32 %pk, 64)",
      kEmptyWait,
      ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], 16384;", "r", "i32 %pfull"),
      ptx(load + " [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r",
          "i32 %pa, ptr %map0, i32 %depth, i32 %row, i32 %pfull"),
      ptx(load + " [$0 + 8192], [$1, {$2, $3}], [$4];", "r,l,r,r,r",
          "i32 %pa, ptr %map1, i32 %depth, i32 %column, i32 %pfull"),
      "br i1 %pmore, label %fill, label %done\n");
}

// Passes the accumulators of `%from` through `text`, as tied operands, to `%to`.
std::string with_accumulators(const std::string& to, const std::string& from,
                              const std::string& text, const std::string& constraints = "",
                              const std::string& arguments = "") {
  std::string lines;
  std::vector<std::string> outputs(kAccumulators, "=f");
  std::vector<std::string> inputs;
  for (int index = 0; index < kAccumulators; ++index) {
    absl::SubstituteAndAppend(&lines, "%$0.$2 = extractvalue %Sums %$1, $2\n", to, from, index);
    outputs.push_back(absl::StrCat(index));
    inputs.push_back(absl::StrCat("float %", to, ".", index));
  }
  return absl::StrCat(lines, "%", to, " = call %Sums asm sideeffect \"", text, "\", \"",
                      absl::StrJoin(outputs, ","), constraints, "\"(", absl::StrJoin(inputs, ", "),
                      arguments, ")\n");
}

std::string consumers() {
  std::string text = absl::StrCat(R"(
    consume:
      %ck = phi i32 [0, %entry], [%cnext, %consume]
      %sums0 = phi %Sums [zeroinitializer, %entry], [%sums, %consume])",
                                  ring_position("c"), R"(
      %start = lshr i32 %ca, 4
      %wide = zext i32 %start to i64
      %descriptor = or i64 %wide, u0x4000004000010000)",
                                  kFullWait, ptx("wgmma.fence.sync.aligned;"));
  std::vector<std::string> registers;
  for (int index = 0; index < kAccumulators; ++index) registers.push_back(absl::StrCat("$", index));
  for (int step = 0; step < 4; ++step) {
    absl::SubstituteAndAppend(&text, "%a$0 = add i64 %descriptor, $1\n%b$0 = add i64 %a$0, 512\n",
                              step, 2 * step);
    text += with_accumulators(
        absl::StrCat("sums", step + 1), absl::StrCat("sums", step),
        absl::StrCat("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {",
                     absl::StrJoin(registers, ","), "}, $64, $65, $66, 1, 1, 0, 0;"),
        ",l,l,b", absl::Substitute(", i64 %a$0, i64 %b$0, i1 true", step));
  }
  return absl::StrCat(
      text, ptx("wgmma.commit_group.sync.aligned;"),
      with_accumulators("sums", "sums4", "wgmma.wait_group.sync.aligned 0;"),
      ptx("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b", "i32 %cempty, i1 %leader"),
      "br i1 %cmore, label %consume, label %finish\n");
}

// The offsets are those of CLayout_64xN in CUTLASS's mma_traits_sm90_gmma.hpp.
std::string epilogue() {
  std::string text = R"(
    finish:
      %in_group = and i32 %tid, 3
      %group = lshr i32 %lane, 2
      %warp = lshr i32 %tid, 5
      %c = getelementptr i8, ptr addrspace(3) @shared, i32 32768
      %own = getelementptr [16 x [32 x <2 x float>]], ptr addrspace(3) %c,
          i32 %warp, i32 %group, i32 %in_group
  )";
  for (int index = 0; index < kAccumulators; ++index) {
    absl::SubstituteAndAppend(&text, R"(
      %c$0 = extractvalue %Sums %sums, $0
      %at$0 = getelementptr float, ptr addrspace(3) %own, i32 $1
      store float %c$0, ptr addrspace(3) %at$0)",
                              index, index % 2 + index / 2 % 2 * 8 * kTile + index / 4 * 8);
  }
  return absl::StrCat(
      text, kStoreFence, kStoreBarrier,
      ptx("@$4 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1, $2}], [$3];",
          "l,r,r,r,b", "ptr %map2, i32 %column, i32 %row, ptr addrspace(3) %c, i1 %first"),
      ptx("cp.async.bulk.commit_group;"), ptx("cp.async.bulk.wait_group.read 0;"),
      "br label %done\n");
}

std::string matmul(int size) {
  const std::string body = absl::StrCat(
      R"(
      %barriers = add i32 %smem, 49152
      %lane = and i32 %tid, 31
      %leader = icmp eq i32 %lane, 0
      %first = icmp eq i32 %tid, 0
      %tile_row = udiv i32 %block, STEPS
      %tile_column = urem i32 %block, STEPS
      %row = mul i32 %tile_row, 64
      %column = mul i32 %tile_column, 64)",
      ptx("@$1 mbarrier.init.shared::cta.b64 [$0], 1; @$1 mbarrier.init.shared.b64 [$0+8], 1;"
          "@$1 mbarrier.init.shared.b64 [$0+16], 4; @$1 mbarrier.init.shared.b64 [$0+24], 4;",
          "r,b", "i32 %barriers, i1 %first"),
      kInitFence, kInitBarrier, R"(
      %produces = icmp uge i32 %tid, 128
      br i1 %produces, label %producer, label %consume)",
      producer(), consumers(), epilogue(), "done:");
  return replaced(body, "STEPS", absl::StrCat(size / kTile));
}

class Pipeline : public testing::Test {
 protected:
  static int a_at(int row, int k) { return (row * 7 + k * 3) % 11 - 5; }
  static int b_at(int column, int k) { return (column * 5 + k) % 13 - 6; }

  template <class T>
  static runtime::TensorMapSpec square(std::span<T> data, uint64_t size, int swizzle_bytes) {
    return {.address = reinterpret_cast<uint64_t>(data.data()),
            .element_bytes = sizeof(T),
            .rank = 2,
            .extents = {size, size},
            .stride_bytes = {sizeof(T), size * sizeof(T)},
            .box = {kTile, kTile},
            .swizzle_bytes = swizzle_bytes};
  }

  absl::Status run(const std::string& body, int size, uint64_t seed = 0) {
    Machine machine("sm90", {.seed = seed});
    const auto a = machine.zeros<uint16_t>(size * size);
    const auto b = machine.zeros<uint16_t>(size * size);
    const auto c = machine.zeros<float>(size * size);
    for (int index = 0; index < size * size; ++index) {
      a[index] = kHalf.encode(a_at(index / size, index % size));
      b[index] = kHalf.encode(b_at(index / size, index % size));
    }
    EXPECT_TRUE(succeeds(machine.tensor_map(square(a, size, 128))));
    EXPECT_TRUE(succeeds(machine.tensor_map(square(b, size, 128))));
    EXPECT_TRUE(succeeds(machine.tensor_map(square(c, size, 0))));
    const std::vector<std::string> floats(kAccumulators, "float");
    const absl::Status status =
        machine.run(body, {.threads = 160,
                           .shared_bytes = kSharedBytes,
                           .blocks = static_cast<uint32_t>(size * size / kTile / kTile),
                           .declarations = "%Sums = type {" + absl::StrJoin(floats, ", ") + "}"});
    product_.assign(c.begin(), c.end());
    statistics_ = machine.statistics();
    return status;
  }

  // Replaces `part` of a matmul that goes round its ring, and expects one of `findings`.
  void expect_finding(const std::string& part, const std::string& replacement,
                      const std::vector<std::string>& findings) {
    constexpr int kSize = 192;
    for (uint64_t seed = 0; seed < 3; ++seed) {
      const absl::Status status = run(replaced(matmul(kSize), part, replacement), kSize, seed);
      EXPECT_TRUE(std::ranges::any_of(findings, [&](const std::string& finding) {
        return static_cast<bool>(reports(status, {": " + finding + " in block"}));
      })) << status;
    }
  }

  std::vector<float> product_;
  Statistics statistics_;
};

TEST_F(Pipeline, MultipliesExactly) {
  constexpr int kSize = 256;
  ASSERT_TRUE(succeeds(run(matmul(kSize), kSize)));
  for (int row = 0; row < kSize; ++row) {
    for (int column = 0; column < kSize; ++column) {
      int sum = 0;
      for (int k = 0; k < kSize; ++k) sum += a_at(row, k) * b_at(column, k);
      ASSERT_EQ(product_[row * kSize + column], sum) << row << ", " << column;
    }
  }
  EXPECT_EQ(statistics_.count("wgmma.mma_async"), 16 * 4 * 16);  // blocks, warps and steps of K
}

TEST_F(Pipeline, NeedsAFenceAndABarrierAfterInitialisingItsMbarriers) {
  expect_finding(kInitFence, "\n", {"missing proxy fence"});
  expect_finding(kInitBarrier, "\n", {"race", "read of unwritten memory"});
}

TEST_F(Pipeline, NeedsBothWaitsOfTheRing) {
  expect_finding(kFullWait, "\n", {"missing wait", "read of unwritten memory"});
  expect_finding(kEmptyWait, "\n", {"missing wait", "invalid operand"});
}

TEST_F(Pipeline, NeedsTheExactNumberOfBytesAndArrivals) {
  expect_finding("[$0], 16384", "[$0], 8192", {"missing wait", "read of unwritten memory"});
  expect_finding("[$0], 16384", "[$0], 16400", {"deadlock"});
  expect_finding("[$0+16], 4", "[$0+16], 1", {"missing wait", "invalid operand", "deadlock"});
}

TEST_F(Pipeline, NeedsWgmmasFenceCommitAndWait) {
  expect_finding("wgmma.fence.sync.aligned;", "", {"missing register fence"});
  expect_finding("wgmma.commit_group.sync.aligned;", "", {"missing wait"});
  expect_finding("wait_group.sync.aligned 0", "wait_group.sync.aligned 1", {"missing wait"});
}

TEST_F(Pipeline, NeedsAFenceBeforeTheBarrierAndAWaitAfterTheStore) {
  expect_finding(kStoreFence, "\n", {"missing proxy fence"});
  expect_finding(kStoreBarrier, "\n", {"race", "read of unwritten memory"});
  expect_finding("cp.async.bulk.wait_group.read 0;", "", {"unfinished work"});
}

TEST_F(Pipeline, AnAccumulatorMayNotBeUsedBeforeItsWait) {
  const std::string body = replaced(matmul(kTile), "wgmma.wait_group.sync.aligned 0;", "");
  EXPECT_TRUE(reports(run(body, kTile), {"missing wait", "use of an accumulator"}));
}

}  // namespace
}  // namespace kiln::sim
