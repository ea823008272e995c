// ptxas leaves a loop's asynchronous dots to overlap, as they were scheduled.
#include <kiln/kiln.h>

#include "support.h"

namespace kiln::target_tests {
namespace {

namespace tl = kiln::lang;
using tl::Tile;

TEST(Overlap, SurvivesACastOfADotsResult) {
  constexpr int kSide = 64;
  using Half = tl::Ptr<const Float16>;
  const auto attend =
      kernel("attend", [](Half q, Half k, Half v, tl::Ptr<float> out, tl::I32 rows) {
        const auto blocks = [&](const Tile& base) {
          return tl::make_tensor_descriptor(base, {rows, kSide}, {kSide, 1}, {kSide, kSide});
        };
        const Tile queries = blocks(q).load({0, 0});
        Tile sum = tl::zeros({kSide, kSide}, tl::float32);
        for (const Tile& row : tl::range(0, rows, kSide)) {
          const Tile scores = tl::dot(queries, tl::trans(blocks(k).load({row, 0}))).to(tl::float16);
          const Tile weights = tl::exp2(scores.to(tl::float32)).to(tl::float16);
          sum = tl::dot(weights, blocks(v).load({row, 0}), {.acc = sum});
        }
        blocks(out).store({0, 0}, sum);
      });
  const absl::StatusOr<CompiledKernel::Binary> binary =
      required(attend.compile("sm90", nullptr, nullptr, nullptr, nullptr, 16 * kSide)).assemble();
  if (absl::IsNotFound(binary.status())) GTEST_SKIP() << "needs ptxas";
  EXPECT_THAT(required(binary).report, testing::Not(testing::HasSubstr("serialized")));
}

}  // namespace
}  // namespace kiln::target_tests
