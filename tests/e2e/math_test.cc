// The math library, integer intrinsics and random numbers.
#include <bit>
#include <cmath>
#include <numbers>

#include "probe.h"
#include "tables.h"

namespace kiln::e2e {
namespace {

namespace lib = libdevice;
using std::numbers::pi;

struct Function {
  const char* name;
  Tile (*traced)(const tl::Operand&);
  double (*expected)(double);
  double low = -3;
  double high = 3;
};

double normal_cdf(double x) { return (1 + std::erf(x / std::numbers::sqrt2)) / 2; }

// clang-format off
const Function kLibraryFunctions[] = {
    {"exp", lib::exp, std::exp},             {"exp2", lib::exp2, std::exp2},
    {"expm1", lib::expm1, std::expm1},       {"cbrt", lib::cbrt, std::cbrt},
    {"tan", lib::tan, std::tan, -1.5, 1.5},  {"atan", lib::atan, std::atan},
    {"asin", lib::asin, std::asin, -1, 1},   {"acos", lib::acos, std::acos, -1, 1},
    {"sinh", lib::sinh, std::sinh},          {"cosh", lib::cosh, std::cosh},
    {"tanh", lib::tanh, std::tanh},          {"asinh", lib::asinh, std::asinh},
    {"acosh", lib::acosh, std::acosh, 1, 9}, {"atanh", lib::atanh, std::atanh, -1, 1},
    {"erfc", lib::erfc, std::erfc},          {"normcdf", lib::normcdf, normal_cdf},
    {"log10", lib::log10, std::log10, 0, 9}, {"log1p", lib::log1p, std::log1p, -1, 9},
    {"logb", lib::logb, std::logb},          {"sqrt", lib::sqrt, std::sqrt, 0, 9},
    {"lgamma", lib::lgamma, std::lgamma, 0, 9},
    {"tgamma", lib::tgamma, std::tgamma, 0, 9},
    {"exp10", lib::exp10, [](double x) { return std::exp(x * std::numbers::ln10); }},
    {"rcbrt", lib::rcbrt, [](double x) { return std::pow(x, -1.0 / 3); }, 0, 9},
    {"sinpi", lib::sinpi, [](double x) { return std::sin(pi * x); }},
    {"cospi", lib::cospi, [](double x) { return std::cos(pi * x); }},
    {"erfcx", lib::erfcx, [](double x) { return std::exp(x * x) * std::erfc(x); }, -2, 26},
    {"j0", lib::j0, [](double x) { return std::cyl_bessel_j(0, x); }, 0, 7},
    {"j1", lib::j1, [](double x) { return std::cyl_bessel_j(1, x); }, 0, 7},
    {"y0", lib::y0, [](double x) { return std::cyl_neumann(0, x); }, 0, 7},
    {"y1", lib::y1, [](double x) { return std::cyl_neumann(1, x); }, 0, 7},
    {"cyl_bessel_i0", lib::cyl_bessel_i0, [](double x) { return std::cyl_bessel_i(0, x); }, 0, 9},
    {"cyl_bessel_i1", lib::cyl_bessel_i1, [](double x) { return std::cyl_bessel_i(1, x); }, 0, 9},
};

const Function kFastFunctions[] = {
    {"fast_expf", lib::fast_expf, std::exp},         {"fast_tanhf", lib::fast_tanhf, std::tanh},
    {"fast_sinf", lib::fast_sinf, std::sin},         {"fast_cosf", lib::fast_cosf, std::cos},
    {"fast_tanf", lib::fast_tanf, std::tan, -1, 1},  {"fast_logf", lib::fast_logf, std::log, 0, 9},
    {"fast_log2f", lib::fast_log2f, std::log2, 0, 9},
    {"fast_log10f", lib::fast_log10f, std::log10, 0, 9},
    {"fast_exp10f", lib::fast_exp10f, [](double x) { return std::pow(10, x); }},
};
// clang-format on

// Strictly between the bounds, and exact in float32.
Array samples(double low, double high) {
  return tabulate(32, [&](int at) { return low + (high - low) * (2 * at + 1) / 64; });
}

void check_functions(std::span<const Function> functions, DType dtype, Tolerance tolerance) {
  for (const Function& function : functions) {
    SCOPED_TRACE(function.name);
    const Array xs = samples(function.low, function.high);
    run_probe({.num_warps = 1}, [&](Probe& probe) {
      probe.expect(function.traced(probe.input(xs, dtype)), map(xs, function.expected), tolerance);
    });
  }
}

class WideFloats : public testing::TestWithParam<DType> {
 protected:
  static Tolerance close() { return {64 * epsilon(GetParam()), 64 * epsilon(GetParam())}; }
};
INSTANTIATE_TEST_SUITE_P(, WideFloats, testing::Values(tl::float32, tl::float64),
                         testing::PrintToStringParamName());

TEST_P(WideFloats, MatchTheHostsLibrary) {
  check_functions(kLibraryFunctions, GetParam(), close());
}

TEST_P(WideFloats, InvertTheErrorFunctions) {
  const Array xs = samples(-1, 1);
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const auto image = [&](double (*function)(double)) {
      return probe.input(map(xs, function), GetParam());
    };
    probe.expect(lib::erfinv(image(std::erf)), xs, close());
    probe.expect(lib::erfcinv(image(std::erfc)), xs, close());
    probe.expect(lib::normcdfinv(image(normal_cdf)), xs, close());
    probe.expect(lib::erfinv(probe.input({-1, 1, 2, 0}, GetParam())),
                 {-kInfinity, kInfinity, kNan, 0});
  });
}

