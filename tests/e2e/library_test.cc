// The kernels of kiln/kernels.h.
#include <kiln/kernels.h>

#include <cmath>
#include <numbers>

#include "harness.h"

namespace kiln::e2e {
namespace {

template <class T>
class Library : public testing::Test {
 protected:
  static Array in_dtype(const Array& exact) {
    return map(exact, [](double value) { return rounded(dtype_of<T>(), value); });
  }

  static void check_softmax(int rows, int columns) {
    // The offset would overflow exp if the row's maximum were not subtracted first.
    Array xs = plus(random_integers({rows, columns}, 0), filled({1, 1}, 100));
    if (columns > 1) xs.values[0] = -kInfinity;
    const auto x = upload<T>(xs);
    const auto out = sentinels<T>(xs.size() + 1);
    ASSERT_OK(kernels::softmax(device(), x.data(), out.data(), rows, columns));
    // The absolute part is the spacing of float16's subnormals.
    const Tolerance close = {.relative = epsilon(dtype_of<T>()) + 2e-5, .absolute = 0x1p-24};
    EXPECT_TRUE(holds(out, joined({row_softmax(xs), {kSentinel}}), close)) << columns;
  }

  struct Problem {
    int m, n, k;
    bool a_transposed = false;
    bool b_transposed = false;
    int padding = 0;  // after each row
  };

