// Matmuls whose tiles two teams of warps take in turn on Hopper. Small integers keep them exact.
#include "harness.h"

namespace kiln::e2e {
namespace {

using Half = tl::Ptr<const Float16>;

constexpr int kSide = 64, kDepth = 32;
// So many that a second block has no room.
constexpr int kStages = 15;

Tile multiply(const Tile& a, const Tile& b, const Tile& m, const Tile& k, const Tile& row,
              const Tile& steps, int rows = kSide) {
  const auto lhs = tl::make_tensor_descriptor(a, {m, k}, {k, 1}, {rows, kDepth});
  const auto rhs = tl::make_tensor_descriptor(b, {k, kSide}, {kSide, 1}, {kDepth, kSide});
  Tile sum = tl::zeros({rows, kSide}, tl::float32);
  for (const Tile& step : tl::range(steps))
    sum = tl::dot(lhs.load({row, step * kDepth}), rhs.load({step * kDepth, 0}), {.acc = sum});
  return sum;
}

tl::TensorDescriptor results(const Tile& c, const Tile& m, int rows = kSide) {
  return tl::make_tensor_descriptor(c, {m, kSide}, {kSide, 1}, {rows, kSide});
}

// A producer's group of warps, and one for each team.
void expect_teams(const absl::StatusOr<CompiledKernel>& compiled) {
  EXPECT_EQ(must(compiled).threads(), 3 * 128);
}

class Teams : public testing::Test {
 protected:
  static constexpr int kTiles = 10, kRows = kTiles * kSide, kSteps = 7, kWhole = kSteps * kDepth;

  // With only so many steps of each tile's rows.
  Array expected(const std::function<int(int)>& steps_of_tile) const {
    Array used = as_;
    for (int at = 0; at < used.size(); ++at) {
      if (at % kWhole >= steps_of_tile(at / kWhole / kSide) * kDepth) used.values[at] = 0;
    }
    return product(used, bs_);
  }

  const Array as_ = random_integers({kRows, kWhole}, 0), bs_ = random_integers({kWhole, kSide}, 1);
  const Buffer<Float16> a_ = upload<Float16>(as_), b_ = upload<Float16>(bs_);
  const Buffer<float> c_ = sentinels<float>(kRows * kSide);
};

TEST_F(Teams, TakeTilesOfDifferentDepths) {
  const auto matmul = kernel(
      "matmul", {.num_stages = kStages},
      [](Half a, Half b, tl::Ptr<float> c, tl::Ptr<const int> steps, tl::I32 m, tl::I32 k) {
        for (const Tile& tile : tl::range(tl::program_id(0), m / kSide, tl::num_programs(0))) {
          const Tile sum = multiply(a, b, m, k, tile * kSide, tl::load(steps + tile));
          results(c, m).store({tile * kSide, 0}, sum);
        }
      });
  const Array steps = {7, 0, 1, 7, 6, -3, 7, 5, 0, 4};
  const auto on_device = upload<int>(steps);
  expect_teams(matmul.compile("sm90", a_, b_, c_, on_device, kRows, kWhole));
  for (const int programs : {1, 3, kTiles}) {
    ASSERT_OK(c_.upload(std::vector<float>(c_.size(), kSentinel)));
    ASSERT_OK(matmul.launch(device(), programs, a_, b_, c_, on_device, kRows, kWhole));
    EXPECT_TRUE(holds(c_, expected([&](int tile) { return int(steps.values[tile]); }))) << programs;
  }
}

TEST_F(Teams, TakeTheProgramsOfAPlainGrid) {
  const auto matmul = kernel("matmul", {.num_stages = kStages},
                             [](Half a, Half b, tl::Ptr<float> c, tl::I32 m, tl::I32 k) {
                               const Tile row = tl::program_id(0) * kSide;
                               results(c, m).store({row, 0}, multiply(a, b, m, k, row, k / kDepth));
                             });
  expect_teams(matmul.compile("sm90", a_, b_, c_, kRows, kWhole));
  ASSERT_OK(matmul.launch(device(), kTiles, a_, b_, c_, kRows, kWhole));
  EXPECT_TRUE(holds(c_, product(as_, bs_)));
}

TEST_F(Teams, ShareRingsWithTheOtherBlockOfACluster) {
  const auto matmul = kernel("matmul", {.num_stages = kStages, .num_ctas = 2},
                             [](Half a, Half b, tl::Ptr<float> c, tl::I32 m, tl::I32 k) {
                               for (const Tile& row : tl::range(0, m, 2 * kSide)) {
                                 const Tile sum = multiply(a, b, m, k, row, k / kDepth, 2 * kSide);
                                 results(c, m, 2 * kSide).store({row, 0}, sum);
                               }
                             });
  expect_teams(matmul.compile("sm90", a_, b_, c_, kRows, kWhole));
  ASSERT_OK(matmul.launch(device(), 1, a_, b_, c_, kRows, kWhole));
  EXPECT_TRUE(holds(c_, product(as_, bs_)));
}

TEST_F(Teams, LeaveTheLastOfSeveralStoresToAPlace) {
  const auto matmul = kernel("matmul", {.num_stages = kStages},
                             [](Half a, Half b, tl::Ptr<float> c, tl::I32 m, tl::I32 k) {
                               for (const Tile& row : tl::range(0, m, kSide))
                                 store_dense(c, multiply(a, b, m, k, row, k / kDepth));
                             });
  const auto c = sentinels<float>(kSide * kSide);
  expect_teams(matmul.compile("sm90", a_, b_, c, kRows, kWhole));
  ASSERT_OK(matmul.launch(device(), 1, a_, b_, c, kRows, kWhole));
  Array last = filled({kSide * kSide}, 0);
  const Array tiles = product(as_, bs_);
  std::copy(tiles.values.end() - last.size(), tiles.values.end(), last.values.begin());
  EXPECT_TRUE(holds(c, last));
}

TEST_F(Teams, OrOneAloneSeeWhatTheEarlierEpilogueStored) {
  const auto matmul = kernel("matmul", {.num_stages = kStages},
                             [](Half a, Half b, tl::Ptr<float> c, tl::I32 m, tl::I32 k) {
                               for (const Tile& row : tl::range(0, m, kSide)) {
                                 const Tile sum = multiply(a, b, m, k, row, k / kDepth);
                                 store_dense(c, sum - load_dense(c, {kSide, kSide}));
                               }
                             });
  const auto c = upload<float>(filled({kSide * kSide}, 0));
  ASSERT_OK(matmul.launch(device(), 1, a_, b_, c, kRows, kWhole));
  const Array tiles = product(as_, bs_);
  Array alternating = filled({kSide * kSide}, 0);
  for (int at = 0; at < tiles.size(); ++at) {
    double& element = alternating.values[at % alternating.size()];
    element = tiles.values[at] - element;
  }
  EXPECT_TRUE(holds(c, alternating));
}

}  // namespace
}  // namespace kiln::e2e
