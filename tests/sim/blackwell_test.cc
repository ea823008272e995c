// Tensor memory, and the rest of what Blackwell adds besides its matrix instructions.
#include "blackwell.h"

#include <absl/strings/str_cat.h>

#include "sim/machine/bits.h"

namespace kiln::sim::blackwell {
namespace {

// The layouts, in bits, are those of CUTLASS's SM100_TMEM_LOAD atoms that repeat twice.
TEST(TensorMemory, LoadsAndStoresHaveTheLayoutsOfCutlass) {
  struct Shape {
    std::string name;
    int registers;
    int row_bits;
    CuteLayout threads;
    CuteLayout values;
  };
  const Shape shapes[] = {
      {"32x32b", 2, 64, {{32, 64}}, {{64, 1}}},
      {"16x64b", 2, 128, {{2, 1024}, {2, 32}, {8, 128}}, {{32, 1}, {2, 64}}},
      {"16x128b", 4, 256, {{4, 32}, {8, 256}}, {{32, 1}, {2, 2048}, {2, 128}}},
      {"16x256b", 8, 512, {{4, 64}, {8, 512}}, {{64, 1}, {2, 4096}, {2, 256}}},
      {"16x32bx2", 2, 128, {{16, 128}, {2, 64}}, {{64, 1}}},
  };
  for (const Shape& shape : shapes) {
    for (const int cell_bits : {32, 16}) {
      SCOPED_TRACE(absl::StrCat(shape.name, " in cells of ", cell_bits));
      const bool packs = cell_bits == 16;
      const int first_lane = shape.name == "32x32b" ? 0 : 16;
      const std::string split = shape.name == "16x32bx2" ? (packs ? ", 4" : ", 2") : "";
      const std::string form = ".sync.aligned." + shape.name + ".x2";
      const auto address = [&](int column) {
        return absl::StrCat("[QUARTER+", (first_lane << 16) + column, "]", split);
      };
      const std::string values = registers(shape.registers);
      const auto mark = [](int lane, int column) -> uint32_t {
        return (lane << 8 | column) * 0x10001 + 0x80000000;
      };
      Blackwell chip;
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int column = 0; column < 32; ++column) chip.cell(lane, column) = mark(lane, column);
      }
      // The registers go to columns 64 and up as they are, and to 128 and up by the same shape.
      ASSERT_TRUE(succeeds(chip.transform(absl::StrCat(
          "tcgen05.ld", form, packs ? ".pack::16b" : "", ".b32 ", values, ", ", address(0), ";",
          "tcgen05.st.sync.aligned.32x32b.x", shape.registers, ".b32 [QUARTER+64], ", values, ";",
          kWaitLoad, "tcgen05.st", form, packs ? ".unpack::16b" : "", ".b32 ", address(128), ", ",
          values, ";", kWaitStore))));
      for (int thread = 0; thread < 128; ++thread) {
        for (int bit = 0; bit < shape.registers * 32; bit += cell_bits) {
          const int offset = evaluate(shape.threads, thread % 32) + evaluate(shape.values, bit);
          const int lane = thread / 32 * 32 + first_lane + offset / shape.row_bits;
          const int column = offset % shape.row_bits / cell_bits;
          const uint64_t expected = bit_field(mark(lane, column), 0, cell_bits);
          ASSERT_EQ(bit_field(chip.cell(thread, 64 + bit / 32), bit % 32, cell_bits), expected);
          ASSERT_EQ(bit_field(chip.cell(lane, 128 + column), 0, cell_bits), expected);
        }
      }
    }
  }
}

