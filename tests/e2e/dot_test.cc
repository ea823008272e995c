// Single matrix products: their dtypes and shapes, and what is done with their results.

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;

struct Product {
  DType dtype;
  Shape extents;  // m, n and k, after an optional batch
  int warps;

  Shape shape_of(int rows, int columns) const {
    const size_t first = extents.size() - 3;
    Shape shape(extents.begin(), extents.begin() + first);
    shape.insert(shape.end(), {extents[first + rows], extents[first + columns]});
    return shape;
  }
  Array left() const { return random_integers(shape_of(0, 2), 0, holds_negatives(dtype) ? -3 : 0); }
  Array right() const {
    return random_integers(shape_of(2, 1), 1, holds_negatives(dtype) ? -3 : 0);
  }
};

void PrintTo(const Product& product, std::ostream* out) {
  *out << testing::PrintToString(product.dtype) << "_" << shape_name(product.extents) << "_on_"
       << product.warps << "_warps";
}

std::vector<Product> products() {
  return {
      // Each dtype, at a size that every matrix unit takes and at one that none does.
      {tl::float16, {64, 64, 32}, 4},
      {tl::bfloat16, {128, 32, 64}, 8},
      {tl::float32, {64, 32, 32}, 4},
      {tl::float64, {32, 32, 16}, 4},
      {tl::int8, {64, 64, 64}, 4},
      {tl::uint8, {64, 16, 32}, 4},
      {tl::float8e4nv, {64, 32, 64}, 4},
      {tl::float8e5, {64, 64, 32}, 4},
      {tl::float8e4b8, {32, 32, 32}, 2},
      {tl::float8e5b16, {32, 32, 32}, 4},
      {tl::float16, {5, 13, 7}, 4},
      {tl::bfloat16, {100, 24, 40}, 8},
      {tl::float32, {33, 9, 12}, 2},
      {tl::float64, {7, 11, 3}, 1},
      {tl::int8, {20, 40, 50}, 4},
      {tl::float8e4nv, {70, 12, 48}, 4},
      // More warps than there is work, and fewer.
      {tl::float16, {16, 16, 16}, 1},
      {tl::float16, {16, 16, 16}, 16},
      {tl::bfloat16, {64, 64, 16}, 1},
      {tl::bfloat16, {64, 128, 32}, 16},
      {tl::float16, {1, 1, 1}, 4},
      {tl::float16, {1, 64, 128}, 4},
      {tl::bfloat16, {64, 1, 64}, 4},
      // Extents that leave registers or whole warps without work.
      {tl::bfloat16, {64, 176, 32}, 4},
      {tl::float16, {192, 48, 16}, 16},
      {tl::float16, {80, 128, 48}, 8},
      // Batches.
      {tl::float16, {2, 64, 32, 32}, 4},
      {tl::float32, {4, 16, 16, 16}, 8},
      {tl::int8, {3, 5, 7, 9}, 2},
  };
}

class Dot : public testing::TestWithParam<Product> {};
INSTANTIATE_TEST_SUITE_P(, Dot, testing::ValuesIn(products()), PrintToStringParamName());

TEST_P(Dot, MultipliesLoadedAndComputedOperands) {
  const DType dtype = GetParam().dtype;
  const Array as = GetParam().left();
  const Array bs = GetParam().right();
  const Array expected = product(as, bs);
  const Array addends = random_integers(expected.shape, 2);
  run_probe({.num_warps = GetParam().warps}, [&](Probe& probe) {
    const Tile c = tl::dot(probe.input(as, dtype), probe.input(bs, dtype));
    probe.expect(c, expected);
    // Adding one makes the operands' padding non-zero.
    const auto computed = [&](const Array& values) {
      const Array less = map(values, [](double value) { return value - 1; });
      return (probe.input(less, tl::int8) + 1).to(dtype);
    };
    const Tile b = tl::trans(computed(transposed(bs)));
    probe.expect(tl::dot(computed(as), b, {.acc = probe.input(addends, c.dtype())}),
                 plus(expected, addends));
  });
}

class DotResult : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Warps, DotResult, testing::Values(1, 2, 4, 8, 16),
                         PrintToStringParamName());

TEST_P(DotResult, IsReducedAlongEachAxis) {
  const Array as = random_integers({64, 64}, 0);
  const Array bs = random_integers({64, 64}, 1);
  const Array cs = product(as, bs);
  run_probe({.num_warps = GetParam()}, [&](Probe& probe) {
    const Tile c = tl::dot(probe.input(as, tl::float16), probe.input(bs, tl::float16));
    for (int axis : {0, 1}) {
      probe.expect(tl::max(c, {.axis = axis}), reduced(cs, axis, larger));
      probe.expect(tl::sum(c, {.axis = axis}), reduced(cs, axis, std::plus()));
    }
  });
}

