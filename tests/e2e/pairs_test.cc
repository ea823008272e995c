// Dots for which the matrix units of two blocks work as one on sm100. Small integers keep them
// exact.
#include "harness.h"

namespace kiln::e2e {
namespace {

using Half = tl::Ptr<const Float16>;

constexpr int kRows = 256, kColumns = 64, kStep = 32, kDepth = 5 * kStep, kTiles = 2;

// Adds one step of the product of a tile of a's rows, and all of b.
Tile add_step(const Tile& sum, const Tile& a, const Tile& b, const Tile& row, const Tile& first) {
  const auto left =
      tl::make_tensor_descriptor(a, {kTiles * kRows, kDepth}, {kDepth, 1}, {kRows, kStep});
  const auto right =
      tl::make_tensor_descriptor(b, {kDepth, kColumns}, {kColumns, 1}, {kStep, kColumns});
  return tl::dot(left.load({row, first}), right.load({first, 0}), {.acc = sum});
}

Tile no_sum() { return tl::zeros({kRows, kColumns}, tl::float32); }

Tile multiply(const Tile& a, const Tile& b, const Tile& row, const Tile& depth) {
  Tile sum = no_sum();
  for (const Tile& first : tl::range(0, depth, kStep)) sum = add_step(sum, a, b, row, first);
  return sum;
}

class Pairs : public testing::Test {
 protected:
  // `difference` gives a tile of a * b - c * d.
  template <class Difference>
  CompiledKernel check(Difference difference) {
    const auto products = kernel(
        "products", {.num_ctas = 2},
        [&](Half a, Half b, Half c, Half d, tl::Ptr<float> out, tl::I32 rows, tl::I32 depth) {
          for (const Tile& row : tl::range(0, rows, kRows))
            store_dense(out + row * kColumns, difference(a, b, c, d, row, depth));
        });
    const Array as = random_integers({kTiles * kRows, kDepth}, 0);
    const Array bs = random_integers({kDepth, kColumns}, 1);
    const Array cs = random_integers({kTiles * kRows, kDepth}, 2);
    const Array ds = random_integers({kDepth, kColumns}, 3);
    const auto a = upload<Float16>(as), b = upload<Float16>(bs);
    const auto c = upload<Float16>(cs), d = upload<Float16>(ds);
    const auto out = sentinels<float>(kTiles * kRows * kColumns);
    EXPECT_TRUE(is_ok(products.launch(device(), 1, a, b, c, d, out, kTiles * kRows, kDepth)));
    Array expected = product(as, bs);
    const Array subtracted = product(cs, ds);
    for (int at = 0; at < expected.size(); ++at) expected.values[at] -= subtracted.values[at];
    EXPECT_TRUE(holds(out, expected));
    return must(products.compile("sm100", a, b, c, d, out, kTiles * kRows, kDepth));
  }
};

TEST_F(Pairs, MakeTheDotsOfTwoLoops) {
  const CompiledKernel compiled =
      check([](Half a, Half b, Half c, Half d, const Tile& row, const Tile& depth) {
        const Tile first = multiply(a, b, row, depth);
        return first - multiply(c, d, row, depth);
      });
  EXPECT_TRUE(has(compiled.assembly(), "tcgen05.mma.cta_group::2"));
  EXPECT_FALSE(has(compiled.assembly(), "cta_group::1"));
}

TEST_F(Pairs, MakeTwoDotsOfOneLoop) {
  const CompiledKernel compiled =
      check([](Half a, Half b, Half c, Half d, const Tile& row, const Tile& depth) {
        Tile added = no_sum();
        Tile subtracted = no_sum();
        for (const Tile& first : tl::range(0, depth, kStep)) {
          added = add_step(added, a, b, row, first);
          subtracted = add_step(subtracted, c, d, row, first);
        }
        return added - subtracted;
      });
  EXPECT_TRUE(has(compiled.assembly(), "tcgen05.mma.cta_group::2"));
  EXPECT_FALSE(has(compiled.assembly(), "cta_group::1"));
}

TEST_F(Pairs, MakeNoDotIfOneStartsFromRegisters) {
  const CompiledKernel compiled =
      check([](Half a, Half b, Half c, Half d, const Tile& row, const Tile& depth) {
        Tile sum = -multiply(c, d, row, depth);
        for (const Tile& first : tl::range(0, depth, kStep)) sum = add_step(sum, a, b, row, first);
        return sum;
      });
  EXPECT_FALSE(has(compiled.assembly(), "cta_group::2"));
  const std::vector<std::string> remarks = compiled.remarks();
  EXPECT_TRUE(std::ranges::any_of(remarks, [](const std::string& remark) {
    return has(remark, "the warps that compute also issue this dot");
  }));
}

}  // namespace
}  // namespace kiln::e2e
