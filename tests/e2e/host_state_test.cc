// C++ state that a traced body changes. A kernel that depends on it is refused at that body's line,
// and one that does not is left alone.
#include <kiln/timer.h>

#include <array>
#include <csignal>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "harness.h"

namespace kiln::e2e {
namespace {

using Body = std::function<void(const Tile& out, const Tile& n)>;

auto kernel_of(const Body& body) {
  return kernel("host_state", [&](tl::Ptr<int> out, tl::I32 n) { body(out, n); });
}

// `body` marks the line of the construct that is to blame.
AssertionResult is_refused(const Body& body) {
  return fails_at_mark(kernel_of(body).ir().status(), {"C++ value", "only tiles"});
}

// Inside a macro, every line of `body` would count as the macro's own.
void expect_refused(const Body& body, tl::SourceLine line = tl::SourceLine::current()) {
  const testing::ScopedTrace trace(line.file_name(), static_cast<int>(line.line()), "");
  EXPECT_TRUE(is_refused(body));
}

// With n = 4.
AssertionResult stores(const Array& expected, const Body& body) {
  const auto out = sentinels<int>(expected.size());
  const AssertionResult ran = is_ok(kernel_of(body).launch(device(), 1, out, 4));
  return ran ? holds(out, expected) : ran;
}

// These run `change` in one construct, with some C++ state that starts as `initial`, and store
// what `read` makes of it.
template <class State, class Change, class Read>
AssertionResult is_refused_in_a_loop(const State& initial, Change change, Read read) {
  return is_refused([&](const Tile& out, const Tile& n) {
    State state = initial;
    mark_next_line();
    for (const Tile& iteration : tl::range(n)) {
      tl::store(out + iteration, read(state));
      change(state);
    }
  });
}

template <class State, class Change, class Read>
AssertionResult is_refused_after_each_construct(const State& initial, Change change, Read read) {
  using Action = std::function<void()>;
  const std::vector<std::function<void(const Tile&, const Action&)>> constructs = {
      [](const Tile& n, const Action& action) {
        mark_next_line();
        for ([[maybe_unused]] const Tile& iteration : tl::range(n)) action();
      },
      [](const Tile& n, const Action& action) {
        mark_next_line();
        tl::while_([&] { return n < 0; }, action);
      },
      [](const Tile& n, const Action& action) {
        mark_next_line();
        tl::if_(n > 100, action);
      },
      [](const Tile& n, const Action& action) {
        mark_next_line();
        tl::if_(n > 100, [] {}, action);
      },
      [](const Tile& n, const Action& action) {
        mark_next_line();
        for (const Tile& iteration : tl::range(8)) {
          tl::break_if(iteration == n);
          action();
        }
      }};
  for (size_t index = 0; index < constructs.size(); ++index) {
    AssertionResult refused = is_refused([&](const Tile& out, const Tile& n) {
      State state = initial;
      constructs[index](n, [&] { change(state); });
      tl::store(out, read(state));
    });
    if (!refused) return refused << " in construct " << index;
  }
  return testing::AssertionSuccess();
}

constexpr auto kItself = [](auto number) { return number; };

TEST(HostState, ThatALoopChangesAndReadsIsRefused) {
  const auto count = [](int& number) { ++number; };
  EXPECT_TRUE(is_refused_in_a_loop(0, count, kItself));
  EXPECT_TRUE(is_refused_in_a_loop(0, count, [](int number) { return number / 4; }));
  EXPECT_TRUE(is_refused_in_a_loop(0, count, [](int number) { return number % 2; }));
  EXPECT_TRUE(is_refused_in_a_loop(true, [](bool& is_first) { is_first = false; }, kItself));
  EXPECT_TRUE(is_refused_in_a_loop(1.0, [](double& scale) { scale *= 2; }, kItself));
  using Counts = std::map<int, int>;
  EXPECT_TRUE(is_refused_in_a_loop(
      Counts(), [](Counts& counts) { ++counts[7]; }, [](Counts& counts) { return counts[7]; }));
}

TEST(HostState, ThatIsReadOnlyAfterwardsIsRefused) {
  EXPECT_TRUE(is_refused_after_each_construct(0, [](int& count) { ++count; }, kItself));
  EXPECT_TRUE(is_refused_after_each_construct(1, [](int& factor) { factor = 7; }, kItself));
  EXPECT_TRUE(is_refused_after_each_construct(false, [](bool& flag) { flag = !flag; }, kItself));
  EXPECT_TRUE(is_refused_after_each_construct(
      8, [](int& extent) { extent = 16; },
      [](int extent) { return tl::sum(tl::arange(0, extent)); }));
}

TEST(HostState, ThatOnlyABodyMakesValidIsRefusedAndDoesNotCrash) {
  using Optional = std::optional<int>;
  EXPECT_TRUE(is_refused_after_each_construct(
      Optional(), [](Optional& number) { number = 3; },
      [](const Optional& number) { return number.value(); }));
  EXPECT_TRUE(is_refused_after_each_construct(
      Optional(), [](Optional& number) { number = 3; },
      [](const Optional& number) {
        if (!number) std::abort();
        return *number;
      }));

  struct sigaction before = {};
  sigaction(SIGSEGV, nullptr, &before);
  EXPECT_TRUE(is_refused_after_each_construct(
      false, [](bool& is_filled) { is_filled = true; },
      [](bool is_filled) { return is_filled ? 1 : std::raise(SIGSEGV); }));
  struct sigaction after = {};
  sigaction(SIGSEGV, nullptr, &after);
  EXPECT_EQ(after.sa_handler, before.sa_handler);
}

TEST(HostState, ContainersOfTilesThatAreReplacedAreRefused) {
  using Tiles = std::vector<Tile>;
  const std::vector<std::function<void(Tiles&, Tiles&)>> steps = {
      [](Tiles& now, Tiles& next) {
        next[0] = now[0] + 1;
        std::swap(now, next);
      },
      [](Tiles& now, Tiles&) { now = Tiles{now[0] + 1}; },
      [](Tiles& now, Tiles&) { now.push_back(now.back() + 1); }};
  for (const auto& step : steps) {
    expect_refused([&](const Tile& out, const Tile& n) {
      Tiles now = {Tile(0)};
      Tiles next = {Tile(0)};
      mark_next_line();
      for (const Tile& iteration : tl::range(n)) {
        tl::store(out + iteration, now.back());
        step(now, next);
      }
    });
  }
}

TEST(HostState, AChoiceAmongTilesIsRefused) {
  expect_refused([](const Tile& out, const Tile& n) {
    const Tile twice = n * 2;
    const Tile* chosen = &n;
    mark_next_line();
    tl::if_(n > 100, [&] { chosen = &twice; });
    tl::store(out, *chosen);
  });
  expect_refused([](const Tile& out, const Tile& n) {
    const Tile at = tl::arange(0, 4);
    tl::StoreOptions options{.mask = at >= 0};
    mark_next_line();
    for (const Tile& iteration : tl::range(n)) {
      tl::store(out + at, iteration, options);
      options.mask = at > iteration;
    }
  });
}

TEST(HostState, ABlockShapeIsRefusedAtEveryRank) {
  for (int rank = 1; rank <= 5; ++rank) {
    expect_refused([&](const Tile& out, const Tile& n) {
      const std::vector<tl::Operand> ones(rank, 1);
      auto blocks = tl::make_tensor_descriptor(out, ones, ones, Shape(rank, 1));
      const auto wider = tl::make_tensor_descriptor(out, ones, ones, Shape(rank, 2));
      mark_next_line();
      tl::if_(n > 100, [&] { blocks = wider; });
      blocks.store(ones, 1);
    });
  }
}

TEST(HostState, ThatOneArmLeavesToTheOtherIsRefused) {
  expect_refused([](const Tile& out, const Tile& n) {
    int factor = 1;
    mark_next_line();
    tl::if_(n > 100, [&] { factor = 7; }, [&] { tl::store(out, factor); });
  });
  expect_refused([](const Tile& out, const Tile& n) {
    int factor = 1;
    mark_next_line();
    tl::if_(n > 100, [&] { factor = 7; }, [&] { factor = 1; });
    tl::store(out, factor);
  });
}

TEST(HostState, IsBlamedOnItsOwnBodyAmongMany) {
  constexpr int kBranches = 7;
  for (int writer = 0; writer < kBranches; ++writer) {
    for (int reader = writer + 1; reader < kBranches; ++reader) {
      expect_refused([&](const Tile& out, const Tile& n) {
        for (const Tile& iteration : tl::range(n)) {
          int factor = 1;
          for (int branch = 0; branch < kBranches; ++branch) {
            if (branch == writer) {
              mark_next_line();
              tl::if_(iteration == branch, [&] { factor = 7; });
            } else {
              tl::if_(iteration == branch, [&] { tl::store(out, branch == reader ? factor : 0); });
            }
          }
        }
      });
    }
  }
}

TEST(HostState, InConditionsCombinersAndMappedFunctionsIsRefused) {
  expect_refused([](const Tile& out, const Tile& n) {
    int limit = 0;
    mark_next_line();
    tl::while_([&] { return n > ++limit; }, [&] { tl::store(out, 1); });
  });
  expect_refused([](const Tile& out, const Tile&) {
    int calls = 0;
    const auto combine = [&](const Tile& x, const Tile& y) { return x + y + ++calls; };
    mark_next_line();
    tl::store(out, tl::reduce(tl::arange(0, 8), 0, combine));
  });
  expect_refused([](const Tile& out, const Tile&) {
    int calls = 0;
    const auto number = [&](const Tile& x) { return x + calls++; };
    mark_next_line();
    store_dense(out, tl::map_elementwise(number, {tl::arange(0, 8)}));
  });
}

TEST(HostState, ThatOutlivesTheLambdaIsRefusedUnlessItAsksToBeTracedOnce) {
  int next = 0;
  const Body numbered = [&](const Tile& out, const Tile& n) {
    mark_next_line();
    for (const Tile& iteration : tl::range(n)) tl::store(out + iteration, next);
    ++next;
  };
  EXPECT_TRUE(fails_at_mark(kernel_of(numbered).ir().status(), {"called again", "trace_once"}));
  next = 5;
  EXPECT_TRUE(stores({5, 5, 5, 5}, [&](const Tile& out, const Tile& n) {
    tl::trace_once();
    numbered(out, n);
  }));
  EXPECT_EQ(next, 6);
}

TEST(HostState, ThatOutlivesTheLambdaAndOnlyALaterBodyReadsIsRefused) {
  using Step = std::function<void()>;
  using Construct = std::function<void(const Tile& n, const Step& step)>;
  const std::vector<Construct> constructs = {
      [](const Tile& n, const Step& step) { tl::if_(n > 100, step); },
      [](const Tile& n, const Step& step) { tl::if_(n < 100, [] {}, step); },
      [](const Tile& n, const Step& step) { tl::if_(n > 100, step, [] {}); },
      [](const Tile& n, const Step& step) {
        for ([[maybe_unused]] const Tile& iteration : tl::range(n)) step();
      }};
  for (const Construct& around_both : constructs) {
    for (const Construct& writer : constructs) {
      for (const Construct& reader : constructs) {
        int factor = 1;
        const Body body = [&](const Tile& out, const Tile& n) {
          around_both(n, [&] {
            writer(n, [&] { factor = 7; });
            reader(n, [&] { tl::store(out, factor); });
          });
        };
        EXPECT_TRUE(fails_with(kernel_of(body).ir().status(), {"C++ value", "called again"}));
      }
    }
  }
}

TEST(HostState, ThatOutlivesTheLambdaIsRefusedHoweverManyBodiesFollow) {
  constexpr int kBranches = 100;
  int factor = 1;
  const Body body = [&](const Tile& out, const Tile& n) {
    tl::if_(n > 100, [&] { factor = 7; });
    tl::if_(n > 0, [&] { tl::store(out, factor); });
    for (int branch = 0; branch < kBranches; ++branch) {
      tl::if_(n == branch, [&] { tl::store(out + 1, branch); });
    }
  };
  EXPECT_TRUE(fails_with(kernel_of(body).ir().status(), {"C++ value", "called again"}));
}

TEST(HostState, ThatOutlivesTheLambdaIsRefusedWhereItsReaderNeedsTheWritersTile) {
  using Reader = std::function<void(const Tile& out, const Tile& made, bool is_set)>;
  const std::vector<Reader> readers = {
      [](const Tile&, const Tile& made, bool is_set) { tl::store(made, is_set); },
      [](const Tile& out, const Tile& made, bool is_set) {
        const Tile one = 1, two = 2;
        tl::store(out, tl::load(made) + (is_set ? one : two));
      },
      [](const Tile&, const Tile& made, bool is_set) {
        tl::store(made, tl::sum(tl::cumsum(tl::arange(0, 4), {.reverse = is_set})));
      }};
  for (const Reader& read : readers) {
    for (const bool sets_in_second_arm : {false, true}) {
      bool is_set = false;
      const Body body = [&](const Tile& out, const Tile& n) {
        Tile made;
        const auto arm = [&](bool is_second) {
          made = out + is_second;
          is_set |= is_second == sets_in_second_arm;
        };
        tl::if_(n > 100, [&] { arm(false); }, [&] { arm(true); });
        tl::if_(n > 0, [&] { read(out, made, is_set); });
      };
      EXPECT_TRUE(fails_with(kernel_of(body).ir().status(), {"C++ value", "called again"}));
    }
  }
}

TEST(HostState, ThatOutlivesTheLambdaAndStaysSetIsRefused) {
  int factor = 1;
  expect_refused([&](const Tile& out, const Tile& n) {
    mark_next_line();
    tl::if_(n > 100, [&] { factor = 7; });
    tl::store(out, factor);
  });
  factor = 1;
  expect_refused([&](const Tile& out, const Tile& n) {
    mark_next_line();
    tl::if_(n < 100, [] {}, [&] { factor = 7; });
    tl::store(out, factor);
  });
  bool has_run = false;
  expect_refused([&](const Tile& out, const Tile& n) {
    mark_next_line();
    for ([[maybe_unused]] const Tile& iteration : tl::range(n)) has_run = true;
    tl::store(out, has_run);
  });
  factor = 1;
  expect_refused([&](const Tile& out, const Tile& n) {
    mark_next_line();
    for (const Tile& iteration : tl::range(n)) {
      tl::if_(iteration == 2, [&] { factor = 7; }, [] {});
      tl::store(out + iteration, factor);
    }
  });
}

TEST(HostState, OfAMutableLambdaStartsAfreshOnEachCall) {
  const auto numbered = kernel("numbered", [next = 5](tl::Ptr<int> out, tl::I32 n) mutable {
    const int number = next++;
    for (const Tile& iteration : tl::range(n)) tl::store(out + iteration, number);
  });
  const auto out = sentinels<int>(2);
  ASSERT_OK(numbered.launch(device(), 1, out, 2));
  EXPECT_TRUE(holds(out, {5, 5}));
}

TEST(HostState, ThatTheKernelDoesNotDependOnIsLeftAlone) {
  int calls = 0;
  testing::internal::CaptureStdout();
  EXPECT_TRUE(stores({0, 1, 2, 3, 6}, [&](const Tile& out, const Tile& n) {
    tl::static_print({"before"});
    std::vector<Tile> log;
    Tile total = 0;
    for (const Tile& iteration : tl::range(n)) {
      ++calls;
      tl::static_print({"body"});
      log.push_back(iteration);
      tl::if_(iteration >= 0, [&] { tl::device_assert(iteration < 4, "an iteration too many"); });
      tl::store(out + iteration, iteration);
      total += iteration;
    }
    tl::device_assert(total == 6, "a wrong total");
    tl::if_(n == 4, [&] { tl::store(out + 4, total); });
  }));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "before\nbody\n");
  EXPECT_GT(calls, 0);
}

TEST(HostState, ThatEveryPathLeavesAlikeIsLeftAlone) {
  EXPECT_TRUE(stores({7, 7, 4, 4}, [](const Tile& out, const Tile& n) {
    int factor = 1;
    for ([[maybe_unused]] const Tile& iteration : tl::range(3)) factor = 7;
    tl::TensorDescriptor blocks;
    Tile same;
    const auto describe = [&](int extent) {
      blocks = tl::make_tensor_descriptor(out, {extent}, {1}, {2});
      same = n;
    };
    tl::if_(n > 100, [&] { describe(0); }, [&] { describe(4); });
    blocks.store({0}, factor);
    blocks.store({2}, same);
  }));
}

TEST(HostState, IsNotLookedForInAKernelWithNoBodiesOfItsOwn) {
  int calls = 0;
  EXPECT_TRUE(stores({28}, [&](const Tile& out, const Tile& n) {
    ++calls;
    tl::device_assert(n == 4, "n is not 4");
    tl::store(out, tl::sum(tl::arange(0, 8)));
  }));
  EXPECT_EQ(calls, 1);
}

TEST(HostState, ASpanMayEndInAnotherBodyThanItStarts) {
  const auto timed = kernel("timed", [](tl::Ptr<uint64_t> events, tl::I32 n) {
    timer::init(events);
    tl::if_(n > 0, [] { timer::start("span"); });
    for ([[maybe_unused]] const Tile& iteration : tl::range(n)) timer::end("span");
  });
  ASSERT_OK(timed.ir().status());
}

}  // namespace
}  // namespace kiln::e2e
