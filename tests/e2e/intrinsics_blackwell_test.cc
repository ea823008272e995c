// Blackwell's intrinsics, each by its effect.
#include <kiln/blackwell.h>

#include "thread_probe.h"

#define NEEDS_TENSOR_MEMORY() \
  if (sm_version() / 10 != 10) GTEST_SKIP() << "it needs sm100 or sm103"

namespace kiln::e2e {
namespace {

using ptx::MmaKind;
using ptx::MmaType;

constexpr int kMbarrier = 16000;  // offsets in shared memory
constexpr int kSlot = 16016;

void synchronize() {
  ptx::tcgen05_fence_before_thread_sync();
  cuda::cluster_sync();
  ptx::tcgen05_fence_after_thread_sync();
}

Tile make_mbarrier(const ThreadProbe& probe) {
  tl::if_(probe.local == 0, [&] { ptx::mbarrier_init(probe.shared + kMbarrier, 1); });
  ptx::fence_proxy_async();
  cuda::cluster_sync();
  return probe.shared + kMbarrier;
}

// A block of 128 threads, or a pair of them, with 64 columns of tensor memory.
class TensorBlock {
 public:
  static void run(int group, const std::function<void(ThreadProbe&, TensorBlock&)>& body) {
    run_threads({.warps = 4, .cluster_size = group}, [&](ThreadProbe& probe) {
      TensorBlock block(probe, group);
      body(probe, block);
      synchronize();
      tl::if_(probe.local < 32, [&] { ptx::tcgen05_dealloc(block.base_, 64, group); });
    });
  }

  Tile column(int index) const { return cuda::get_tmem_addr(base_, 0, index); }
  Tile own(int index) const { return cuda::get_tmem_addr(base_, probe_.local & 96, index); }

  // Gives row `local` of the matrix at `offset` 64 bytes of `word`, and describes it.
  Tile fill_rows(int offset, const Tile& word) const {
    for (int index = 0; index < 16; ++index) {
      const Tile chunk = probe_.shared + offset + index / 4 * 1024;
      tl::if_(probe_.local < 64, [&] { ptx::st(chunk + probe_.local * 16 + index % 4 * 4, word); });
    }
    return ptx::tcgen05_encode_matrix_descriptor(probe_.shared + offset, 64, 8, ptx::Swizzle::none);
  }
  void fill_columns(int first, int count, const Tile& word) const {
    ptx::tcgen05_st(own(first), Fragment(count, word));
  }

  // Has one thread run `instructions`, and waits for them.
  void issue(const std::function<void()>& instructions) const {
    ptx::tcgen05_wait_st();
    ptx::fence_proxy_async();
    synchronize();
    tl::if_(probe_.thread == 0, [&] {
      instructions();
      ptx::tcgen05_commit(mbarrier_, group_, group_ == 2 ? tl::Operand(3) : tl::Operand());
    });
    ptx::mbarrier_try_wait(mbarrier_, 0);
    ptx::tcgen05_fence_after_thread_sync();
  }

  Tile read(int index, DType dtype = tl::float32) const {
    const Tile word = ptx::tcgen05_ld(own(index), 1)[0];
    ptx::tcgen05_wait_ld();
    return word.to(dtype, {.bitcast = true});
  }

 private:
  TensorBlock(const ThreadProbe& probe, int group)
      : probe_(probe), group_(group), mbarrier_(make_mbarrier(probe)) {
    tl::if_(probe.local < 32, [&] {
      ptx::tcgen05_alloc(probe.shared + kSlot, 64, group);
      ptx::tcgen05_relinquish_alloc_permit(group);
    });
    synchronize();
    base_ = ptx::ld(probe.shared + kSlot, tl::uint32);
  }

