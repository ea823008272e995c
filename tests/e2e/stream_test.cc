// Copies, fills, events and graphs on streams, and the races between streams that a host reports.
#include <optional>

#include "harness.h"

namespace kiln::e2e {
namespace {

constexpr int kCount = 96;

auto add_to() {
  return kernel("add_to", [](tl::Ptr<const int> from, tl::Ptr<int> to) {
    const Tile at = tl::arange(0, kCount);
    tl::store(to + at, tl::load(to + at) + tl::load(from + at));
  });
}

class TwoStreams : public testing::Test {
 protected:
  const Stream first_ = must(device().create_stream());
  const Stream second_ = must(device().create_stream());
  const Buffer<int> x_ = upload<int>(counting({kCount}));
  const Buffer<int> y_ = upload<int>(filled({kCount}, 0));
  const Buffer<int> z_ = upload<int>(filled({kCount}, 0));
  const decltype(add_to()) add_ = add_to();
};

TEST_F(TwoStreams, CopyInEveryDirection) {
  const HostBuffer<int> given = must(device().allocate_host<int>(kCount));
  const HostBuffer<int> taken = must(device().allocate_host<int>(kCount));
  for (int at = 0; at < kCount; ++at) given[at] = 3 * at;
  ASSERT_OK(first_.copy(y_, given));
  ASSERT_OK(first_.copy(z_, y_));
  ASSERT_OK(add_.launch(first_, 1, x_, z_));
  ASSERT_OK(first_.copy(taken, z_));
  ASSERT_OK(first_.synchronize());
  for (int at = 0; at < kCount; ++at) EXPECT_EQ(taken[at], 4 * at);
}

template <class T>
void expect_fill(const Stream& stream, T value) {
  const Buffer<T> buffer = sentinels<T>(9);
  ASSERT_OK(stream.fill(must(buffer.view(1, 7)), value));
  EXPECT_TRUE(holds(buffer, joined({{kSentinel}, filled({7}, value), {kSentinel}})));
}

TEST_F(TwoStreams, FillElementsOfEveryWidth) {
  expect_fill<int8_t>(first_, -5);
  expect_fill<Float16>(first_, Float16(1.5));
  expect_fill<float>(first_, 0.25F);
  expect_fill<int64_t>(first_, -1);
  expect_fill<double>(first_, 0.1);
}

TEST_F(TwoStreams, RefuseCopiesThatDoNotFitOrThatOverlap) {
  EXPECT_TRUE(fails_with(first_.copy(y_, must(x_.view(0, 8))), {"32 bytes", "take a view"}));
  EXPECT_TRUE(fails_with(first_.copy(must(x_.view(4, 8)), must(x_.view(0, 8))), {"overlap"}));
  EXPECT_TRUE(fails_with(x_.view(90, 7).status(), {"7 elements from 90", "96"}));
  EXPECT_TRUE(fails_with(x_.view(1, SIZE_MAX).status(), {"cannot view"}));
  EXPECT_TRUE(holds(x_, counting({kCount})));
}

TEST(Views, KeepTheirWholeBufferAlive) {
  const Buffer<int> part = must(must(upload<int>(counting({20})).view(4, 10)).view(1, 3));
  EXPECT_TRUE(holds(part, {5, 6, 7}));
}

TEST_F(TwoStreams, AreOrderedByAnEvent) {
  const Event start = must(first_.record());
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  ASSERT_OK(second_.wait(must(first_.record())));
  ASSERT_OK(add_.launch(second_, 1, y_, z_));
  const Event end = must(second_.record());
  EXPECT_GT(must(end.seconds_since(start)), 0);
  EXPECT_TRUE(must(end.has_happened()));
  EXPECT_TRUE(holds(z_, counting({kCount})));
}

TEST(Devices, CountTheirMemory) {
  const MemoryUse use = must(device().memory());
  EXPECT_GT(use.free, 0U);
  EXPECT_LE(use.free, use.total);
  EXPECT_EQ(device().native_context() != nullptr, device().name().starts_with("cuda"));
}

using Graphs = TwoStreams;

TEST_F(Graphs, RunNothingUntilTheyAreLaunched) {
  const Graph graph = must(first_.capture([&] {
    absl::Status status = first_.fill(y_, 1);
    status.Update(add_.launch(first_, 1, x_, y_));
    status.Update(add_.launch(first_, 1, y_, z_));
    return status;
  }));
  EXPECT_TRUE(holds(z_, filled({kCount}, 0)));
  for (int replay = 0; replay < 3; ++replay) ASSERT_OK(graph.launch(second_));
  EXPECT_TRUE(holds(z_, tabulate(kCount, [](int at) { return 3 * (at + 1); })));
}

TEST_F(Graphs, KeepTheirBuffersAndKernels) {
  std::optional<Graph> graph;
  {
    const Buffer<int> dropped = upload<int>(filled({kCount}, 7));
    graph = must(first_.capture([&] { return add_to().launch(first_, 1, dropped, y_); }));
  }
  const Buffer<int> in_its_place = sentinels<int>(kCount);
  ASSERT_OK(graph->launch(first_));
  EXPECT_TRUE(holds(y_, filled({kCount}, 7)));
}

TEST_F(Graphs, ForkAndJoinByEvents) {
  const Graph graph = must(first_.capture([&] {
    const Buffer<int> workspace = must(first_.allocate<int>(kCount));
    absl::Status status = second_.wait(must(first_.record()));
    status.Update(second_.fill(workspace, 2));
    status.Update(add_.launch(first_, 1, x_, y_));
    status.Update(first_.wait(must(second_.record())));
    status.Update(add_.launch(first_, 1, workspace, y_));
    return status;
  }));
  ASSERT_OK(graph.launch(first_));
  ASSERT_OK(graph.launch(first_));
  EXPECT_TRUE(holds(y_, tabulate(kCount, [](int at) { return 2 * (at + 2); })));
}

TEST_F(Graphs, ReuseAWorkspaceOnceItIsDropped) {
  std::vector<const int*> addresses;
  const Graph graph = must(first_.capture([&] {
    const Buffer<int> held = must(first_.allocate<int>(kCount));
    absl::Status status = first_.fill(held, 100);
    for (const int term : {1, 2}) {
      const Buffer<int> workspace = must(first_.allocate<int>(kCount));
      addresses.push_back(workspace.data());
      status.Update(first_.fill(workspace, term));
      status.Update(add_.launch(first_, 1, workspace, y_));
    }
    status.Update(add_.launch(first_, 1, held, y_));
    return status;
  }));
  EXPECT_EQ(addresses.front(), addresses.back());
  ASSERT_OK(graph.launch(second_));
  EXPECT_TRUE(holds(y_, filled({kCount}, 103)));
}

TEST_F(Graphs, RefuseWhatCannotBeReplayedAndLeaveTheStreamUsable) {
  const auto capture = [&](const std::function<absl::Status()>& work) {
    return first_.capture(work).status();
  };
  EXPECT_TRUE(fails_with(capture([&] { return x_.download().status(); }), {"download", "queue"}));
  EXPECT_TRUE(fails_with(capture([&] { return first_.synchronize(); }), {"while it is captured"}));
  EXPECT_TRUE(fails_with(capture([&] { return capture(absl::OkStatus); }), {"already"}));
  const Stream& default_stream = device();
  EXPECT_TRUE(fails_with(default_stream.capture(absl::OkStatus).status(), {"default stream"}));
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  EXPECT_TRUE(holds(y_, counting({kCount})));
}

class StreamRaces : public TwoStreams {
 protected:
  void SetUp() override {
    if (!device_runs_on_host()) GTEST_SKIP() << "a GPU reports no race";
  }
  void TearDown() override { ASSERT_OK(device().synchronize()); }
};

TEST_F(StreamRaces, AreReportedBetweenKernelsCopiesAndFills) {
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  EXPECT_TRUE(fails_with(add_.launch(second_, 1, y_, z_),
                         {"race between streams", "add_to` reads", "record an event"}));
  EXPECT_TRUE(fails_with(second_.fill(must(x_.view(5, 1)), 0), {"a fill writes byte 20"}));
  EXPECT_TRUE(fails_with(first_.copy(y_, z_), {"race between streams", "a copy"}));
}

TEST_F(StreamRaces, AreNotSharedReadsOrDifferentPartsOfABuffer) {
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  ASSERT_OK(add_.launch(second_, 1, x_, z_));
  ASSERT_OK(device().synchronize());
  ASSERT_OK(first_.fill(must(x_.view(0, 48)), 1));
  ASSERT_OK(second_.fill(must(x_.view(48, 48)), 2));
  EXPECT_TRUE(holds(x_, joined({filled({48}, 1), filled({48}, 2)})));
}

TEST_F(StreamRaces, AreNotHiddenByAnEventThatCameTooEarly) {
  const Event early = must(first_.record());
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  ASSERT_OK(second_.wait(early));
  EXPECT_TRUE(fails_with(add_.launch(second_, 1, y_, z_), {"race between streams"}));
}

TEST_F(StreamRaces, EndWhenTheHostWaits) {
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  ASSERT_OK(first_.synchronize());
  ASSERT_OK(add_.launch(second_, 1, y_, z_));
  ASSERT_OK(must(second_.record()).synchronize());
  ASSERT_OK(add_.launch(first_, 1, z_, y_));
  EXPECT_TRUE(holds(y_, scaled(counting({kCount}), 2)));
}

TEST_F(StreamRaces, AreReportedInsideAGraph) {
  const Graph graph = must(first_.capture([&] {
    absl::Status status = second_.wait(must(first_.record()));
    status.Update(second_.fill(y_, 2));
    status.Update(add_.launch(first_, 1, x_, y_));
    status.Update(first_.wait(must(second_.record())));
    return status;
  }));
  EXPECT_TRUE(fails_with(graph.launch(first_), {"race between streams"}));
}

TEST_F(StreamRaces, IncludeAReadBeforeTheWaitOfADependentLaunch) {
  if (device().name() != "sim:sm90") GTEST_SKIP() << "needs a simulated dependent launch";
  const auto add_early =
      kernel("add_early", {.launch_pdl = true},
             [](tl::Ptr<const int> early, tl::Ptr<const int> late, tl::Ptr<int> to) {
               const Tile at = tl::arange(0, kCount);
               const Tile fetched = tl::load(early + at);
               cuda::gdc_wait();
               tl::store(to + at, fetched + tl::load(late + at));
             });
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  ASSERT_OK(add_early.launch(first_, 1, x_, y_, z_));
  ASSERT_OK(add_.launch(first_, 1, x_, y_));
  EXPECT_TRUE(fails_with(add_early.launch(first_, 1, y_, x_, z_),
                         {"add_early` reads", "before its gdc_wait", "add_to`"}));
}

TEST(WarmUp, CompilesEachVariantOnceAndRunsNothing) {
  const auto mark = kernel("mark", [](tl::Ptr<int> out, tl::I32 at) { tl::store(out + at, 1); });
  const Buffer<int> out = sentinels<int>(40);
  const auto rehearse = [&] {
    absl::Status status;
    for (int at : {1, 3, 5, 7, 16, 32}) status.Update(mark.launch(device(), 1, out, at));
    return status;
  };
  // For 1, for odd numbers and for multiples of 16.
  EXPECT_EQ(must(warm_up(rehearse)), 3);
  EXPECT_TRUE(holds(out, filled({40}, kSentinel)));
  ASSERT_OK(rehearse());
  EXPECT_EQ(download(out).values[32], 1);
  EXPECT_TRUE(fails_with(warm_up([&] { return mark.launch(device(), -1, out, 0); }).status(), {}));
}

}  // namespace
}  // namespace kiln::e2e