TEST_P(DotResult, IsScannedTransposedAndSliced) {
  const Array as = random_integers({64, 16}, 0);
  const Array bs = random_integers({16, 40}, 1);
  const Array cs = product(as, bs);
  run_probe({.num_warps = GetParam()}, [&](Probe& probe) {
    const Tile c = tl::dot(probe.input(as, tl::bfloat16), probe.input(bs, tl::bfloat16));
    probe.expect(tl::cumsum(c, {.axis = 0}), scanned(cs, 0, std::plus()));
    probe.expect(tl::cumsum(c, {.axis = 1, .reverse = true}), scanned(cs, 1, std::plus(), true));
    probe.expect(tl::trans(c).to(tl::float16), transposed(cs));
    probe.expect(c(slice(32, 64), slice(8, 24)), window(cs, {32, 8}, {32, 16}));
    probe.expect(tl::reshape(c, {40, 64}), reshaped(cs, {40, 64}));
  });
}

TEST_P(DotResult, FindsNearestCentresAndCountsThem) {
  const Array points = random_integers({64, 32}, 0);
  const Array centres = random_integers({16, 32}, 1);
  Array counts = filled({16}, 0);
  for (double centre :
       position_of_extreme(product(points, transposed(centres)), 1, smaller).values) {
    ++counts.values[static_cast<int>(centre)];
  }
  run_probe({.num_warps = GetParam()}, [&](Probe& probe) {
    const Tile scores =
        tl::dot(probe.input(points, tl::float32), tl::trans(probe.input(centres, tl::float32)));
    const Tile nearest = tl::argmin(scores, {.axis = 1});
    probe.expect(tl::sum(nearest(all, none) == tl::arange(0, 16), {.axis = 0}), counts);
  });
}

TEST_P(DotResult, FeedsEitherSideOfAnotherDot) {
  const Array as = random_integers({64, 32}, 0, -1, 1);
  const Array bs = random_integers({32, 64}, 1, -1, 1);
  const Array ds = random_integers({64, 64}, 2);
  const Array cs = product(as, bs);
  run_probe({.num_warps = GetParam()}, [&](Probe& probe) {
    const Tile c =
        tl::dot(probe.input(as, tl::float16), probe.input(bs, tl::float16)).to(tl::float16);
    const Tile d = probe.input(ds, tl::float16);
    probe.expect(tl::dot(c, d), product(cs, ds));
    probe.expect(tl::dot(d, c, {.acc = tl::dot(tl::trans(c), d)}),
                 plus(product(ds, cs), product(transposed(cs), ds)));
  });
}

// The registers of a result match those of a left operand differently at each width.
TEST(Dots, ChainInEveryOperandWidth) {
  const Array as = random_integers({64, 32}, 0, 0, 1);
  const Array bs =
      tabulate(32, 32, [](int row, int column) { return (row * 5 + column) % 8 == 0; });
  const Array ds = random_integers({32, 32}, 2);
  for (DType dtype : {tl::float32, tl::int8, tl::float8e4nv}) {
    run_probe([&](Probe& probe) {
      const Tile c = tl::dot(probe.input(as, dtype), probe.input(bs, dtype));
      probe.expect(tl::dot(c.to(dtype), probe.input(ds, dtype)), product(product(as, bs), ds));
    });
  }
}

