// The library's matmul of few rows, of batches and groups, and of integers and scaled blocks.
#include <kiln/chip.h>
#include <kiln/kernels.h>
#include <kiln/warm_up.h>

#include "harness.h"

namespace kiln::e2e {
namespace {

using kernels::Input;
using kernels::Output;

// Takes a dense matrix like c, and its sizes.
const kernels::Matmul& with_residual() {
  static const kernels::Matmul matmul(
      [](const kernels::ProductBlock& block) {
        const Tile &m = block.extras[1], &n = block.extras[2];
        return block.sum + tl::load(block.extras[0] + block.rows * n + block.columns,
                                    {.mask = (block.rows < m) & (block.columns < n)});
      },
      {{.dtype = tl::float32, .is_pointer = true, .is_const = true}, {tl::int32}, {tl::int32}});
  return matmul;
}

TEST(LibraryMatmulOfFewRows, StreamsTheWeightsAndAddsAResidual) {
  for (const auto& [m, n, k] : {std::tuple(1, 24, 2064), {3, 21, 1024}, {4, 5, 77}, {2, 8, 0}}) {
    const Array a = random_integers({m, k}, 0), b = random_integers({n, k}, 1);
    const Array residual = random_integers({m, n}, 2);
    const auto c = sentinels<float>(m * n + 1);
    ASSERT_OK(with_residual()(device(), {upload<BFloat16>(a), k},
                              {kernels::constant(upload<BFloat16>(b)), k, true}, {c, n}, m, n, k,
                              {upload<float>(residual), m, n}));
    EXPECT_TRUE(holds(c, joined({plus(product(a, transposed(b)), residual), {kSentinel}}))) << m;
  }
}

// One row is fused, and the others take a kernel of their own.
TEST(LibraryMatmulPrologue, NormalizesOrGatesTheRowsFirst) {
  constexpr int kColumns = 24, kDepth = 1096;
  constexpr Tolerance kRounded{.relative = 0.01, .absolute = 0.5};
  const Array b = random_integers({kColumns, kDepth}, 1), weight = random_integers({1, kDepth}, 2);
  const auto weights = upload<Float16>(b), norm_weight = upload<Float16>(weight);
  for (const int m : {1, 2, 9}) {
    const auto c = sentinels<float>(m * kColumns);
    const auto multiply = [&](const Array& a, const kernels::Prologue& prologue) {
      return kernels::matmul(device(), {upload<Float16>(a), a.shape[1]}, {weights, kDepth, true},
                             {c, kColumns}, m, kColumns, kDepth, {.prologue = prologue});
    };
    const Array x = random_integers({m, kDepth}, 3);
    const Array squares = reshaped(reduced(map(x, x, std::multiplies()), 1, std::plus()), {m, 1});
    const Array normal = map(
        x, squares, [](double value, double sum) { return value / std::sqrt(sum / kDepth + 0.5); });
    ASSERT_OK(multiply(x, kernels::RmsNorm{norm_weight, 0.5}));
    EXPECT_TRUE(holds(c, product(map(normal, weight, std::multiplies()), transposed(b)), kRounded));

    const Array both = random_integers({m, 2 * kDepth}, 4);
    const Array gated = tabulate(m, kDepth, [&](int row, int at) {
      const double gate = both.at({row, at});
      return gate / (1 + std::exp(-gate)) * both.at({row, kDepth + at});
    });
    const kernels::GatedActivation silu{kernels::Activation::silu};
    ASSERT_OK(multiply(both, silu));
    EXPECT_TRUE(holds(c, product(gated, transposed(b)), kRounded));
    EXPECT_TRUE(fails_with(multiply(x, silu), {"a prologue needs a's rows dense"}));
  }
}

TEST(LibraryMatmulPrologue, RefusesRowsThatItsResultsWouldNotFit) {
  constexpr int kSize = 32;
  const auto bytes = upload<Float8E4NV>(random_integers({kSize, 2 * kSize}, 1));
  const auto c = sentinels<float>(kSize * kSize);
  const kernels::GatedActivation silu{kernels::Activation::silu};
  EXPECT_TRUE(fails_with(kernels::matmul(device(), {bytes, 2 * kSize}, {bytes, kSize, true},
                                         {c, kSize}, kSize, kSize, kSize, {.prologue = silu}),
                         {"a cannot hold 8-bit floats"}));
}

Array gated_pairs(const Array& sums) {
  return tabulate(sums.shape[0], sums.shape[1] / 2, [&](int row, int pair) {
    const double gate = sums.at({row, 2 * pair});
    return gate / (1 + std::exp(-gate)) * sums.at({row, 2 * pair + 1});
  });
}

constexpr Tolerance kOfAnActivation{.relative = 1e-4, .absolute = 1e-4};

// One row, an odd width, whole tiles, and on Hopper a swapped product and a split one.
TEST(LibraryMatmulGate, JoinsPairsOfColumnsAfterTheEpilogue) {
  const kernels::Matmul gated(
      [](const kernels::ProductBlock& block) { return block.sum - block.columns % 3; }, {},
      kernels::Activation::silu);
  for (const auto& [m, n, k] :
       {std::tuple(1, 22, 72), {37, 74, 40}, {256, 512, 64}, {8, 208, 136}, {24, 80, 9000}}) {
    const Array a = random_integers({m, k}, 0, -1, 1), b = random_integers({n, k}, 1, -1, 1);
    const Array biases = tabulate(1, n, [](int, int column) { return -(column % 3); });
    const auto c = sentinels<float>(m * n / 2 + 1);
    ASSERT_OK(gated(device(), {upload<BFloat16>(a), k}, {upload<BFloat16>(b), k, true}, {c, n / 2},
                    m, n, k));
    const Array expected = gated_pairs(plus(product(a, transposed(b)), biases));
    EXPECT_TRUE(holds(c, joined({expected, {kSentinel}}), kOfAnActivation)) << m;
  }
}

TEST(LibraryMatmulGate, RefusesAnOddNumberOfColumns) {
  const kernels::Matmul gated({}, {}, kernels::Activation::gelu);
  const auto ones = upload<Float16>(filled({9}, 1));
  EXPECT_TRUE(fails_with(gated(device(), {ones, 3}, {ones, 3}, {sentinels<float>(9), 3}, 3, 3, 3),
                         {"n must be even"}));
}

TEST(LibraryMatmulOfFewRows, ReadsEarlyOnlyWhatIsDeclaredConstant) {
  constexpr int kSize = 16;
  const auto a = upload<Float16>(filled({kSize}, 1)),
             b = upload<Float16>(filled({kSize, kSize}, 1));
  const auto c = sentinels<float>(kSize);
  const auto double_then_multiply = [&](Input weights) {
    absl::Status status = kernels::add(device(), b, b, b, int64_t{kSize} * kSize);
    status.Update(
        kernels::matmul(device(), {a, kSize}, {weights, kSize, true}, {c, kSize}, 1, kSize, kSize));
    return status;
  };
  ASSERT_OK(double_then_multiply(b));
  EXPECT_TRUE(holds(c, filled({kSize}, 2 * kSize)));
  if (!device_runs_on_host() || !must(describe_chip(device())).overlaps_launches) return;
  EXPECT_TRUE(fails_with(double_then_multiply(kernels::constant(b)),
                         {"race with an earlier launch", "constant"}));
}

// On Hopper these are swapped, split into a number of parts that is no power of two, or both.
TEST(LibraryMatmulOfSmallResults, IsRightEitherWayRoundAndInAnyNumberOfSplits) {
  for (const auto& [m, n, k] : {std::tuple(8, 200, 136), {24, 72, 9000}, {72, 40, 11528}}) {
    const Array a = random_integers({m, k}, 0), b = random_integers({k, n}, 1);
    const Array residual = random_integers({m, n}, 2);
    const Array expected = plus(product(a, b), residual);
    for (const bool is_transposed : {false, true}) {
      const auto left = upload<BFloat16>(is_transposed ? transposed(a) : a);
      const auto c = sentinels<float>(m * n + 1);
      ASSERT_OK(with_residual()(device(), {left, is_transposed ? m : k, is_transposed},
                                {upload<BFloat16>(b), n}, {c, n}, m, n, k,
                                {upload<float>(residual), m, n}));
      EXPECT_TRUE(holds(c, joined({expected, {kSentinel}}))) << m << " " << is_transposed;
    }
  }
}

TEST(LibraryMatmulCopies, AnUnalignedOperandThatIsUsedOften) {
  constexpr int kRows = 9, kColumns = 515, kDepth = 35;
  const Array a = random_integers({kRows, kDepth}, 0), b = random_integers({kDepth, kColumns}, 1);
  const auto c = sentinels<float>(kRows * kColumns);
  ASSERT_OK(kernels::matmul(device(), {upload<Float16>(a), kDepth}, {upload<Float16>(b), kColumns},
                            {c, kColumns}, kRows, kColumns, kDepth));
  EXPECT_TRUE(holds(c, product(a, b)));
  ASSERT_OK(c.upload(std::vector<float>(c.size())));
  ASSERT_OK(kernels::matmul(device(), {upload<Float8E4NV>(transposed(a)), kRows, true},
                            {upload<Float8E4NV>(b), kColumns}, {c, kColumns}, kRows, kColumns,
                            kDepth));
  EXPECT_TRUE(holds(c, product(a, b)));
}

// The second is split along k, and its sums are past what a float32 holds exactly.
TEST(LibraryMatmulOfIntegers, IsExact) {
  for (const auto& [m, n, k] : {std::tuple(70, 48, 160), {3, 16, 8208}}) {
    const Array a = random_integers({m, k}, 0, 100, 127), b = random_integers({n, k}, 1, -128, -90);
    const auto c = sentinels<int>(m * n);
    ASSERT_OK(kernels::matmul(device(), {upload<int8_t>(a), k}, {upload<int8_t>(b), k, true},
                              {c, n}, m, n, k));
    EXPECT_TRUE(holds(c, product(a, transposed(b)))) << k;
  }
}

TEST(LibraryMatmulRows, CanHaveTheSameBitsInAnyBatch) {
  constexpr int kColumns = 16, kDepth = 2304, kMostRows = 70;
  const auto inexact = [](int rows, unsigned seed) {
    return upload<Float16>(scaled(random_integers({rows, kDepth}, seed, -999, 999), 1 / 777.0));
  };
  const auto a = inexact(kMostRows, 0), b = inexact(kColumns, 1);
  const auto first_row = [&](int m) {
    const auto c = sentinels<float>(m * kColumns);
    EXPECT_TRUE(is_ok(kernels::matmul(device(), {a, kDepth}, {b, kDepth, true}, {c, kColumns}, m,
                                      kColumns, kDepth, {.batch_invariant = true})));
    return window(download(c), {0}, {kColumns});
  };
  EXPECT_TRUE(matches(first_row(1), first_row(kMostRows)));
}

template <class T>
void check_batches(int m, int n, int k, bool shares_b, int count = 3) {
  const Array a = random_integers({count, m, k}, 0);
  const Array b = random_integers({shares_b ? 1 : count, n, k}, 1);
  const auto c = sentinels<float>(count * m * n + 1);
  ASSERT_OK(kernels::batched_matmul(device(), {upload<T>(a), k, false, m * k},
                                    {upload<T>(b), k, true, shares_b ? 0 : n * k},
                                    {c, n, false, m * n}, count, m, n, k));
  const Array each = tabulate({count, n, k}, [&](const Index& at) { return b.at(at); });
  EXPECT_TRUE(holds(c, joined({product(a, transposed(each)), {kSentinel}})));
}

TEST(LibraryMatmulOfBatches, MultipliesEachPair) { check_batches<Float16>(150, 40, 80, false); }
TEST(LibraryMatmulOfBatches, SharesAMatrixWithNoBatchStride) {
  check_batches<BFloat16>(7, 13, 33, true);
}
TEST(LibraryMatmulOfBatches, HandsOutManyShallowProductsAFewAtATime) {
  check_batches<BFloat16>(3, 8, 16, false, 32 * device().multiprocessors() + 1);
}
TEST(LibraryMatmulOfBatches, CopiesEachMatrixOfFloat32) { check_batches<float>(20, 24, 18, false); }

TEST(LibraryMatmulOfBatches, RefusesOneResultForAll) {
  const auto x = sentinels<Float16>(64), c = sentinels<Float16>(64);
  EXPECT_TRUE(fails_with(kernels::batched_matmul(device(), {x, 4}, {x, 4}, {c, 4}, 2, 4, 4, 4),
                         {"two elements in one place"}));
}

class LibraryMatmulOfGroups : public testing::Test {
 protected:
  static constexpr int kRows = 210, kWidth = 48, kCount = 4;

