// Joining and splitting tiles, and the operations that move elements by their values.
#include <algorithm>
#include <bit>
#include <cmath>

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;

Index with(Index index, int dim, int coordinate) {
  index[dim] = coordinate;
  return index;
}

// NaN is the largest.
Array sorted(const Array& x, int dim, bool descending) {
  const auto comes_first = [](double a, double b) {
    return std::isnan(b) ? !std::isnan(a) : a < b;
  };
  std::map<Index, std::vector<double>> lines;
  return tabulate(x.shape, [&](const Index& at) {
    std::vector<double>& line = lines[with(at, dim, 0)];
    if (line.empty()) {
      for (int step = 0; step < x.shape[dim]; ++step) line.push_back(x.at(with(at, dim, step)));
      std::ranges::sort(line, comes_first);
      if (descending) std::ranges::reverse(line);
    }
    return line[at[dim]];
  });
}

Array concatenated(const Array& a, const Array& b, int dim) {
  const int first = a.shape[dim];
  return tabulate(with(a.shape, dim, first + b.shape[dim]), [&](const Index& at) {
    return at[dim] < first ? a.at(at) : b.at(with(at, dim, at[dim] - first));
  });
}

class EachTiling : public testing::TestWithParam<Tiling> {
 protected:
  static const Shape& shape() { return GetParam().shape; }
  static int last() { return static_cast<int>(shape().size()) - 1; }
  static void run(const ProbeBody& body) { run_probe({.num_warps = GetParam().warps}, body); }
};
INSTANTIATE_TEST_SUITE_P(, EachTiling, testing::ValuesIn(varied_tilings()),
                         PrintToStringParamName());

TEST_P(EachTiling, IsJoinedSplitAndConcatenated) {
  const Array as = counting(shape());
  const Array bs = scaled(as, -1);
  Shape thin = shape();
  thin.push_back(1);
  const Array pairs = concatenated(reshaped(as, thin), reshaped(bs, thin), last() + 1);
  const Array short_bs =
      window(bs, Index(shape().size(), 0), with(shape(), 0, cdiv(shape()[0], 3)));
  run([&](Probe& probe) {
    const Tile a = probe.input(as, tl::int16);
    const Tile b = probe.input(bs, tl::int16);
    probe.expect(tl::join(a, b), pairs);
    probe.expect(tl::interleave(a, b), reshaped(pairs, with(shape(), last(), 2 * shape().back())));
    const auto [first, second] = tl::split(probe.input(pairs, tl::float32));
    probe.expect(first, as);
    probe.expect(second, bs);
    probe.expect(tl::cat(a, b, {.dim = -1}), concatenated(as, bs, last()));
    probe.expect(tl::cat(a, probe.input(short_bs, tl::int16)), concatenated(as, short_bs, 0));
  });
}

TEST_P(EachTiling, IsFlippedGatheredAndCounted) {
  const Array xs = random_integers(shape(), 0, -2, 40);
  run([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int32);
    for (int dim : {0, last()}) {
      const int extent = shape()[dim];
      probe.expect(tl::flip(x, {.dim = dim}), tabulate(shape(), [&](const Index& at) {
                     return xs.at(with(at, dim, extent - 1 - at[dim]));
                   }));
      const Array indices =
          random_integers(with(shape(), dim, dim == 0 ? 5 : 2 * extent), 1, 0, extent - 1);
      probe.expect(tl::gather(x, probe.input(indices, dim == 0 ? tl::int64 : tl::uint16), dim),
                   tabulate(indices.shape, [&](const Index& at) {
                     return xs.at(with(at, dim, static_cast<int>(indices.at(at))));
                   }));
    }
    const auto count = [&](int bin) {
      return static_cast<double>(std::ranges::count(xs.values, bin));
    };
    probe.expect(tl::histogram(x, 37), tabulate(37, count));
    probe.expect(tl::histogram(x, 4, {.mask = x != 2}), {count(0), count(1), 0, count(3)});
  });
}

TEST_P(EachTiling, IsSorted) {
  const Array xs = random_integers(shape(), 0, -500, 500);
  const int k = cdiv(shape().back(), 11);
  run([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int32);
    probe.expect(tl::sort(x, {.dim = 0}), sorted(xs, 0, false));
    const Array falling = sorted(xs, last(), true);
    probe.expect(tl::topk(x, k),
                 window(falling, Index(shape().size(), 0), with(shape(), last(), k)));
  });
}

class EachElement : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, EachElement, testing::ValuesIn(all_dtypes()), PrintToStringParamName());

