// Program order holds whatever a launch's arguments overlap. A simulator fails these tests on a
// race even where the values happen to come out right.
#include <functional>
#include <numeric>

#include "harness.h"

namespace kiln::e2e {
namespace {

using In = tl::Ptr<const float>;
using Out = tl::Ptr<float>;
using HalfIn = tl::Ptr<const Float16>;
using HalfOut = tl::Ptr<Float16>;

Array listing(int count, const std::function<double(int)>& value_at) {
  Array array = filled({count}, 0);
  for (int at = 0; at < count; ++at) array.values[at] = value_at(at);
  return array;
}

Array counting(int count) {
  return listing(count, [](int at) { return at; });
}

double small_number(int at) { return at * 7 % 5 + at / 64 % 3 - 3; }

// A matrix times this has each column one further to the right.
Array rotation(int side) {
  return listing(side * side, [=](int at) { return (at / side + 1) % side == at % side; });
}

// h[t + 1] = h[t] * w, with every h[t] in one array.
class Recurrence : public testing::Test {
 protected:
  static constexpr int kSide = 64;
  static constexpr int kSize = kSide * kSide;
  static constexpr int kSteps = 6;

  static Array expected() {
    return listing((kSteps + 1) * kSize, [](int at) {
      const int step = at / kSize;
      const int row = at % kSize / kSide;
      return small_number(row * kSide + (at % kSide + kSide - step) % kSide);
    });
  }

  static auto by_pointers() {
    return kernel("rnn", [](HalfIn in, HalfIn w, HalfOut out, tl::I32 steps) {
      const Tile weights = load_dense(w, {kSide, kSide});
      for (const Tile step : tl::range(steps)) {
        const Tile state = load_dense(in + step * kSize, {kSide, kSide});
        store_dense(out + step * kSize, tl::dot(state, weights));
      }
    });
  }

