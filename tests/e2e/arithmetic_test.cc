// Elementwise arithmetic, comparisons and math functions.
#include <cmath>
#include <numbers>

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;
using testing::ValuesIn;

void expect_comparisons(Probe& probe, const Tile& x, const Tile& y, const Array& xs,
                        const Array& ys) {
  probe.expect(x == y, map(xs, ys, std::equal_to()));
  probe.expect(x != y, map(xs, ys, std::not_equal_to()));
  probe.expect(x < y, map(xs, ys, std::less()));
  probe.expect(x <= y, map(xs, ys, std::less_equal()));
  probe.expect(x > y, map(xs, ys, std::greater()));
  probe.expect(x >= y, map(xs, ys, std::greater_equal()));
}

class Integers : public testing::TestWithParam<DType> {
 protected:
  // The dtype's ends and values across its range, which stops at 2^50 so that doubles hold them.
  static Array operands(unsigned seed) {
    const bool has_sign = holds_negatives(GetParam());
    const int64_t limit = int64_t{1} << std::min(bit_width(GetParam()) - (has_sign ? 1 : 0), 50);
    const int64_t lowest = has_sign ? -limit : 0;
    return joined({{double(lowest), double(limit - 1), 0, 1},
                   random_integers({32}, seed, has_sign ? -9 : 0, 9),
                   random_integers({64}, seed, lowest, limit - 1)});
  }

  static Array wrapping(const Array& xs, const Array& ys,
                        const std::function<int64_t(int64_t, int64_t)>& function) {
    return map(xs, ys, [&](double x, double y) {
      return wrapped(GetParam(), function(static_cast<int64_t>(x), static_cast<int64_t>(y)));
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, Integers, ValuesIn(integer_dtypes()), PrintToStringParamName());

TEST_P(Integers, ArithmeticWraps) {
  const Array xs = operands(0);
  const Array ys = operands(1);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile y = probe.input(ys, GetParam());
    probe.expect(x + y, wrapping(xs, ys, std::plus()));
    probe.expect(x - y, wrapping(xs, ys, std::minus()));
    probe.expect(x * y, wrapping(xs, ys, std::multiplies<uint64_t>()));
    probe.expect(-x, wrapping(xs, xs, [](int64_t x, int64_t) { return -x; }));
    probe.expect(tl::abs(x), wrapping(xs, xs, [](int64_t x, int64_t) { return std::abs(x); }));
    probe.expect(tl::maximum(x, y), map(xs, ys, larger));
    probe.expect(tl::minimum(x, y), map(xs, ys, smaller));
    expect_comparisons(probe, x, y, xs, ys);
  });
}

TEST_P(Integers, DivisionTruncatesAndShiftsFollowTheSign) {
  const Array xs = operands(2);
  const Array divisors = map(operands(3), [](double y) { return y == 0 ? 7 : y; });
  const Array counts = random_integers(xs.shape, 4, 0, bit_width(GetParam()) - 1);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile divisor = probe.input(divisors, GetParam());
    const Tile count = probe.input(counts, GetParam());
    probe.expect(x / divisor, wrapping(xs, divisors, std::divides()));
    probe.expect(x % divisor, wrapping(xs, divisors, std::modulus()));
    for (int constant : {1, 8, 10}) {
      probe.expect(x / constant, wrapping(xs, filled(xs.shape, constant), std::divides()));
      probe.expect(x % constant, wrapping(xs, filled(xs.shape, constant), std::modulus()));
    }
    probe.expect(x << count, wrapping(xs, counts, [](int64_t x, int64_t n) { return x << n; }));
    probe.expect(x >> count, wrapping(xs, counts, [](int64_t x, int64_t n) { return x >> n; }));
    probe.expect(x & divisor, wrapping(xs, divisors, std::bit_and()));
    probe.expect(x | divisor, wrapping(xs, divisors, std::bit_or()));
    probe.expect(x ^ divisor, wrapping(xs, divisors, std::bit_xor()));
    probe.expect(~x, wrapping(xs, xs, [](int64_t x, int64_t) { return ~x; }));
  });
}