TEST(TensorMemory, MustBeAllocatedWrittenAndFreed) {
  const std::string load = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {r0}, ";
  const std::string allocate =
      "@first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [SLOT+4], ";
  const auto run = [](const std::string& text) { return Blackwell().run(text); };
  EXPECT_TRUE(succeeds(run(kFree)));
  EXPECT_TRUE(reports(run(""), {"unfinished work", "256 columns of tensor memory"}));
  EXPECT_TRUE(reports(run(load + "[QUARTER];"), {"read of unwritten memory", "column 256"}));
  EXPECT_TRUE(reports(run(load + "[QUARTER-1];"), {"out of bounds", "not allocated"}));
  EXPECT_TRUE(reports(run(kFree + kSync + load + "[QUARTER];"), {"not allocated"}));
  EXPECT_TRUE(reports(run("@!first " + load + "[TMEM];"), {"reaches only lanes", "not 0 to 31"}));
  EXPECT_TRUE(reports(run("@leader " + load + "[TMEM];"), {"divergence"}));
  EXPECT_TRUE(reports(run(replaced(kFree, "256", "128")), {"not what a tcgen05.alloc gave"}));
  EXPECT_TRUE(reports(run(allocate + "96;"), {"not a power of two"}));
  EXPECT_TRUE(reports(run(allocate + "512;"), {"after one of only 256"}));
  EXPECT_TRUE(
      reports(run(allocate + "256;" + allocate + "32;"),
              {"deadlock", "32 columns of tensor memory, of whose 512 the block holds 512"}));
  EXPECT_TRUE(reports(
      run("@first tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + allocate + "32;"),
      {"relinquished"}));
  EXPECT_TRUE(reports(run(replaced(kFree, "::1", "::2")), {"may not mix"}));
  for (const char* target : {"sm90", "sm120"}) {
    EXPECT_TRUE(reports(Blackwell(1, 0, target).run(kFree), {"does not have tcgen05.alloc"}));
  }
}

// A matrix of 16 by 16 words, in which each is its own index.
class BlackwellCopies : public testing::Test {
 protected:
  // $0 is shared memory, $1 the map, $2 the thread's word of `out_` and $3 an mbarrier.
  absl::Status run(uint32_t box_rows, const std::string& text, int blocks = 1) {
    const absl::Status mapped =
        machine_.tensor_map({.address = reinterpret_cast<uint64_t>(tensor_.data()),
                             .element_bytes = 4,
                             .rank = 2,
                             .extents = {16, 16},
                             .stride_bytes = {4, 64},
                             .box = {8, box_rows}});
    if (!mapped.ok()) return mapped;
    const std::string body =
        R"(
      %first = shl i32 %block, 5
      %id = add i32 %first, %tid
      %out = getelementptr i32, ptr addrspace(1) %p1, i32 %id
      %bar = add i32 %smem, 512)" +
        ptx("{ .reg .pred leader, even, p; .reg .b32 x, rank; mov.b32 rank, %cluster_ctarank;"
            "mov.b32 x, %tid.x; setp.eq.u32 leader, x, 0; or.b32 x, x, rank; setp.eq.u32 even, x, "
            "0;"
            "@leader mbarrier.init.shared.b64 [$3], 1; fence.mbarrier_init.release.cluster;" +
                kMeet + text +
                "mov.b32 x, %tid.x; shl.b32 x, x, 2; add.u32 x, x, $0;"
                "ld.shared.b32 x, [x]; st.global.b32 [$2], x; }",
            "r,l,l,r",
            absl::StrCat("i32 %smem, ptr %map", maps_++, ", ptr addrspace(1) %out, i32 %bar"));
    return machine_.run(body, {.blocks = static_cast<uint32_t>(blocks), .cluster_size = blocks});
  }

  Machine machine_{"sm100"};
  std::span<int32_t> tensor_ = machine_.buffer(counting<int32_t>(256));
  std::span<int32_t> out_ = machine_.zeros<int32_t>(128);
  int maps_ = 0;
};