  // Rows in no group are `outside`'s.
  Array expected(const Array& outside) const {
    return tabulate(kRows, kWidth, [&](int row, int column) {
      const int group =
          static_cast<int>(std::ranges::upper_bound(starts_.values, row) - starts_.values.begin()) -
          1;
      if (group < 0 || group == kCount) return outside.at({row, column});
      double sum = 0;
      for (int at = 0; at < kWidth; ++at) sum += a_.at({row, at}) * b_.at({group, column, at});
      return sum + 100 * group;
    });
  }
  absl::Status multiply(Input a, Output c) const {
    const kernels::Matmul numbered(
        [](const kernels::ProductBlock& block) { return block.sum + 100 * block.matrix; });
    absl::Status status = numbered.grouped(
        device(), {a, kWidth}, {upload<Float16>(b_), kWidth, true, int64_t{kWidth} * kWidth},
        {c, kWidth}, upload<int>(starts_).data(), kCount, kRows, kWidth, kWidth);
    status.Update(device().synchronize());
    return status;
  }

  Array starts_ = {2, 9, 9, 190, 205};
  const Array a_ = random_integers({kRows, kWidth}, 0);
  const Array b_ = random_integers({kCount, kWidth, kWidth}, 1);
};

TEST_F(LibraryMatmulOfGroups, GivesEachItsOwnMatrixAlsoInPlace) {
  const auto a = upload<Float16>(a_), c = sentinels<Float16>(a_.size());
  ASSERT_OK(multiply(a, c));
  EXPECT_TRUE(holds(c, expected(filled({1, 1}, kSentinel))));
  ASSERT_OK(multiply(a, a));
  EXPECT_TRUE(holds(a, expected(a_)));
}

TEST_F(LibraryMatmulOfGroups, RefusesStartsPastTheRows) {
  starts_.values.back() = kRows + 1;
  const auto c = sentinels<Float16>(a_.size());
  EXPECT_TRUE(fails_with(multiply(upload<Float16>(a_), c), {"outside the packed rows"}));
  EXPECT_TRUE(holds(c, filled({a_.size()}, kSentinel)));
}

TEST(LibraryMatmulOfManyGroups, FindsEachRowsGroup) {
  constexpr int kCount = 150, kWidth = 16;
  const Array starts = tabulate(kCount + 1, [](int group) { return group / 5; });
  const auto b = upload<Float16>(
      tabulate(kCount, kWidth * kWidth, [](int group, int /*at*/) { return group; }));
  const int rows = kCount / 5;
  const auto c = sentinels<float>(rows * kWidth);
  ASSERT_OK(kernels::grouped_matmul(device(), {upload<Float16>(filled({rows, kWidth}, 1)), kWidth},
                                    {b, kWidth, true, int64_t{kWidth} * kWidth}, {c, kWidth},
                                    upload<int>(starts).data(), kCount, rows, kWidth, kWidth));
  EXPECT_TRUE(holds(
      c, tabulate(rows, kWidth, [](int row, int /*column*/) { return kWidth * (5 * row + 4); })));
}

TEST(LibraryMatmulOfScaledBlocks, ScalesRowsOfAAndSquaresOfB) {
  constexpr int kColumns = 144, kDepth = 144, kBlocks = 2, kCount = 2;
  for (const int m : {20, 130}) {
    const Array a = random_integers({m, kDepth}, 0),
                b = random_integers({kCount, kColumns, kDepth}, 1);
    const Array a_scales = random_integers({m, kBlocks}, 2),
                b_scales = random_integers({kCount, 2, kBlocks}, 3);
    // The rows from `boundary` on take the second matrix of b.
    const auto expected = [&](int boundary) {
      return tabulate(m, kColumns, [&](int row, int column) {
        const int matrix = row < boundary ? 0 : 1;
        double sum = 0;
        for (int at = 0; at < kDepth; ++at) {
          sum += a.at({row, at}) * a_scales.at({row, at / 128}) * b.at({matrix, column, at}) *
                 b_scales.at({matrix, column / 128, at / 128});
        }
        return sum;
      });
    };
    const auto left = upload<Float8E4NV>(a), right = upload<Float8E4NV>(b);
    const auto of_a = upload<float>(a_scales), of_b = upload<float>(b_scales),
               c = sentinels<float>(m * kColumns);
    const kernels::MatmulOptions options{.scales = {of_a.data(), of_b.data()}};
    const kernels::Matrix<Input> weights{right, kDepth, true, int64_t{kColumns} * kDepth};
    ASSERT_OK(kernels::matmul(device(), {left, kDepth}, weights, {c, kColumns}, m, kColumns, kDepth,
                              options));
    EXPECT_TRUE(holds(c, expected(m)));
    ASSERT_OK(kernels::grouped_matmul(device(), {left, kDepth}, weights, {c, kColumns},
                                      upload<int>({0, 7, 1.0 * m}).data(), kCount, m, kColumns,
                                      kDepth, options));
    EXPECT_TRUE(holds(c, expected(7)));
  }
}

TEST(LibraryWarmUp, NeedsFewVariantsForEveryNumberOfRows) {
  constexpr int kMostRows = 600, kWidth = 64;
  const auto x = sentinels<BFloat16>(kMostRows * kWidth),
             out = sentinels<BFloat16>(kMostRows * kWidth);
  const absl::StatusOr<int> variants = warm_up([&] {
    absl::Status status;
    for (int rows = 1; rows <= kMostRows; ++rows) {
      status.Update(kernels::rms_norm(device(), x, x, out, rows, kWidth));
      status.Update(kernels::matmul(device(), {x, kWidth}, {x, kWidth, true}, {out, kWidth}, rows,
                                    kWidth, kWidth));
    }
    return status;
  });
  EXPECT_LE(must(variants), 16);
  EXPECT_TRUE(holds(out, filled({kMostRows * kWidth}, kSentinel)));
}

}  // namespace
}  // namespace kiln::e2e