TEST(Arithmetic, UsesAllSixtyFourBits) {
  const std::vector<uint64_t> xs = {0xffff'ffff'ffff'ffff, 0x8000'0000'0000'0001,
                                    0x1234'5678'9abc'def1, 0xffff'ffff};
  constexpr uint64_t kLiteral = 0x9e37'79b9'7f4a'7c15;
  constexpr uint64_t kArgument = 0x1'0000'0003;
  const auto mix = kernel("mix", [=](tl::Ptr<uint64_t> data, tl::U64 argument) {
    const Tile x = load_dense(data, {4});
    store_dense(data, (x * kLiteral + x / argument) ^ (x >> 7) ^ tl::maximum(x, kLiteral));
  });
  const auto data = must(device().upload(xs));
  ASSERT_OK(mix.launch(device(), 1, data, kArgument));
  std::vector<uint64_t> expected = xs;
  for (uint64_t& x : expected)
    x = (x * kLiteral + x / kArgument) ^ (x >> 7) ^ std::max(x, kLiteral);
  EXPECT_EQ(must(data.download()), expected);
}

class Floats : public testing::TestWithParam<DType> {
 protected:
  static Array in_dtype(const Array& exact, DType dtype = GetParam()) {
    return map(exact, [&](double value) { return rounded(dtype, value); });
  }
  // Of few enough digits that a double holds a product plus a third exactly.
  static Array operands(unsigned seed, int low, int high) {
    return in_dtype(scaled(random_integers({100}, seed, low * 4096, high * 4096), 1.0 / 4096));
  }
  // GPUs approximate float32 functions to a few units in the last place.
  static Tolerance approximately() {
    return {.relative = epsilon(GetParam()) * (bit_width(GetParam()) == 16 ? 1 : 16)};
  }
};
INSTANTIATE_TEST_SUITE_P(, Floats, ValuesIn(float_dtypes()), PrintToStringParamName());

TEST_P(Floats, ArithmeticRoundsOnce) {
  const Array xs = operands(0, -8, 8);
  const Array ys = operands(1, 1, 5);
  const Array zs = operands(2, -8, 8);
  const DType quotient = GetParam() == tl::float64 ? tl::float64 : tl::float32;
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile y = probe.input(ys, GetParam());
    const Tile z = probe.input(zs, GetParam());
    probe.expect(x + y, in_dtype(plus(xs, ys)));
    probe.expect(x - y, in_dtype(map(xs, ys, std::minus())));
    probe.expect(x * y, in_dtype(map(xs, ys, std::multiplies())));
    const Array quotients = map(xs, ys, std::divides());
    const double last_places = quotient == tl::float32 ? 2 : 0;
    probe.expect(x / y, in_dtype(quotients, quotient), {last_places * epsilon(quotient)});
    probe.expect(tl::div_rn(x, y), in_dtype(quotients));
    probe.expect(tl::fdiv(x, y, {.ieee_rounding = true}), in_dtype(quotients));
    probe.expect(tl::fma(x, y, z), in_dtype(plus(map(xs, ys, std::multiplies()), zs)));
    probe.expect(-x, scaled(xs, -1));
    probe.expect(tl::abs(x), map(xs, [](double x) { return std::abs(x); }));
    probe.expect(tl::floor(x), map(xs, [](double x) { return std::floor(x); }));
    probe.expect(tl::ceil(x), map(xs, [](double x) { return std::ceil(x); }));
  });
}

TEST_P(Floats, TheRemainderHasTheSignOfTheDividend) {
  run_probe([&](Probe& probe) {
    const Tile x = probe.input({7.5, -7.5, 7.5, 1, 6}, GetParam());
    const Tile y = probe.input({2, 2, -2, 4, 3}, GetParam());
    probe.expect(x % y, {1.5, -1.5, 1.5, 1, 0});
  });
}

