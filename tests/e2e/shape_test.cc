// Making tiles and rearranging them, at extents that are and are not powers of two.
#include <algorithm>
#include <numeric>

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;

Array broadcast(const Array& x, const Shape& shape) { return plus(x, filled(shape, 0)); }

class AnyTile : public testing::TestWithParam<Tiling> {
 protected:
  static const Shape& shape() { return GetParam().shape; }
  static int rank() { return static_cast<int>(shape().size()); }
  static void run(const ProbeBody& body) { run_probe({.num_warps = GetParam().warps}, body); }
};
INSTANTIATE_TEST_SUITE_P(, AnyTile, testing::ValuesIn(varied_tilings()), PrintToStringParamName());

TEST_P(AnyTile, IsMadeCopiedAndBroadcast) {
  const Array xs = counting(shape());
  run([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::float32);
    probe.expect(x, xs);
    probe.expect(tl::zeros_like(x), filled(shape(), 0));
    probe.expect(tl::full(shape(), probe.argument(-5), tl::int16), filled(shape(), -5));
    for (int axis = 0; axis < rank(); ++axis) {
      Shape flat = shape();
      flat[axis] = 1;
      const Array ys = random_integers(flat, axis);
      const Tile y = probe.input(ys, tl::int8);
      probe.expect(x + y, plus(xs, ys));
      probe.expect(tl::broadcast_to(y, shape()), broadcast(ys, shape()));
    }
  });
}

TEST_P(AnyTile, IsPermutedAndFlattened) {
  const Array xs = counting(shape());
  run([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int16);
    std::vector<int> order(rank());
    std::iota(order.begin(), order.end(), 0);
    for (int turn = 0; turn < rank(); ++turn) {
      const Tile turned = tl::permute(x, order);
      probe.expect(turned, permuted(xs, order));
      probe.expect(tl::reshape(turned, {xs.size()}), reshaped(permuted(xs, order), {xs.size()}));
      std::ranges::rotate(order, order.begin() + 1);
    }
  });
}

TEST_P(AnyTile, IsSliced) {
  const Array xs = counting(shape());
  run([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::int32);
    const int extent = shape()[0];
    for (const auto& [start, stop] : {std::pair(0, (extent + 1) / 2), std::pair(extent / 2, extent),
                                      std::pair(extent / 3, extent - extent / 4)}) {
      Index origin(rank(), 0);
      Shape part = shape();
      origin[0] = start;
      part[0] = stop - start;
      probe.expect(x(slice(start, stop)), window(xs, origin, part));
      if (rank() == 1) continue;
      origin[1] = shape()[1] / 2;
      part[1] = shape()[1] - origin[1];
      probe.expect(x(slice(start, stop), slice(origin[1], shape()[1])), window(xs, origin, part));
    }
  });
}

struct Reshaping {
  Shape from;
  Shape to;
  int warps;
};
void PrintTo(const Reshaping& reshaping, std::ostream* out) {
  *out << shape_name(reshaping.from) << "_to_" << shape_name(reshaping.to);
}

class Reshape : public testing::TestWithParam<Reshaping> {};
INSTANTIATE_TEST_SUITE_P(, Reshape,
                         testing::ValuesIn(std::vector<Reshaping>{{{256}, {16, 16}, 4},
                                                                  {{8, 64}, {32, 2, 8}, 2},
                                                                  {{3, 64}, {12, 16}, 4},
                                                                  {{176}, {11, 16}, 1},
                                                                  {{5, 13}, {13, 5}, 4},
                                                                  {{3, 5, 7}, {21, 5}, 8},
                                                                  {{1000}, {10, 10, 10}, 16},
                                                                  {{16, 3}, {3, 16}, 2},
                                                                  {{7, 1, 4}, {1, 28, 1}, 4}}),
                         PrintToStringParamName());

TEST_P(Reshape, KeepsRowMajorOrder) {
  const Shape& to = GetParam().to;
  const Array xs = counting(GetParam().from);
  const Array expected = reshaped(xs, to);
  run_probe({.num_warps = GetParam().warps}, [&](Probe& probe) {
    const Tile x = tl::reshape(probe.input(xs, tl::float32), to);
    probe.expect(x, expected);
    probe.expect(tl::sum(x, {.axis = 1}), reduced(expected, 1, std::plus()));
    probe.expect(tl::reshape(positions(xs.shape), to), expected);
    const Tile pointers = probe.pointer_to(xs, tl::int64) + positions(xs.shape);
    probe.expect(tl::load(tl::reshape(pointers, to)), expected);
  });
}

class Transpose : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, Transpose,
                         testing::Values(tl::int1, tl::int8, tl::float8e5, tl::bfloat16,
                                         tl::float32, tl::int64),
                         PrintToStringParamName());

TEST_P(Transpose, MovesElementsOfEveryWidth) {
  run_probe([](Probe& probe) {
    for (const Shape& shape : {Shape{32, 64}, Shape{24, 40}, Shape{3, 8, 5}}) {
      const Array xs = random_integers(shape, 0, 0, GetParam() == tl::int1 ? 1 : 8);
      probe.expect(tl::trans(probe.input(xs, GetParam())), transposed(xs));
    }
  });
}

