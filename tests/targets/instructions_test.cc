// Which instructions small kernels get on each chip. The end-to-end suite checks their results.
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <random>
#include <thread>

#include "support.h"

namespace kiln::target_tests {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kLarge = 4096;

Tile grid_of(int rows, int columns, const Tile& stride) {
  return tl::arange(0, rows)(tl::all, tl::none) * stride + tl::arange(0, columns);
}

CompiledKernel compile_dot(const char* target, DType a_dtype, DType b_dtype,
                           tl::InputPrecision precision = tl::InputPrecision::tf32) {
  const auto dot = kernel("dot", [=](tl::Ptr<float> data) {
    const Tile places = data + grid_of(64, 64, 64);
    const Tile x = tl::load(places);
    tl::store(places, tl::dot(x.to(a_dtype), x.to(b_dtype), {.input_precision = precision}));
  });
  return required(dot.compile(target, nullptr));
}

CompiledKernel compile_copy(const char* target) {
  const auto copy = kernel("copy", [](tl::Ptr<const float> x, tl::Ptr<float> out, tl::I32 n) {
    const Tile at = tl::program_id(0) * 1024 + tl::arange(0, 1024);
    tl::store(out + at, tl::load(x + at, {.mask = at < n}), {.mask = at < n});
  });
  return required(copy.compile(target, nullptr, nullptr, kLarge));
}

// Sums the products of `iterations` pairs of 64x64 blocks, which lie side by side in one matrix.
auto pointer_loop(int stages) {
  return kernel(
      "loop", {.num_stages = stages},
      [](tl::Ptr<const Float16> x, tl::Ptr<float> out, tl::I32 stride, tl::I32 iterations) {
        Tile sum = tl::zeros({64, 64}, tl::float32);
        for (Tile iteration : tl::range(iterations)) {
          const Tile block = x + iteration * 128 + grid_of(64, 64, stride);
          sum = tl::dot(tl::load(block), tl::load(block + 64), {.acc = sum});
        }
        tl::store(out + grid_of(64, 64, 64), sum);
      });
}

TEST(Dots, TakeEachChipsInstructionForTheirDtypes) {
  using enum DType;
  struct Case {
    const char* target;
    DType a, b;
    const char* instruction;
  };
  const Case cases[] = {
      {"sm75", float16, float16, "m16n8k8.row.col.f32.f16.f16"},
      {"sm75", int8, int8, "m8n8k16.row.col.s32.s8.s8"},
      {"sm80", bfloat16, bfloat16, "m16n8k16.row.col.f32.bf16.bf16"},
      {"sm80", float32, float32, "m16n8k8.row.col.f32.tf32.tf32"},
      {"sm80", float64, float64, "m8n8k4.row.col.f64"},
      {"sm80", int8, int8, "m16n8k32.row.col.s32.s8.s8"},
      {"sm89", float8e4nv, float8e5, "m16n8k32.row.col.f32.e4m3.e5m2"},
      {"sm120", float8e5, float8e5, "m16n8k32.row.col.f32.e5m2.e5m2"},
      {"gfx90a", bfloat16, bfloat16, "v_mfma_f32_16x16x16bf16_1k"},
      {"gfx90a", float32, float32, "v_mfma_f32_16x16x4f32"},
      {"gfx90a", float64, float64, "v_mfma_f64_16x16x4f64"},
      {"gfx90a", int8, int8, "v_mfma_i32_16x16x16i8"},
      {"gfx942", float32, float32, "v_mfma_f32_16x16x8_xf32"},
      {"gfx942", int8, int8, "v_mfma_i32_16x16x32_i8"},
      {"gfx942", float8e4b8, float8e4b8, "v_mfma_f32_16x16x32_fp8_fp8"},
      {"gfx950", bfloat16, bfloat16, "v_mfma_f32_16x16x32_bf16"},
      {"gfx950", int8, int8, "v_mfma_i32_16x16x64_i8"},
      {"gfx950", float8e5, float8e5, "v_mfma_f32_16x16x32_bf8_bf8"},
      {"gfx1100", bfloat16, bfloat16, "v_wmma_f32_16x16x16_bf16"},
      {"gfx1100", uint8, uint8, "v_wmma_i32_16x16x16_iu8"},
      {"gfx1201", float8e4nv, float8e4nv, "v_wmma_f32_16x16x16_fp8_fp8"},
      {"gfx1250", float32, float32, "v_wmma_f32_16x16x4_f32"},
      {"gfx1250", int8, int8, "v_wmma_i32_16x16x64_iu8"},
      {"gfx1250", float8e4nv, float8e4nv, "v_wmma_f32_16x16x64_fp8_fp8"},
  };
  for (const auto& [target, a, b, instruction] : cases) {
    const CompiledKernel compiled = compile_dot(target, a, b);
    EXPECT_GT(count_matches(lines_of(compiled), instruction), 0) << target << ": " << instruction;
    EXPECT_THAT(compiled.remarks(), IsEmpty()) << target << ": " << instruction;
  }
}

TEST(Dots, KeepFullPrecisionOnTheMatrixCoresOfGfx942) {
  const Lines lines =
      lines_of(compile_dot("gfx942", DType::float32, DType::float32, tl::InputPrecision::ieee));
  EXPECT_GT(count_matches(lines, "v_mfma_f32_16x16x4_f32"), 0);
  EXPECT_EQ(count_matches(lines, "xf32"), 0);
}

TEST(Dots, RemarkOnWhatTheMatrixUnitCannotTake) {
  EXPECT_THAT(compile_dot("gfx1100", DType::float32, DType::float32).remarks(),
              Contains(AllOf(HasSubstr("gfx1100"), HasSubstr("FMA"))));
  // The two chips give the same instruction different formats.
  EXPECT_THAT(compile_dot("gfx942", DType::float8e4nv, DType::float8e4nv).remarks(),
              Contains(HasSubstr("as bf16")));
  EXPECT_THAT(compile_dot("gfx950", DType::float8e4b8, DType::float8e4b8).remarks(),
              Contains(HasSubstr("as bf16")));
}

// An m x n result, from several steps of k. The steps and the two sides read overlapping bytes.
struct ScaledDot {
  tl::ScaledFormat a_format, b_format;
  int m, n, k, warps;

