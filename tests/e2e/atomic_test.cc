// Atomics, and the protocols between programs that are built from them.
#include <algorithm>

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;
using Atomic = Tile (*)(const tl::Operand&, const tl::Operand&, const tl::AtomicOptions&);

Array sorted(Array array) {
  std::ranges::sort(array.values);
  return array;
}

// Pointers to memory that starts as `before` and must end as `after`.
Tile memory(Probe& probe, const Array& before, const Array& after, DType dtype,
            tl::SourceLine line = tl::SourceLine::current()) {
  const Tile pointers = probe.output(after, dtype, {}, line) + positions(before.shape);
  tl::store(pointers, probe.input(before, dtype));
  return pointers;
}

template <class Function>
Binary on_integers(Function function) {
  return [=](double x, double y) { return double(function(int64_t(x), int64_t(y))); };
}

TEST(FloatAtomics, PutNanBeyondTheInfinityOfItsSign) {
  for (const DType dtype : {tl::float16, tl::float32}) {
    run_probe([&](Probe& probe) {
      const bool is_half = dtype == tl::float16;
      const Array bits = is_half ? Array{0x7E00, 0xFE00} : Array{0x7FC0'0000, 0xFFC0'0000};
      const Tile nans =
          probe.input(bits, is_half ? tl::uint16 : tl::uint32).to(dtype, {.bitcast = true});
      tl::atomic_max(memory(probe, {1, 1}, {kNan, 1}, dtype), nans);
      tl::atomic_min(memory(probe, {1, 1}, {1, kNan}, dtype), nans);
    });
  }
}

class Atomics : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, Atomics,
                         testing::Values(tl::int32, tl::uint32, tl::int64, tl::uint64, tl::float16,
                                         tl::bfloat16, tl::float32, tl::float64),
                         PrintToStringParamName());

TEST_P(Atomics, UpdateUnmaskedElementsAndGiveTheOldValue) {
  const DType dtype = GetParam();
  const int lowest = holds_negatives(dtype) ? -50 : 0;
  const Array olds = random_integers({5, 13}, 0, lowest, 50);
  const Array values = random_integers({5, 13}, 1, lowest, 50);
  const Array chosen = random_integers({5, 13}, 2, 0, 1);
  run_probe([&](Probe& probe) {
    const Tile value = probe.input(values, dtype);
    const Tile mask = probe.input(chosen, tl::int1);
    const auto check = [&](Atomic atomic, const Binary& update,
                           tl::SourceLine line = tl::SourceLine::current()) {
      const Array news = tabulate(olds.shape, [&](const Index& at) {
        return chosen.at(at) != 0 ? update(olds.at(at), values.at(at)) : olds.at(at);
      });
      probe.expect(atomic(memory(probe, olds, news, dtype, line), value, {.mask = mask}),
                   map(olds, chosen, std::multiplies()), {}, line);
    };
    check(tl::atomic_add, std::plus());
    if (bit_width(dtype) < 32) return;
    check(tl::atomic_max, larger);
    check(tl::atomic_min, smaller);
    check(tl::atomic_xchg, [](double, double value) { return value; });
    const Array swapped = map(olds, [](double old) { return old >= 20 ? 3 : old; });
    const Tile expected = probe.input(map(olds, filled({1, 1}, 20), larger), dtype);
    probe.expect(tl::atomic_cas(memory(probe, olds, swapped, dtype), expected, 3), olds);
    if (is_float(dtype)) return;
    check(tl::atomic_and, on_integers(std::bit_and()));
    check(tl::atomic_or, on_integers(std::bit_or()));
    check(tl::atomic_xor, on_integers(std::bit_xor()));
  });
}

TEST(AtomicExtremes, CompareUnsignedIntegersWithoutASign) {
  run_probe([](Probe& probe) {
    const Array olds = {1, 0x3p30};
    const Tile value = probe.input({0x3p30, 1}, tl::uint32);
    tl::atomic_max(memory(probe, olds, {0x3p30, 0x3p30}, tl::uint32), value);
    tl::atomic_min(memory(probe, olds, {1, 1}, tl::uint32), value);
  });
}