TEST_F(BlackwellCopies, GatherAndScatterFourRows) {
  const std::string text =
      "@leader mbarrier.arrive.expect_tx.shared.b64 _, [$3], 128;"
      "@leader cp.async.bulk.tensor.2d.tile::gather4.shared::cluster.global"
      ".mbarrier::complete_tx::bytes [$0], [$1, {4, 9, 2, 16, 9}], [$3];" +
      wait_for("$3") +
      "@leader cp.async.bulk.tensor.2d.tile::scatter4.global.shared::cta.bulk_group"
      " [$1, {8, 5, 0, 7, 99}], [$0]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
  ASSERT_TRUE(succeeds(run(1, text)));
  for (int column = 0; column < 8; ++column) {
    EXPECT_EQ((std::vector{out_[column], out_[8 + column], out_[16 + column], out_[24 + column]}),
              (std::vector{148 + column, 36 + column, 0, 148 + column}));
    EXPECT_EQ((std::vector{tensor_[88 + column], tensor_[8 + column], tensor_[120 + column]}),
              (std::vector{148 + column, 36 + column, 0}));
  }
  EXPECT_TRUE(reports(run(4, text), {"a box of one row"}));
}

// As in CUTLASS, clearing bit 24 of an address gives the same place in the pair's even block.
TEST_F(BlackwellCopies, BothBlocksOfAPairSignalOneMbarrier) {
  const std::string load =
      "@leader cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".cta_group::2 [$0], [$1, {0, rank}], [x];";
  const std::string start =
      "and.b32 x, rank, 1; setp.eq.u32 p, x, 1; @p bra issue;"
      "@leader mbarrier.arrive.expect_tx.shared.b64 _, [$3], 256;"
      "issue: and.b32 x, $3, 0xfeffffff;";
  const std::string end = "@p bra meet;" + wait_for("$3") + "meet:" + kMeet;
  ASSERT_TRUE(succeeds(run(4, start + load + end, 4)));
  for (int id = 0; id < 128; ++id) EXPECT_EQ(out_[id], (id / 32 + id % 32 / 8) * 16 + id % 8);
  EXPECT_TRUE(reports(run(4, start + replaced(load, "group::2", "group::1") + end, 4),
                      {"in different blocks"}));

  // Ranks 0 and 1 each send one box to their like in both pairs.
  const std::string multicast =
      "{ .reg .b32 wide; .reg .b16 mask; .reg .pred sends; setp.lt.u32 sends, rank, 2;"
      "and.pred sends, sends, leader; shl.b32 wide, 5, rank; cvt.u16.u32 mask, wide;"
      "@sends cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.cta_group::2 [$0], [$1, {0, rank}], [x], mask; }";
  ASSERT_TRUE(succeeds(run(4, start + multicast + end, 4)));
  for (int id = 0; id < 128; ++id) EXPECT_EQ(out_[id], (id / 32 % 2 + id % 32 / 8) * 16 + id % 8);
}

TEST_F(BlackwellCopies, OneThreadZeroesSharedMemory) {
  std::ranges::fill(out_, 1);
  ASSERT_TRUE(succeeds(run(1, "@leader st.bulk.weak.shared::cta [$0], 128, 0; bar.sync 0;")));
  EXPECT_EQ(std::vector(out_.begin(), out_.begin() + 32), std::vector(32, 0));
  EXPECT_TRUE(reports(run(1, "@leader st.bulk.shared::cta [$0], 12, 0;"), {"multiple of 8"}));
}

