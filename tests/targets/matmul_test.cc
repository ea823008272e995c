// The library's matmul on every architecture: its final assembly, and its use of the banks.
#include <kiln/kiln.h>

#include <algorithm>
#include <ostream>

#include "matmul/kernels.h"
#include "support.h"

namespace kiln::target_tests {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr kernels::MatmulProblem kProblem{.m = 4096, .n = 4096, .k = 4096, .element_bytes = 2};
constexpr int kMultiprocessors = 132;

// Patterns of instructions, as the vendors' manuals spell them.
struct Expected {
  const char* target;
  const char* product;
  const char* copy;  // from global memory, of 128 bits a lane or by an engine
  const char* wait;  // for such copies
};

void PrintTo(const Expected& expected, std::ostream* out) { *out << expected.target; }

constexpr const char* kMmaSync = R"(mma\.sync\.aligned\.m16n8k16)";
constexpr const char* kCpAsync = R"(cp\.async\.cg\.shared\.global .*, 16)";
constexpr const char* kCpAsyncWait = R"(cp\.async\.wait)";
constexpr const char* kTensorCopy = R"(cp\.async\.bulk\.tensor\.2d\.shared)";

constexpr Expected kExpected[] = {
    {"sm75", R"(mma\.sync\.aligned\.m16n8k8)", R"(ld\.global.*\.v[24]\.)", R"(st\.shared)"},
    {"sm80", kMmaSync, kCpAsync, kCpAsyncWait},
    {"sm86", kMmaSync, kCpAsync, kCpAsyncWait},
    {"sm89", kMmaSync, kCpAsync, kCpAsyncWait},
    {"sm120", kMmaSync, kTensorCopy, "try_wait"},
    {"sm90", R"(wgmma\.mma_async)", kTensorCopy, "try_wait"},
    {"gfx90a", "v_mfma_f32_16x16x16f16", "buffer_load_dwordx4", "vmcnt"},
    {"gfx942", "v_mfma_f32_16x16x16_f16", "buffer_load_dwordx4", "vmcnt"},
    {"gfx950", "v_mfma_f32_16x16x32_f16", "global_load_lds_dwordx4", "vmcnt"},
    {"gfx1100", "v_wmma_f32_16x16x16_f16", "buffer_load_b128", "vmcnt"},
    {"gfx1151", "v_wmma_f32_16x16x16_f16", "buffer_load_b128", "vmcnt"},
    {"gfx1201", "v_wmma_f32_16x16x16_f16", "buffer_load_b128", "s_wait_loadcnt"},
    {"gfx1250", "v_wmma_f32_16x16x32_f16", "tensor_load_to_lds", "s_wait_tensorcnt"},
};

// The target, and whether b is stored with k contiguous.
class Matmul : public testing::TestWithParam<std::tuple<Expected, bool>> {
 protected:
  kernels::MatmulConfig choose() const {
    kernels::MatmulProblem problem = kProblem;
    problem.b_transposed = b_transposed_;
    return kernels::plan_matmul(chip_, problem).config;
  }

  CompiledKernel compile() const {
    kernels::KernelSet<kernels::MatmulConfig> set("matmul",
                                                  [](const auto& config, auto& parameters) {
                                                    kernels::matmul_kernel(config, {}, parameters);
                                                  });
    const kernels::MatmulConfig config = choose();
    const int m = kProblem.m, n = kProblem.n, k = kProblem.k;
    const kernels::Input input(nullptr, DType::float16);
    const kernels::Arguments arguments(input, int64_t{k}, input, int64_t{b_transposed_ ? k : n},
                                       kernels::Output(nullptr, DType::float16), int64_t{n}, m, n,
                                       k);
    return required(set.get(config, arguments).compile(target_, arguments.values));
  }

  // One block of the result, with the tiles that the large problem gets.
  sim::Statistics simulate(const Device& device, int iterations) const {
    const kernels::MatmulConfig config = choose();
    const int m = config.block_m;
    const int n = config.block_n;
    const int k = iterations * config.block_k;
    const auto zeros = [&](int count) {
      return required(device.upload(std::vector<Float16>(count)));
    };
    const std::array buffers = {zeros(m * k), zeros(k * n), zeros(m * n)};
    const kernels::Arguments arguments(kernels::Input(buffers[0]), int64_t{k},
                                       kernels::Input(buffers[1]), int64_t{b_transposed_ ? k : n},
                                       kernels::Output(buffers[2]), int64_t{n}, m, n, k);
    kernels::KernelSet<kernels::MatmulConfig> matmuls(
        "matmul",
        [](const auto& tiles, auto& parameters) { kernels::matmul_kernel(tiles, {}, parameters); });
    require(matmuls.launch(device, config, {1}, arguments));
    return take_statistics(device);
  }

  // The products that start after the loop's last copy, before anything waits for a copy.
  int count_overlapped_products(Lines loop) const {
    const auto last_copy = std::find_if(loop.rbegin(), loop.rend(), [&](const std::string& line) {
      return matches(line, expected_.copy);
    });
    std::rotate(loop.begin(), last_copy.base(), loop.end());
    const auto wait = std::ranges::find_if(
        loop, [&](const std::string& line) { return matches(line, expected_.wait); });
    return count_matches({loop.begin(), wait}, expected_.product);
  }

