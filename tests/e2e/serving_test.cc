// The forms that inference kernels take: packed weights, gathered rows, and grids of many tiles.
#include <kiln/report.h>

#include "harness.h"

namespace kiln::e2e {
namespace {

using Halves = tl::Ptr<const Float16>;
using Integers = tl::Ptr<const int>;

// Whether the report of a kernel's compilation for Hopper has these words.
template <class... Arguments>
bool reports(const auto& kernel, std::string_view words, const Arguments&... arguments) {
  return has(must(make_report(must(kernel.compile("sm90", arguments...)))).text, words);
}

struct Packing {
  int rows, bits, group;
  bool is_masked;
};

void PrintTo(const Packing& packing, std::ostream* out) {
  *out << packing.rows << " rows, " << packing.bits << " bits, groups of " << packing.group;
}

class PackedWeights : public testing::TestWithParam<Packing> {};

// Each element loads the word that holds it, and its group's scale, as GPTQ's kernels do.
TEST_P(PackedWeights, AreLoadedOnceAndDecodedInRegisters) {
  constexpr int kColumns = 64, kStep = 64;
  const auto [rows, bits, group, is_masked] = GetParam();
  const int depth = is_masked ? 160 : 192;
  const int in_word = 32 / bits, zero = 1 << (bits - 1);
  const auto multiply = kernel(
      "packed_matmul", {.num_warps = 4},
      [=](Halves a, Integers words, Halves scales, tl::Ptr<float> c, tl::I32 k) {
        const Tile row = tl::arange(0, rows)(all, none),
                   column = tl::arange(0, kColumns)(none, all);
        Tile sum = tl::zeros({rows, kColumns}, tl::float32);
        for (const Tile& step : tl::range(tl::cdiv(k, kStep))) {
          const Tile along = step * kStep + tl::arange(0, kStep);
          const Tile down = along(all, none);
          const Tile exists = is_masked ? down < k : Tile(true);
          const Tile word = tl::load(words + down / in_word * kColumns + column, {.mask = exists});
          const Tile scale = tl::load(scales + down / group * kColumns + column, {.mask = exists});
          const Tile weight = ((word >> down % in_word * bits) & (2 * zero - 1)) - zero;
          const Tile left =
              tl::load(a + row * k + along(none, all), {.mask = along(none, all) < k});
          sum = tl::dot(left, weight.to(tl::float16) * scale, {.acc = sum});
        }
        tl::store(c + row * kColumns + column, sum);
      });
  const Array a = random_integers({rows, depth}, 1);
  const Array weights = random_integers({depth, kColumns}, 2, -zero, zero - 1);
  const Array scales = random_integers({cdiv(depth, group), kColumns}, 3);
  const Array words = tabulate(depth / in_word, kColumns, [&](int word, int column) {
    uint32_t packed = 0;
    for (int place = 0; place < in_word; ++place)
      packed |= uint32_t(weights.at({word * in_word + place, column}) + zero) << place * bits;
    return static_cast<int32_t>(packed);
  });
  const Array b = tabulate(depth, kColumns, [&](int down, int column) {
    return weights.at({down, column}) * scales.at({down / group, column});
  });
  const auto c = sentinels<float>(rows * kColumns);
  ASSERT_OK(multiply.launch(device(), 1, upload<Float16>(a), upload<int>(words),
                            upload<Float16>(scales), c, depth));
  EXPECT_TRUE(holds(c, product(a, b)));
  for (const char* words : {"neighbours share is loaded once", "computed transposed"})
    EXPECT_TRUE(reports(multiply, words, nullptr, nullptr, nullptr, nullptr, depth)) << words;
}

INSTANTIATE_TEST_SUITE_P(, PackedWeights,
                         testing::Values(Packing{16, 4, 32, false}, Packing{64, 4, 128, true},
                                         Packing{8, 2, 16, true}, Packing{32, 8, 64, false}));

// One float16 at a time would be a loop of compare-and-swap for each.
TEST(SplitDepth, AddsItsTransposedSumsInVectors) {
  constexpr int kRows = 16, kColumns = 64, kStep = 64, kDepth = 512;
  const auto multiply =
      kernel("split_matmul", [](Halves a, Halves b, tl::Ptr<Float16> c, tl::I32 k) {
        const Tile row = tl::arange(0, kRows)(all, none),
                   column = tl::arange(0, kColumns)(none, all);
        Tile sum = tl::zeros({kRows, kColumns}, tl::float32);
        for (const Tile& at : tl::range(tl::program_id(0) * kStep, k, 2 * kStep)) {
          const Tile along = at + tl::arange(0, kStep);
          sum = tl::dot(tl::load(a + row * k + along(none, all)),
                        tl::load(b + along(all, none) * kColumns + column), {.acc = sum});
        }
        tl::atomic_add(c + row * kColumns + column, sum.to(tl::float16));
      });
  const Array a = random_integers({kRows, kDepth}, 1, -1, 1);
  const Array b = random_integers({kDepth, kColumns}, 2, -1, 1);
  const auto c = upload<Float16>(filled({kRows, kColumns}, 0));
  ASSERT_OK(multiply.launch(device(), 2, upload<Float16>(a), upload<Float16>(b), c, kDepth));
  EXPECT_TRUE(holds(c, product(a, b)));
  EXPECT_TRUE(reports(multiply, "computed transposed", nullptr, nullptr, nullptr, kDepth));
  const std::string ptx =
      must(multiply.compile("sm90", nullptr, nullptr, nullptr, kDepth)).assembly();
  EXPECT_TRUE(has(ptx, "add.noftz.v4.f16x2"));
  EXPECT_FALSE(has(ptx, "acq"));
}

template <class Float>
void expect_exact_fields(DType dtype) {
  constexpr int kCount = 4096, kWidest = 12;
  const auto convert = kernel("fields", [=](Integers x, tl::Ptr<Float> out) {
    const Tile at = tl::arange(0, kCount);
    const Tile word = tl::load(x + at);
    for (int bits = 1; bits <= kWidest; ++bits) {
      const Tile field = word & ((1 << bits) - 1);
      tl::store(out + (2 * bits - 2) * kCount + at, field.to(dtype));
      tl::store(out + (2 * bits - 1) * kCount + at, (field - (1 << (bits - 1))).to(dtype));
    }
    tl::store(out + 2 * kWidest * kCount + at, word.to(tl::int8).to(dtype));
  });
  const auto out = sentinels<Float>((2 * kWidest + 1) * kCount);
  const Array words = tabulate(kCount, [](int at) { return at - 7 * kCount; });
  ASSERT_OK(convert.launch(device(), 1, upload<int>(words), out));
  EXPECT_TRUE(holds(out, tabulate(2 * kWidest + 1, kCount, [](int row, int at) -> double {
                      if (row == 2 * kWidest) return static_cast<int8_t>(at);
                      const int half = 1 << row / 2;
                      return Float(static_cast<float>(at % (2 * half) - row % 2 * half));
                    })));
}

TEST(SmallIntegers, BecomeFloat16OfEveryWidth) { expect_exact_fields<Float16>(tl::float16); }
TEST(SmallIntegers, BecomeBFloat16OfEveryWidth) { expect_exact_fields<BFloat16>(tl::bfloat16); }

TEST(BranchOnAMask, ReadsWhatItsArmWould) {
  constexpr int kWidth = 64;
  const auto copy = kernel("maybe_masked", [](tl::Ptr<const float> x, tl::Ptr<float> out,
                                              tl::I32 length) {
    const Tile at = tl::arange(0, kWidth);
    Tile values = tl::zeros({kWidth}, tl::float32);
    tl::if_(
        length < kWidth, [&] { values = tl::load(x + at, {.mask = at < length, .other = 7}) * 2; },
        [&] { values = tl::load(x + at) + 1; });
    tl::store(out + at, values);
  });
  for (const int length : {16, kWidth}) {
    const auto out = sentinels<float>(kWidth);
    ASSERT_OK(copy.launch(device(), 1, upload<float>(counting({length})), out, length));
    EXPECT_TRUE(holds(out, tabulate(kWidth, [&](int at) {
                        return length == kWidth ? at + 1 : 2 * (at < length ? at : 7);
                      })));
  }
  const auto stages = must(must(copy.compile("sm90", nullptr, nullptr, 16)).stages());
  const auto merged = std::ranges::find(stages, "merge-branches", &CompiledKernel::Stage::name);
  EXPECT_FALSE(has(merged->text, " if "));
}

// A program for each block of rows, matrix of b and half of its columns.
auto stacked_matmul(int warps, bool gathers) {
  constexpr int kRows = 128, kColumns = 128, kStep = 64;
  return kernel("stacked_matmul", {.num_warps = warps, .num_stages = 4},
                [=](Halves a, Halves b, tl::Ptr<Float16> c, Integers order, tl::I32 m, tl::I32 k) {
                  const Tile row = (tl::program_id(0) * kRows + tl::arange(0, kRows))(all, none);
                  const Tile block = tl::program_id(2) * tl::num_programs(1) + tl::program_id(1);
                  const Tile column = block * kColumns + tl::arange(0, kColumns)(none, all);
                  const Tile source = gathers ? tl::load(order + row, {.mask = row < m}) : row;
                  Tile sum = tl::zeros({kRows, kColumns}, tl::float32);
                  for (const Tile& at : tl::range(0, k, kStep)) {
                    const Tile along = at + tl::arange(0, kStep);
                    const Tile left = tl::load(a + source * k + along(none, all),
                                               {.mask = (row < m) & (along(none, all) < k)});
                    const Tile right =
                        tl::load(b + column * k + along(all, none), {.mask = along(all, none) < k});
                    sum = tl::dot(left, right, {.acc = sum});
                  }
                  const Tile n = tl::num_programs(1) * tl::num_programs(2) * kColumns;
                  tl::store(c + row * n + column, sum, {.mask = row < m});
                });
}

class ManyTiles : public testing::TestWithParam<std::tuple<int, bool>> {};

TEST_P(ManyTiles, AreEachMultipliedOnce) {
  const auto [warps, gathers] = GetParam();
  // More programs than the device has multiprocessors, and the last rows end inside a block.
  const int row_blocks = device().multiprocessors() / 4 + 1;
  const int m = 128 * row_blocks - 16, n = 512, k = 144;
  const Array a = random_integers({m, k}, 1, -1, 1), b = random_integers({n, k}, 2, -1, 1);
  const Array order = tabulate(m, [&](int row) { return gathers ? m - 1 - row : row; });
  const auto multiply = stacked_matmul(warps, gathers);
  const auto c = sentinels<Float16>(m * n);
  ASSERT_OK(multiply.launch(device(), {row_blocks, 2, 2}, upload<Float16>(a), upload<Float16>(b), c,
                            upload<int>(order), m, k));
  const Array gathered = tabulate(
      m, k, [&](int row, int at) { return a.at({static_cast<int>(order.values[row]), at}); });
  EXPECT_TRUE(holds(c, product(gathered, transposed(b))));
  const auto says = [&](const char* words) {
    return reports(multiply, words, nullptr, nullptr, nullptr, nullptr, m, k);
  };
  EXPECT_TRUE(says("each block runs one program after another"));
  EXPECT_EQ(says("warps of their own make the loop's copies"), gathers);
}

INSTANTIATE_TEST_SUITE_P(, ManyTiles, testing::Combine(testing::Values(4, 8), testing::Bool()));

}  // namespace
}  // namespace kiln::e2e