  const ThreadProbe& probe_;
  int group_;
  Tile mbarrier_;
  Tile base_;
};

Tile two_halves(const Tile& value) {
  const Tile number = value.to(tl::float32);
  return cuda::float22half2(cuda::make_float2(number, number));
}

TEST(BlackwellIntrinsics, ComputeOnPairsTriplesAndMixedFloats) {
  NEEDS_SM(100);
  run_threads({}, [](ThreadProbe& probe) {
    const Tile x = probe.thread.to(tl::float32);
    const Tile a = cuda::make_float2(x, 2.0f);
    const Tile b = cuda::make_float2(3.0f, x);
    const auto expect_pair = [&](const Tile& pair, float (*low)(float), float (*high)(float)) {
      probe.expect(cuda::float2_x(pair), [low](int thread) { return low(thread); });
      probe.expect(cuda::float2_y(pair), [high](int thread) { return high(thread); });
    };
    for (const Tile& sum : {ptx::add_f32x2(a, b), cuda::fadd2_rn(a, b)}) {
      expect_pair(sum, [](float t) { return t + 3; }, [](float t) { return 2 + t; });
    }
    for (const Tile& product : {ptx::mul_f32x2(a, b), cuda::fmul2_rn(a, b)}) {
      expect_pair(product, [](float t) { return t * 3; }, [](float t) { return 2 * t; });
    }
    expect_pair(ptx::sub_f32x2(a, b), [](float t) { return t - 3; }, [](float t) { return 2 - t; });
    expect_pair(
        ptx::fma_f32x2(a, b, b), [](float t) { return t * 3 + 3; }, [](float t) { return 3 * t; });
    const Tile up = ptx::add_f32x2(cuda::make_float2(1.0f, 1.0f), cuda::make_float2(0.0f, 1e-9f),
                                   {ptx::Rounding::rp});
    probe.expect(cuda::float2_y(up), 1 + 0x1p-23f);
    probe.expect(ptx::reduce3_max_f32(9.0f, 31 - x, x),
                 [](int t) { return std::max<float>(t, 31 - t); });
    probe.expect(ptx::reduce3_min_f32(x, 31 - x, 9.0f),
                 [](int t) { return std::min({t + 0.0f, 31.0f - t, 9.0f}); });
    probe.expect(ptx::add_rn_f32_bf16(1000.25f, x.to(tl::bfloat16)),
                 [](int t) { return 1000.25f + t; });
  });
}

TEST(BlackwellIntrinsics, ZeroSharedMemoryInBulk) {
  NEEDS_SM(100);
  run_threads({}, [](ThreadProbe& probe) {
    const Tile word = probe.shared + 4 * probe.local;
    ptx::st(word, 7);
    cuda::warp_sync();
    tl::if_(probe.local == 0, [&] { ptx::st_bulk(probe.shared + 8, 64); });
    cuda::warp_sync();
    probe.expect(ptx::ld(word, tl::int32), [](int t) { return t >= 2 && t < 18 ? 0 : 7; });
  });
}

TEST(BlackwellIntrinsics, APairGathersRowsOntoOneMbarrier) {
  NEEDS_TENSOR_MEMORY();
  run_threads({.cluster_size = 2}, [](ThreadProbe& probe) {
    const auto rows = tma::make_tensor_descriptor(probe.memory, {64, 64}, {64, 1}, {1, 8},
                                                  {.swizzle_byte_width = 0});
    const Tile mbarrier = make_mbarrier(probe);
    tl::if_(probe.local == 0, [&] {
      ptx::cp_async_bulk_tensor_tile_gather4_global_to_cluster(
          probe.shared, cuda::sm100_tma_2sm_mbarrier_addr(mbarrier), rows.tensor_map(),
          {probe.thread, 9, 2, 40, 5}, {}, 2);
    });
    tl::if_(probe.thread == 0, [&] {
      ptx::mbarrier_arrive_expect_tx(mbarrier, 256);
      ptx::mbarrier_try_wait(mbarrier, 0);
    });
    cuda::cluster_sync();
    probe.expect(ptx::ld(probe.shared + 4 * probe.local, tl::int32),
                 [](int t) { return std::array{9, 2, 40, 5}[t % 32 / 8] * 64 + (t & 32) + t % 8; });
  });
}

TEST(BlackwellIntrinsics, EveryBlocksWorkIsDoneOnceUnderLaunchControl) {
  NEEDS_SM(100);
  constexpr int kBlocks = 40;
  const std::vector<uint32_t> visits = run_threads(
      {.programs = kBlocks, .memory = std::vector<uint32_t>(kBlocks + 1)}, [](ThreadProbe& probe) {
        const Tile mbarrier = make_mbarrier(probe);
        tl::if_(probe.local == 0, [&] {
          cuda::atomic_add(probe.memory + kBlocks, 1u);
          Tile work = tl::program_id(0);
          Tile parity(0);
          tl::while_([&] { return work >= 0; },
                     [&] {
                       ptx::mbarrier_arrive_expect_tx(mbarrier, 16);
                       ptx::clc_try_cancel(probe.shared, mbarrier);
                       cuda::atomic_add(probe.memory + work, 1u);
                       ptx::mbarrier_try_wait(mbarrier, parity);
                       parity ^= 1;
                       work = ptx::clc_query_cancel(probe.shared);
                       ptx::fence_proxy_async();
                     });
        });
      });
  EXPECT_EQ(std::vector(visits.begin(), visits.end() - 1), std::vector<uint32_t>(kBlocks, 1));
  if (device_runs_on_host()) {
    EXPECT_LT(visits.back(), kBlocks);
  }
}

// The constants are in the PTX that Triton 3.9 emits for these products on sm100.
TEST(BlackwellIntrinsics, DescriptorsAreTritons) {
  NEEDS_SM(90);
  run_threads({}, [](ThreadProbe& probe) {
    const auto expect = [&](const ptx::MmaDescription& description, uint32_t bits) {
      probe.expect(description.kind < MmaKind::mxf8f6f4
                       ? ptx::tcgen05_encode_instr_descriptor(description)
                       : ptx::tcgen05_encode_instr_descriptor_block_scaled(description),
                   bits);
    };
    expect({.n = 64}, 135266320);
    expect({.m = 64, .n = 32, .a = MmaType::bf16, .trans_a = true, .trans_b = true}, 67732624);
    expect({.n = 16, .d = tl::float16, .trans_b = true}, 134545408);
    expect({.kind = MmaKind::tf32, .n = 32, .a = MmaType::tf32}, 134744336);
    expect(
        {.kind = MmaKind::f8f6f4, .n = 64, .a = MmaType::e4m3, .b = MmaType::e5m2, .trans_b = true},
        135332880);
    expect({.kind = MmaKind::i8, .n = 32, .a = MmaType::s8}, 134743200);
    expect({.kind = MmaKind::mxf8f6f4, .a = MmaType::e4m3}, 144703488);
    expect({.kind = MmaKind::mxf4, .a = MmaType::e2m1}, 144704640);
    expect({.kind = MmaKind::mxf4nvf4, .a = MmaType::e2m1, .ue4m3_scales = true}, 136316032);
    probe.expect(cuda::runtime_instr_desc(681574416, probe.opaque(2)), 1218445344);
    probe.expect(ptx::tcgen05_encode_matrix_descriptor(probe.opaque(0x1002000), 256, 64,
                                                       ptx::Swizzle::bytes128),
                 uint64_t{1073758272} << 32 | 16777216 | 0x200);
  });
}

TEST(BlackwellIntrinsics, StoreInOneShapeAndLoadInAnother) {
  NEEDS_TENSOR_MEMORY();
  TensorBlock::run(1, [](ThreadProbe& probe, TensorBlock& block) {
    Fragment row;
    for (int column = 0; column < 8; ++column) row.push_back(probe.local * 8 + column);
    ptx::tcgen05_st(block.own(0), row);
    ptx::tcgen05_wait_st();
    const Fragment quads = ptx::tcgen05_ld(block.own(0), 4, {ptx::MoveShape::s16x256b});
    const Fragment halves = ptx::tcgen05_ld(block.own(0), 2, {ptx::MoveShape::s16x32bx2});
    const Fragment packed = ptx::tcgen05_ld(block.own(2), 1, {.pack = true});
    ptx::tcgen05_wait_ld();
    probe.expect(quads[3], [](int t) { return ((t & 96) + t % 32 / 4 + 8) * 8 + t % 4 * 2 + 1; });
    probe.expect(halves[1], [](int t) { return (t & ~16) * 8 + t / 16 % 2 * 2 + 1; });
    probe.expect(packed[0], [](int t) { return (t * 8 + 3) << 16 | (t * 8 + 2); });
  });
}

// Row m of A is all m, and row n of a block's B all its thread's number plus 1.
TEST(BlackwellIntrinsics, ABlockOrAPairMultiplies) {
  NEEDS_TENSOR_MEMORY();
  for (int group : {1, 2}) {
    TensorBlock::run(group, [&](ThreadProbe& probe, TensorBlock& block) {
      block.fill_columns(32, 8, two_halves(probe.thread));
      const Tile b = block.fill_rows(0, two_halves(probe.thread + 1));
      block.issue([&] {
        const Tile descriptor = ptx::tcgen05_encode_instr_descriptor({.m = 128 * group, .n = 16});
        ptx::tcgen05_mma({block.column(0), block.column(32), b, descriptor, false},
                         {.cta_group = group});
        ptx::tcgen05_mma({block.column(0), block.column(32), b, descriptor},
                         {.cta_group = group, .scale_input_d = 1});
      });
      probe.expect(block.read(9), [=](int t) { return 24.0f * t * (group == 1 ? 10 : 130); });
    });
  }
}

// A is all 1 and B all 2; the scale of row m of A is 2^(m % 4), and that of B is 8.
TEST(BlackwellIntrinsics, ProductsAreScaledOrSparseOrBoth) {
  NEEDS_TENSOR_MEMORY();
  TensorBlock::run(1, [](ThreadProbe& probe, TensorBlock& block) {
    block.fill_columns(32, 8, Tile(0x38383838));
    block.fill_columns(40, 2, Tile(0x44444444));
    block.fill_columns(48, 1, Tile(130));
    const Tile b = block.fill_rows(0, Tile(0x40404040));
    const Tile scales = block.fill_rows(4096, 127 + probe.local % 4);
    block.issue([&] {
      ptx::tcgen05_cp(block.column(44), scales, ptx::CopyShape::s32x128b);
      ptx::MmaDescription form{.kind = MmaKind::mxf8f6f4, .n = 8, .a = MmaType::e4m3};
      const auto operands = [&](int column, const Tile& descriptor) {
        return ptx::MmaOperands{block.column(column), block.column(32), b, descriptor, false};
      };
      ptx::tcgen05_mma_block_scale(
          operands(0, ptx::tcgen05_encode_instr_descriptor_block_scaled(form)), block.column(44),
          block.column(48), {form.kind});
      form.sparse = true;
      ptx::tcgen05_mma_sp_block_scale(
          operands(8, ptx::tcgen05_encode_instr_descriptor_block_scaled(form)), block.column(40),
          block.column(44), block.column(48), {form.kind});
      form.kind = MmaKind::f8f6f4;
      form.neg_a = true;
      ptx::tcgen05_mma_sp(operands(16, ptx::tcgen05_encode_instr_descriptor(form)),
                          block.column(40), {form.kind});
    });
    for (int column : {3, 11}) {
      probe.expect(block.read(column), [](int t) { return 512.0f * (1 << t % 4); });
    }
    probe.expect(block.read(19), -64.0f);
  });
}

TEST(BlackwellIntrinsics, MistakesAreErrorsWithTheirReason) {
  const auto message = [](const std::function<void(const Tile&)>& body,
                          const char* target = "sm100") {
    return std::string(
        compile_body([&](const Tile&) { per_thread([&] { body(thread_index()); }); }, target)
            .message());
  };
  const auto allocate = [](int columns) {
    return [columns](const Tile& address) { ptx::tcgen05_alloc(address, columns); };
  };
  const auto expect_error = [](const std::string& text, const char* part) {
    EXPECT_NE(text.find(part), std::string::npos) << text;
  };
  EXPECT_EQ(message([](const Tile& address) { ptx::tcgen05_shift(address); }), "");
  expect_error(message(allocate(1024)), "32|64|128|256|512");
  expect_error(message(allocate(32), "sm90"), "needs sm100 to sm103");
  expect_error(message([](const Tile& address) { ptx::tcgen05_ld(address, 3); }), "there is no");
  expect_error(message([](const Tile&) { ptx::tcgen05_encode_instr_descriptor({.n = 12}); }),
               "multiple of 8");
  expect_error(
      message([](const Tile&) { ptx::tcgen05_encode_instr_descriptor({.a = MmaType::s8}); }),
      "does not multiply");
}

}  // namespace
}  // namespace kiln::e2e
