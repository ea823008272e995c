// Choices that the compiler makes for speed: each gives the plain result, and shows in the code.
#include "harness.h"

namespace kiln::e2e {
namespace {

using Floats = tl::Ptr<const float>;

// Each row less its maximum, and then the grid's size and the program's number.
auto centred_rows(int width, KernelOptions options) {
  return kernel("centred_rows", options, [=](Floats x, tl::Ptr<float> out, tl::Ptr<int> numbers) {
    const Tile row = tl::program_id(1) * tl::num_programs(0) + tl::program_id(0);
    const Tile at = row * width + tl::arange(0, width);
    const Tile values = tl::load(x + at);
    // Reversed, so that values pass between lanes through the program's own shared memory.
    const Tile reversed = tl::gather(values, width - 1 - tl::arange(0, width), 0);
    tl::store(out + at, reversed - tl::max(values));
    tl::store(numbers + row, tl::num_programs(0) * 100 + tl::program_id(0));
  });
}

TEST(HintedWarps, SmallProgramsShareBlocksOnAnyGrid) {
  constexpr int kWidth = 96;
  const auto centre = centred_rows(kWidth, {.num_warps = 8, .are_hints = true});
  for (const int columns : {1, 4, 7}) {
    const int rows = 2 * columns;
    const Array x = tabulate(rows, kWidth, [](int row, int at) { return row * at; });
    const auto out = sentinels<float>(x.size());
    const auto numbers = sentinels<int>(rows);
    ASSERT_OK(centre.launch(device(), {columns, 2}, upload<float>(x), out, numbers));
    EXPECT_TRUE(holds(out, tabulate(rows, kWidth, [](int row, int at) { return -row * at; })));
    EXPECT_TRUE(
        holds(numbers, tabulate(rows, [&](int row) { return columns * 100 + row % columns; })));
  }
  EXPECT_EQ(must(centre.compile("sm90", nullptr, nullptr, nullptr)).threads(), 128);
}

// The tutorials' order of tiles divides by a group's size, which is negative on too large a grid.
TEST(WrappedColumns, AreLoadedAsVectorsInAGroupedOrderOfTiles) {
  const auto copy = kernel("copy", [](Floats x, tl::Ptr<float> out, tl::I32 rows, tl::I32 width) {
    const Tile in_group = 8 * tl::cdiv(width, 512);
    const Tile group_rows = tl::minimum(rows - tl::program_id(0) / in_group * 8, 8);
    const Tile columns = tl::program_id(0) % in_group / group_rows * 512 + tl::arange(0, 512);
    store_dense(out + tl::program_id(0) * 512, tl::load(x + columns % width));
  });
  EXPECT_TRUE(
      has(must(copy.compile("sm80", nullptr, nullptr, 16, 1024)).assembly(), "ld.global.v4"));
}

TEST(HintedWarps, FollowTheTilesOnlyIfAllowed) {
  const auto threads = [](int width, KernelOptions options) {
    return must(centred_rows(width, options).compile("sm90", nullptr, nullptr, nullptr)).threads();
  };
  EXPECT_EQ(threads(8192, {.num_warps = 1}), 32);
  EXPECT_GT(threads(8192, {.num_warps = 1, .are_hints = true}), 32);
  EXPECT_EQ(threads(4096, {.num_warps = 32}), 1024);
  EXPECT_LT(threads(4096, {.num_warps = 32, .are_hints = true}), 1024);
}

TEST(HintedWarps, AreNoMoreThanABlockOfWideWavesHolds) {
  constexpr int kWidth = 8192;
  const auto hinted = centred_rows(kWidth, {.num_warps = 32, .are_hints = true});
  const auto x = upload<float>(tabulate(kWidth, [](int at) { return at; }));
  const auto out = sentinels<float>(kWidth);
  ASSERT_OK(hinted.launch(device(), {1}, x, out, sentinels<int>(1)));
  EXPECT_TRUE(holds(out, tabulate(kWidth, [](int at) { return -at; })));
  EXPECT_LE(must(hinted.compile("gfx942", nullptr, nullptr, nullptr)).threads(), 1024);
  const auto fixed = centred_rows(kWidth, {.num_warps = 32});
  EXPECT_FALSE(fixed.compile("gfx942", nullptr, nullptr, nullptr).ok());
}

TEST(HintedWarps, AreOneGroupForAProductThatTwoWouldCutIntoSlivers) {
  const auto threads = [](int columns) {
    const auto product = [=](tl::Ptr<const Float16> a, tl::Ptr<const Float16> b, tl::Ptr<float> c) {
      store_dense(c, tl::dot(load_dense(a, {64, 64}), load_dense(b, {64, columns})));
    };
    const auto hinted = kernel("product", {.num_warps = 8, .are_hints = true}, product);
    return must(hinted.compile("sm90", nullptr, nullptr, nullptr)).threads();
  };
  EXPECT_EQ(threads(32), 128);
  EXPECT_EQ(threads(128), 256);
}

TEST(Reductions, OfTilesLargerThanTheRegistersTakeThemAFewElementsAtATime) {
  constexpr int kElements = 8192, kCount = kElements - 16;
  const auto sums =
      kernel("sums", {.num_warps = 1}, [](Floats x, Floats y, tl::Ptr<float> out, tl::I32 count) {
        const Tile at = tl::arange(0, kElements);
        const Tile left = tl::load(x + at, {.mask = at < count});
        const Tile right = tl::load(y + at, {.mask = at < count});
        const Tile centred = left - tl::sum(tl::load(x + tl::arange(0, 32)));
        const Tile products = tl::sum(centred * right), total = tl::sum(right);
        tl::store(out, products);
        tl::store(out + 1, total);
      });
  const Array x = tabulate(kCount, [](int at) { return at < 32 ? 0 : at % 5; });
  const Array y = tabulate(kCount, [](int at) { return at % 3; });
  double products = 0, total = 0;
  for (int at = 0; at < kCount; ++at) {
    products += (at < 32 ? 0 : at % 5) * (at % 3);
    total += at % 3;
  }
  const auto out = sentinels<float>(2);
  ASSERT_OK(sums.launch(device(), {1}, upload<float>(x), upload<float>(y), out, kCount));
  EXPECT_TRUE(holds(out, {products, total}));

  const CompiledKernel code = must(sums.compile("sm80", nullptr, nullptr, nullptr, kCount));
  const absl::StatusOr<CompiledKernel::Binary> binary = code.assemble();
  if (absl::IsNotFound(binary.status())) GTEST_SKIP() << "there is no ptxas";
  EXPECT_TRUE(has(must(binary).report, " 0 bytes spill stores"));
  EXPECT_TRUE(std::ranges::any_of(
      code.remarks(), [](const std::string& remark) { return has(remark, "where it is used"); }));
}

TEST(RowReductions, GiveEachWarpWholeRowsAndSoNeedNoBarrier) {
  constexpr int kRows = 8, kWidth = 512;
  const auto sums = kernel("sums", [](Floats x, tl::Ptr<float> out) {
    store_dense(out, tl::sum(load_dense(x, {kRows, kWidth}), {.axis = 1}));
  });
  const auto x = upload<float>(tabulate(kRows, kWidth, [](int row, int) { return row; }));
  const auto out = sentinels<float>(kRows);
  ASSERT_OK(sums.launch(device(), 1, x, out));
  EXPECT_TRUE(holds(out, tabulate(kRows, [](int row) { return row * kWidth; })));
  EXPECT_EQ(must(sums.compile("sm90", x, out)).shared_bytes(), 0);
}

TEST(SmallBlocks, AreCopiedByThreadsIfTheKernelLeavesThatOpen) {
  const auto uses_engine = [](int columns) {
    const auto product = [=](tl::Ptr<const Float16> a, tl::Ptr<const Float16> b, tl::Ptr<float> c,
                             tl::I32 steps) {
      Tile sum = tl::zeros({16, columns}, tl::float32);
      for (const Tile& step : tl::range(steps)) {
        const Tile rows = (step * 16 + tl::arange(0, 16))(all, none);
        sum += tl::dot(tl::load(a + rows * 16 + tl::arange(0, 16)),
                       tl::load(b + rows * columns + tl::arange(0, columns)));
      }
      store_dense(c, sum);
    };
    const auto hinted = kernel("product", {.are_hints = true}, product);
    return must(hinted.compile("sm90", nullptr, nullptr, nullptr, 7))
               .assembly()
               .find("cp.async.bulk") != std::string::npos;
  };
  EXPECT_FALSE(uses_engine(64));
  EXPECT_TRUE(uses_engine(256));
}

TEST(WideComparisons, AreRightAtAnyDistance) {
  constexpr int kCount = 8;
  const auto compare = kernel("compare", [](tl::Ptr<int> out, tl::I32 block, tl::I64 bound) {
    const Tile lanes = tl::arange(0, kCount);
    const Tile index = block.to(tl::int64) * 4096 + lanes;
    const auto column_sums = [&](const Tile& holds, int value) {
      const Tile terms = tl::full({kCount, kCount}, value, tl::int32);
      return tl::sum(tl::where(holds, terms, 0), {.axis = 0});
    };
    tl::store(out + lanes, column_sums(index < bound, 1) + column_sums(bound <= index, 2) +
                               column_sums(index == bound, 4) +
                               column_sums(index(all, none) <= index(none, all), 64));
  });
  const auto out = sentinels<int>(kCount);
  for (const int block : {0, -1, INT32_MAX, INT32_MIN}) {
    const int64_t first = int64_t{block} * 4096;
    for (const int64_t bound : {first + 3, first + 3 + (int64_t{1} << 32), INT64_MIN, INT64_MAX}) {
      ASSERT_OK(compare.launch(device(), 1, out, block, bound));
      const Array expected = tabulate(kCount, [&](int lane) {
        const int flags = (first + lane < bound ? 1 : 2) + (first + lane == bound ? 4 : 0);
        return kCount * flags + 64 * (lane + 1);
      });
      EXPECT_TRUE(holds(out, expected)) << block << " " << bound;
    }
  }
}

// Triton reads booleans in this way.
TEST(CastPointers, KeepTheirWideAccessesIfTheElementsKeepTheirSize) {
  constexpr int kCount = 2048;
  const auto copy = kernel("copy", [](tl::Ptr<const uint8_t> x, tl::Ptr<uint8_t> out) {
    const Tile at = tl::arange(0, kCount);
    const tl::Type signed_bytes = tl::pointer_type(tl::int8);
    tl::store((out + at).to(signed_bytes, {.bitcast = true}), tl::load(x + at).to(tl::int8));
  });
  const Array values = tabulate(kCount, [](int at) { return at % 101; });
  const auto x = upload<uint8_t>(values), out = upload<uint8_t>(filled({kCount}, 0));
  ASSERT_OK(copy.launch(device(), 1, x, out));
  EXPECT_TRUE(holds(out, values));
  EXPECT_NE(must(copy.compile("sm90", x, out)).assembly().find("st.global.v4"), std::string::npos);
}

TEST(EvictionPolicies, ReachTheCopyEngineAndTheLoadsThatStandInForIt) {
  constexpr int kSize = 64;
  const auto copy = kernel("copy", [](Floats x, tl::Ptr<float> out) {
    const tl::TensorDescriptor source =
        tl::make_tensor_descriptor(x, {kSize, kSize}, {kSize, 1}, {kSize, kSize},
                                   {.eviction_policy = tl::EvictionPolicy::evict_first});
    store_dense(out, source.load({0, 0}));
  });
  const auto x = upload<float>(counting({kSize, kSize})), out = sentinels<float>(kSize * kSize);
  ASSERT_OK(copy.launch(device(), 1, x, out));
  EXPECT_TRUE(holds(out, counting({kSize, kSize})));
  for (const auto& [target, hinted] :
       {std::pair("sm90", "complete_tx::bytes.L2::cache_hint"), {"sm80", "L1::evict_first"}}) {
    EXPECT_NE(must(copy.compile(target, x, out)).assembly().find(hinted), std::string::npos)
        << target;
  }
}

TEST(HintedWarps, StayWhereTheKernelWaitsForAnother) {
  const auto locked = kernel("locked", {.num_warps = 8, .are_hints = true}, [](tl::Ptr<int> lock) {
    tl::while_([&] { return tl::atomic_cas(lock, 0, 1) != 0; }, [] {});
    tl::atomic_xchg(lock, 0);
  });
  EXPECT_EQ(must(locked.compile("sm90", nullptr)).threads(), 256);
}

// Each operand is used twice, so that buffers for all three would be live at once.
TEST(SharedMemory, LoadsStayInRegistersWhereTheirBuffersWouldNotFit) {
  constexpr int kSize = 128;
  using Half = tl::Ptr<const Float16>;
  const auto cyclic =
      kernel("cyclic", {.num_warps = 8}, [](Half a, Half b, Half c, tl::Ptr<float> out) {
        const Tile x = load_dense(a, {kSize, kSize});
        const Tile y = load_dense(b, {kSize, kSize});
        const Tile z = load_dense(c, {kSize, kSize});
        store_dense(out, tl::dot(x, y) + tl::dot(y, z) + tl::dot(z, x));
      });
  const Array x = random_integers({kSize, kSize}, 0);
  const Array y = random_integers({kSize, kSize}, 1);
  const Array z = random_integers({kSize, kSize}, 2);
  const std::array products = {product(x, y), product(y, z), product(z, x)};
  const auto out = sentinels<float>(x.size());
  ASSERT_OK(cyclic.launch(device(), {1}, upload<Float16>(x), upload<Float16>(y), upload<Float16>(z),
                          out));
  EXPECT_TRUE(holds(out, tabulate(kSize, kSize, [&](int row, int at) {
                      return products[0].at({row, at}) + products[1].at({row, at}) +
                             products[2].at({row, at});
                    })));
  const auto remarks = must(cyclic.compile("gfx942", nullptr, nullptr, nullptr, nullptr)).remarks();
  EXPECT_TRUE(std::ranges::any_of(
      remarks, [](const std::string& remark) { return has(remark, "loads stay in registers"); }));
}

// As Inductor writes an index.
auto split_index() {
  return kernel("split_index", [](Floats x, tl::Ptr<float> out, tl::I32 block) {
    const Tile index = (tl::program_id(0) + block) * 512 + tl::arange(0, 512);
    const Tile values = tl::load(x + 4096 + index % 64 + 128 * (index / 64));
    tl::store(out + tl::program_id(0) * 512 + tl::arange(0, 512), values);
  });
}

TEST(Signs, ALaunchProvesThemOrDividesAsWritten) {
  const auto x = upload<float>(tabulate(8192, [](int at) { return at; }));
  for (const int block : {2, -2}) {
    const auto out = sentinels<float>(1024);
    ASSERT_OK(split_index().launch(device(), {2}, x, out, block));
    EXPECT_TRUE(holds(out, tabulate(1024, [&](int at) {
                        const int index = block * 512 + at;
                        return 4096 + index % 64 + 128 * (index / 64);
                      })));
    const std::string ptx = must(split_index().compile("sm90", nullptr, nullptr, block)).assembly();
    EXPECT_EQ(has(ptx, "ld.global.v4"), block > 0);
  }
}

TEST(EarlyLoads, RunAheadInARecurrenceOfAnyLength) {
  const auto running_sum = kernel("running_sum", [](Floats x, tl::Ptr<float> out, tl::I32 steps) {
    Tile state = tl::zeros({128}, tl::float32);
    for (Tile step : tl::range(0, steps)) {
      const Tile at = step * 128 + tl::arange(0, 128);
      state += tl::load(x + at);
      tl::store(out + at, state);
    }
  });
  for (const int steps : {1, 7, 8, 17, 24}) {
    // The buffers end with the last step, so a load past it would be reported.
    const auto x = upload<float>(tabulate(steps, 128, [](int, int at) { return at; }));
    const auto out = sentinels<float>(steps * 128);
    ASSERT_OK(running_sum.launch(device(), {1}, x, out, steps));
    EXPECT_TRUE(holds(out, tabulate(steps, 128, [](int step, int at) { return (step + 1) * at; })));
  }
}

TEST(EarlyLoads, PassNoStoreThatTheyMayRead) {
  const auto twice = kernel("twice", [](Floats x, tl::Ptr<float> middle, Floats y) {
    const Tile at = tl::arange(0, 512);
    tl::store(middle + at, tl::sum(tl::load(x + at)) + at);
    tl::store(middle + 512 + at, tl::load(y + 511 - at));
  });
  const auto x = upload<float>(filled({512}, 1));
  const auto middle = sentinels<float>(1024);
  ASSERT_OK(twice.launch(device(), {1}, x, middle, middle));
  EXPECT_TRUE(
      holds(middle, tabulate(1024, [](int at) { return at < 512 ? 512 + at : 1535 - at; })));
}

template <class T>
void expect_vector_additions(const char* instruction, const char* target = "sm90") {
  const auto add = kernel("add", [](tl::Ptr<T> sums, tl::Ptr<T> olds, tl::I32 count) {
    const Tile at = tl::arange(0, 2048);
    const Tile old = tl::atomic_add(sums + at, (at % 16).to(sums.dtype()), {.mask = at < count});
    tl::store(olds + at, old, {.mask = at < count});
  });
  constexpr int kCount = 2000;
  const Array before = random_integers({2048}, 0);
  const auto sums = upload<T>(before);
  const auto olds = sentinels<T>(kCount);
  ASSERT_OK(add.launch(device(), {1}, sums, olds, kCount));
  EXPECT_TRUE(holds(olds, window(before, {0}, {kCount})));
  EXPECT_TRUE(holds(sums, tabulate(2048, [&](int at) {
                      return before.values[at] + (at < kCount ? at % 16 : 0);
                    })));
  const std::string ptx = must(add.compile(target, sums, olds, kCount)).assembly();
  EXPECT_TRUE(has(ptx, instruction) && has(ptx, "fence.acq_rel.gpu")) << ptx;
}

TEST(VectorAtomics, AddEachElementAndShareTheirFences) {
  expect_vector_additions<float>("atom.relaxed.gpu.global.add.v4.f32");
  expect_vector_additions<Float16>("atom.relaxed.gpu.global.add.noftz.v4.f16x2");
  expect_vector_additions<BFloat16>("atom.relaxed.gpu.global.add.noftz.v4.bf16x2");
}

TEST(VectorAtomics, PairHalvesBeforeHopper) {
  for (const char* target : {"sm75", "sm80", "sm89"})
    expect_vector_additions<Float16>("atom.relaxed.gpu.global.add.noftz.f16x2", target);
}

}  // namespace
}  // namespace kiln::e2e