TEST_P(EachElement, IsSortedFlippedAndJoined) {
  const DType dtype = GetParam();
  const Array xs =
      random_integers({3, 12}, 0, holds_negatives(dtype) ? -7 : 0, dtype == tl::int1 ? 1 : 7);
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const Tile x = probe.input(xs, dtype);
    const Tile rising = x.sort();
    EXPECT_EQ(rising.dtype(), dtype);
    probe.expect(rising, sorted(xs, 1, false));
    probe.expect(rising.flip(), sorted(xs, 1, true));
    probe.expect(tl::join(rising, x).split()[1], xs);
  });
}

TEST(Sorts, OrderTheEndsOfEachRange) {
  const Array floats = {3, kNan, -kInfinity, 0, kInfinity, -kNan, -1e-40, 1e38, -3};
  const Array words = {0x80000000, 0, 0xFFFFFFFF, 0x7FFFFFFF, 1};
  const Array longs = {0x1p63, 5, 0x1p64 - 2048, 0, 0x1p40};
  run_probe([&](Probe& probe) {
    for (bool descending : {false, true}) {
      const tl::SortOptions order{.descending = descending};
      probe.expect(tl::sort(probe.input(floats, tl::float64), order),
                   sorted(floats, 0, descending));
      probe.expect(tl::sort(probe.input(words, tl::uint32), order), sorted(words, 0, descending));
      probe.expect(tl::sort(probe.input(longs, tl::uint64), order), sorted(longs, 0, descending));
    }
    probe.expect(1 / tl::sort(probe.input({0.0, -0.0}, tl::float32)), {-kInfinity, kInfinity});
    probe.expect(tl::topk(probe.input(floats, tl::float32), 3), {kNan, kNan, kInfinity});
  });
}

TEST(Sorts, MergeLinesThatRiseAndFall) {
  for (int half : {64, 24}) {
    const Array hills = concatenated(sorted(random_integers({4, half}, 0, 0, 99), 1, false),
                                     sorted(random_integers({4, half}, 1, 0, 99), 1, true), 1);
    run_probe([&](Probe& probe) {
      const Tile x = probe.input(hills, tl::float16);
      probe.expect(tl::bitonic_merge(x), sorted(hills, 1, false));
      probe.expect(tl::bitonic_merge(x.T(), {.dim = 0, .descending = true}),
                   transposed(sorted(hills, 1, true)));
    });
  }
}

TEST(Histograms, IgnoreWideValuesThatWouldWrapIntoABinAndRepeatInALoop) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({1, 0x1p32 + 1, -0x1p32, 2, 2}, tl::int64);
    Tile total = tl::zeros({3}, tl::int32);
    for (const Tile& iteration : tl::range(probe.argument(3)))
      total += tl::histogram(x - iteration, 3);
    probe.expect(total, {3, 3, 2});
  });
}

TEST(Shapes, HaveTheirSmallerForms) {
  const Array xs = counting({2, 3});
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int32);
    probe.expect(x.ravel(), counting({6}));
    probe.expect(x.view({3, 2}), counting({3, 2}));
    probe.expect(tl::expand_dims(x, {-1, 0}), counting({1, 2, 3, 1}));
    probe.expect(tl::trans(x, {1, 0}), transposed(xs));
    probe.expect(x(slice(1, 2), slice(2, 3)).item(), scalar(5));
    const auto [rows, columns] = tl::broadcast(tl::arange(0, 2)(all, none), tl::arange(0, 3));
    probe.expect(rows, reshaped({0, 0, 0, 1, 1, 1}, {2, 3}));
    probe.expect(columns, reshaped({0, 1, 2, 0, 1, 2}, {2, 3}));
    const Tile pair = tl::interleave(probe.argument(7), probe.argument(9));
    probe.expect(pair, {7, 9});
    probe.expect(tl::split(pair)[1], scalar(9));
    const Tile base = probe.pointer_to(counting({8}), tl::float32);
    probe.expect(tl::load(tl::join(base + 5, base + tl::arange(0, 2)).flip({.dim = 0})),
                 reshaped({5, 1, 5, 0}, {2, 2}));
  });
}

TEST(Slices, OfAProductAreStoredHalfByHalf) {
  const Array as = random_integers({64, 32}, 0);
  const Array bs = random_integers({32, 192}, 1);
  const Array cs = product(as, bs);
  run_probe([&](Probe& probe) {
    const Tile c = tl::dot(probe.input(as, tl::float16), probe.input(bs, tl::float16));
    const Tile left = c(all, slice(0, 64));
    const Tile right = c(all, slice(128, 192));
    probe.expect(right, window(cs, {0, 128}, {64, 64}));
    probe.expect(c(slice(32, 64)), window(cs, {32, 0}, {32, 192}));
    probe.expect(tl::cat(right, left, {.dim = 1}),
                 concatenated(window(cs, {0, 128}, {64, 64}), window(cs, {0, 0}, {64, 64}), 1));
  });
}