  int depth_of(tl::ScaledFormat format) const {
    return format == tl::ScaledFormat::e2m1 ? k / 2 : k;
  }

  auto make_kernel() const {
    return kernel("scaled", {.num_warps = warps},
                  [*this](tl::Ptr<const uint8_t> values, tl::Ptr<const uint8_t> scales,
                          tl::Ptr<float> out, tl::I32 iterations) {
                    Tile sum = tl::zeros({m, n}, tl::float32);
                    for (Tile iteration : tl::range(iterations)) {
                      const auto load = [&](const Tile& base, int rows, int columns) {
                        return tl::load(base + iteration * 64 + grid_of(rows, columns, columns));
                      };
                      sum = tl::dot_scaled(load(values, m, depth_of(a_format)),
                                           load(scales, m, k / 32), a_format,
                                           load(values + 512, depth_of(b_format), n),
                                           load(scales + 16, n, k / 32), b_format, {.acc = sum});
                    }
                    tl::store(out + grid_of(m, n, n), sum);
                  });
  }

  std::vector<float> run(const char* device_name) const {
    // Each byte is a zero or a number near one in all three formats, so that every sum is exact.
    constexpr std::array<uint8_t, 6> kBytes = {0x38, 0x3c, 0x40, 0xb8, 0xc4, 0x00};
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    std::vector<uint8_t> values(1 << 15);
    std::vector<uint8_t> scales(1 << 11);
    std::ranges::generate(values, [&] { return kBytes[random() % kBytes.size()]; });
    std::ranges::generate(scales, [&] { return 126 + random() % 3; });
    const Device device = required(Device::open(device_name));
    const auto out = required(device.allocate<float>(m * n));
    require(make_kernel().launch(device, {1}, required(device.upload(values)),
                                 required(device.upload(scales)), out, 3));
    return required(out.download());
  }
};

TEST(ScaledDots, RunOnTheMatrixCoresAndGiveWhatTheInterpreterDoes) {
  using enum tl::ScaledFormat;
  for (const ScaledDot& dot : {ScaledDot{e4m3, e4m3, 64, 64, 128, 4},
                               {e2m1, e2m1, 32, 128, 256, 8},
                               {e2m1, e5m2, 64, 32, 128, 2},
                               {e4m3, e2m1, 24, 40, 96, 1}}) {
    const std::vector<float> expected = dot.run("cpu");
    for (const std::string target : {"gfx950", "gfx1250"}) {
      SCOPED_TRACE(absl::StrCat(target, ": ", dot.m, "x", dot.n, "x", dot.k));
      const Lines lines =
          lines_of(required(dot.make_kernel().compile(target, nullptr, nullptr, nullptr, 3)));
      EXPECT_GT(count_matches(lines, "v_(mfma|wmma)_scale_f32_16x16x128_f8f6f4"), 0);
      EXPECT_EQ(count_matches(lines, "bf16"), 0);
      EXPECT_EQ(dot.run(("sim:" + target).c_str()), expected);
    }
  }
}

TEST(ScaledDots, AreNativeOnSm120WhereBothSidesAreEquallyWide) {
  using enum tl::ScaledFormat;
  for (const auto& [dot, instruction] :
       {std::pair(ScaledDot{e4m3, e4m3, 64, 64, 128, 4}, "m16n8k32.*mxf8f6f4.*e4m3.e4m3"),
        {{e5m2, e4m3, 24, 40, 96, 1}, "m16n8k32.*mxf8f6f4.*e5m2.e4m3"},
        {{e2m1, e2m1, 32, 128, 256, 8}, "m16n8k64.*mxf4nvf4.*2X.*e2m1.e2m1"}}) {
    SCOPED_TRACE(instruction);
    const Lines lines =
        lines_of(required(dot.make_kernel().compile("sm120", nullptr, nullptr, nullptr, 3)));
    EXPECT_GT(count_matches(lines, instruction), 0);
    EXPECT_EQ(count_matches(lines, "bf16"), 0);
    EXPECT_EQ(dot.run("sim:sm120"), dot.run("cpu"));
  }
}

TEST(Accesses, GoThroughBuffersWithNoBranchWhereTheOffsetsFit) {
  for (const char* target : {"gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"}) {
    const Lines lines = lines_of(compile_copy(target));
    EXPECT_GT(count_matches(lines, "buffer_load_(dwordx4|b128)"), 0) << target;
    EXPECT_GT(count_matches(lines, "buffer_store_(dwordx4|b128)"), 0) << target;
    EXPECT_EQ(count_matches(lines, "global_(load|store)|branch"), 0) << target;
  }
}

TEST(Accesses, TakeWholeAddressesUnlessTheLaunchOrTheKernelBoundsTheirOffsets) {
  const auto count_buffer_loads = [](int stride_value, auto offsets) {
    const auto gather = kernel("gather", [&](tl::Ptr<float> x, tl::I32 stride) {
      tl::store(x + tl::arange(0, 256), tl::load(x + offsets(tl::arange(0, 256), stride)));
    });
    auto* const x = std::bit_cast<float*>(uintptr_t{1} << 40);
    return count_matches(lines_of(required(gather.compile("gfx942", x, stride_value))),
                         "buffer_load");
  };
  using Index = const Tile&;
  const auto strided = [](Index i, Index stride) { return i * stride; };
  EXPECT_EQ(count_buffer_loads(1 << 20, strided), 1);
  EXPECT_EQ(count_buffer_loads(-(1 << 20), strided), 1);
  EXPECT_EQ(count_buffer_loads(1 << 21, strided), 0);
  EXPECT_EQ(count_buffer_loads(-(1 << 21), strided), 0);
  EXPECT_EQ(count_buffer_loads(1 << 30, [](Index i, Index stride) { return i * 1000 + stride; }),
            1);
}

// The index comes from memory, so only the array's size bounds it.
TEST(Accesses, GatherThroughBuffersFromASmallArrayByNarrowIndices) {
  const auto count_global_loads = []<class Index>(size_t count, Index /*of this type*/) {
    const auto gather = kernel("gather", [](tl::Ptr<const Index> rows, tl::Ptr<float> x) {
      const Tile at = tl::arange(0, 256);
      tl::store(x + at,
                tl::load(x + tl::load(rows + at), {.cache_modifier = tl::CacheModifier::cg}));
    });
    const std::span x(std::bit_cast<float*>(uintptr_t{1} << 40), count);
    const auto* rows = std::bit_cast<const Index*>(uintptr_t{1} << 41);
    const Lines lines = lines_of(required(gather.compile("gfx942", rows, x)));
    EXPECT_EQ(count_matches(lines, "_load_dword .* nt"), 1);
    return count_matches(lines, "global_load");
  };
  EXPECT_EQ(count_global_loads(1 << 20, int32_t{}), 0);
  EXPECT_EQ(count_global_loads(1 << 28, int32_t{}), 1);
  EXPECT_EQ(count_global_loads(1 << 20, int64_t{}), 1);
}

// Only the pages that are touched take memory.
TEST(Accesses, AreRightOnEitherSideOfTheNearLimit) {
  constexpr size_t kCount = size_t{5} << 28;
  constexpr int kLimit = 1023 << 18;
  void* memory = mmap(nullptr, kCount * sizeof(int), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  int* const middle = static_cast<int*>(memory) + kCount / 2;
  const auto add = kernel("add", [](tl::Ptr<int> x, tl::I32 stride) {
    const Tile at = tl::arange(0, 4);
    const Tile places = x + at / 2 * stride + at % 2;
    tl::store(places, tl::load(places, {.mask = at > 0}) + at, {.mask = at > 0});
  });
  for (const char* name : {"sim:gfx942", "sim:gfx1201"}) {
    const Device device = required(Device::open(name));
    const auto loan = required(device.borrow(memory, kCount * sizeof(int)));
    for (const int stride :
         {2, kLimit - 2, kLimit, 2 * kLimit, -kLimit, -kLimit - 1, -2 * kLimit}) {
      middle[1] = middle[stride] = middle[stride + 1] = 10;
      ASSERT_THAT(add.launch(device, {1}, middle, stride), kOk);
      EXPECT_THAT((std::array{middle[0], middle[1], middle[stride], middle[stride + 1]}),
                  testing::ElementsAre(0, 11, 12, 13))
          << name << ": " << stride;
    }
  }
  munmap(memory, kCount * sizeof(int));
}

// Once `choice` is known to be 1, the compiler sees which argument the address comes from.
TEST(Accesses, CountForAnArgumentThatTheyOnlyMayGoThrough) {
  const auto chosen =
      kernel("chosen", [](tl::Ptr<float> x, tl::I64 other, tl::I32 choice, tl::I32 stride) {
        const Tile base = tl::where(choice == 1, x, other.to(tl::pointer_type(tl::float32)));
        tl::store(base + tl::arange(0, 256) * stride, 1);
      });
  auto* const x = std::bit_cast<float*>(uintptr_t{1} << 40);
  const Lines lines = lines_of(required(chosen.compile("gfx942", x, 0, 1, 1 << 22)));
  EXPECT_EQ(count_matches(lines, "buffer_store"), 0);
}

TEST(Reductions, UseTheCrossbarOfLdsOnlyWhereNoInstructionPermutes) {
  const auto total = kernel("total", {.num_warps = 1}, [](tl::Ptr<float> x) {
    tl::store(x, tl::sum(tl::load(x + tl::arange(0, 64))));
  });
  for (const auto& [target, iterations] :
       {std::pair("gfx942", 2), {"gfx950", 0}, {"gfx1100", 0}, {"gfx1201", 0}, {"gfx1250", 0}}) {
    const Lines lines = lines_of(required(total.compile(target, nullptr)));
    EXPECT_GE(count_matches(lines, "_dpp"), 4) << target;
    EXPECT_EQ(count_matches(lines, "^ds_"), iterations) << target;
  }
}

TEST(Barriers, AreSplitFromGfx12On) {
  const Lines lines =
      lines_of(required(pointer_loop(2).compile("gfx1201", nullptr, nullptr, kLarge, kLarge)));
  const Lines loop = loop_around(lines, "v_wmma");
  EXPECT_EQ(count_matches(loop, "s_barrier_signal -1"), 2);
  EXPECT_EQ(count_matches(loop, "s_barrier_wait -1"), 2);
}

// With four slots, two iterations' copies stay in flight. An iteration's are 16 KiB, in 16 bytes a
// lane.
TEST(DirectCopies, StayInFlightAcrossTheBarrierAndFeedTransposingReads) {
  struct Case {
    const char* target;
    const char* copy;
    int copies;
    const char* wait;
    const char* read;
  };
  for (const Case& test : {Case{"gfx950", "global_load_lds_dwordx4", 4, R"(s_waitcnt vmcnt\(8\))",
                                "ds_read_b64_tr_b16"},
                           Case{"gfx1250", "global_load_async_to_lds_b128", 8,
                                "s_wait_asynccnt 0x10", "ds_load_tr16_b128"}}) {
    SCOPED_TRACE(test.target);
    const CompiledKernel compiled =
        required(pointer_loop(4).compile(test.target, nullptr, nullptr, kLarge, kLarge));
    const Lines loop = loop_around(lines_of(compiled), "v_mfma|v_wmma");
    EXPECT_EQ(count_matches(loop, test.copy), test.copies);
    EXPECT_EQ(count_matches(loop, test.wait), 1);
    // The other is for the last iterations.
    EXPECT_EQ(count_matches(loop, "vmcnt|asynccnt"), 2);
    EXPECT_GT(count_matches(loop, test.read), 0);
    EXPECT_EQ(count_matches(loop, "ds_(write|store|bpermute)"), 0);
  }
}

// The simulator finishes a copy only when a wait demands it.
TEST(DirectCopies, AreWaitedForInLoopsShorterAndLongerThanTheRing) {
  constexpr int kMostIterations = 6;
  for (const char* name : {"sim:gfx950", "sim:gfx1250"}) {
    const Device device = required(Device::open(name));
    const auto ones = required(device.upload(std::vector(64 * 128 * kMostIterations, Float16(1))));
    const auto out = required(device.allocate<float>(64 * 64));
    for (int iterations = 0; iterations <= kMostIterations; ++iterations) {
      ASSERT_THAT(pointer_loop(4).launch(device, {1}, ones, out, 128 * kMostIterations, iterations),
                  kOk);
      EXPECT_THAT(required(out.download()), testing::Each(64.0F * iterations)) << name;
      EXPECT_THAT(take_statistics(device).bank_conflicts, IsEmpty()) << name;
    }
  }
}

// gfx950 swizzles by having each lane fetch another's address, which here cannot be recomputed.
TEST(DirectCopies, GatherRowsThatWereLoadedFromMemory) {
  const auto gather =
      kernel("gather", [](tl::Ptr<const Float16> x, tl::Ptr<const int> rows, tl::Ptr<float> out) {
        const Tile chosen = tl::load(rows + tl::arange(0, 64))(tl::all, tl::none);
        const Tile block = tl::load(x + chosen * 64 + tl::arange(0, 64), {.mask = chosen >= 0});
        const Tile identity = tl::arange(0, 64)(tl::all, tl::none) == tl::arange(0, 64);
        tl::store(out + grid_of(64, 64, 64), tl::dot(identity.to(tl::float16), block));
      });
  std::vector<Float16> x;
  std::vector<int> rows;
  std::vector<float> expected;
  for (int row = 0; row < 64; ++row) {
    rows.push_back(row % 5 == 0 ? -1 : row * 7 % 32);
    for (int column = 0; column < 64; ++column) {
      x.emplace_back(row * 64 + column);
      expected.push_back(rows.back() < 0 ? 0 : rows.back() * 64 + column);
    }
  }
  const Device device = required(Device::open("sim:gfx950"));
  const auto out = required(device.allocate<float>(expected.size()));
  ASSERT_THAT(
      gather.launch(device, {1}, required(device.upload(x)), required(device.upload(rows)), out),
      kOk);
  EXPECT_EQ(required(out.download()), expected);
  const sim::Statistics statistics = take_statistics(device);
  EXPECT_GT(statistics.count("amdgcn.global.load.lds"), 0);
  EXPECT_GT(statistics.count("amdgcn.ds.bpermute"), 0);
}

TEST(TensorMover, TakesDescriptorsThatTheKernelComputes) {
  const auto move = kernel("move", [](tl::Ptr<float> x, tl::Ptr<const int> sizes) {
    const Tile rows = tl::load(sizes + tl::program_id(0));
    const auto blocks = tl::make_tensor_descriptor(x, {rows, 8, 64}, {512, 64, 1}, {2, 8, 32});
    blocks.store({0, 0, 32}, blocks.load({0, 0, 0}));
  });
  const CompiledKernel compiled = required(move.compile("gfx1250", nullptr, nullptr));
  EXPECT_THAT(compiled.remarks(), IsEmpty());
  EXPECT_EQ(count_matches(lines_of(compiled), "tensor_(load_to|store_from)_lds"), 2);
}

TEST(Logic, MasksAndMarksTwoHalvesInOneInstruction) {
  const auto count_merged = [](int mask, int bits) {
    const auto decode = kernel(
        "decode", [=](tl::Ptr<int> words) { tl::store(words, (tl::load(words) & mask) | bits); });
    return count_matches(lines_of(required(decode.compile("sm80", nullptr))), "lop3");
  };
  EXPECT_EQ(count_merged(0x000F000F, 0x43004300), 1);
  EXPECT_EQ(count_merged(0x70, 0x100), 0);
}

TEST(Atomics, ThatOnlyWatchACounterAreLoads) {
  const auto count_atomics = [](tl::Semantic sem) {
    const auto watch = kernel("watch", [=](tl::Ptr<int> counter, tl::Ptr<int> out) {
      tl::store(out, tl::atomic_add(counter, 0, {.sem = sem}));
    });
    return count_matches(lines_of(required(watch.compile("sm90", nullptr, nullptr))), "atom[.]");
  };
  EXPECT_EQ(count_atomics(tl::Semantic::acquire), 0);
  // A load cannot release.
  EXPECT_EQ(count_atomics(tl::Semantic::acq_rel), 1);
}

TEST(Atomics, AddVectorsWithNoReplyUnlessTheOldValuesAreUsed) {
  const auto lines_when = [](bool is_used) {
    const auto add = kernel("add", [=](tl::Ptr<float> sums, tl::Ptr<float> out) {
      const Tile at = tl::arange(0, 512);
      const Tile old = tl::atomic_add(sums + at, 1.0F, {.sem = tl::Semantic::relaxed});
      if (is_used) tl::store(out + at, old);
    });
    return lines_of(required(add.compile("sm90", nullptr, nullptr)));
  };
  EXPECT_EQ(count_matches(lines_when(false), "red[.].*v4"), 1);
  EXPECT_EQ(count_matches(lines_when(true), "atom[.].*v4"), 1);
}

TEST(RandomNumbers, AreDrawnOnceForUsersOfDifferentLayouts) {
  const auto count_products = [](bool also_transposed) {
    const auto draw = kernel("draw", [=](tl::Ptr<float> out, tl::Ptr<float> turned, tl::I32 seed) {
      const Tile rows = tl::arange(0, 32)(tl::all, tl::none);
      const Tile columns = tl::arange(0, 32)(tl::none, tl::all);
      const Tile numbers = tl::rand(seed, rows * 32 + columns);
      tl::store(out + rows * 32 + columns, numbers);
      if (also_transposed) tl::store(turned + columns * 32 + rows, numbers);
    });
    return count_matches(lines_of(required(draw.compile("sm90", nullptr, nullptr, 3))), "mul[.]");
  };
  EXPECT_LT(count_products(true), count_products(false) * 5 / 4);
}

TEST(Linker, LeavesSignalHandlersAndOtherCompilationsAsTheyWere) {
  const auto handler = [] {
    struct sigaction action{};
    sigaction(SIGINT, nullptr, &action);
    return action.sa_handler;
  };
  const auto ptx = [] { return compile_dot("sm80", DType::float16, DType::float16).assembly(); };
  const auto handler_before = handler();
  const std::string ptx_before = ptx();
  const CompiledKernel copy = compile_copy("gfx942");
  const std::string bytes = required(copy.assemble()).bytes;
  {
    std::array<std::jthread, 3> linkers;
    for (std::jthread& linker : linkers) {
      linker = std::jthread([&] { EXPECT_EQ(required(copy.assemble()).bytes, bytes); });
    }
    EXPECT_EQ(ptx(), ptx_before);
  }
  EXPECT_EQ(ptx(), ptx_before);
  EXPECT_EQ(handler(), handler_before);
}

}  // namespace
}  // namespace kiln::target_tests