TEST(Shapes, ATileMeetsItsOwnTranspose) {
  run_probe([](Probe& probe) {
    for (int extent : {7, 32, 48}) {
      const Array xs = counting({extent, extent});
      const Tile x = probe.input(xs, tl::float32);
      probe.expect(x + tl::trans(x) * 2, plus(xs, scaled(transposed(xs), 2)));
      probe.expect(tl::trans(tl::trans(x)), xs);
    }
  });
}

TEST(Shapes, OneVectorServesAsRowAndColumn) {
  const Array xs = random_integers({37}, 0);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::float32);
    const Array differences = map(reshaped(xs, {37, 1}), reshaped(xs, {1, 37}), std::minus());
    probe.expect(x(all, none) - x(none, all), differences);
    probe.expect(tl::expand_dims(x, 1) - x, differences);
    probe.expect(x(none, all, none), reshaped(xs, {1, 37, 1}));
    probe.expect(tl::expand_dims(x, -2), reshaped(xs, {1, 37}));
    probe.expect(tl::broadcast_to(x, {3, 37}), broadcast(reshaped(xs, {1, 37}), {3, 37}));
  });
}

TEST(Shapes, ScalarsAndTilesOfOneElementConvert) {
  run_probe([](Probe& probe) {
    const Tile number = probe.input(scalar(5), tl::int32);
    probe.expect(number(none), {5});
    probe.expect(tl::reshape(number, {1, 1}), filled({1, 1}, 5));
    probe.expect(tl::broadcast_to(number, {2, 3}), filled({2, 3}, 5));
    probe.expect(tl::reshape(probe.input({7}, tl::int32), {}) + number, scalar(12));
  });
}

TEST(Shapes, SlicesCombineWithEachOther) {
  const Array xs = random_integers({16, 128}, 0, -50, 50);
  const auto columns = [&](int start, int count) { return window(xs, {0, start}, {16, count}); };
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, tl::float16);
    probe.expect(x(all, slice(0, 64)) + x(all, slice(64, 128)),
                 plus(columns(0, 64), columns(64, 64)));
    probe.expect(x(all, slice(1, 128)) + x(all, slice(0, 127)),
                 plus(columns(1, 127), columns(0, 127)));
    probe.expect(x * x(all, slice(5, 6)), map(xs, columns(5, 1), [](double x, double factor) {
                   return rounded(tl::float16, x * factor);
                 }));
    // What a slice cuts off becomes padding, which must not reach a reduction.
    probe.expect(tl::max(x(all, slice(0, 100)), {.axis = 1}), reduced(columns(0, 100), 1, larger));
    probe.expect(x(all, slice(8, 72))(all, slice(8, 11)), columns(16, 3));
  });
}

TEST(Shapes, ArangeStartsAnywhere) {
  run_probe([](Probe& probe) {
    probe.expect(tl::arange(-2, 3), {-2, -1, 0, 1, 2});
    probe.expect(tl::arange(7, 8), {7});
    probe.expect(tl::arange(0, 64)(slice(30, 33)), {30, 31, 32});
    probe.expect(tl::arange(INT32_MAX - 2, INT32_MAX), {INT32_MAX - 2, INT32_MAX - 1});
  });
}

TEST(Shapes, ATileKnowsItsTypeWhileTracing) {
  const auto traced = kernel("types", [](tl::Ptr<const Float16> pointer) {
    const Tile pointers = pointer + positions({3, 5});
    EXPECT_TRUE(pointers.is_pointer());
    EXPECT_EQ(pointers.dtype(), tl::float16);
    EXPECT_EQ(pointers.shape(), (Shape{3, 5}));
    EXPECT_EQ(pointer.rank(), 0);
    EXPECT_FALSE(tl::load(pointers).is_pointer());
  });
  ASSERT_OK(traced.ir().status());
}

TEST(Grids, EachProgramKnowsItsPlace) {
  const Array expected = tabulate(
      {2, 3, 5}, [](const Index& id) { return 235'000 + id[0] * 100 + id[1] * 10 + id[2]; });
  run_probe({}, {5, 3, 2}, [&](Probe& probe) {
    const auto digits = [](auto along) { return along(2) * 100 + along(1) * 10 + along(0); };
    const Tile id = digits([](int axis) { return tl::program_id(axis); });
    const Tile extents = digits([](int axis) { return tl::num_programs(axis); });
    const Tile at = (tl::program_id(2) * 3 + tl::program_id(1)) * 5 + tl::program_id(0);
    tl::store(probe.output(expected, tl::int32) + at, extents * 1000 + id);
  });
}

TEST(Grids, Swizzle2dWalksGroupsOfRowsColumnByColumn) {
  // Five rows of three, in groups of two rows. The last group is short.
  const Array order = {0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11, 12, 13, 14};
  run_probe({}, 15, [&](Probe& probe) {
    const Tile program = tl::program_id(0);
    const auto [row, column] = tl::swizzle2d(program / 3, program % 3, probe.argument(5), 3, 2);
    tl::store(probe.output(order, tl::int32) + row * 3 + column, program);
  });
}

}  // namespace
}  // namespace kiln::e2e