TEST(Dots, IeeePrecisionKeepsEveryBitOfFloat32) {
  const Array as = random_integers({64, 16}, 0, -100'000, 100'000);
  const Array bs = random_integers({16, 32}, 1);
  run_probe([&](Probe& probe) {
    const Tile a = probe.input(as, tl::float32);
    const Tile b = probe.input(bs, tl::float32);
    probe.expect(tl::dot(a, b, {.input_precision = tl::InputPrecision::ieee}), product(as, bs));
    // tf32 may drop all but 11 bits of each of the 16 terms.
    probe.expect(tl::dot(a, b), product(as, bs), {.absolute = 16 * 300'000 * 0x1p-10});
  });
}

TEST(Dots, BytesUseTheirWholeRange) {
  for (const auto& [dtype, lowest] : {std::pair(tl::int8, -128), std::pair(tl::uint8, 0)}) {
    const Array as = random_integers({64, 64}, 0, lowest, lowest + 255);
    const Array bs = random_integers({64, 32}, 1, lowest, lowest + 255);
    run_probe([&, dtype = dtype](Probe& probe) {
      probe.expect(tl::dot(probe.input(as, dtype), probe.input(bs, dtype)), product(as, bs));
    });
  }
}

TEST(Dots, MixTwoFloat8Formats) {
  const Array as = random_integers({64, 32}, 0);
  const Array bs = random_integers({32, 32}, 1);
  run_probe([&](Probe& probe) {
    probe.expect(tl::dot(probe.input(as, tl::float8e4nv), probe.input(bs, tl::float8e5)),
                 product(as, bs));
  });
}

// One warp has no registers for these operands whole.
TEST(Dots, TakeDeepOperandsThatTheKernelComputes) {
  const Array as = random_integers({32, 512}, 0), bs = random_integers({16, 512}, 1);
  const Array steps = tabulate(32, 512, [](int, int column) { return column % 3; });
  const Array running = scanned(bs, 0, std::plus());
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const Tile a = probe.input(reshaped(as, {32, 4, 128}), tl::float16);
    const Tile b = probe.input(bs, tl::float16);
    const Tile left = tl::reshape(a, {32, 512}) + (tl::arange(0, 512) % 3).to(tl::float16);
    probe.expect(tl::dot(left, tl::trans(tl::cumsum(b, {.axis = 0}).to(tl::float16))),
                 product(plus(as, steps), transposed(running)));
  });
}

TEST(Dots, UseOneTileOnBothSides) {
  const Array xs = random_integers({64, 48}, 0);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::bfloat16);
    probe.expect(tl::dot(x, tl::trans(x)), product(xs, transposed(xs)));
    probe.expect(tl::dot(tl::trans(x), x), product(transposed(xs), xs));
    probe.expect(x + 1, plus(xs, filled({1, 1}, 1)));
  });
}

TEST(Dots, TakeConstantBroadcastAndSlicedOperands) {
  const Array xs = random_integers({64, 64}, 0);
  const Array bias = random_integers({1, 64}, 1);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::float16);
    const Tile row = probe.input(bias, tl::float32);
    probe.expect(tl::dot(tl::full({16, 64}, 2, tl::float16), x), product(filled({16, 64}, 2), xs));
    probe.expect(tl::dot(x, x, {.acc = tl::broadcast_to(row, {64, 64})}),
                 plus(product(xs, xs), bias));
    probe.expect(tl::dot(x(all, slice(32, 64)), x(slice(3, 35), all)),
                 product(window(xs, {0, 32}, {64, 32}), window(xs, {3, 0}, {32, 64})));
  });
}

// Each 64 rows are then the same instruction on the same registers, which ptxas would run once.
TEST(Dots, TakeALeftOperandWhoseRowsAreAllEqual) {
  for (const int depth : {16, 64}) {
    const Array row = random_integers({1, depth}, 0);
    const Array bs = random_integers({depth, 16}, 1);
    const Array as = tabulate(256, depth, [&](int /*row*/, int k) { return row.values[k]; });
    run_probe([&](Probe& probe) {
      const Tile b = probe.input(bs, tl::float16);
      probe.expect(tl::dot(tl::broadcast_to(probe.input(row, tl::float16), {256, depth}), b),
                   product(as, bs));
      probe.expect(tl::dot(tl::full({128, depth}, 1, tl::float16), b),
                   product(filled({128, depth}, 1), bs));
    });
  }
}

TEST(Dots, LeaveTheirAccumulatorOperandIntact) {
  const Array as = random_integers({64, 32}, 0);
  const Array bs = random_integers({32, 32}, 1);
  const Array once = product(as, bs);
  run_probe([&](Probe& probe) {
    const Tile a = probe.input(as, tl::float16);
    const Tile b = probe.input(bs, tl::float16);
    const Tile first = tl::dot(a, b);
    const Tile second = tl::dot(a, b, {.acc = first});
    probe.expect(second + first, scaled(once, 3));
  });
}

TEST(Dots, KeepInfinityAndNanInTheirOwnRows) {
  Array as = random_integers({20, 24}, 0);
  as.values[3 * 24 + 23] = kNan;
  as.values[7 * 24] = kInfinity;
  const Array bs = random_integers({24, 20}, 1, 1, 3);
  run_probe([&](Probe& probe) {
    probe.expect(tl::dot(probe.input(as, tl::float16), probe.input(bs, tl::float16)),
                 product(as, bs));
  });
}

}  // namespace
}  // namespace kiln::e2e