TEST(AtomicExtremes, OrderNegativeZeroAmongFloats) {
  const double lowest = rounded(tl::float32, -3e38);
  const Array olds = {lowest, -1, 2, -0.0, -kInfinity};
  run_probe([&](Probe& probe) {
    for (DType dtype : {tl::float32, tl::float64}) {
      const Tile value = probe.input({-0.0, -0.0, -0.0, -4, kInfinity}, dtype);
      probe.expect(tl::atomic_max(memory(probe, olds, {0, 0, 2, 0, kInfinity}, dtype), value),
                   olds);
      probe.expect(
          tl::atomic_min(memory(probe, olds, {lowest, -1, 0, -4, -kInfinity}, dtype), value), olds);
    }
  });
}

TEST(CompareAndSwap, ComparesTheBitsOfFloats) {
  run_probe([](Probe& probe) {
    const Tile expected = probe.input({-0.0, kNan, 2}, tl::float32);
    tl::atomic_cas(memory(probe, {0.0, kNan, 2}, {0, 5, 5}, tl::float32), expected, 5);
  });
}

class Tickets : public testing::TestWithParam<Tiling> {};
INSTANTIATE_TEST_SUITE_P(, Tickets,
                         testing::Values(Tiling{{}, 4}, Tiling{{1}, 2}, Tiling{{7}, 8},
                                         Tiling{{5, 13}, 16}, Tiling{{1000}, 4}),
                         PrintToStringParamName());

TEST_P(Tickets, GoOnceToEachElementOfEachProgram) {
  const Shape& shape = GetParam().shape;
  const int count = element_count(shape);
  const auto draw =
      kernel("draw", {.num_warps = GetParam().warps}, [&](tl::Ptr<int> counter, tl::Ptr<int> out) {
        const Tile ticket = tl::atomic_add(counter + tl::zeros(shape, tl::int32), 1);
        // The maximum runs over copies of each ticket, which land in every thread.
        const Tile copies = tl::expand_dims(ticket, -1) + tl::zeros({8}, tl::int32);
        store_dense(out + tl::program_id(0) * count, tl::max(copies, {.axis = -1}));
      });
  const auto counter = upload<int>({0});
  const auto out = sentinels<int>(3 * count);
  ASSERT_OK(draw.launch(device(), 3, counter, out));
  EXPECT_TRUE(holds(counter, {3.0 * count}));
  EXPECT_TRUE(matches(sorted(download(out)), counting({3 * count})));
}

TEST(AtomicAdds, BuildAHistogramAtEveryOrderingAndScope) {
  const Array bins = random_integers({4, 100}, 0, 0, 9);
  Array counts = filled({10}, kSentinel);
  for (double bin : bins.values) ++counts.values[static_cast<int>(bin)];
  run_probe({}, 4, [&](Probe& probe) {
    const Tile bin = load_dense(probe.pointer_to(bins, tl::int32) + tl::program_id(0) * 100, {100});
    tl::atomic_add(probe.output(counts, tl::int32) + bin, 1, {.sem = tl::Semantic::relaxed});
    tl::atomic_add(probe.output(counts, tl::float32) + bin, 1, {.sem = tl::Semantic::acquire});
    tl::atomic_add(probe.output(counts, tl::float16) + bin, 1, {.sem = tl::Semantic::release});
    tl::atomic_add(probe.output(counts, tl::int64) + bin, 1, {.scope = tl::Scope::sys});
    const Tile own = probe.output(filled({4}, kSentinel + 100), tl::int32) + tl::program_id(0);
    tl::atomic_add(own + bin * 0, 1, {.scope = tl::Scope::cta});
  });
}

TEST(AtomicAdds, SumTheDotsOfSeveralPrograms) {
  const Array as = random_integers({3, 64, 32}, 0);
  const Array bs = random_integers({3, 32, 24}, 1);
  const Array expected = plus(reduced(product(as, bs), 0, std::plus()), filled({1, 1}, kSentinel));
  run_probe({.num_warps = 8}, 3, [&](Probe& probe) {
    const Tile part = tl::program_id(0);
    const Tile a = load_dense(probe.pointer_to(as, tl::float16) + part * (64 * 32), {64, 32});
    const Tile b = load_dense(probe.pointer_to(bs, tl::float16) + part * (32 * 24), {32, 24});
    tl::atomic_add(probe.output(expected, tl::float32) + positions({64, 24}), tl::dot(a, b),
                   {.sem = tl::Semantic::relaxed});
  });
}