  static void check_matmul(const Problem& problem) {
    const auto [m, n, k, a_transposed, b_transposed, padding] = problem;
    const Array as = random_integers({m, k}, 0);
    const Array bs = random_integers({k, n}, 1);
    const int a_stride = (a_transposed ? m : k) + padding;
    const int b_stride = (b_transposed ? k : n) + padding;
    const auto a = upload<T>(padded(a_transposed ? transposed(as) : as, a_stride, kNan));
    const auto b = upload<T>(padded(b_transposed ? transposed(bs) : bs, b_stride, kNan));
    const auto c = sentinels<T>(m * (n + padding));
    ASSERT_OK(kernels::matmul(device(), {a.data(), a_stride, a_transposed},
                              {b.data(), b_stride, b_transposed}, {c.data(), n + padding}, m, n,
                              k));
    EXPECT_TRUE(holds(c, padded(in_dtype(product(as, bs)), n + padding, kSentinel)))
        << shape_name({m, n, k}) << ", transposed " << a_transposed << " and " << b_transposed;
  }
};

struct DTypeName {
  template <class T>
  static std::string GetName(int /*index*/) {  // NOLINT(readability-identifier-naming)
    return testing::PrintToString(dtype_of<T>());
  }
};
using LibraryTypes = testing::Types<float, Float16, BFloat16>;
TYPED_TEST_SUITE(Library, LibraryTypes, DTypeName);

TYPED_TEST(Library, AddsAnyCountInPlace) {
  for (int count : {0, 1, 4096, 10'007}) {
    const Array xs = random_integers({count + 1}, 0);
    const Array ys = random_integers({count}, 1);
    const auto x = upload<TypeParam>(xs);
    const auto y = upload<TypeParam>(ys);
    ASSERT_OK(kernels::add(device(), x.data(), y.data(), x.data(), count));
    EXPECT_TRUE(holds(x, plus(xs, joined({ys, {0}})))) << count;
  }
}

TYPED_TEST(Library, TakesTheSoftmaxOfNarrowRows) {
  this->check_softmax(3, 1);
  this->check_softmax(37, 100);
  this->check_softmax(5, 1024);
}

TYPED_TEST(Library, TakesTheSoftmaxOfWideRows) {
  this->check_softmax(2, 5120);
  this->check_softmax(2, 70'001);
  this->check_softmax(1, 300'000);
}

TYPED_TEST(Library, MultipliesInEveryTransposition) {
  for (bool a_transposed : {false, true}) {
    for (bool b_transposed : {false, true}) {
      this->check_matmul({144, 80, 112, a_transposed, b_transposed, 16});
    }
  }
}

TYPED_TEST(Library, MultipliesMatricesThatAreNotAligned) {
  this->check_matmul({1, 1, 1});
  this->check_matmul({67, 131, 45, false, true, 3});
}

TYPED_TEST(Library, MultipliesSkinnyAndEmptyMatrices) {
  this->check_matmul({16, 272, 528, false, true});
  this->check_matmul({16, 32, 0, false, true, 16});
  this->check_matmul({0, 32, 16, false, true, 16});
}

TYPED_TEST(Library, SplitsALongThinProduct) { this->check_matmul({5, 24, 2200, false, true, 8}); }

// Only a GPU can afford a problem that reaches the largest tiles and gives each program several.
TYPED_TEST(Library, MultipliesMoreTilesThanThereAreMultiprocessors) {
  if (device_runs_on_host()) GTEST_SKIP() << "too large to run on the CPU";
  this->check_matmul({2824, 2568, 72, false, true});
}

constexpr std::array kRowShapes = {std::pair(5, 100), std::pair(2, 40'000)};

Array row_means(const Array& matrix) {
  return reshaped(scaled(reduced(matrix, 1, std::plus()), 1.0 / matrix.shape[1]),
                  {matrix.shape[0], 1});
}

TEST(LibraryRows, NormalizeByTheirRootMeanSquareOrTheirVariance) {
  constexpr double kEpsilon = 0.25;
  const auto normalized = [](const Array& xs, const Array& weights) {
    const Array squares = row_means(map(xs, xs, std::multiplies()));
    return map(
        map(xs, squares, [](double x, double square) { return x / std::sqrt(square + kEpsilon); }),
        weights, std::multiplies());
  };
  for (const auto& [rows, columns] : kRowShapes) {
    const Array xs = random_integers({rows, columns}, 0, 0, 9);
    const Array weights = random_integers({1, columns}, 1);
    const Array biases = random_integers({1, columns}, 2);
    const auto x = upload<BFloat16>(xs);
    const auto weight = upload<Float16>(weights);
    const auto bias = upload<float>(biases);
    const auto out = sentinels<float>(xs.size());
    ASSERT_OK(kernels::rms_norm(device(), x, weight, out, rows, columns, kEpsilon));
    EXPECT_TRUE(holds(out, normalized(xs, weights), {.absolute = 1e-4})) << columns;
    ASSERT_OK(kernels::layer_norm(device(), x, weight, bias, out, rows, columns, kEpsilon));
    const Array centred = map(xs, row_means(xs), std::minus());
    EXPECT_TRUE(holds(out, plus(normalized(centred, weights), biases), {.absolute = 1e-4}))
        << columns;
  }
}

TEST(LibraryRows, CrossEntropyIgnoresATargetOfMinus100) {
  for (const auto& [rows, columns] : kRowShapes) {
    const Array xs = random_integers({rows, columns}, 0);
    const Array targets = tabulate(rows, [&](int row) { return row == 0 ? -100 : columns - row; });
    const Array shares = row_softmax(xs);
    const auto x = upload<float>(xs);
    const auto target = upload<int64_t>(targets);
    const auto loss = sentinels<float>(rows);
    ASSERT_OK(kernels::cross_entropy(device(), x, target, loss, x, rows, columns));
    const Array losses = tabulate(
        rows, [&](int row) { return row == 0 ? 0 : -std::log(shares.at({row, columns - row})); });
    EXPECT_TRUE(holds(loss, losses, {.absolute = 1e-4})) << columns;
    const Array gradients = tabulate(rows, columns, [&](int row, int column) {
      return row == 0 ? 0 : shares.at({row, column}) - (column == columns - row ? 1 : 0);
    });
    EXPECT_TRUE(holds(x, gradients, {.relative = 1e-4})) << columns;
  }
}

TEST(LibraryRows, CrossEntropyAloneTakesWideRowsInChunks) {
  for (const int columns : {17'001, 40'002, 70'000}) {
    // The second row's largest comes last, and most of its threads see nothing but -inf before.
    const Array xs = tabulate(2, columns, [&](int row, int column) -> double {
      if (row == 0) return column % 7;
      return column < columns - 3 ? -INFINITY : column - columns;
    });
    const Array shares = row_softmax(xs);
    const auto loss = sentinels<float>(2);
    ASSERT_OK(kernels::cross_entropy(device(), upload<BFloat16>(xs),
                                     upload<int>({5, columns - 2.0}), loss, {}, 2, columns));
    EXPECT_TRUE(holds(loss, {-std::log(shares.at({0, 5})), -std::log(shares.at({1, columns - 2}))},
                      {.absolute = 1e-4}))
        << columns;
  }
}

TEST(LibraryRows, CrossEntropyIgnoresARowThatIsNotFinite) {
  const auto x = upload<float>({kNan, kInfinity, 0, 0});
  const auto loss = sentinels<float>(2);
  ASSERT_OK(kernels::cross_entropy(device(), x, upload<uint8_t>({255, 1}), loss, x, 2, 2, 255));
  EXPECT_TRUE(holds(loss, {0, std::numbers::ln2}, {.absolute = 1e-4}));
  EXPECT_TRUE(holds(x, {0, 0, 0.5, -0.5}, {.absolute = 1e-4}));
}

TEST(LibraryRows, SoftmaxPadsAFloatThatHasNoInfinity) {
  constexpr int kLowestE4m3 = 0xFE;
  const auto x = upload<uint8_t>(filled({10}, kLowestE4m3));
  const auto out = sentinels<float>(10);
  ASSERT_OK(kernels::softmax(device(), {x.data(), tl::float8e4nv}, out, 1, 10));
  EXPECT_TRUE(holds(out, filled({10}, 0.1), {.relative = 1e-4}));
}

TEST(LibraryRows, TransposeAnySize) {
  for (const Shape& shape : {Shape{1, 1}, Shape{67, 130}, Shape{128, 80}}) {
    const Array xs = counting(shape);
    const auto x = upload<int16_t>(xs);
    const auto out = sentinels<int16_t>(xs.size());
    ASSERT_OK(kernels::transpose(device(), x, out, shape[0], shape[1]));
    EXPECT_TRUE(holds(out, transposed(xs)));
  }
}

TEST(LibraryMatmul, FusesAnEpilogueIntoEightBitFloatsAndATransposedResult) {
  const kernels::Matmul matmul(
      [](const kernels::ProductBlock& block) {
        const Tile bias =
            tl::load(block.extras[0] + block.columns, {.mask = block.columns < block.extras[1]});
        return tl::maximum(block.sum + bias, block.rows);
      },
      {{tl::float32, true, true}, {tl::int32}});
  // The second is split along k.
  for (const auto& [m, n, k] : {std::array{80, 144, 160}, std::array{16, 32, 4224}}) {
    const Array as = random_integers({m, k}, 0, -1, 1);
    const Array bs = random_integers({n, k}, 1, -1, 1);
    const Array biases = random_integers({1, n}, 2);
    const auto a = upload<Float8E4NV>(as);
    const auto b = upload<Float8E4NV>(bs);
    const auto bias = upload<float>(biases);
    const auto c = sentinels<float>(m * n);
    ASSERT_OK(matmul(device(), {a, k}, {b, k, true}, {c, m, true}, m, n, k, {bias, n}));
    EXPECT_TRUE(holds(
        c, transposed(map(plus(product(as, transposed(bs)), biases), counting({m, 1}), larger))))
        << k;
  }
}

// Times the identity, each result is one operand as the product saw it.
void check_float32_digits(const Array& row, const Array& seen, kernels::MatmulOptions options) {
  const int size = row.size();
  const auto x = upload<float>(row);
  const auto identity = upload<float>(tabulate(size, size, std::equal_to()));
  const auto c = sentinels<float>(size);
  ASSERT_OK(
      kernels::matmul(device(), {x, size}, {identity, size}, {c, size}, 1, size, size, options));
  EXPECT_TRUE(holds(c, seen));
  ASSERT_OK(kernels::matmul(device(), {identity, size}, {x, 1}, {c, 1}, size, 1, size, options));
  EXPECT_TRUE(holds(c, seen));
}

TEST(LibraryMatmul, KeepsAllTheDigitsOfFloat32) {
  const Array row = {4099, -0xFF'FFFF, 0x1.000002p100, 0x1.fffffep-100};
  check_float32_digits(row, row, {});
}

TEST(LibraryMatmul, RoundsToTheNearestTf32WhenAllowed) {
  check_float32_digits({4099, -4099, 4097, 4098, 4102, 8191}, {4100, -4100, 4096, 4096, 4104, 8192},
                       {.allow_tf32 = true});
}

// Left to Hopper's matrix unit, such a sum stops growing.
TEST(LibraryMatmul, SumsALongRowOfEightBitFloatsInFloat32) {
  // Enough tiles that the product is not split along k.
  const int size = device_runs_on_host() ? 16 : 1024;
  constexpr int kDepth = 16384;
  const auto a = upload<Float8E4NV>(filled({size, kDepth}, 1.125));
  const auto c = sentinels<float>(size * size);
  ASSERT_OK(
      kernels::matmul(device(), {a, kDepth}, {a, kDepth, true}, {c, size}, size, size, kDepth));
  EXPECT_TRUE(holds(c, filled({size, size}, kDepth * 1.125 * 1.125), {.relative = 1e-4}));
}

TEST(LibraryMatmul, MayLeaveEightBitSumsToTheMatrixUnit) {
  const Array as = random_integers({32, 400}, 0, -1, 1);
  const auto a = upload<Float8E5>(as);
  const auto c = sentinels<float>(32 * 32);
  ASSERT_OK(kernels::matmul(device(), {a, 400}, {a, 400, true}, {c, 32}, 32, 32, 400,
                            {.fast_accumulation = true}));
  EXPECT_TRUE(holds(c, product(as, transposed(as))));
}

template <class T>
void check_four_bit_weights(int m, int n, int k) {
  constexpr int kGroup = kernels::QuantizedMatrix::kGroup;
  const Array as = random_integers({m, k}, 0);
  const Array weights = random_integers({n, k}, 1, 0, 15);
  const Array scales = random_integers({k / kGroup, n}, 2);
  const Array bs = tabulate(k, n, [&](int at, int column) {
    return (weights.at({column, at}) - 8) * scales.at({at / kGroup, column});
  });
  const std::vector<uint8_t> bytes(weights.values.begin(), weights.values.end());
  const auto words = must(device().upload(must(kernels::pack_weights(bytes))));
  const auto a = upload<T>(as);
  const auto scale = upload<T>(scales);
  const auto c = sentinels<float>(m * n);
  ASSERT_OK(kernels::matmul(device(), {a, k}, kernels::QuantizedMatrix{words.data(), scale}, {c, n},
                            m, n, k));
  EXPECT_TRUE(holds(c, product(as, bs))) << shape_name({m, n, k});
}

TEST(LibraryMatmul, DequantizesFourBitWeights) {
  check_four_bit_weights<BFloat16>(1, 80, 640);
  check_four_bit_weights<Float16>(40, 72, 256);
}

TEST(LibraryErrors, NameTheArgumentThatIsWrong) {
  const auto buffer = sentinels<float>(256);
  float* data = buffer.data();
  EXPECT_TRUE(fails_with(kernels::add(device(), data, data, data, -1), {"add", "negative"}));
  EXPECT_TRUE(fails_with(kernels::softmax(device(), data, data, 4, -1), {"softmax", "negative"}));
  EXPECT_TRUE(fails_with(kernels::matmul(device(), {data, 4}, {data, 4}, {data, 4}, 4, 4, -4),
                         {"matmul", "negative"}));
  const kernels::Input halves(data, tl::float16);
  const kernels::Input doubles(data, tl::float64);
  EXPECT_TRUE(fails_with(kernels::matmul(device(), {data, 4}, {halves, 4}, {data, 4}, 4, 4, 4),
                         {"matmul", "one dtype"}));
  EXPECT_TRUE(fails_with(kernels::matmul(device(), {doubles, 4}, {doubles, 4}, {data, 4}, 4, 4, 4),
                         {"matmul", "float64"}));
  const kernels::QuantizedMatrix weights{nullptr, data};
  EXPECT_TRUE(fails_with(kernels::matmul(device(), {data, 4}, weights, {data, 4}, 4, 4, 4),
                         {"matmul", "multiple of 128"}));
  EXPECT_TRUE(
      fails_with(kernels::pack_weights(std::vector<uint8_t>(32, 16)).status(), {"above 15"}));
  EXPECT_TRUE(holds(buffer, filled({256}, kSentinel)));
}

}  // namespace
}  // namespace kiln::e2e