TEST_P(WideFloats, TakeTwoOperands) {
  const Array xs = samples(0, 8);
  const Array ys = samples(2, -3);
  const auto of = [&](double (*function)(double, double)) { return map(xs, ys, function); };
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const Tile x = probe.input(xs, GetParam());
    const Tile y = probe.input(ys, GetParam());
    probe.expect(lib::pow(x, y), of(std::pow), close());
    probe.expect(lib::pow(y, 3), map(ys, [](double base) { return base * base * base; }), close());
    probe.expect(lib::atan2(x, y), of(std::atan2), close());
    probe.expect(lib::hypot(x, y), of(std::hypot), close());
    probe.expect(1 / lib::rhypot(x, y), of(std::hypot), close());
    probe.expect(lib::remainder(x, y), of(std::remainder));
    probe.expect(lib::fmod(x, y), of(std::fmod));
    probe.expect(lib::fdim(x, y), of(std::fdim));
    probe.expect(lib::copysign(x, y), of(std::copysign));
    probe.expect(lib::fast_powf(x, y), of(std::pow), {1e-4});
    probe.expect(lib::fast_dividef(x, y), map(xs, ys, std::divides()), {1e-6});
  });
}

// Each product is exact in more digits than the dtype has, and rounds to a multiple of a half.
TEST_P(WideFloats, SeeAProductAsItWasRounded) {
  const double step = GetParam() == tl::float32 ? 0x1p-15 : 0x1p-30;
  const Array halves = {0.5, -0.5, 2.5, -63.5};
  const Array larger = map(halves, [&](double half) { return half * (1 + step); });
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const Tile product =
        probe.input(larger, GetParam()) * probe.input(filled(halves.shape, 1 - step), GetParam());
    probe.expect(lib::round(product), {1, -1, 3, -64});
    probe.expect(lib::llround(product), {1, -1, 3, -64});
    probe.expect(lib::fdim(product, probe.input({0.5 - step, -1, 2.5 - step, -64}, GetParam())),
                 {step, 0.5, step, 0.5});
  });
}

TEST_P(WideFloats, OverflowInLdexpBeforeAnAddition) {
  const double largest = GetParam() == tl::float32 ? std::numeric_limits<float>::max()
                                                   : std::numeric_limits<double>::max();
  run_probe({.num_warps = 1}, [&](Probe& probe) {
    const Tile x = probe.input({largest, -largest}, GetParam());
    probe.expect(lib::ldexp(x, probe.input({1, 1}, tl::int32)) - x, {kInfinity, -kInfinity});
  });
}