// Rotary embeddings and gated units are written like this.
TEST(Shapes, PairsAndHalvesThatAThreadHoldsNeverLeaveIt) {
  const auto rotate = kernel("rotate", [](tl::Ptr<const float> x, tl::Ptr<float> out) {
    const auto [even, odd] = load_dense(x, {32, 128}).reshape({32, 64, 2}).split();
    const Tile turned = tl::interleave(-odd, even);
    store_dense(out, tl::cat(turned(slice(16, 32)), turned(slice(0, 16))));
  });
  const CompiledKernel compiled = must(rotate.compile("sm90", nullptr, nullptr));
  EXPECT_EQ(compiled.shared_bytes(), 0);
  EXPECT_EQ(compiled.assembly().find("shfl"), std::string::npos);
  const auto out = sentinels<float>(32 * 128);
  ASSERT_OK(rotate.launch(device(), 1, upload<float>(counting({32, 128})), out));
  EXPECT_TRUE(holds(out, tabulate(32, 128, [](int row, int column) {
                      const int partner = (row ^ 16) * 128 + (column ^ 1);
                      return column % 2 == 0 ? -partner : partner;
                    })));
}

// Each stage pairs elements along another bit of their index, so no one layout suits them all.
TEST(Shapes, ButterfliesPassThroughSharedMemoryAFewTimes) {
  constexpr int kWidth = 1024;
  const auto hadamard = kernel("hadamard", [](tl::Ptr<const float> x, tl::Ptr<float> out) {
    Tile rows = load_dense(x, {2, kWidth});
    for (int half = kWidth / 2; half > 0; half /= 2) {
      const Tile pairs = rows.reshape({2, kWidth / half / 2, 2, half});
      const auto [low, high] = tl::split(tl::permute(pairs, {0, 1, 3, 2}));
      rows = tl::permute(tl::join(low + high, low - high), {0, 1, 3, 2}).reshape({2, kWidth});
    }
    store_dense(out, rows);
  });
  const std::string code = must(hadamard.compile("sm90", nullptr, nullptr)).assembly();
  int barriers = 0;
  for (size_t at = 0; (at = code.find("bar.sync", at + 1)) != std::string::npos;) ++barriers;
  EXPECT_LT(barriers, 8);
  const Array impulses = tabulate(2, kWidth, [](int row, int at) { return at == 0x2d5 + row; });
  const auto out = sentinels<float>(2 * kWidth);
  ASSERT_OK(hadamard.launch(device(), 1, upload<float>(impulses), out));
  EXPECT_TRUE(holds(out, tabulate(2, kWidth, [](int row, int at) {
                      return std::popcount(unsigned(at & (0x2d5 + row))) % 2 == 0 ? 1 : -1;
                    })));
}

TEST(Reductions, GiveIndicesCombineBitsAndPropagateNan) {
  const Array xs = random_integers({5, 70}, 0, 0, 100);
  const auto bitwise = [](auto operation) {
    return [=](double x, double y) { return operation(static_cast<int>(x), static_cast<int>(y)); };
  };
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int8);
    probe.expect(x.xor_sum({.axis = 1}), reduced(xs, 1, bitwise(std::bit_xor())));
    probe.expect(x.reduce_or({.axis = 0}), reduced(xs, 0, bitwise(std::bit_or())));
    const auto [largest, where] = tl::max(x, {.axis = 1, .return_indices = true});
    EXPECT_EQ(largest.dtype(), tl::int8);
    probe.expect(largest, reduced(xs, 1, larger));
    probe.expect(where, position_of_extreme(xs, 1, larger));
    probe.expect(tl::min(x, {.axis = 0, .return_indices = true})[1],
                 position_of_extreme(xs, 0, smaller));

    const Tile y = probe.input({1, 5, kNan, -2, kNan}, tl::float32);
    probe.expect(y.max({.propagate_nan = tl::PropagateNan::all}), scalar(kNan));
    probe.expect(y.argmin({.propagate_nan = tl::PropagateNan::all}), scalar(2));
    const Tile tied = probe.input(filled({1, 64}, 1), tl::float32);
    const Tile chosen = tied.argmax({.axis = 1, .tie_break_left = false, .keep_dims = true});
    probe.expect(tl::sum(chosen == tl::arange(0, 64)), scalar(1));
    const Array logits = random_integers({5, 70}, 1);
    probe.expect(probe.input(logits, tl::float32).softmax({.dim = 1}), row_softmax(logits), {1e-5});
    probe.expect(tl::cumsum(probe.input({256, 1, 1}, tl::bfloat16)), {256, 257, 258});
  });
}

}  // namespace
}  // namespace kiln::e2e