  Buffer<Float16> states_ = upload<Float16>(
      listing((kSteps + 1) * kSize, [](int at) { return at < kSize ? small_number(at) : 0; }));
  Buffer<Float16> weights_ = upload<Float16>(rotation(kSide));
};

TEST_F(Recurrence, ReadsWhatTheIterationBeforeWroteThroughAnotherArgument) {
  ASSERT_OK(by_pointers().launch(device(), 1, states_, weights_, states_.data() + kSize, kSteps));
  EXPECT_TRUE(holds(states_, expected()));
}

TEST_F(Recurrence, IsRightAfterALaunchWithDisjointArguments) {
  const auto rnn = by_pointers();
  ASSERT_OK(rnn.launch(device(), 1, states_, weights_, sentinels<Float16>(kSteps * kSize), kSteps));
  ASSERT_OK(rnn.launch(device(), 1, states_, weights_, states_.data() + kSize, kSteps));
  EXPECT_TRUE(holds(states_, expected()));
}

TEST_F(Recurrence, KeepsItsOrderThroughDescriptors) {
  const auto rnn = kernel("rnn", [](HalfIn in, HalfIn w, HalfOut out, tl::I32 steps) {
    const auto blocks = [&](const Tile& base) {
      return tl::make_tensor_descriptor(base, {steps * kSide, kSide}, {kSide, 1}, {kSide, kSide});
    };
    const Tile weights = load_dense(w, {kSide, kSide});
    for (const Tile row : tl::range(0, steps * kSide, kSide)) {
      blocks(out).store({row, 0}, tl::dot(blocks(in).load({row, 0}), weights));
    }
  });
  ASSERT_OK(rnn.launch(device(), 1, states_.data(), weights_, states_.data() + kSize, kSteps));
  EXPECT_TRUE(holds(states_, expected()));
}

TEST_F(Recurrence, KeepsItsOrderThroughCarriedPointersAndPlacesFromMemory) {
  const auto rnn = kernel("rnn", [](HalfIn in, HalfIn w, HalfOut out, tl::Ptr<const int> places) {
    const Tile weights = load_dense(w, {kSide, kSide});
    Tile from = in + positions({kSide, kSide});
    for (const Tile step : tl::range(kSteps)) {
      // `out` itself lies past all that `in` reaches.
      store_dense(out + tl::load(places + step), tl::dot(tl::load(from), weights));
      from += kSize;
    }
  });
  const auto places =
      upload<int>(listing(kSteps, [](int step) { return (step + 1 - kSteps) * kSize; }));
  ASSERT_OK(
      rnn.launch(device(), 1, states_.data(), weights_, states_.data() + kSteps * kSize, places));
  EXPECT_TRUE(holds(states_, expected()));
}

TEST(InPlace, AnUpdateThatALoopRepeatsSeesItself) {
  for (const Shape& shape : std::vector<Shape>{{}, {8}, {512}, {24, 40}}) {
    const auto relax = kernel("relax", [&](In in, Out out, tl::I32 steps) {
      for ([[maybe_unused]] const Tile step : tl::range(steps, {.num_stages = 3})) {
        store_dense(out, load_dense(in, shape) + 1);
      }
    });
    const int count = std::accumulate(shape.begin(), shape.end(), 1, std::multiplies());
    const auto x = upload<float>(filled({count}, 0));
    ASSERT_OK(relax.launch(device(), 1, x, x, 5));
    EXPECT_TRUE(holds(x, filled({count}, 5))) << shape_name(shape);
  }
}

// The tiles of its iterations coincide, overlap in part, or lie apart.
TEST(InPlace, ALoopOverTilesSeesWhatEarlierOnesStored) {
  constexpr int kTile = 512, kCount = 19, kFirst = kTile;
  for (const auto& [step, shift] : {std::pair(kTile, 0),
                                    {kTile, kTile},
                                    {kTile, -kTile},
                                    {kTile, 3 * kTile},
                                    {kTile, 4},
                                    {kTile / 2, 0},
                                    {0, 0}}) {
    const auto update = kernel("update", [&](Out x, tl::I32 count) {
      Tile written = kFirst + shift;
      for (const Tile index : tl::range(count)) {
        store_dense(x + written, load_dense(x + kFirst + index * step, {kTile}) + 1);
        written += step;
      }
    });
    Array expected = listing((kCount + 4) * kTile, small_number);
    const auto x = upload<float>(expected);
    for (int index = 0; index < kCount; ++index) {
      const Array before = expected;
      for (int at = kFirst + index * step, end = at + kTile; at < end; ++at)
        expected.values[at + shift] = before.values[at] + 1;
    }
    ASSERT_OK(update.launch(device(), 1, x, kCount));
    EXPECT_TRUE(holds(x, expected)) << step << " " << shift;
  }
}

TEST(InPlace, AShiftIsAMemmoveEitherWay) {
  const auto copy =
      kernel("copy", [](In in, Out out) { store_dense(out, load_dense(in, {1024})); });
  // The last of them leaves only one element in common.
  for (const int distance : {1, 128, 1023}) {
    const int count = 1024 + distance;
    const auto down = upload<float>(counting(count));
    ASSERT_OK(copy.launch(device(), 1, down.data() + distance, down.data()));
    EXPECT_TRUE(
        holds(down, listing(count, [&](int at) { return at < 1024 ? at + distance : at; })));
    const auto up = upload<float>(counting(count));
    ASSERT_OK(copy.launch(device(), 1, up.data(), up.data() + distance));
    EXPECT_TRUE(
        holds(up, listing(count, [&](int at) { return at < distance ? at : at - distance; })));
  }
}

TEST(InPlace, AReverseMayStartFromAPointerToTheEnd) {
  const auto reverse = kernel("reverse", [](In end, Out out) {
    store_dense(out, tl::load(end - 1 - tl::arange(0, 1024)));
  });
  const auto x = upload<float>(counting(1024));
  ASSERT_OK(reverse.launch(device(), 1, x.data() + 1024, x));
  EXPECT_TRUE(holds(x, listing(1024, [](int at) { return 1023 - at; })));
}

TEST(InPlace, NarrowsAnArrayIntoItsOwnBytes) {
  const auto narrow = kernel("narrow", [](tl::Ptr<const int32_t> in, tl::Ptr<int16_t> out) {
    store_dense(out, load_dense(in, {1024}));
  });
  const auto halves =
      upload<int16_t>(listing(2048, [](int at) { return at % 2 == 0 ? at / 2 : 0; }));
  ASSERT_OK(narrow.launch(device(), 1, reinterpret_cast<const int32_t*>(halves.data()), halves));
  Array result = download(halves);
  result.values.resize(1024);
  result.shape = {1024};
  EXPECT_TRUE(matches(result, counting(1024)));
}

TEST(InPlace, TheLaterOfTwoStoresThroughDifferentArgumentsWins) {
  const auto twice = kernel("twice", [](Out first, Out second) {
    const Tile at = tl::arange(0, 1024);
    tl::store(first + at, -1);
    tl::store(second + (1023 - at), at);
  });
  const auto x = sentinels<float>(1024);
  ASSERT_OK(twice.launch(device(), 1, x, x));
  EXPECT_TRUE(holds(x, listing(1024, [](int at) { return 1023 - at; })));
}

TEST(InPlace, EveryBlockOfAClusterReadsADotsOperandBeforeAnyOverwritesIt) {
  constexpr int kSide = 128;
  for (const bool by_descriptors : {false, true}) {
    const auto apply = kernel("apply", {.num_ctas = 2}, [&](HalfIn w, HalfIn in, HalfOut out) {
      const Shape shape = {kSide, kSide};
      if (!by_descriptors)
        return store_dense(out, tl::dot(load_dense(w, shape), load_dense(in, shape)));
      const auto whole = [&](const Tile& base) {
        return tl::make_tensor_descriptor(base, {kSide, kSide}, {kSide, 1}, shape);
      };
      whole(out).store({0, 0}, tl::dot(whole(w).load({0, 0}), whole(in).load({0, 0})));
    });
    const auto x = upload<Float16>(listing(kSide * kSide, small_number));
    ASSERT_OK(apply.launch(device(), 1, upload<Float16>(rotation(kSide)), x, x));
    EXPECT_TRUE(holds(x, listing(kSide * kSide, [](int at) {
                        return small_number((at + kSide) % (kSide * kSide));
                      })));
  }
}

// Every thread loads a position, and one of them overwrites it through a second argument.
class Cursor : public testing::TestWithParam<const char*> {
 protected:
  static void overwrite(const Tile& place, const Tile& value) {
    const std::string way = GetParam();
    if (way == "store") tl::store(place, value);
    if (way == "store_of_another_dtype") tl::store(place.to(tl::pointer_type(tl::uint32)), value);
    if (way == "exchange") tl::atomic_xchg(place, value, {.sem = tl::Semantic::relaxed});
    if (way == "descriptor") tl::make_tensor_descriptor(place, {1}, {1}, {1}).store({0}, value);
    if (way == "constant_in_a_branch") tl::if_(value > 0, [&] { tl::store(place, 2); });
  }