template <class Float>
void check_exact_functions() {
  using Limits = std::numeric_limits<Float>;
  const Array xs = {0,
                    -0.0,
                    0.5,
                    -0.5,
                    1.5,
                    2.5,
                    -2.5,
                    std::nextafter(Float(0.5), Float(0)),
                    8388609,
                    Limits::denorm_min(),
                    Limits::min(),
                    Limits::max(),
                    -kInfinity,
                    kInfinity,
                    kNan};
  const auto of = [&](auto function) {
    return map(xs, [&](double x) { return static_cast<double>(function(static_cast<Float>(x))); });
  };
  run_probe([&](Probe& probe) {
    const Tile x = probe.input(xs, dtype_of<Float>());
    probe.expect(lib::trunc(x), of([](Float a) { return std::trunc(a); }));
    probe.expect(lib::round(x), of([](Float a) { return std::round(a); }));
    probe.expect(lib::nearbyint(x), of([](Float a) { return std::nearbyint(a); }));
    probe.expect(tl::sqrt_rn(x), of([](Float a) { return std::sqrt(a); }));
    probe.expect(lib::isnan(x), of([](Float a) { return std::isnan(a); }));
    probe.expect(lib::isinf(x), of([](Float a) { return std::isinf(a); }));
    probe.expect(lib::isfinite(x), of([](Float a) { return std::isfinite(a); }));
    probe.expect(lib::signbit(x), of([](Float a) { return std::signbit(a); }));
    probe.expect(lib::saturatef(x), of([](Float a) { return std::fmin(std::fmax(a, 0), 1); }));
    for (Float goal : {-1.0F, 2.5F}) {
      probe.expect(lib::nextafter(x, goal), of([&](Float a) { return std::nextafter(a, goal); }));
    }
    for (int power :
         {0, 7, -1, -149, -150, 276, -277, -1074, -1075, 2097, -2098, INT32_MAX, INT32_MIN}) {
      probe.expect(lib::ldexp(x, power), of([&](Float a) { return std::ldexp(a, power); }));
    }
    const Tile small = probe.input({2.5, -3.5, 0.25, 0x1p40}, dtype_of<Float>());
    probe.expect(lib::llrint(small), {2, -4, 0, 0x1p40});
    probe.expect(lib::llround(small), {3, -4, 0, 0x1p40});
    probe.expect(lib::ilogb(small), {1, 1, -2, 40});
  });
}

TEST(Math, ExactFunctionsMatchTheHostOnFloats) { check_exact_functions<float>(); }
TEST(Math, ExactFunctionsMatchTheHostOnDoubles) { check_exact_functions<double>(); }

// The least accurate, tanh.approx, is good to 2^-11.
TEST(Math, FastFunctionsAreClose) { check_functions(kFastFunctions, tl::float32, {0x1p-10, 1e-5}); }

TEST(Math, NarrowFloatsRoundBackToTheirDType) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({-2, 0.5, 1}, tl::bfloat16);
    const auto expected = [](double a) { return rounded(tl::bfloat16, std::tanh(a)); };
    probe.expect(lib::tanh(x), map({-2, 0.5, 1}, expected));
    probe.expect(lib::nextafter(x, 9), {-2 + 0x1p-7, 0.5 + 0x1p-8, 1 + 0x1p-7});
    probe.expect(tl::clamp(x, -1, 0.75), {-1, 0.5, 0.75});
    const Tile nan = probe.input({kNan}, tl::float16);
    probe.expect(tl::clamp(nan, -1, 1, {tl::PropagateNan::all}), {kNan});
  });
}

template <class Word, class Wide>
void check_bit_functions() {
  using Unsigned = std::make_unsigned_t<Word>;
  constexpr int kBits = 8 * sizeof(Word);
  const std::vector<Word> words = {0,          1,
                                   Word(-1),   Word(Unsigned{1} << (kBits - 1)),
                                   0x12345678, Word(0xDEADBEEFCAFEF00D),
                                   Word(-40),  96};
  const auto factor = Word(0xF0E1D2C3B4A59687);
  const auto compute = kernel("bits", [&](tl::Ptr<const Word> input, tl::Ptr<Word> out) {
    const Tile x = load_dense(input, {8});
    int row = 0;
    for (const Tile& result : {lib::popc(x), lib::clz(x), lib::ffs(x), lib::brev(x),
                               tl::umulhi(x, factor), lib::mulhi(x, factor)}) {
      store_dense(out + 8 * row++, result);
    }
  });
  const auto out = must(device().allocate<Word>(48));
  ASSERT_OK(compute.launch(device(), 1, must(device().upload(words)), out));
  std::vector<Word> expected(48);
  for (int at = 0; at < 8; ++at) {
    const Unsigned bits = words[at];
    expected[at] = std::popcount(bits);
    expected[8 + at] = std::countl_zero(bits);
    expected[16 + at] = bits == 0 ? 0 : std::countr_zero(bits) + 1;
    for (int bit = 0; bit < kBits; ++bit)
      expected[24 + at] |= (bits >> bit & 1) << (kBits - 1 - bit);
    expected[32 + at] = Word(__uint128_t{bits} * Unsigned(factor) >> kBits);
    expected[40 + at] = Word(Wide{words[at]} * factor >> kBits);
  }
  EXPECT_EQ(must(out.download()), expected);
}

