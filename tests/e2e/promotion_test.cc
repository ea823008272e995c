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

// A product over `depth`, in two iterations: a kernel with no loop is not promoted. `left` and
// `right` load the operands at the given depths.
template <class Left, class Right>
Tile product_in_loop(int depth, Left left, Right right) {
  Tile sum = tl::zeros({kBlock, kBlock}, tl::float32);
  for (Tile done : tl::range(0, depth, depth / 2, {.num_stages = 2})) {
    const Tile depths = done + tl::arange(0, depth / 2);
    sum += tl::dot(left(depths(none, all)), right(depths(all, none)));
  }
  return sum;
}

// Loads from a dense right operand.
auto dense_rows(const Tile& b) {
  return [b](const Tile& depths) { return tl::load(b + depths * kBlock + tl::arange(0, kBlock)); };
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

TEST(Promotion, LeavesAKernelWithNoLoop) {
  const auto once = kernel("once", [](Half a, Half b, tl::Ptr<float> c) {
    store_dense(c, tl::dot(load_dense(a, {kBlock, kDepth}), load_dense(b, {kDepth, kBlock})));
  });
  const auto a = sentinels<Float16>(kBlock * kDepth);
  EXPECT_EQ(count_promoted(once, a, a, sentinels<float>(kBlock * kBlock)), 0);
}

TEST(Promotion, TakesAMaskAtBothEdges) {
  constexpr int kM = 40, kPadding = 3;
  const auto shifted = kernel("shifted", [](Half a, Half b, tl::Ptr<float> c, tl::I32 m) {
    const Tile rows = (tl::program_id(0) * kBlock - kPadding + tl::arange(0, kBlock))(all, none);
    const auto left = [&](const Tile& depths) {
      return tl::load(a + rows * kDepth + depths, {.mask = (rows >= 0) & (rows < m)});
    };
    store_dense(c, product_in_loop(kDepth, left, dense_rows(b)));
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

TEST(Promotion, TakesClampedRowsAndASecondCounterInAPersistentLoop) {
  constexpr int kM = 150;
  const Array as = random_integers({kM, kDepth}, 0);
  const Array bs = random_integers({kDepth, kBlock}, 1);
  for (const bool by_where : {false, true}) {
    const auto clamped = kernel("clamped", [=](Half a, Half b, tl::Ptr<float> c, tl::I32 m) {
      const auto rows_of = [](const Tile& tile) {
        return (tile % 3 * kBlock + tl::arange(0, kBlock))(all, none);
      };
      Tile stored = tl::program_id(0) - 2;
      for (Tile tile : tl::range(tl::program_id(0), 3, 2)) {
        const Tile rows = rows_of(tile);
        const Tile inside = by_where ? tl::where(rows < m, rows, 0) : tl::minimum(m - 1, rows);
        const Tile sum = tl::dot(tl::load(a + inside * kDepth + tl::arange(0, kDepth)),
                                 load_dense(b, {kDepth, kBlock}));
        stored += 2;
        tl::store(c + rows_of(stored) * kBlock + tl::arange(0, kBlock), sum,
                  {.mask = rows_of(stored) < m});
      }
    });
    const auto a = upload<Float16>(as);
    const auto b = upload<Float16>(bs);
    const auto c = sentinels<float>(kM * kBlock);
    ASSERT_OK(clamped.launch(device(), {2}, a, b, c, kM));
    EXPECT_TRUE(holds(c, product(as, bs)));
    EXPECT_EQ(count_promoted(clamped, a, b, c, kM), 2);
  }
}

// As a mixture of experts: gathered tokens, and the weights of a loaded expert at wrapped columns.
TEST(Promotion, TakesWrappedInt64ColumnsBesideGatheredRows) {
  constexpr int kN = 40;
  const auto expert =
      kernel("expert", [](Half a, Half b, tl::Ptr<float> c, tl::Ptr<const int> listed, tl::I32 n) {
        const Tile tokens = tl::load(listed + tl::arange(0, kBlock)).to(tl::int64)(all, none);
        const Tile columns =
            (tl::program_id(0) * kBlock + tl::arange(0, kBlock).to(tl::int64))(none, all);
        const Tile weights = b + tl::load(listed + kBlock).to(tl::int64) * n * kDepth;
        const Tile sum = product_in_loop(
            kDepth, [&](const Tile& depths) { return tl::load(a + tokens * kDepth + depths); },
            [&](const Tile& depths) { return tl::load(weights + columns % n * kDepth + depths); });
        tl::store(c + tokens * n + columns, sum, {.mask = (tokens < kBlock) & (columns < n)});
      });
  const Array as = random_integers({kBlock, kDepth}, 0);
  const std::array bs = {random_integers({kN, kDepth}, 1), random_integers({kN, kDepth}, 2)};
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(joined({bs[0], bs[1]}));
  const auto c = sentinels<float>(kBlock * kN);
  const auto listed =
      upload<int>(tabulate(kBlock + 1, [](int at) { return (1 + 5 * at) % kBlock; }));
  ASSERT_OK(expert.launch(device(), {1}, a, b, c, listed, kN));
  EXPECT_TRUE(holds(c, product(as, transposed(bs[1]))));
  EXPECT_EQ(count_promoted(expert, a, b, c, listed, kN), 1);
}

// As FlexAttention finds its keys: more terms than the engine has dimensions, one of them negative.
TEST(Promotion, TakesRowsAtASumOfLoadedOffsets) {
  const auto listed =
      kernel("listed", [](Half a, Half b, tl::Ptr<float> c, tl::Ptr<const int> parts) {
        Tile first = 0;
        for (int part = 0; part < 5; ++part) first += tl::load(parts + part) * (part + 1);
        const auto left = [&](const Tile& depths) {
          return tl::load(a + first * kBlock + tl::arange(0, kBlock)(all, none) * kBlock + depths);
        };
        store_dense(c, product_in_loop(kBlock, left, dense_rows(b)));
      });
  const Array as = random_integers({2 * kBlock, kBlock}, 0);
  const Array bs = random_integers({kBlock, kBlock}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  const auto c = sentinels<float>(kBlock * kBlock);
  const auto parts = upload<int>({7, -20, 3, 4, 5});
  ASSERT_OK(listed.launch(device(), {1}, a, b, c, parts));
  EXPECT_TRUE(holds(c, product(window(as, {17, 0}, {kBlock, kBlock}), bs)));
  EXPECT_EQ(count_promoted(listed, a, b, c, parts), 3);
}

// As flash-linear-attention writes its chunks: every index is int64, and a sequence has an offset.
auto chunks(int leap) {
  return kernel("chunks", [=](Half a, Half b, tl::Ptr<float> c, tl::I32 length) {
    const Tile chunk = tl::program_id(0) + tl::program_id(2).to(tl::int64) * leap;
    const Tile start = tl::program_id(1).to(tl::int64) * length;
    const Tile rows = (chunk * kBlock + tl::arange(0, kBlock))(all, none);
    const auto left = [&](const Tile& depths) {
      return tl::load(a + (start + rows) * kDepth + depths, {.mask = rows < length});
    };
    tl::store(c + (start + rows) * kBlock + tl::arange(0, kBlock),
              product_in_loop(kDepth, left, dense_rows(b)) + tl::program_id(2),
              {.mask = rows < length});
  });
}

TEST(Promotion, TakesInt64Indices) {
  constexpr int kLength = 100;
  const Array as = random_integers({2 * kLength, kDepth}, 0);
  const Array bs = random_integers({kDepth, kBlock}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  const auto c = sentinels<float>(2 * kLength * kBlock);
  // The last programs' rows start at 2^32, which as an int32 would be inside the tensor.
  ASSERT_OK(chunks(1 << 24).launch(device(), {3, 2, 5}, a, b, c, kLength));
  EXPECT_TRUE(holds(c, product(as, bs)));
  EXPECT_EQ(count_promoted(chunks(1 << 24), a, b, c, kLength), 3);
  // Those that may be negative are left for the launch to bound.
  EXPECT_EQ(count_promoted(chunks(-1), a, b, c, kLength), 3);
}

TEST(Promotion, LeavesItToTheLaunchToProveThatInt64IndicesFit) {
  // The pointers move back by as many rows as the index moves on.
  const auto counted = kernel("counted", [](Half a, Half b, tl::Ptr<float> c, tl::I64 start) {
    // The maximum keeps `start` from cancelling.
    const Tile block = tl::maximum(start + tl::program_id(0), start);
    const Tile rows = (block * kBlock + tl::arange(0, kBlock))(all, none);
    const Tile first = a - start * (kBlock * kDepth);
    const auto left = [&](const Tile& depths) { return tl::load(first + rows * kDepth + depths); };
    const Tile own = (tl::program_id(0) * kBlock + tl::arange(0, kBlock))(all, none);
    tl::store(c + own * kBlock + tl::arange(0, kBlock),
              product_in_loop(kDepth, left, dense_rows(b)));
  });
  const Array as = random_integers({2 * kBlock, kDepth}, 0);
  const Array bs = random_integers({kDepth, kBlock}, 1);
  const auto a = upload<Float16>(as);
  const auto b = upload<Float16>(bs);
  for (const int64_t start : {int64_t{0}, int64_t{5}, int64_t{-3}, (int64_t{1} << 31) - 1,
                              int64_t{1} << 32, -(int64_t{1} << 32)}) {
    const auto c = sentinels<float>(2 * kBlock * kBlock);
    ASSERT_OK(counted.launch(device(), {2}, a, b, c, start));
    EXPECT_TRUE(holds(c, product(as, bs))) << start;
    EXPECT_EQ(count_promoted(counted, a, b, c, start), 3);
  }
}

}  // namespace
}  // namespace kiln::e2e