  Buffer<int> position_ = upload<int>(filled({1}, 1));
};

TEST_P(Cursor, IsReadByAllThreadsFirst) {
  const auto step = kernel("step", [](tl::Ptr<const int> position, tl::Ptr<int> next, Out out) {
    const Tile first = tl::load(position);
    overwrite(next, first + 1);
    tl::store(out + tl::arange(0, 512), first);
  });
  const auto out = sentinels<float>(512);
  ASSERT_OK(step.launch(device(), 1, position_, position_, out));
  EXPECT_TRUE(holds(out, filled({512}, 1)));
  EXPECT_TRUE(holds(position_, filled({1}, 2)));
}

TEST_P(Cursor, IsReadByTheProducerFirst) {
  const auto step = kernel(
      "step", [](tl::Ptr<const int> position, tl::Ptr<int> next, HalfIn a, Out out, tl::I32 count) {
        const auto blocks = tl::make_tensor_descriptor(a, {256, 64}, {64, 1}, {64, 64});
        const Tile first = tl::load(position);
        overwrite(next, first + 1);
        Tile sum = tl::zeros({64, 64}, tl::float32);
        for (const Tile block : tl::range(first, first + count)) {
          sum = tl::dot(blocks.load({block * 64, 0}), blocks.load({0, 0}), {.acc = sum});
        }
        store_dense(out, sum);
      });
  const auto a = upload<Float16>(listing(4 * 4096, [](int at) { return at / 4096 + 1; }));
  const auto out = sentinels<float>(4096);
  ASSERT_OK(step.launch(device(), 1, position_, position_, a, out, 2));
  EXPECT_TRUE(holds(out, filled({4096}, 64 * (2 + 3))));
}

INSTANTIATE_TEST_SUITE_P(OverwrittenBy, Cursor,
                         testing::Values("store", "store_of_another_dtype", "exchange",
                                         "descriptor", "constant_in_a_branch"),
                         [](const auto& test) { return std::string(test.param); });

TEST(Restrict, GivesTheSameResults) {
  const auto gather =
      kernel("gather", [](tl::Ptr<const int> rows, In table, tl::Restrict<float> out) {
        store_dense(out, tl::load(table + load_dense(rows, {64})));
      });
  const auto both = upload<float>(counting(128));
  const auto rows = upload<int>(listing(64, [](int at) { return 63 - at; }));
  ASSERT_OK(gather.launch(device(), 1, rows, both.data(), both.data() + 64));
  EXPECT_TRUE(holds(both, listing(128, [](int at) { return at < 64 ? at : 127 - at; })));
}

}  // namespace
}  // namespace kiln::e2e