TEST(Protocols, ProgramsDrainAQueue) {
  for (int warps : {1, 4, 8}) {
    const auto drain =
        kernel("drain", {.num_warps = warps}, [](tl::Ptr<int> counter, tl::Ptr<int> out) {
          Tile ticket = tl::atomic_add(counter, 1);
          tl::while_([&] { return ticket < 1000; },
                     [&] {
                       tl::store(out + ticket, ticket + 1);
                       ticket = tl::atomic_add(counter, 1);
                     });
        });
    const auto counter = upload<int>({0});
    const auto out = sentinels<int>(1000);
    ASSERT_OK(drain.launch(device(), 64, counter, out));
    EXPECT_TRUE(holds(out, plus(counting({1000}), {1})));
    EXPECT_TRUE(holds(counter, {1064}));
  }
}

TEST(Protocols, ALockProtectsPlainLoadsAndStores) {
  constexpr int kPrograms = 24;
  const auto add = kernel("add", [](tl::Ptr<int> lock, tl::Ptr<float> totals) {
    tl::while_([&] { return tl::atomic_cas(lock, 0, 1, {.sem = tl::Semantic::acquire}); }, [] {});
    store_dense(totals, load_dense(totals, {300}) + tl::arange(0, 300));
    tl::atomic_xchg(lock, 0, {.sem = tl::Semantic::release});
  });
  const auto lock = upload<int>({0});
  const auto totals = upload<float>(filled({300}, 0));
  ASSERT_OK(add.launch(device(), kPrograms, lock, totals));
  EXPECT_TRUE(holds(totals, scaled(counting({300}), kPrograms)));
  EXPECT_TRUE(holds(lock, {0}));
}

TEST(Protocols, TheLastProgramToArriveSeesTheOthersDescriptorStores) {
  constexpr int kPrograms = 8;
  const auto total =
      kernel("total", [=](tl::Ptr<int> parts, tl::Ptr<int> arrivals, tl::Ptr<int> out) {
        const Tile program = tl::program_id(0);
        tl::make_tensor_descriptor(parts, {kPrograms, 64}, {64, 1}, {1, 64})
            .store({program, 0}, positions({1, 64}) * (program + 1));
        tl::if_(tl::atomic_add(arrivals, 1) == kPrograms - 1, [&] {
          const auto whole =
              tl::make_tensor_descriptor(parts, {kPrograms, 64}, {64, 1}, {kPrograms, 64});
          store_dense(out, tl::sum(whole.load({0, 0}), {.axis = 0}));
        });
      });
  const auto out = sentinels<int>(64);
  ASSERT_OK(
      total.launch(device(), kPrograms, sentinels<int>(kPrograms * 64), upload<int>({0}), out));
  EXPECT_TRUE(holds(out, scaled(counting({64}), 36)));
}

// The consumer's loop would be pipelined, but no load may move above the acquire that guards it.
TEST(Protocols, AConsumerLoadsEachBlockOnlyAfterItsFlag) {
  constexpr int kBlocks = 4;
  const Array xs = random_integers({kBlocks, 64, 64}, 0);
  const auto stream = kernel("stream", [=](tl::Ptr<const Float16> x, tl::Ptr<Float16> mailbox,
                                           tl::Ptr<int> ready, tl::Ptr<float> out) {
    const Shape shape = {64, 64};
    const auto produce = [&] {
      for (Tile block : tl::range(kBlocks)) {
        store_dense(mailbox + block * 4096, load_dense(x + block * 4096, shape));
        tl::atomic_add(ready, 1, {.sem = tl::Semantic::release});
      }
    };
    const auto consume = [&] {
      Tile sum = tl::zeros(shape, tl::float32);
      for (Tile block : tl::range(kBlocks)) {
        tl::while_(
            [&] { return tl::atomic_add(ready, 0, {.sem = tl::Semantic::acquire}) <= block; },
            [] {});
        const Tile received = load_dense(mailbox + block * 4096, shape);
        sum = tl::dot(received, received, {.acc = sum});
      }
      store_dense(out, sum);
    };
    tl::if_(tl::program_id(0) == 0, produce, consume);
  });
  const auto out = sentinels<float>(4096);
  ASSERT_OK(stream.launch(device(), 2, upload<Float16>(xs), sentinels<Float16>(xs.size()),
                          upload<int>({0}), out));
  EXPECT_TRUE(holds(out, reduced(product(xs, xs), 0, std::plus())));
}

}  // namespace
}  // namespace kiln::e2e