TEST_P(Floats, NanComparesFalseAndIsSkippedUnlessPropagated) {
  const Array xs = {kNan, 1, kNan, kInfinity, -kInfinity, 2, -3, 0};
  const Array ys = {1, kNan, kNan, kInfinity, 5, 2, -4, -0.0};
  const Array nans =
      map(xs, ys, [](double x, double y) { return std::isunordered(x, y) ? kNan : 0; });
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile y = probe.input(ys, GetParam());
    expect_comparisons(probe, x, y, xs, ys);
    probe.expect(tl::maximum(x, y), map(xs, ys, larger));
    probe.expect(tl::minimum(x, y), map(xs, ys, smaller));
    const tl::MinMaxOptions propagate = {.propagate_nan = tl::PropagateNan::all};
    probe.expect(tl::maximum(x, y, propagate), plus(map(xs, ys, larger), nans));
    probe.expect(tl::minimum(x, y, propagate), plus(map(xs, ys, smaller), nans));
    // These identities hold for integers, and a simplifier must not apply them here.
    probe.expect(x * 0, scaled(xs, 0));
    const Tile same = x;
    probe.expect(x - same, map(xs, xs, std::minus()));
    probe.expect(x == same, map(xs, xs, std::equal_to()));
    probe.expect(tl::operator!(x < y), map(map(xs, ys, std::less()), std::logical_not()));
  });
}

TEST_P(Floats, ExponentialsAndRootsAreAccurate) {
  const Array xs = operands(3, -6, 6);
  const Array positives = operands(4, 1, 50);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile positive = probe.input(positives, GetParam());
    const Tolerance close = approximately();
    probe.expect(tl::exp(x), map(xs, [](double x) { return std::exp(x); }), close);
    probe.expect(tl::exp2(x), map(xs, [](double x) { return std::exp2(x); }), close);
    probe.expect(tl::sigmoid(x), map(xs, [](double x) { return 1 / (1 + std::exp(-x)); }), close);
    const Array roots = map(positives, [](double x) { return std::sqrt(x); });
    probe.expect(tl::sqrt(positive), roots, close);
    probe.expect(tl::rsqrt(positive), map(roots, [](double root) { return 1 / root; }), close);

    const Tile extreme = probe.input({-kInfinity, 0, kInfinity, kNan}, GetParam());
    probe.expect(tl::exp(extreme), {0, 1, kInfinity, kNan});
    probe.expect(tl::sigmoid(extreme), {0, 0.5, 1, kNan});
    probe.expect(tl::sqrt(extreme), {kNan, 0, kInfinity, kNan});
  });
}

TEST_P(Floats, LibraryFunctionsAreAccurate) {
  const Array xs = operands(5, 2, 9);
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tolerance close = approximately();
    probe.expect(tl::log(x), map(xs, [](double x) { return std::log(x); }), close);
    probe.expect(tl::log2(x), map(xs, [](double x) { return std::log2(x); }), close);
    probe.expect(tl::sin(x), map(xs, [](double x) { return std::sin(x); }), close);
    probe.expect(tl::cos(x), map(xs, [](double x) { return std::cos(x); }), close);
    probe.expect(tl::erf(x * -0.25), map(xs, [](double x) { return std::erf(x / -4); }), close);
  });
}

// Each thread has 16 indices of a run, which lies around the bound or as far from it as can be.
TEST(Arithmetic, RunsOfIndicesCompareWithAnyBound) {
  constexpr int kRun = 2048;
  constexpr double kEnd = 0x1p31;
  for (const DType dtype : {tl::int32, tl::int64}) {
    const double far = dtype == tl::int32 ? kEnd - 1 : 0x1p50;
    run_probe([&](Probe& probe) {
      for (const auto& [first, bound] : {std::pair(0.0, 1001.0),
                                         {-kRun, -1},
                                         {kRun, kRun},
                                         {-kEnd, far},
                                         {kEnd - kRun, -far},
                                         {kEnd - kRun, kEnd - 1}}) {
        const Tile start = tl::load(probe.pointer_to({first / kRun}, dtype)) * kRun;
        const Tile indices = start + tl::arange(0, kRun),
                   limit = tl::load(probe.pointer_to({bound}, dtype));
        const Array numbers = plus(counting({kRun}), filled({1}, first));
        expect_comparisons(probe, indices, limit, numbers, filled({kRun}, bound));
        expect_comparisons(probe, limit, indices, filled({kRun}, bound), numbers);
      }
    });
  }
}

// Some threads have only dividends of 32 bits, and others a longer or a negative one among them.
TEST(Arithmetic, LongDivisionsByOneNumberTakeAnyDividends) {
  Array dividends = random_integers({1024}, 0, 0, (int64_t{1} << 32) - 1);
  dividends.values[5] = 0x1p32;
  dividends.values[300] = -77;
  dividends.values[1023] = 0x1p50 + 3;
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(dividends, tl::int64);
    for (const int64_t divisor : {int64_t{1}, int64_t{197}, int64_t{-3}, (int64_t{1} << 32) + 1}) {
      const Tile y = tl::load(probe.pointer_to({double(divisor)}, tl::int64));
      probe.expect(x / y, map(dividends, [&](double it) { return std::trunc(it / divisor); }));
      probe.expect(x % y, map(dividends, [&](double it) { return std::fmod(it, divisor); }));
    }
  });
}

