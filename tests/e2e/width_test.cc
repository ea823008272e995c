// Extents, offsets, bounds and quotients at and past the ends of 32 bits.
#include <kiln/amd.h>

#include <array>

#include "probe.h"
#include "thread_probe.h"

namespace kiln::e2e {
namespace {

constexpr int64_t k2To31 = int64_t{1} << 31;
constexpr int64_t k2To32 = int64_t{1} << 32;
constexpr int kBlock = 64;

// 1 to 64.
Array block_values() { return plus(counting({kBlock}), {1}); }

// The tensor is a vector whose elements from `start` on are a buffer, which is all that it touches.
// `access` gets its base, its extent and an offset, and gives the block there.
template <class Extent, class Offset, class Access>
void check_blocks(Access access) {
  const auto copy = kernel("copy", [&](tl::Ptr<const int> in, tl::Ptr<int> out, tl::I64 start,
                                       tl::Scalar<Extent> extent, tl::Scalar<Offset> offset) {
    store_dense(out, access(in - start, extent, offset));
  });
  const auto in = upload<int>(block_values());
  constexpr int64_t kMost = std::min<uint64_t>(std::numeric_limits<Extent>::max(), 4 * k2To32);
  const std::array<int64_t, 5> starts = {0, k2To31 - kBlock, k2To31 - 16, k2To31 + 4096, k2To32};
  for (int64_t start : starts) {
    if (start + kBlock > kMost) continue;
    for (int64_t offset : {start, start + 16, start + k2To31, start + k2To32, start - 2 * k2To32}) {
      if (!std::in_range<Offset>(offset)) continue;
      const auto out = sentinels<int>(kBlock);
      ASSERT_OK(copy.launch(device(), 1, in, out, start, static_cast<Extent>(start + kBlock),
                            static_cast<Offset>(offset)));
      const int within = offset == start + 16 ? 16 : (offset == start ? 0 : kBlock);
      EXPECT_TRUE(holds(out, window(block_values(), {within}, {kBlock})))
          << "at " << offset << " of a tensor that ends at " << start + kBlock;
    }
  }
}

template <class Access>
void check_blocks_at_each_width(Access access) {
  check_blocks<int64_t, int64_t>(access);
  check_blocks<int32_t, int64_t>(access);
  check_blocks<int64_t, int32_t>(access);
  check_blocks<uint32_t, uint32_t>(access);
  check_blocks<uint64_t, uint64_t>(access);
}

TEST(WideDescriptors, LoadWhereTheirOffsetsSay) {
  check_blocks_at_each_width([](const Tile& base, const Tile& extent, const Tile& offset) {
    return tl::make_tensor_descriptor(base, {extent}, {1}, {kBlock}).load({offset});
  });
}

TEST(WideBlockPointers, LoadWhereTheirOffsetsSay) {
  check_blocks_at_each_width([](const Tile& base, const Tile& extent, const Tile& offset) {
    const auto block = tl::make_block_ptr(base, {extent}, {1}, {offset}, {kBlock}, {0});
    return tl::load(block, {.boundary_check = {0}});
  });
  check_blocks<int64_t, int64_t>([](const Tile& base, const Tile& extent, const Tile& offset) {
    const auto block = tl::make_block_ptr(base, {extent}, {1}, {0}, {kBlock}, {0});
    return tl::load(block.advance({offset}), {.boundary_check = {0}});
  });
}

TEST(WideBlockPointers, DoNotComeRoundAgainAsTheyAdvance) {
  const auto bump = kernel("bump", [](tl::Ptr<int> x, tl::I32 step) {
    auto block = tl::make_block_ptr(x, {kBlock}, {1}, {0}, {kBlock}, {0});
    for ([[maybe_unused]] const Tile& iteration : tl::range(9)) {
      tl::store(block, tl::load(block, {.boundary_check = {0}}) + 1, {.boundary_check = {0}});
      block = block.advance({step});
    }
  });
  const auto x = upload<int>(counting({kBlock}));
  ASSERT_OK(bump.launch(device(), 1, x, 1 << 30));
  EXPECT_TRUE(holds(x, block_values()));
}

TEST(WideDescriptors, StoreNothingOutside) {
  const auto fill = kernel("fill", [](tl::Ptr<int> x, tl::I64 far, tl::U64 huge, tl::I32 near) {
    const auto rows = tl::make_tensor_descriptor(x, {2, kBlock}, {kBlock, 1}, {1, kBlock});
    for (const tl::Operand& offset : std::vector<tl::Operand>{far, -far, huge, near, k2To32}) {
      rows.store({offset, 0}, 1);
      rows.atomic_add({0, offset}, 1);
    }
    rows.scatter(1, tl::arange(0, 8) + far, 0);
    rows.scatter(1, tl::arange(0, 8), far);
  });
  const auto x = sentinels<int>(2 * kBlock);
  ASSERT_OK(fill.launch(device(), 1, x, k2To32, UINT64_MAX - 15, INT32_MAX - 15));
  EXPECT_TRUE(holds(x, filled({2 * kBlock}, kSentinel)));
}

TEST(WideDescriptors, GatherAndPadRowsPastInt32) {
  const auto gather =
      kernel("gather", [](tl::Ptr<const float> in, tl::Ptr<float> out, tl::I64 first) {
        const auto rows = tl::make_tensor_descriptor(in - first * 8, {first + 4, 8}, {8, 1}, {1, 8},
                                                     {.padding_option = tl::Padding::nan});
        store_dense(out, rows.gather(first + tl::arange(0, 8), 0));
      });
  for (int64_t first : {int64_t{0}, k2To31 - 2, k2To32}) {
    const auto out = sentinels<float>(64);
    ASSERT_OK(gather.launch(device(), 1, upload<float>(counting({32})), out, first));
    EXPECT_TRUE(holds(out, window(counting({32}), {0}, {64}, kNan))) << first;
  }
}

TEST(WideDescriptors, KeepTheCopyEngine) {
  const auto square = kernel("square", [](tl::Ptr<const Float16> a, tl::Ptr<float> c, tl::I64 k) {
    const auto in = tl::make_tensor_descriptor(a, {kBlock, k}, {k, 1}, {kBlock, kBlock});
    Tile sum = tl::zeros({kBlock, kBlock}, tl::float32);
    for (const Tile& at : tl::range(0, k, kBlock)) {
      sum = tl::dot(in.load({0, at}), tl::trans(in.load({0, at})), {.acc = sum});
    }
    store_dense(c, sum);
  });
  const Array as = random_integers({kBlock, 208}, 0);
  const auto a = upload<Float16>(as);
  const auto c = sentinels<float>(kBlock * kBlock);
  ASSERT_OK(square.launch(device(), 1, a, c, 208));
  EXPECT_TRUE(holds(c, product(as, transposed(as))));
  EXPECT_NE(must(square.compile("sm90", a, c, 208)).assembly().find("cp.async.bulk.tensor"),
            std::string::npos);
  EXPECT_NE(must(square.compile("gfx1250", a, c, 208)).assembly().find("tensor_load_to_lds"),
            std::string::npos);
}

TEST(ExplicitWidths, TheMoverReachesPastInt32) {
  if (device().target() != "gfx1250") GTEST_SKIP() << "it needs gfx1250";
  check_blocks<uint64_t, uint64_t>([](const Tile& base, const Tile& extent, const Tile& offset) {
    const SwizzledSharedLayout plain{.order = {0}};
    const SharedBuffer buffer = allocate_shared_memory(tl::int32, {kBlock}, plain);
    tdm::async_load(tdm::make_tensor_descriptor(base, {extent}, {1}, {kBlock}, plain), {offset},
                    buffer);
    tdm::async_wait();
    return buffer.load();
  });
}

TEST(ExplicitWidths, ATensorMapIsRightOrRefused) {
  if (sm_version() < 90 || sm_version() >= 120) GTEST_SKIP() << "it needs sm90 or sm100";
  const auto fill = kernel("fill", [](tl::Ptr<int> x, tl::I64 rows, tl::I32 columns, tl::I64 row) {
    const auto tensor = tma::make_tensor_descriptor(x, {rows, columns}, {32, 1}, {8, 32});
    const SharedBuffer ones = allocate_shared_memory(tl::int32, {8, 32}, tensor.layout());
    ones.store(1);
    tma::async_store(tensor, {row, 0}, ones);
    tma::store_wait();
  });
  const auto x = sentinels<int>(8 * 32);
  EXPECT_TRUE(fails_with(fill.launch(device(), 1, x, k2To32 + 8, 32, 0), {"extents"}));
  EXPECT_TRUE(fails_with(fill.launch(device(), 1, x, 8, 30, 0), {"multiple of 16 bytes"}));
  ASSERT_OK(fill.launch(device(), 1, x, 8, 32, k2To32));
  EXPECT_TRUE(holds(x, filled({8, 32}, kSentinel)));
  ASSERT_OK(fill.launch(device(), 1, x, 8, 28, 0));
  EXPECT_TRUE(holds(x, padded(filled({8, 28}, 1), 32, kSentinel)));
}

// Expects a range's first indices, as the bits of an int64, and leaves it after four.
template <class Start, class End, class Step>
void check_range(Start start, End end, Step step, const std::vector<uint64_t>& indices) {
  const auto list = kernel("list", [](tl::Ptr<uint64_t> out, tl::Scalar<Start> first,
                                      tl::Scalar<End> last, tl::Scalar<Step> stride) {
    Tile count = 0;
    for (const Tile& index : tl::range(first, last, stride)) {
      tl::break_if(count == 4);
      tl::store(out + count, index);
      count += 1;
    }
  });
  const auto out = sentinels<uint64_t>(4);
  ASSERT_OK(list.launch(device(), 1, out, start, end, step));
  std::vector<uint64_t> expected = indices;
  expected.resize(4, static_cast<uint64_t>(kSentinel));
  EXPECT_EQ(must(out.download()), expected) << start << " to " << end << " by " << step;
}

TEST(WideRanges, ThatAreLeftEarlyMayHaveAnyNumberOfIterations) {
  constexpr uint64_t kTop = UINT64_MAX;
  check_range(0, kTop, 1, {0, 1, 2, 3});
  check_range(-2, kTop, 1, {kTop - 1, kTop, 0, 1});
  check_range(-2, INT32_MAX, 1, {kTop - 1, kTop, 0, 1});
  check_range(1, INT32_MIN, -1, {1, 0, kTop, kTop - 1});
  check_range(int64_t{-1}, INT64_MAX, 1, {kTop, 0, 1, 2});
}

TEST(WideRanges, CompareBoundsOfMixedSignsAsNumbers) {
  constexpr uint64_t kTop = UINT64_MAX;
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  check_range(kHalf - 1, kHalf + 2, 1, {kHalf - 1, kHalf, kHalf + 1});
  check_range(kTop, kTop - 5, -2, {kTop, kTop - 2, kTop - 4});
  check_range(kTop, 3, 1, {});
  check_range(uint64_t{2}, -1, 1, {});
  check_range(uint64_t{2}, -1, -1, {2, 1, 0});
  check_range(-2, uint64_t{0}, 1, {kTop - 1, kTop});
  check_range(uint64_t{0}, kTop, kHalf + 1, {0, kHalf + 1});
  check_range(uint64_t{5}, uint64_t{9}, kTop, {5});
}

TEST(WideRanges, WithTooManyIterationsForInt32AreRefused) {
  if (!device_runs_on_host()) GTEST_SKIP() << "a trap ends the context";
  const auto endless = kernel("endless", [](tl::Ptr<int> out, tl::I32 start) {
    mark_next_line();
    for (const Tile& index : tl::range(start, INT32_MAX)) tl::store(out, index);
  });
  const char* const cause = device().target().empty() ? "int64" : "out of bounds";
  EXPECT_TRUE(fails_at_mark(endless.launch(device(), 1, sentinels<int>(1), -5), {cause}));
}

TEST(Widths, CdivDoesNotOverflow) {
  run_probe([](Probe& probe) {
    const Tile sizes = probe.input({0, 1, 1024, 1025, INT32_MAX - 5, INT32_MAX}, tl::int32);
    probe.expect(tl::cdiv(sizes, 1024), {0, 1, 1, 2, 1 << 21, 1 << 21});
    probe.expect(tl::cdiv(sizes, probe.argument(INT32_MAX)), {0, 1, 1, 1, 1, 1});
    probe.expect(tl::cdiv(probe.input({0, UINT32_MAX}, tl::uint32), 2), {0, 0x1p31});
    probe.expect(tl::cdiv(probe.input({127, 100}, tl::int8), 100), {2, 1});
  });
}

TEST(Widths, Swizzle2dTakesAGridOfOver2To31Cells) {
  run_probe([](Probe& probe) {
    const auto [i, j] = tl::swizzle2d(probe.argument(65529), probe.argument(3), 65536, 65536, 8);
    // It is cell 65539 of the group that starts at row 65528.
    probe.expect(i, scalar(65528 + 65539 % 8));
    probe.expect(j, scalar(8192));
  });
}

TEST(Widths, NumbersThatWouldBeCutShortAreRefused) {
  EXPECT_TRUE(fails_with(kernel("far", [] { tl::arange(k2To32, k2To32 + 4); }).ir().status(),
                         {"arange", "int32"}));
  EXPECT_TRUE(fails_with(kernel("mixed", [] { tl::philox(0, 1, k2To32, 0, 0); }).ir().status(),
                         {"philox", "wider"}));
}

TEST(Widths, EveryQuotientShiftAndConversionIsDefined) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({-7, 7, INT32_MIN, 7}, tl::int32);
    const Tile divisors = probe.input({0, 0, -1, 2}, tl::int32);
    probe.expect(x / divisors, {0, 0, INT32_MIN, 3});
    probe.expect(x % divisors, {0, 0, 0, 1});
    probe.expect(x / 0, {0, 0, 0, 0});
    const Tile amounts = probe.input({32, 33, -1, 1}, tl::int32);
    probe.expect(x << amounts, {0, 0, 0, 14});
    probe.expect(x >> amounts, {-1, 0, -1, 3});
    probe.expect(x.to(tl::uint8) >> amounts.to(tl::uint8), {0, 0, 0, 3});
    const Tile floats = probe.input({-1e20, 1e20, kNan, -2.5}, tl::float32);
    probe.expect(floats.to(tl::int32), {INT32_MIN, INT32_MAX, 0, -2});
    probe.expect(floats.to(tl::int8), {-128, 127, 0, -2});
    probe.expect(floats.to(tl::uint16), {0, 65535, 0, 0});
  });
}

TEST(Widths, ATileMayHaveKMaxTileElementsAndNoMore) {
  const auto status_with = [](int count) {
    return kernel("large", [=] { tl::zeros({count}, tl::int8); }).ir().status();
  };
  ASSERT_OK(status_with(tl::kMaxTileElements));
  EXPECT_TRUE(fails_with(status_with(tl::kMaxTileElements + 1), {"elements", "1048576"}));
}

}  // namespace
}  // namespace kiln::e2e
