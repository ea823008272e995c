// Pointer tiles around dots, which the copy engine takes over where it gives the same result.
#include "harness.h"

namespace kiln::e2e {
namespace {

using Half = tl::Ptr<const Float16>;
constexpr int kBlock = 64;
constexpr int kDepth = 32;

// How many of a kernel's loads and stores go through Hopper's engine.
template <class Kernel, class... Arguments>
int count_promoted(const Kernel& kernel, const Arguments&... arguments) {
  for (const CompiledKernel::Stage& stage :
       must(must(kernel.compile("sm90", arguments...)).stages())) {
    if (stage.name != "promote-pointers") continue;
    int count = 0;
    for (size_t at = 0; (at = stage.text.find("tensor_", at + 1)) != std::string::npos;) ++count;
    return count;
  }
  return -1;
}

// The textbook kernel, with a batch, starting at row `first`. If it `keeps_wrapped` rows, it stores
// whole blocks.
auto textbook(bool keeps_wrapped) {
  return kernel("textbook", [=](Half a, Half b, tl::Ptr<float> c, tl::I32 m, tl::I32 n, tl::I32 k,
                                tl::I32 first) {
    const Tile rows = (tl::program_id(0) * kBlock + first + tl::arange(0, kBlock))(all, none);
    const Tile columns = (tl::program_id(1) * kBlock + tl::arange(0, kBlock))(none, all);
    const Tile depths = tl::arange(0, kDepth);
    Tile left = a + rows % m * k + depths(none, all);
    Tile right = b + tl::program_id(2) * n * k + columns * k + depths(all, none);
    Tile sum = tl::zeros({kBlock, kBlock}, tl::float32);
    for (Tile done : tl::range(0, k, kDepth)) {
      const Tile inside = depths < k - done;
      sum += tl::dot(tl::load(left, {.mask = inside(none, all)}),
                     tl::load(right, {.mask = inside(all, none) & (n > columns)}));
      left += kDepth;
      right += kDepth;
    }
    const Tile inside = keeps_wrapped ? columns < n : (rows < m) & (columns < n);
    tl::store(c + tl::program_id(2) * m * n + rows * n + columns, sum, {.mask = inside});
  });
}

TEST(Promotion, TakesATextbookMatmulAtRaggedSizes) {
  constexpr int kM = 70, kN = 88, kK = 104;
  const Array as = random_integers({kM, kK}, 0);
  const std::array bs = {random_integers({kN, kK}, 1), random_integers({kN, kK}, 2)};
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(joined({bs[0], bs[1]}));
  const auto c = sentinels<float>(2 * kM * kN);
  const auto matmul = textbook(false);
  ASSERT_OK(matmul.launch(device(), {2, 2, 2}, a, b, c, kM, kN, kK, 0));
  EXPECT_TRUE(holds(c, joined({product(as, transposed(bs[0])), product(as, transposed(bs[1]))})));
  EXPECT_EQ(count_promoted(matmul, a, b, c, kM, kN, kK, 0), 3);
}

TEST(Promotion, LeavesAWrappedLoadWhoseRowsAreKept) {
  constexpr int kM = 24;
  const Array as = random_integers({kM, kDepth}, 0);
  const Array bs = random_integers({kBlock, kDepth}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  const auto c = sentinels<float>(kBlock * kBlock);
  const auto matmul = textbook(true);
  ASSERT_OK(matmul.launch(device(), {1}, a, b, c, kM, kBlock, kDepth, 0));
  const Array wrapped =
      tabulate(kBlock, kDepth, [&](int row, int at) { return as.at({row % kM, at}); });
  EXPECT_TRUE(holds(c, product(wrapped, transposed(bs))));
  EXPECT_EQ(count_promoted(matmul, a, b, c, kM, kBlock, kDepth, 0), 2);
}

TEST(Promotion, KeepsNegativeIndicesThatThePointersReach) {
  constexpr int kM = 16, kFirst = -40;
  const Array as = random_integers({2 * kM, kDepth}, 0);
  const Array bs = random_integers({kBlock, kDepth}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  const auto c = sentinels<float>(kBlock * kBlock);
  ASSERT_OK(textbook(false).launch(device(), {1}, a.data() + kM * kDepth, b,
                                   c.data() - kFirst * kBlock, kM, kBlock, kDepth, kFirst));
  const Array wrapped = tabulate(
      kM - kFirst, kDepth, [&](int row, int at) { return as.at({kM + (row + kFirst) % kM, at}); });
  EXPECT_TRUE(
      holds(c, window(product(wrapped, transposed(bs)), {0, 0}, {kBlock, kBlock}, kSentinel)));
}

TEST(Promotion, TakesAMaskAtBothEdges) {
  constexpr int kM = 40, kPadding = 3;
  const auto shifted = kernel("shifted", [](Half a, Half b, tl::Ptr<float> c, tl::I32 m) {
    const Tile rows = (tl::program_id(0) * kBlock - kPadding + tl::arange(0, kBlock))(all, none);
    const Tile left =
        tl::load(a + rows * kDepth + tl::arange(0, kDepth), {.mask = (rows >= 0) & (rows < m)});
    store_dense(c, tl::dot(left, load_dense(b, {kDepth, kBlock})));
  });
  const Array as = random_integers({kM, kDepth}, 0);
  const Array bs = random_integers({kDepth, kBlock}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  const auto c = sentinels<float>(kBlock * kBlock);
  ASSERT_OK(shifted.launch(device(), {1}, a, b, c, kM));
  EXPECT_TRUE(holds(c, product(window(as, {-kPadding, 0}, {kBlock, kDepth}), bs)));
  EXPECT_GE(count_promoted(shifted, a, b, c, kM), 1);
}

}  // namespace
}  // namespace kiln::e2e