TEST(Arithmetic, SinesOfAnyAngleAreWithinTwoUnits) {
  // Each thread has angles of every size, and some of them lie next to a multiple of pi / 2.
  const Array angles = tabulate(1, 1024, [](int /*row*/, int index) {
    const double size = index % 2 == 0 ? std::ldexp(1.0 + index / 1024.0, index % 127 - 20)
                                       : index * index * std::numbers::pi / 2;
    return static_cast<float>(index % 3 == 0 ? -size : size);
  });
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(angles, tl::float32);
    probe.expect(tl::sin(x), map(angles, [](double x) { return std::sin(x); }), {0x1p-22});
    probe.expect(tl::cos(x), map(angles, [](double x) { return std::cos(x); }), {0x1p-22});

    const Tile special = probe.input({-kInfinity, kInfinity, kNan, -0.0}, tl::float32);
    probe.expect(tl::cos(special), {kNan, kNan, kNan, 1});
    probe.expect(1 / tl::sin(special), {kNan, kNan, kNan, -kInfinity});
  });
}

TEST(Arithmetic, KeepsSubnormalsAndTheSignOfZero) {
  run_probe([](Probe& probe) {
    const Tile tiny = probe.input({0x1p-149, 0x1p-130}, tl::float32);
    probe.expect(tiny + tiny, {0x1p-148, 0x1p-129});
    const Tile tiny_half = probe.input({0x1p-24, 0x1p-16}, tl::float16);
    probe.expect(tiny_half * 3, {0x3p-24, 0x3p-16});

    const auto is_negative = [](const Tile& x) { return x.to(tl::int32, {.bitcast = true}) < 0; };
    const Tile zero = probe.input({0.0, -0.0}, tl::float32);
    probe.expect(is_negative(-zero), {1, 0});
    probe.expect(is_negative(zero + 0.0), {0, 0});
    probe.expect(is_negative(tl::abs(zero)), {0, 0});
  });
}

TEST(Arithmetic, Float8OperandsRoundBackToTheirDType) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({1, 16, -3, 448}, tl::float8e4nv);
    const Tile y = probe.input({0.5, 1, 2, 448}, tl::float8e4nv);
    probe.expect(x + y, {1.5, 16, -1, 448});
    probe.expect(x < y, {0, 0, 1, 0});
    probe.expect(tl::abs(x), {1, 16, 3, 448});
  });
}

TEST(Arithmetic, BooleansCombineLogically) {
  run_probe([](Probe& probe) {
    const Tile p = probe.input({0, 0, 1, 1}, tl::int1);
    const Tile q = probe.input({0, 1, 0, 1}, tl::int1);
    probe.expect(p & q, {0, 0, 0, 1});
    probe.expect(p | q, {0, 1, 1, 1});
    probe.expect(p ^ q, {0, 1, 1, 0});
    probe.expect(tl::operator!(p), {1, 1, 0, 0});
    probe.expect(~p, {1, 1, 0, 0});
    probe.expect(p < q, {0, 1, 0, 0});
    probe.expect(p * 5 + q, {0, 1, 5, 6});
    probe.expect(tl::operator!(probe.input({0, 2, -1}, tl::int32)), {1, 0, 0});
  });
}

TEST(Arithmetic, CompoundAssignmentsMatchTheirOperators) {
  const auto churn = [](auto x) {
    x += 7;
    x *= 13;
    x -= 400;
    x /= 3;
    x <<= 4;
    x |= 5;
    x ^= 0x33;
    x >>= 1;
    x %= 1000;
    x &= 0x3fe;
    return x;
  };
  run_probe([&](Probe& probe) {
    probe.expect(churn(probe.input(counting({64}), tl::int32)), tabulate(64, churn));
  });
}