  const Expected expected_ = std::get<0>(GetParam());
  const std::string target_ = expected_.target;
  const bool b_transposed_ = std::get<1>(GetParam());
  const kernels::Chip chip_{required(describe_chip(target_)), kMultiprocessors};
};

TEST_P(Matmul, MultipliesOnTheMatrixUnitWhileWideCopiesAreInFlight) {
  const Lines lines = lines_of(compile());
  const Lines loop = loop_around(lines, expected_.product);
  const int products = count_matches(loop, expected_.product);
  ASSERT_GT(products, 0);
  EXPECT_EQ(count_matches(loop, R"(v_(pk_)?fma|fma\.rn|v_accvgpr)"), 0);

  if (target_ == "sm90") {
    // A product runs on into the next iteration.
    EXPECT_GT(count_matches(loop, R"(wgmma\.wait_group\.sync\.aligned[[:space:]]+1)"), 0);
  }
  if (expected_.copy == kTensorCopy) {
    // Warps of their own copy.
    EXPECT_EQ(count_matches(loop, expected_.copy), 0);
    EXPECT_GT(count_matches(loop_around(lines, expected_.copy), expected_.copy), 0);
    return;
  }
  const int copies = count_matches(loop, expected_.copy);
  ASSERT_GT(copies, 0);
  if (target_ != "gfx1250") {
    EXPECT_EQ(count_matches(loop, R"((global|buffer)_load|ld\.global|cp\.async\.c[ag])"), copies);
  }
  EXPECT_EQ(count_overlapped_products(loop), products);
}

// After the barrier, the last products of the iteration before cover the first reads.
TEST_P(Matmul, SpreadsItsReadsOfLdsAmongItsProducts) {
  if (!target_.starts_with("gfx9")) GTEST_SKIP() << "other back ends choose the order later";
  const Lines loop = loop_around(lines_of(compile()), expected_.product);
  EXPECT_GE(count_alternations(loop, "ds_read", expected_.product), 4);
  const auto product = std::ranges::find_if(
      loop, [&](const std::string& line) { return matches(line, expected_.product); });
  EXPECT_LE(2 * count_matches({loop.begin(), product}, "ds_read"), count_matches(loop, "ds_read"));
}

TEST_P(Matmul, AssemblesWithNoSpillsAndNoLostOverlap) {
  const absl::StatusOr<CompiledKernel::Binary> binary = compile().assemble();
  if (absl::IsNotFound(binary.status())) GTEST_SKIP() << "needs ptxas";
  const std::string report = required(binary).report;
  if (target_.starts_with("sm")) {
    EXPECT_THAT(report, HasSubstr(" 0 bytes spill stores, 0 bytes spill loads"));
    // ptxas's notes that it has serialised wgmma or ignored setmaxnreg.
    EXPECT_THAT(report, Not(ContainsRegex("serialized|C75(08|10|15)")));
  } else {
    for (const char* count :
         {"sgpr_spill_count", "vgpr_spill_count", "private_segment_fixed_size"}) {
      EXPECT_THAT(report, ContainsRegex(absl::StrCat(count, ": +0\n")));
    }
  }
}

TEST_P(Matmul, HasNoMoreBankConflictsForMoreIterations) {
  const Device device = required(Device::open("sim:" + target_));
  const sim::Statistics few = simulate(device, 1);
  const sim::Statistics more = simulate(device, 3);
  const auto products = [](const sim::Statistics& run) {
    return run.count("mma.") + run.count("wgmma.mma") + run.count("amdgcn.mfma") +
           run.count("amdgcn.wmma");
  };
  ASSERT_GT(products(few), 0);
  // Besides those of the iterations, there may be a few of zeros.
  EXPECT_GT(products(more), 2 * products(few));
  EXPECT_EQ(more.bank_conflicts, few.bank_conflicts);
}

kernels::MatmulPlan plan_on_hopper(int m, int n, int k) {
  const kernels::Chip chip{required(describe_chip("sm90")), kMultiprocessors};
  return kernels::plan_matmul(chip,
                              {.m = m, .n = n, .k = k, .element_bytes = 2, .b_transposed = true});
}

TEST(MatmulPlans, ShareLargeTilesInAClusterAndKeepBInL2) {
  const auto [config, splits, tiles_each] = plan_on_hopper(8192, 8192, 8192);
  EXPECT_EQ(std::tuple(config.block_m, config.block_n, config.blocks, splits),
            std::tuple(256, 256, 2, 1));
  EXPECT_FALSE(config.reads_b_once);
}

TEST(MatmulPlans, GiveFewRowsToTheMatrixUnitsColumns) {
  const kernels::MatmulConfig config = plan_on_hopper(16, 14336, 4096).config;
  EXPECT_TRUE(config.is_swapped && config.reads_b_once);
  EXPECT_EQ(config.block_m, 16);
}

TEST(MatmulPlans, HandOutTheTilesOfALargeShallowProductAFewAtATime) {
  EXPECT_GT(plan_on_hopper(16384, 16384, 64).tiles_each, 0);
  EXPECT_EQ(plan_on_hopper(4096, 4096, 64).tiles_each, 0);
  EXPECT_EQ(plan_on_hopper(16384, 16384, 512).tiles_each, 0);
}

TEST(MatmulPlans, SplitADeepProductUntilItFillsTheChip) {
  const auto [config, splits, tiles_each] = plan_on_hopper(256, 256, 65536);
  const int blocks = cdiv(256, config.block_m) * cdiv(256, config.block_n) * config.blocks * splits;
  EXPECT_GT(blocks, kMultiprocessors * 3 / 4);
  EXPECT_LE(blocks, kMultiprocessors);
}

INSTANTIATE_TEST_SUITE_P(, Matmul, testing::Combine(testing::ValuesIn(kExpected), testing::Bool()),
                         [](const auto& info) {
                           return absl::StrCat(std::get<0>(info.param).target,
                                               std::get<1>(info.param) ? "_b_transposed" : "");
                         });

}  // namespace
}  // namespace kiln::target_tests
