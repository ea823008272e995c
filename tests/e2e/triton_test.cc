// Kernels that are read from Triton's IR. triton/kernels.py has their Python.
#include <cmath>
#include <numeric>

#include "harness.h"
#include "tables.h"

namespace kiln::e2e {
namespace {

// The kernel as each release of Triton has written it.
std::vector<DynamicKernel> versions_of(const std::string& name, const ReadOptions& options = {}) {
  std::vector<DynamicKernel> kernels;
  for (const auto& [path, text] : kTritonFiles) {
    if (!std::string_view(path).ends_with("/" + name + ".ttir")) continue;
    kernels.push_back(must(DynamicKernel::read(text, path, options)));
  }
  EXPECT_FALSE(kernels.empty()) << name;
  return kernels;
}

DynamicKernel read(const std::string& name) { return versions_of(name).at(0); }

// An assertion's failure may come from the launch, or from the wait after it.
absl::Status run(const DynamicKernel& kernel, const Grid& grid,
                 const DynamicKernel::Arguments& arguments) {
  const absl::Status status = kernel.launch(device(), grid, arguments);
  return status.ok() ? device().synchronize() : status;
}

TEST(Triton, RunsAMaskedRowWithReductions) {
  const Array rows = random_integers({3, 400}, 1);
  for (const DynamicKernel& softmax : versions_of("softmax")) {
    const auto out = sentinels<float>(rows.size());
    ASSERT_OK(run(softmax, 3, {upload<float>(rows), out, 400}));
    EXPECT_TRUE(holds(out, row_softmax(rows), {.relative = 1e-5}));
  }
}

TEST(Triton, TellsItsNameAndParameters) {
  const DynamicKernel kernel = read("unsigned");
  EXPECT_EQ(kernel.name(), "unsigned");
  const std::vector<ParameterType> parameters = kernel.parameters();
  ASSERT_EQ(parameters.size(), 3U);
  EXPECT_TRUE(parameters[0].is_pointer && parameters[0].dtype == DType::int32);
  EXPECT_TRUE(!parameters[2].is_pointer && parameters[2].dtype == DType::int32);
  EXPECT_TRUE(fails_with(run(kernel, 1, {nullptr, nullptr, int64_t{1} << 32}), {"argument 2"}));
}

TEST(Triton, TakesTheSignFromEachOp) {
  const Array values = random_integers({512}, 2, 0, UINT32_MAX);
  for (const uint32_t divisor : {7U, 3'000'000'000U}) {
    const auto each = [&](auto function) {
      return map(values, [&](double x) { return function(static_cast<uint32_t>(x)); });
    };
    const auto out = sentinels<float>(3 * 512);
    ASSERT_OK(run(read("unsigned"), 1, {upload<uint32_t>(values), out, divisor}));
    EXPECT_TRUE(
        holds(out, joined({each([&](uint32_t x) { return x / divisor % 1000; }),
                           each([&](uint64_t x) { return x > divisor ? x >> 20 : x * 1000 >> 32; }),
                           each([&](uint32_t x) { return std::min(x, divisor) & 0xFF; })})));
  }
}

TEST(Triton, KeepsVectorAccessesThroughUnsignedIndices) {
  const std::string ptx = must(read("unsigned").compile("sm90", {nullptr, nullptr, 7})).assembly();
  EXPECT_TRUE(has(ptx, "ld.global.v4") && has(ptx, "st.global.v4")) << ptx;
}

TEST(Triton, CountsTripsAndCarriesThroughWhile) {
  for (const auto& [start, end, step] : {std::array{-4, 27, 5}, {9, 6, 1}, {0, 1, INT32_MAX}}) {
    int total = 0;
    for (int64_t index = start; index < end; index += step) total = total * 3 + index;
    int steps = 0;
    for (int number = end; number != 1; ++steps) number = number % 2 ? 3 * number + 1 : number / 2;
    const auto out = sentinels<int32_t>(3);
    ASSERT_OK(run(read("loops"), 1, {out, start, end, step}));
    EXPECT_TRUE(holds(out, {double(total), double(steps), steps == 0 ? 1.0 : 4.0}));
  }
}

TEST(Triton, PassesOnOtherValuesThanAWhileCarries) {
  const char* text = R"(
tt.func @squares(%out: !tt.ptr<f32>, %limit: i32) {
  %one = arith.constant 1 : i32
  %last:2 = scf.while (%root = %one) : (i32) -> (f32, i32) {
    %square = arith.muli %root, %root : i32
    %as_float = arith.sitofp %square : i32 to f32
    %fits = arith.cmpi slt, %square, %limit : i32
    scf.condition(%fits) %as_float, %root : f32, i32
  } do {
  ^bb0(%value: f32, %at: i32):
    %place = tt.addptr %out, %at : !tt.ptr<f32>, i32
    tt.store %place, %value : !tt.ptr<f32>
    %next = arith.addi %at, %one : i32
    scf.yield %next : i32
  }
  tt.store %out, %last#0 : !tt.ptr<f32>
  tt.return
})";
  const auto out = sentinels<float>(5);
  ASSERT_OK(run(must(DynamicKernel::read(text, "squares")), 1, {out, 10}));
  EXPECT_TRUE(holds(out, {16, 1, 4, 9, kSentinel}));
}

TEST(Triton, ReturnsEarlyFromKernelsAndCalls) {
  const auto out = sentinels<int32_t>(7);
  ASSERT_OK(run(read("returns"), 7, {out, 6}));
  EXPECT_TRUE(holds(out, {2, kSentinel, 33, 53, 73, -1, 71}));
}

struct Matmul {
  static constexpr int kM = 80;
  static constexpr int kN = 48;
  static constexpr int kK = 112;
  Array left = random_integers({kM, kK}, 3);
  Array right = random_integers({kK, kN}, 4);
  Buffer<Float16> a = upload<Float16>(left);
  Buffer<Float16> b = upload<Float16>(right);
  Buffer<float> c = sentinels<float>(kM * kN);