TEST(Arithmetic, WhereBroadcastsAllThreeOperands) {
  const Array keep = random_integers({5, 1}, 1, 0, 1);
  const Array xs = counting({1, 13});
  run_probe([&](Probe& probe) {
    const Tile condition = probe.input(keep, tl::int1);
    const Tile x = probe.input(xs, tl::float16);
    probe.expect(tl::where(condition, x, -1),
                 map(keep, xs, [](double kept, double x) { return kept != 0 ? x : -1; }));
    probe.expect(tl::where(probe.argument(3) > 2, x, -x), xs);
    probe.expect(tl::where(condition, 2, 0), scaled(keep, 2));
  });
}

TEST(Arithmetic, CdivRoundsUp) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({0, 1, 7, 8, 9}, tl::int32);
    probe.expect(tl::cdiv(x, 8), {0, 1, 1, 1, 2});
    probe.expect(tl::cdiv(x, probe.argument(3)), {0, 1, 3, 3, 3});
  });
  static_assert(cdiv(0, 8) == 0 && cdiv(9, 8) == 2 && cdiv(INT32_MAX, 2) == 1 << 30);
}

TEST(Arithmetic, Int32WrapsUnlessWidenedFirst) {
  run_probe({}, 4, [](Probe& probe) {
    const Tile program = tl::program_id(0);
    const Tile stride = probe.argument(1 << 30);
    tl::store(probe.output({0, 0x1p30, -0x1p31, -0x1p30}, tl::int64) + program, program * stride);
    tl::store(probe.output({0, 0x1p30, 0x1p31, 0x3p30}, tl::int64) + program,
              program.to(tl::int64) * stride);
  });
}

TEST(Arithmetic, DividesARangeThatCrossesZero) {
  for (int warps : {1, 4}) {
    run_probe({.num_warps = warps}, [](Probe& probe) {
      const Tile middle = probe.pointer_to(counting({1024}), tl::int32) + 512;
      const Tile value = tl::arange(0, 1024) - 512;
      for (int number : {32, 2}) {
        const Array quotients = tabulate(1024, [&](int at) { return (at - 512) / number; });
        const Array remainders = tabulate(1024, [&](int at) { return (at - 512) % number; });
        for (const Tile& divisor : {Tile(number), probe.argument(number)}) {
          probe.expect(value / divisor, quotients);
          probe.expect(value % divisor, remainders);
          probe.expect(tl::load(middle + value / divisor), plus(quotients, {512}));
          probe.expect(tl::load(middle + value % divisor), plus(remainders, {512}));
        }
      }
    });
  }
}

// ptxas loses some of these unless they are respelled.
TEST(Arithmetic, NegationsSurviveExtremesAndWrapBeforeTheyWiden) {
  for (const DType dtype : {tl::int8, tl::int16, tl::int32}) {
    const int64_t limit = int64_t{1} << (bit_width(dtype) - 1);
    const auto negate = [&](double x) { return wrapped(dtype, -static_cast<int64_t>(x)); };
    run_probe([&](Probe& probe) {
      const Array xs = random_integers({8, 128}, 0, -limit, limit - 1);
      const Array negated = map(xs, negate);
      probe.expect(tl::max(-probe.input(xs, dtype), {.axis = 0}), reduced(negated, 0, larger));
      probe.expect(tl::min(-probe.input(xs, dtype), {.axis = 0}), reduced(negated, 0, smaller));

      const Array ends = {double(-limit), double(limit - 1), -1};
      probe.expect((-probe.input(ends, dtype)).to(tl::int32), map(ends, negate));
      probe.expect(tl::abs(probe.input(ends, dtype)).to(tl::int32),
                   {double(-limit), double(limit - 1), 1});
    });
  }
}

TEST(Arithmetic, ConstantsFoldToWhatTheDeviceComputes) {
  run_probe([](Probe& probe) {
    probe.expect(Tile(-7) / 2, scalar(-3));
    probe.expect(Tile(-7) % 2, scalar(-1));
    probe.expect(Tile(INT32_MAX) + 1, scalar(INT32_MIN));
    probe.expect(tl::full({3}, 100, tl::int8) * 3, {44, 44, 44});
    probe.expect(tl::full({1}, 2048, tl::float16) + 1, {2048});
    probe.expect(Tile(1.0) / 3, scalar(1.0F / 3));
  });
}

}  // namespace
}  // namespace kiln::e2e