TEST(Blackwell, ComputesOnPairsTriplesAndMixedFloats) {
  const std::string body =
      ptx("{ .reg .b64 a, b, c; .reg .b16 h; .reg .b32 x;"
          "mov.b64 a, {0f3f800000, 0f40000000}; mov.b64 b, {0f40400000, 0f40a00000};"  // 1, 2; 3, 5
          "add.rn.f32x2 c, a, b; st.global.b64 [$0], c; sub.f32x2 c, a, b; st.global.b64 [$0+8], c;"
          "mul.rz.ftz.f32x2 c, a, b; st.global.b64 [$0+16], c;"
          "fma.rn.f32x2 c, a, b, b; st.global.b64 [$0+24], c;"
          "max.f32 x, 0f3f800000, 0f40400000, 0f40a00000; st.global.b32 [$0+32], x;"
          "min.f32 x, 0f40400000, 0f3f800000, 0f40a00000; st.global.b32 [$0+36], x;"
          "mov.b16 h, 0x3fc0; add.rn.f32.bf16 x, h, 0f40a00000; st.global.b32 [$0+40], x; }",
          "l", "ptr addrspace(1) %p0") +
      R"(
    %b = getelementptr <2 x float>, ptr addrspace(1) %p0, i32 6
    %a = load <2 x float>, ptr addrspace(1) %p0
    %sum = fadd <2 x float> %a, <float 1.0, float 2.0>
    %fused = call <2 x float> @llvm.fma.v2f32(<2 x float> %sum, <2 x float> %a, <2 x float> %a)
    store <2 x float> %fused, ptr addrspace(1) %b)";
  Machine machine("sm100");
  const auto out = machine.zeros<float>(14);
  ASSERT_TRUE(succeeds(machine.run(body, {.threads = 1})));
  EXPECT_EQ(std::vector(out.begin(), out.end()),
            (std::vector<float>{4, 7, -2, -3, 3, 10, 6, 15, 5, 1, 6.5, 0, 24, 70}));
  Machine hopper;
  hopper.zeros<float>(14);
  EXPECT_TRUE(reports(hopper.run(body), {"sm90 does not have add.rn.f32x2"}));
}

// Each block adds its own number plus one to the word of every block whose work it does.
TEST(Blackwell, RunningClustersTakeOverThoseThatHaveNotStarted) {
  const std::string request =
      "@leader clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
      ".multicast::cluster::all.b128 [$0], [$0+16];";
  const std::string body = ptx(
      "{ .reg .pred leader, p; .reg .b32 tile, rank, parity, mark; .reg .b64 at; .reg .b128 answer;"
      "mov.b32 rank, %cluster_ctarank; setp.eq.u32 leader, rank, 0; mov.b32 tile, %ctaid.x;"
      "add.u32 mark, tile, 1; mov.b32 parity, 0; mbarrier.init.shared.b64 [$0+16], 1;"
      "next: fence.proxy.async;" +
          kMeet + "mbarrier.arrive.expect_tx.shared.b64 _, [$0+16], 16;" + request +
          "cvt.u64.u32 at, tile; shl.b64 at, at, 2; add.u64 at, at, $1; red.global.add.u32 [at], "
          "mark;"
          "again: mbarrier.try_wait.parity.shared.b64 p, [$0+16], parity; @!p bra again;"
          "xor.b32 parity, parity, 1; ld.shared.b128 answer, [$0];"
          "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, answer; @!p bra done;"
          "clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {tile, _, _, _}, answer;"
          "add.u32 tile, tile, rank; bra next; done:" +
          kMeet + "}",
      "r,l", "i32 %smem, ptr addrspace(1) %p0");
  Machine machine("sm100", {.resident_blocks = 4});
  const auto out = machine.zeros<int32_t>(24);
  const RunOptions options{.threads = 1, .blocks = 24, .cluster_size = 2};
  ASSERT_TRUE(succeeds(machine.run(body, options)));
  for (int tile = 0; tile < 24; tile += 2) {
    EXPECT_TRUE(out[tile] == 1 || out[tile] == 3) << tile;
    EXPECT_EQ(out[tile + 1], out[tile] + 1);
  }
  EXPECT_EQ(machine.statistics().count("clusterlaunchcontrol.try_cancel"), 12);
  const auto run = [&](const std::string& from, const std::string& to) {
    return machine.run(replaced(body, from, to), options);
  };
  EXPECT_TRUE(reports(run("fence.proxy.async;", ""), {"missing proxy fence"}));
  EXPECT_TRUE(reports(run("@!p bra done;", ""), {"canceled no cluster"}));
  EXPECT_TRUE(reports(run("@!p bra done;", "@!p bra next;"), {"has seen one fail"}));
}

}  // namespace
}  // namespace kiln::sim::blackwell