  void expect_product_by_copy_engine(const DynamicKernel& kernel,
                                     const DynamicKernel::Arguments& arguments) const {
    ASSERT_OK(run(kernel, 2, arguments));
    EXPECT_TRUE(holds(c, product(left, right)));
    const std::string ptx = must(kernel.compile("sm90", arguments)).assembly();
    EXPECT_TRUE(has(ptx, "cp.async.bulk.tensor.2d.shared"));
    // Neither ordinary loads, nor maps that the kernel builds.
    EXPECT_FALSE(has(ptx, "ld.global") || has(ptx, "cp.async.cg") || has(ptx, "tensormap.replace"));
  }
};

TEST(Triton, GivesBlockPointersToTheCopyEngine) {
  const Matmul data;
  data.expect_product_by_copy_engine(read("block_pointers"),
                                     {data.a, data.b, data.c, data.kM, data.kN, data.kK});
}

TEST(Triton, GivesHostDescriptorsToTheCopyEngine) {
  for (const DynamicKernel& kernel : versions_of("host_descriptors")) {
    const Matmul data;
    data.expect_product_by_copy_engine(kernel, {data.a, data.kM, data.kK, data.kK, 1,  //
                                                data.b, data.kK, data.kN, data.kN, 1,  //
                                                data.c, data.kM, data.kN, data.kN, 1});
  }
}

TEST(Triton, CarriesAndChoosesDescriptorsWithTheirPadding) {
  const Array x = random_integers({6, 16}, 5);
  const Array y = random_integers({7, 16}, 6);
  const Array first = window(x, {0, 0}, {8, 16}, kNan);
  const Array second = window(y, {0, 0}, {8, 16}, 0);
  for (const DynamicKernel& kernel : versions_of("carried_descriptors")) {
    for (const std::vector<Array>& blocks :
         {std::vector{first, second, second}, {first, second, first, second}}) {
      const int iterations = std::ssize(blocks) - 1;
      const auto out = sentinels<float>(128 * (iterations + 1));
      ASSERT_OK(run(kernel, 1, {upload<float>(x), upload<float>(y), out, iterations}));
      EXPECT_TRUE(holds(out, joined(blocks)));
    }
  }
}

TEST(Triton, PadsAndRoundsAHostDescriptorAsItsOptionsSay) {
  const char* text = R"(
tt.func @copy(%from: !tt.tensordesc<8xf32>, %extent: i32, %stride: i64, %to: !tt.ptr<f32>) {
  %zero = arith.constant 0 : i32
  %block = tt.descriptor_load %from[%zero] : !tt.tensordesc<8xf32> -> tensor<8xf32>
  %at = tt.make_range {end = 8 : i32, start = 0 : i32} : tensor<8xi32>
  %base = tt.splat %to : !tt.ptr<f32> -> tensor<8x!tt.ptr<f32>>
  %pointers = tt.addptr %base, %at : tensor<8x!tt.ptr<f32>>, tensor<8xi32>
  tt.store %pointers, %block : tensor<8x!tt.ptr<f32>>
  tt.return
})";
  const auto copy = must(DynamicKernel::read(text, "copy", {.descriptors = {{true, true}}}));
  const auto out = sentinels<float>(8);
  const auto numbers = upload<float>({2049, 2051, -2049.5, kInfinity, 1, 9, 9, 9});
  ASSERT_OK(run(copy, 1, {numbers, 5, 1, out}));
  EXPECT_TRUE(holds(out, {2048, 2052, -2050, kInfinity, 1, kNan, kNan, kNan}));
}

TEST(Triton, GathersReducesAndScattersUnsignedRows) {
  const Array source = random_integers({9, 16}, 7, 0, UINT32_MAX);
  const Array before = random_integers({8, 16}, 8, 0, UINT32_MAX);
  const auto gathered = [&](int row, int column) {
    return row * 3 % 10 < 9 ? source.at({row * 3 % 10, column}) : 0;
  };
  const auto extremes = upload<uint32_t>(before);
  const auto spread = sentinels<uint32_t>(8 * 16);
  ASSERT_OK(
      run(read("descriptor_rows"), 1,
          {upload<uint32_t>(source), 9, 16, 16, 1, extremes, 8, 16, 16, 1, spread, 8, 16, 16, 1}));
  EXPECT_TRUE(holds(extremes, map(tabulate(8, 16, gathered), before, larger)));
  EXPECT_TRUE(
      holds(spread, tabulate(8, 16, [&](int row, int at) { return gathered(7 - row, at); })));
}

TEST(Triton, FlipsAndSortsWithADimensionForEachBit) {
  const Array values = random_integers({512}, 9, -1000, 1000);
  Array flipped = values;
  std::ranges::reverse(flipped.values);
  Array sorted = window(values, {0}, {4});
  std::ranges::sort(sorted.values);
  const auto out = sentinels<int32_t>(516);
  ASSERT_OK(run(read("sorting"), 1, {upload<int32_t>(values), out}));
  EXPECT_TRUE(holds(out, joined({flipped, sorted})));
}

TEST(Triton, ScansCountsGathersAndRearranges) {
  const Array x = random_integers({16}, 10, 0, 15);
  Array counts = filled({16}, 0);
  for (int at = 0; at < 16; ++at) counts.values[int(x.values[at])] += at != 3 ? 1 : 0;
  const auto out = sentinels<int32_t>(66);
  ASSERT_OK(run(read("collectives"), 1, {upload<int32_t>(x), out}));
  EXPECT_TRUE(holds(
      out, joined({scanned(x, 0, [](double sum, double next) { return 2 * sum + next; }), counts,
                   tabulate(16, [&](int at) { return x.values[15 - at]; }),
                   tabulate(16, [&](int at) { return x.values[at % 8 * 2 + (at < 8 ? 1 : 0)]; }),
                   position_of_extreme(x, 0, larger), scaled(reduced(x, 0, std::plus()), 3)})));
}

TEST(Triton, MapsAFunctionThatReturnsEarly) {
  const Array values = random_integers({64}, 11, -9, 9);
  const auto out = sentinels<int32_t>(64);
  ASSERT_OK(run(read("mapped"), 1, {upload<int32_t>(values), out}));
  EXPECT_TRUE(
      holds(out, map(values, [](int x) { return x < 0 ? x - 1000 : (x ? 1000 + x / 2 : 0); })));
}

TEST(Triton, UpdatesAtomicallyAndTakesALock) {
  for (const DynamicKernel& kernel : versions_of("atomics")) {
    const auto integers = upload<int32_t>({0, 1, 0, 1, 0, 1});
    const auto floats = upload<float>({-100});
    const auto naturals = upload<uint32_t>({5});
    ASSERT_OK(run(kernel, 6, {integers, floats, naturals}));
    EXPECT_TRUE(holds(integers, {15, 16, -5, 63 * 256 + 1, 0, 64}));
    EXPECT_TRUE(holds(floats, {-1.5}));
    EXPECT_TRUE(holds(naturals, {5U << 29}));
  }
}

TEST(Triton, PollsForAnotherProgramsAtomicStores) {
  const auto out = sentinels<int32_t>(5);
  ASSERT_OK(run(read("signals"), 2, {sentinels<int8_t>(4), upload<int32_t>(filled({4}, 0)), out}));
  EXPECT_TRUE(holds(out, {5, 6, 7, 8, 0}));
}

TEST(Triton, ReportsAnAssertionAndSkipsTheAccessThatItGuards) {
  const auto out = sentinels<int32_t>(9);
  const DynamicKernel kernel = read("assertions");
  ASSERT_OK(run(kernel, 1, {upload<int32_t>({1, 2, 3, 4, 5, 6, 7, 0}), out}));
  const Array followed = {2, 3, 4, 5, 6, 7, 0, 1};
  EXPECT_TRUE(holds(out, joined({followed, {28}})));

  EXPECT_TRUE(fails_with(run(kernel, 1, {upload<int32_t>({0, 0, 1 << 30, 0, 0, 0, 0, 0}), out}),
                         {"kernels.py:", "element [2]", "index < \"8\""}));
  EXPECT_TRUE(holds(out, joined({followed, {1 << 30}})));
  EXPECT_TRUE(fails_with(run(kernel, 1, {upload<int32_t>(filled({8}, -600)), out}),
                         {"kernels.py:", "far below zero"}));
  EXPECT_TRUE(holds(out, joined({followed, {1 << 30}})));
}

TEST(Triton, TakesAHundredAssertionsWithAccessesBetweenThem) {
  // Each follows one link of a chain.
  std::string text = "tt.func @follow(%links: !tt.ptr<i32>, %count: i32) {\n";
  text += "%at0 = arith.constant 0 : i32\n";
  for (int step = 0; step < 100; ++step) {
    const std::string at = "%at" + std::to_string(step);
    text += at + "_fits = arith.cmpi ult, " + at + ", %count : i32\n";
    text += "tt.assert " + at + "_fits, \"step " + std::to_string(step) + "\" : i1\n";
    text += at + "_link = tt.addptr %links, " + at + " : !tt.ptr<i32>, i32\n";
    text += "%at" + std::to_string(step + 1) + " = tt.load " + at + "_link : !tt.ptr<i32>\n";
  }
  text += "tt.store %links, %at100 : !tt.ptr<i32>\ntt.return\n}\n";
  const DynamicKernel follow = must(DynamicKernel::read(text, "follow.ttir"));

  const auto ring = upload<int32_t>(tabulate(97, [](int at) { return (at + 1) % 97; }));
  ASSERT_OK(run(follow, 1, {ring, 97}));
  EXPECT_EQ(download(ring).values[0], 3);
  const auto broken =
      upload<int32_t>(tabulate(97, [](int at) { return at < 89 ? at + 1 : 1 << 30; }));
  EXPECT_TRUE(fails_with(run(follow, 1, {broken, 97}), {"follow.ttir:364", "step 90"}));
}

TEST(Triton, PrintsWithEachOperandsSign) {
  testing::internal::CaptureStdout();
  const absl::Status status = run(read("prints"), 1, {upload<uint32_t>({7, UINT32_MAX})});
  const std::string text = testing::internal::GetCapturedStdout();
  ASSERT_OK(status);
  for (const char* line :
       {"idx (1) both: (operand 0) 4294967295\n", "idx (1) both: (operand 1) -1\n",
        "idx (0) bits: 0x00000007\n", "pid (0, 0, 0) done\n"}) {
    EXPECT_TRUE(has(text, line)) << text;
  }
  // As in Triton, each of the 128 threads prints what is no tile.
  EXPECT_EQ(std::ranges::count(text, '\n'), 6 + 128);
}

TEST(Triton, MultipliesInEachPrecision) {
  const auto fractions = [](unsigned seed) {
    return scaled(random_integers({16, 16}, seed, 1 << 22, 1 << 23), 0x1p-23);
  };
  const Array a = fractions(12);
  const Array b = fractions(13);
  const auto out = sentinels<float>(4 * 256);
  ASSERT_OK(run(read("precisions"), 1, {upload<float>(a), upload<float>(b), out}));
  // ieee, tf32x3, bf16x3 and bf16x6. One product in tf32 or bfloat16 would be off by over 1e-4.
  const std::array errors = {1e-6, 4e-6, 2e-5, 2e-6};
  for (int index = 0; index < 4; ++index) {
    EXPECT_TRUE(matches(window(download(out), {index * 256}, {256}), product(a, b),
                        {.relative = errors[index]}));
  }
}

TEST(Triton, MultipliesScaledOperands) {
  const Array bytes = random_integers({32, 32}, 14, 0, 255);
  const Array scales = random_integers({32, 2}, 15, 126, 129);
  const Array b = random_integers({64, 32}, 16);
  const Array a = tabulate(32, 64, [&](int row, int k) {
    constexpr std::array kSizes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    const int code = int(bytes.at({row, k / 2})) >> (k % 2 * 4);
    return std::ldexp(code & 8 ? -kSizes[code & 7] : kSizes[code & 7],
                      int(scales.at({row, k / 32})) - 127);
  });
  const auto out = sentinels<float>(32 * 32);
  ASSERT_OK(run(read("scaled_dot"), 1,
                {upload<uint8_t>(bytes), upload<uint8_t>(scales), upload<Float8E5>(b), out}));
  EXPECT_TRUE(holds(out, product(a, b)));
}

TEST(Triton, RunsInlineAssembly) {
  if (!compiled_target().starts_with("sm")) GTEST_SKIP() << "needs an NVIDIA chip or its simulator";
  const Array values = random_integers({128}, 17, -200, 200);
  const auto out = sentinels<int32_t>(128);
  ASSERT_OK(run(read("assembly"), 1, {upload<int32_t>(values), out}));
  EXPECT_TRUE(holds(out, map(values, [](int x) { return (x & 15) * 100 + (x >> 4); })));
}

TEST(Triton, RunsOneApproximateInstructionOfPtxOnEveryDevice) {
  const char* text = R"(
tt.func @powers(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>) {
  %given = tt.load %x : !tt.ptr<f32>
  %power = tt.elementwise_inline_asm "ex2.approx.ftz.f32 $0, $1;" {constraints = "=f,f", packed_element = 1 : i32, pure = true} %given : f32 -> f32
  %root = tt.elementwise_inline_asm "\0A  sqrt.approx.f32\09$0,$1;\0A" {constraints = "=r,r", packed_element = 1 : i32, pure = true} %power : f32 -> f32
  tt.store %out, %root : !tt.ptr<f32>
  tt.return
})";
  const auto out = sentinels<float>(1);
  ASSERT_OK(run(must(DynamicKernel::read(text, "powers")), 1, {upload<float>({6.0}), out}));
  EXPECT_TRUE(holds(out, {8.0}, {.relative = 1e-6}));
}