TEST(Bits, AreCountedReversedAndMultiplied) {
  check_bit_functions<int32_t, int64_t>();
  check_bit_functions<uint32_t, uint64_t>();
  check_bit_functions<int64_t, __int128_t>();
  check_bit_functions<uint64_t, __uint128_t>();
}

TEST(Arithmetic, HasNamedFormsThatMayWrapIntoAnAddress) {
  run_probe([](Probe& probe) {
    const Tile x = probe.input({0, 2, -3}, tl::int32);
    probe.expect(tl::sub(tl::add(x, 0.5), tl::mul(x, x)), {0.5, -1.5, -11.5});
    probe.expect(x.logical_and(x - 2), {0, 0, 1});
    probe.expect(x.logical_or(x * 2), {0, 1, 1});
    const Tile zero = tl::mul(probe.argument(1 << 16), 1 << 16, {.sanitize_overflow = false});
    probe.expect(tl::load(probe.pointer_to({42}, tl::float32) + zero), scalar(42));
  });
}

TEST(Philox, DrawsWhatTritonDrew) {
  constexpr int kOffsets = 16;
  const std::vector<Row> rows = rows_below_header(kPhiloxTable);
  ASSERT_EQ(rows.size(), 6U * kOffsets);
  for (size_t first = 0; first < rows.size(); first += kOffsets) {
    const auto column = [&](int field, bool is_hex = false) {
      return tabulate(kOffsets, [&](int at) {
        return std::stod((is_hex ? "0x" : "") + rows[first + at][field]);
      });
    };
    run_probe({.num_warps = 1}, [&](Probe& probe) {
      const Tile seed = probe.input(scalar(std::stod(rows[first][0])), tl::int64);
      const Tile offset = probe.input(column(2), dtype_named(rows[first][1]));
      const std::array<Tile, 4> draws = tl::randint4x(seed, offset);
      for (int draw = 0; draw < 4; ++draw) probe.expect(draws[draw], column(3 + draw, true));
      probe.expect(tl::randint(seed, offset), column(3, true));
      probe.expect(tl::rand(seed, offset),
                   map(column(7), [](double x) { return rounded(tl::float32, x); }));
      probe.expect(tl::randn(seed, offset), column(8), {1e-5, 1e-5});
    });
  }
}

// The known answers that come with Random123, for counters and keys that are all zeros.
TEST(Philox, MatchesItsAuthorsOnOtherWidthsAndRounds) {
  run_probe([](Probe& probe) {
    const Tile zero = probe.input({0}, tl::uint64);
    const std::array<Tile, 4> wide = tl::philox(0, zero, zero, zero, zero);
    probe.expect(wide[0] == 0x16554d9eca36314cULL, {1});
    probe.expect(wide[3] == 0x7e68b68aec7ba23bULL, {1});
    probe.expect(tl::randint(0, zero, {.n_rounds = 7}), {0x5f6fb709});
    probe.expect(tl::uint_to_uniform_float(probe.input({0x1p63 - 1024, 0}, tl::int64)),
                 {1 - 0x1p-23, 0});
  });
}

TEST(Random, FourDrawsEachHaveTheirDistributionsMoments) {
  constexpr int kCount = 2048;
  // Five standard errors of a normal variable's square.
  const Tolerance noise = {.absolute = 5 * std::sqrt(2.0 / kCount)};
  run_probe({.num_warps = 8}, [&](Probe& probe) {
    const Tile seed = probe.argument(7);
    const Tile offsets = tl::arange(0, kCount);
    for (const Tile& uniform : tl::rand4x(seed, offsets)) {
      probe.expect(tl::sum(uniform * uniform) * 3 / kCount, scalar(1), noise);
    }
    Tile total = 0.0;
    for (const Tile& normal : tl::randn4x(seed, offsets)) total = total + normal / 2;
    probe.expect(tl::sum(total) / kCount, scalar(0), noise);
    probe.expect(tl::sum(total * total) / kCount, scalar(1), noise);
  });
}

}  // namespace
}  // namespace kiln::e2e
