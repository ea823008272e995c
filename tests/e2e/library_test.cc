// The kernels of kiln/kernels.h.
#include <kiln/kernels.h>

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
    ASSERT_OK(kernels::softmax<T>(device(), x.data(), out.data(), rows, columns));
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
    ASSERT_OK(kernels::matmul<T>(device(), {a.data(), a_stride, a_transposed},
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
    ASSERT_OK(kernels::add<TypeParam>(device(), x.data(), y.data(), x.data(), count));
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

// Only a GPU can afford a problem that reaches the largest tiles and gives each program several.
TYPED_TEST(Library, MultipliesMoreTilesThanThereAreMultiprocessors) {
  if (device_runs_on_host()) GTEST_SKIP() << "too large to run on the CPU";
  this->check_matmul({2824, 2568, 72, false, true});
}

TEST(LibraryErrors, NameTheArgumentThatIsWrong) {
  const auto buffer = sentinels<float>(256);
  float* data = buffer.data();
  EXPECT_TRUE(fails_with(kernels::add<float>(device(), data, data, data, -1), {"add", "negative"}));
  EXPECT_TRUE(
      fails_with(kernels::softmax<float>(device(), data, data, 4, -1), {"softmax", "negative"}));
  EXPECT_TRUE(
      fails_with(kernels::matmul<float>(device(), {data, 4}, {data, 4}, {data, 4}, 4, 4, -4),
                 {"matmul", "negative"}));
  EXPECT_TRUE(
      fails_with(kernels::matmul<float>(device(), {data, 4}, {data, 4}, {data, 4, true}, 4, 4, 4),
                 {"matmul", "transposed"}));
  EXPECT_TRUE(holds(buffer, filled({256}, kSentinel)));
}

}  // namespace
}  // namespace kiln::e2e
