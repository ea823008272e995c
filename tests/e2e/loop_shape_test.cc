// Loops that the compiler gives another shape: flattened ones, ones with exits, and short ones.
#include <climits>

#include "harness.h"

namespace kiln::e2e {
namespace {

using Halves = tl::Ptr<const Float16>;
using Floats = tl::Ptr<float>;

constexpr int kRows = 64, kColumns = 32, kStep = 32;

// The product of a block of `a`, whose rows are `depth` long, and the block of `b` that it meets.
Tile add_block(const Tile& sum, const Tile& a, const Tile& b, const Tile& depth, const Tile& row,
               const Tile& step) {
  const Tile depths = step * kStep + tl::arange(0, kStep);
  const Tile left =
      tl::load(a + (row + tl::arange(0, kRows))(all, none) * depth + depths(none, all));
  const Tile right =
      tl::load(b + depths(all, none) * kColumns + tl::arange(0, kColumns)(none, all));
  return tl::dot(left, right, {.acc = sum});
}

enum class Flattening : uint8_t {
  counts_first,
  counts_last,
  clears_first,
  stores_always,  // which keeps it flat
  reads_last_row  // and so does this
};

// Each tile of rows takes `steps` iterations of one loop.
auto flattened_matmul(Flattening how) {
  return kernel("flattened", [=](Halves a, Halves b, Floats c, tl::I32 steps, tl::I32 total) {
    const Tile zeros = tl::zeros({kRows, kColumns}, tl::float32);
    const Tile last = steps - 1;
    Tile step = how == Flattening::counts_last ? 0 : -1;
    Tile row = -kRows;
    Tile sum = zeros;
    for ([[maybe_unused]] const Tile& iteration : tl::range(total)) {
      if (how != Flattening::counts_last) step = tl::where(step == last, 0, step + 1);
      const Tile row_before = row;
      tl::if_(step == 0, [&] {
        row += kRows;
        if (how == Flattening::clears_first) sum = zeros;
      });
      const Tile read = how == Flattening::reads_last_row ? tl::maximum(row, row_before) : row;
      sum = add_block(sum, a, b, steps * kStep, read, step);
      if (how == Flattening::stores_always) store_dense(c + row * kColumns, sum);
      tl::if_(step == last, [&] {
        store_dense(c + row * kColumns, sum);
        if (how != Flattening::clears_first) sum = zeros;
      });
      if (how == Flattening::counts_last) step = tl::where(step == last, 0, step + 1);
    }
  });
}

class Flattened : public testing::TestWithParam<Flattening> {};

TEST_P(Flattened, StoresEachTileThatItFinishes) {
  constexpr int kTiles = 3;
  const auto multiply = flattened_matmul(GetParam());
  for (const int steps : {1, 3}) {
    const Array a = random_integers({(kTiles + 1) * kRows, steps * kStep}, 1);
    const Array b = random_integers({steps * kStep, kColumns}, 2);
    const auto c = sentinels<float>((kTiles + 1) * kRows * kColumns);
    const int unfinished = GetParam() == Flattening::stores_always ? 0 : steps - 1;
    ASSERT_OK(multiply.launch(device(), 1, upload<Float16>(a), upload<Float16>(b), c, steps,
                              kTiles * steps + unfinished));
    Array expected = product(a, b);
    std::fill(expected.values.begin() + kTiles * kRows * kColumns, expected.values.end(),
              kSentinel);
    EXPECT_TRUE(holds(c, expected)) << steps;
  }
}

TEST_P(Flattened, BecomesANestUnlessItsTilesAreTangled) {
  const CompiledKernel compiled =
      must(flattened_matmul(GetParam()).compile("sm90", nullptr, nullptr, nullptr, 3, 9));
  const auto stays_flat = [](const std::string& remark) { return has(remark, "stays flattened"); };
  const bool is_tangled = GetParam() >= Flattening::stores_always;
  EXPECT_EQ(std::ranges::any_of(compiled.remarks(), stays_flat), is_tangled);
  if (is_tangled) return;
  EXPECT_TRUE(has(compiled.assembly(), "wgmma.wait_group.sync.aligned 1"));
}

INSTANTIATE_TEST_SUITE_P(, Flattened,
                         testing::Values(Flattening::counts_first, Flattening::counts_last,
                                         Flattening::clears_first, Flattening::stores_always,
                                         Flattening::reads_last_row));

TEST(FlattenedLoops, StoreNothingIfNoTileEverEnds) {
  const auto ones = upload<Float16>(filled({kRows * 4 * kStep}, 1));
  const auto c = sentinels<float>(kRows * kColumns);
  ASSERT_OK(flattened_matmul(Flattening::counts_first).launch(device(), 1, ones, ones, c, 0, 4));
  EXPECT_TRUE(holds(c, filled({kRows * kColumns}, kSentinel)));
}

// Each iteration adds kStep to every sum. The condition is written once, for tiles and for numbers.
template <class Counter>
void expect_same_count(int stride, auto stays, std::vector<std::array<Counter, 2>> launches) {
  const auto count = kernel(
      "count", [=](Halves ones, Floats c, tl::Scalar<Counter> start, tl::Scalar<Counter> bound) {
        Tile counter = start;
        Tile sum = tl::zeros({kRows, kColumns}, tl::float32);
        for ([[maybe_unused]] const Tile& iteration : tl::range(40)) {
          tl::break_if(!stays(counter, bound));
          sum = add_block(sum, ones, ones, kStep, 0, 0);
          counter = stride > 0 ? counter + stride : counter - -stride;
        }
        store_dense(c, sum);
      });
  const auto ones = upload<Float16>(filled({kRows * kStep}, 1));
  for (const auto& [start, bound] : launches) {
    int iterations = 0;
    for (Counter counter = start; iterations < 40 && stays(counter, bound); ++iterations)
      counter = static_cast<Counter>(static_cast<uint64_t>(counter) + stride);
    const auto c = sentinels<float>(kRows * kColumns);
    ASSERT_OK(count.launch(device(), 1, ones, c, start, bound));
    EXPECT_TRUE(holds(c, filled({kRows * kColumns}, iterations * kStep))) << start << " " << bound;
  }
}

TEST(CountedLoops, EndWhereTheirCounterMeetsItsBound) {
  expect_same_count<int>(3, std::less(), {{3, 21}, {3, 23}, {5, 3}, {3, 999}});
  expect_same_count<int>(3, std::not_equal_to(), {{3, 21}, {3, 23}, {5, 5}});
  expect_same_count<int>(-3, std::greater_equal(), {{21, 3}, {23, -3}, {3, 3}, {3, 5}});
  const auto mirrored = [](const auto& counter, const auto& bound) { return bound >= counter * 2; };
  expect_same_count<int64_t>(3, mirrored, {{3, 31}, {-7, 5}, {7, 5}});
}

TEST(CountedLoops, EndWhereTheirCounterWraps) {
  expect_same_count<int>(3, std::greater(), {{INT_MAX - 12, 3}, {3, 3}});
  expect_same_count<int>(3, std::less_equal(),
                         {{INT_MAX - 12, INT_MAX}, {INT_MAX - 12, INT_MAX - 2}});
  expect_same_count<uint32_t>(-3, std::less(), {{13, 99}, {15, 99}});
}

constexpr int kBlock = 256;

// It passes over the row twice, and doubles it in between if `other` is the same array.
auto row_less_its_sum(KernelOptions options) {
  return kernel("less_sum", options, [](Floats row, Floats other, Floats out, tl::I32 width) {
    const auto for_each_block = [&](const auto& use) {
      for (const Tile& first : tl::range(0, width, kBlock)) {
        const Tile at = first + tl::arange(0, kBlock);
        use(at, tl::load(row + at, {.mask = at < width}));
      }
    };
    Tile sums = tl::zeros({kBlock}, tl::float32);
    for_each_block([&](const Tile& at, const Tile& values) {
      sums += values;
      tl::store(other + at, 2 * values, {.mask = at < width});
    });
    const Tile total = tl::sum(sums);
    for_each_block([&](const Tile& at, const Tile& values) {
      tl::store(out + at, values - total, {.mask = at < width});
    });
  });
}

TEST(ShortLoops, GiveTheSameAtEveryWidth) {
  const auto subtract = row_less_its_sum({.are_hints = true});
  for (const int width : {kBlock - 1, 2 * kBlock + 1, kBlock + 1, -3, 3}) {
    for (const int factor : {1, 2}) {
      const int size = std::max(width, 1);
      const auto row = upload<float>(counting({size})), other = sentinels<float>(size);
      const auto out = sentinels<float>(size);
      ASSERT_OK(subtract.launch(device(), 1, row, factor == 2 ? row : other, out, width));
      const auto expected = [&](int at) {
        return at < width ? factor * at - width * (width - 1) / 2.0 : kSentinel;
      };
      EXPECT_TRUE(holds(out, tabulate(size, expected))) << width << " " << factor;
    }
  }
}

TEST(ShortLoops, HaveVariantsOfTheirOwnOnlyWithHints) {
  const auto row = sentinels<float>(9 * kBlock), other = sentinels<float>(9 * kBlock),
             out = sentinels<float>(9 * kBlock);
  const auto variants = [&](KernelOptions options) {
    const auto subtract = row_less_its_sum(options);
    return must(warm_up([&] {
      absl::Status status;
      for (int width = 16; width <= 9 * kBlock; width += 16)
        status.Update(subtract.launch(device(), 1, row, other, out, width));
      return status;
    }));
  };
  EXPECT_EQ(variants({}), 1);
  // For one iteration, for two and for more.
  EXPECT_EQ(variants({.are_hints = true}), 3);
}

}  // namespace
}  // namespace kiln::e2e