TEST(Triton, CallsTheMathLibraryAndRoundsTowardsZero) {
  const Array values = tabulate(16, [](int at) { return (at - 8) * (1 - 0x1p-20); });
  const auto out = sentinels<float>(32);
  ASSERT_OK(run(read("library"), 1, {upload<float>(values), out}));
  const auto cut = [](double x) {
    const double last_digit = x == 0 ? 1 : std::ldexp(1, std::ilogb(x) - 10);
    return std::trunc(x / last_digit) * last_digit;
  };
  EXPECT_TRUE(holds(out,
                    joined({map(values, [](double x) { return std::tanh(x); }), map(values, cut)}),
                    {.relative = 1e-6}));
}

TEST(Triton, NamesThePythonLineOfAFault) {
  if (!device_runs_on_host()) GTEST_SKIP() << "a fault would end the GPU's context";
  const std::string text = R"(
tt.func @stray(%p: !tt.ptr<i32>) {
  %far = arith.constant 100000 : i32 loc(unknown)
  %q = tt.addptr %p, %far : !tt.ptr<i32>, i32 loc(#helper)
  tt.store %q, %far : !tt.ptr<i32> loc(callsite(#helper at #call))
  tt.return
}
#helper = loc("/site/triton/language/standard.py":7:1)
#call = loc("x"("my\5Fkernel.py":41:9))
)";
  EXPECT_TRUE(fails_with(run(must(DynamicKernel::read(text, "stray")), 1, {sentinels<int32_t>(4)}),
                         {"my_kernel.py:41"}));
}

TEST(Triton, ReadsKilnsOwnTextThroughTheSameCall) {
  const std::string text = must(read("returns").ir());
  const DynamicKernel again =
      must(DynamicKernel::read(text, "text", {KernelOptions{.num_warps = 1}}));
  const auto out = sentinels<int32_t>(1);
  ASSERT_OK(run(again, 1, {out, DynamicArgument::from_bits(6)}));
  EXPECT_TRUE(holds(out, {2}));
  EXPECT_EQ(must(again.compile("sm90", {out, 6})).threads(), 32);
}

}  // namespace
}  // namespace kiln::e2e
