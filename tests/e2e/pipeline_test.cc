// Loops that load and multiply, which the compiler pipelines. That must never change a result.

#include "probe.h"

namespace kiln::e2e {
namespace {

using testing::PrintToStringParamName;

enum class Access : uint8_t { descriptors, pointers };
const char* name_of(Access access) {
  return access == Access::pointers ? "pointers" : "descriptors";
}

DType accumulator_of(DType operand) {
  if (!is_float(operand)) return tl::int32;
  return operand == tl::float64 ? tl::float64 : tl::float32;
}

// A matrix in memory whose blocks a kernel loads, by either kind of access. Outside it they are 0.
class Blocks {
 public:
  struct Options {
    DType dtype;
    Access access;
    bool transposed = false;  // stored column by column
    int stride_multiple = 16;
  };

  Blocks(Probe& probe, const Array& matrix, const Shape& block, const Options& options)
      : options_(options), block_(block) {
    const Array stored = options.transposed ? transposed(matrix) : matrix;
    if (options.transposed) std::swap(block_[0], block_[1]);
    extents_ = stored.shape;
    stride_ = cdiv(extents_[1], options.stride_multiple) * options.stride_multiple;
    const double padding = is_float(options.dtype) ? kNan : kSentinel;
    base_ = probe.pointer_to(padded(stored, stride_, padding), options.dtype);
  }

  Tile load(const Tile& row, const Tile& column) const {
    return options_.transposed ? tl::trans(load_stored(column, row)) : load_stored(row, column);
  }

 private:
  Tile load_stored(const Tile& row, const Tile& column) const {
    if (options_.access == Access::descriptors) {
      return tl::make_tensor_descriptor(base_, {extents_[0], extents_[1]}, {stride_, 1}, block_)
          .load({row, column});
    }
    const Tile rows = (row + tl::arange(0, block_[0]))(all, none);
    const Tile columns = (column + tl::arange(0, block_[1]))(none, all);
    return tl::load(base_ + rows * stride_ + columns,
                    {.mask = (rows < extents_[0]) & (columns < extents_[1])});
  }

  Options options_;
  Shape block_;
  Shape extents_;
  int stride_;
  Tile base_;
};

struct Matmul {
  DType dtype;
  Access access;
  std::string transposes;  // "n" or "t" for each operand
  Shape tile;              // m, n and k
  KernelOptions options;
  int stride_multiple = 16;
};

void PrintTo(const Matmul& matmul, std::ostream* out) {
  *out << testing::PrintToString(matmul.dtype) << "_" << name_of(matmul.access) << "_"
       << matmul.transposes << "_" << shape_name(matmul.tile)
       << (matmul.stride_multiple == 16 ? "" : "_odd_strides");
}

std::vector<Matmul> matmuls() {
  std::vector<Matmul> cases;
  for (Access access : {Access::descriptors, Access::pointers}) {
    for (const char* transposes : {"nn", "nt", "tn", "tt"}) {
      cases.push_back({tl::float16, access, transposes, {64, 64, 32}, {4, 3}});
      cases.push_back({tl::bfloat16, access, transposes, {128, 64, 64}, {8, 2}});
      cases.push_back({tl::float32, access, transposes, {64, 32, 16}, {4, 3}});
      cases.push_back({tl::float64, access, transposes, {32, 16, 16}, {2, 2}});
      cases.push_back({tl::int8, access, transposes, {64, 32, 64}, {4, 4}});
      cases.push_back({tl::float8e4nv, access, transposes, {64, 64, 32}, {4, 3}});
    }
    cases.push_back({tl::float16, access, "nn", {16, 16, 16}, {1, 5}});
    cases.push_back({tl::float16, access, "tt", {32, 128, 16}, {16, 3}});
    cases.push_back({tl::bfloat16, access, "nt", {128, 128, 32}, {4, 3}});
    cases.push_back({tl::bfloat16, access, "nt", {128, 256, 32}, {8, 2}});
    cases.push_back({tl::bfloat16, access, "nn", {128, 256, 64}, {8, 1}});
    cases.push_back({tl::float16, access, "nt", {64, 176, 32}, {4, 2}});
    cases.push_back({tl::float16, access, "nn", {192, 48, 48}, {16, 2}});
    cases.push_back({tl::bfloat16, access, "tn", {24, 40, 24}, {4, 3}});
    cases.push_back({tl::float32, access, "nt", {5, 13, 7}, {2, 3}});
    cases.push_back({tl::float8e5, access, "nt", {64, 32, 128}, {4, 3}});
    cases.push_back({tl::float16, access, "nt", {64, 32, 32}, {4, 3}, 1});
    cases.push_back({tl::int8, access, "nn", {64, 32, 32}, {4, 3}, 1});
  }
  return cases;
}

class TiledMatmul : public testing::TestWithParam<Matmul> {};
INSTANTIATE_TEST_SUITE_P(, TiledMatmul, testing::ValuesIn(matmuls()), PrintToStringParamName());

TEST_P(TiledMatmul, HandlesRaggedEdges) {
  const Matmul& param = GetParam();
  const int tile_m = param.tile[0];
  const int tile_n = param.tile[1];
  const int tile_k = param.tile[2];
  // Multiples of 16 keep whole vectors under one mask, and odd extents do not.
  const int extra = param.stride_multiple == 16 ? 16 : 5;
  const int m = tile_m + extra;
  const int n = tile_n > extra ? tile_n - extra : tile_n;
  const int k = 3 * tile_k + extra;
  const Array as = random_integers({m, k}, 0);
  const Array bs = random_integers({k, n}, 1);
  run_probe(param.options, cdiv(m, tile_m), [&](Probe& probe) {
    const Blocks a(probe, as, {tile_m, tile_k},
                   {param.dtype, param.access, param.transposes[0] == 't', param.stride_multiple});
    const Blocks b(probe, bs, {tile_k, tile_n},
                   {param.dtype, param.access, param.transposes[1] == 't', param.stride_multiple});
    const Tile row = tl::program_id(0) * tile_m;
    Tile sum = tl::zeros({tile_m, tile_n}, accumulator_of(param.dtype));
    for (Tile at : tl::range(0, probe.argument(k), tile_k)) {
      sum = tl::dot(a.load(row, at), b.load(at, 0), {.acc = sum});
    }
    const Tile rows = (row + tl::arange(0, tile_m))(all, none);
    const Tile columns = tl::arange(0, tile_n)(none, all);
    tl::store(probe.output(product(as, bs), sum.dtype()) + rows * n + columns, sum,
              {.mask = (rows < m) & (columns < n)});
  });
}

// The product of the first `depth` columns of `a` and rows of `b`.
Array partial_product(const Array& a, const Array& b, int depth) {
  return product(window(a, {0, 0}, {a.shape[0], depth}), window(b, {0, 0}, {depth, b.shape[1]}));
}

struct Staging {
  Access access;
  int stages;
};
void PrintTo(const Staging& staging, std::ostream* out) {
  *out << name_of(staging.access) << "_in_" << staging.stages << "_stages";
}

// Most of these multiply a 64 x kDepth matrix by a kDepth x 32 one, kStep of the depth at a time.
class Staged : public testing::TestWithParam<Staging> {
 protected:
  static constexpr int kStep = 32;
  static constexpr int kIterations = 7;
  static constexpr int kDepth = kStep * kIterations;

  static void run(const Grid& grid, const ProbeBody& body) {
    run_probe({.num_stages = GetParam().stages}, grid, body);
  }
  static Blocks blocks(Probe& probe, const Array& matrix, const Shape& block) {
    return {probe, matrix, block, {tl::float16, GetParam().access}};
  }
  Blocks left(Probe& probe) const { return blocks(probe, as_, {64, kStep}); }
  Blocks right(Probe& probe) const { return blocks(probe, bs_, {kStep, 32}); }
  static Tile zero() { return tl::zeros({64, 32}, tl::float32); }

  Array first_iterations(int count) const { return partial_product(as_, bs_, count * kStep); }
  Array iteration(int number) const {
    return plus(first_iterations(number + 1), scaled(first_iterations(number), -1));
  }

  const Array as_ = random_integers({64, kDepth}, 0);
  const Array bs_ = random_integers({kDepth, 32}, 1);
};

class EachDepth : public Staged {};
INSTANTIATE_TEST_SUITE_P(, EachDepth,
                         testing::ValuesIn(std::vector<Staging>{{Access::descriptors, 1},
                                                                {Access::descriptors, 2},
                                                                {Access::descriptors, 3},
                                                                {Access::descriptors, 4},
                                                                {Access::descriptors, 5},
                                                                {Access::pointers, 1},
                                                                {Access::pointers, 2},
                                                                {Access::pointers, 3},
                                                                {Access::pointers, 4},
                                                                {Access::pointers, 5}}),
                         PrintToStringParamName());

// Program p makes p iterations, from none to more than the ring holds.
TEST_P(EachDepth, MakesAnyNumberOfIterations) {
  std::vector<Array> sums;
  for (int iterations = 0; iterations <= kIterations; ++iterations) {
    sums.push_back(plus(first_iterations(iterations), filled({1, 1}, 7)));
  }
  run(kIterations + 1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    const Tile iterations = tl::program_id(0);
    Tile sum = zero() + 7;
    Tile offset = 0;
    for ([[maybe_unused]] Tile iteration : tl::range(iterations)) {
      sum = tl::dot(a.load(0, offset), b.load(offset, 0), {.acc = sum});
      offset += kStep;
    }
    store_dense(probe.output(joined(sums), tl::float32) + iterations * (64 * 32), sum);
    tl::store(probe.output(scaled(counting({kIterations + 1}), kStep), tl::int32) + iterations,
              offset);
  });
}

// Tile t makes t % 5 iterations, so the ring starts each tile at another slot.
TEST_P(EachDepth, RunsOnAcrossAPersistentLoop) {
  constexpr int kTiles = 7;
  std::vector<Array> sums(kTiles);
  for (int tile = 0; tile < kTiles; ++tile) sums[tile] = first_iterations(tile % 5);
  run(2, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    const auto out = tl::make_tensor_descriptor(probe.output(joined(sums), tl::float16),
                                                {kTiles * 64, 32}, {32, 1}, {64, 32});
    for (Tile tile : tl::range(tl::program_id(0), probe.argument(kTiles), tl::num_programs(0))) {
      Tile sum = zero();
      for (Tile at : tl::range(0, tile % 5 * kStep, kStep)) {
        sum = tl::dot(a.load(0, at), b.load(at, 0), {.acc = sum});
      }
      out.store({tile * 64, 0}, sum.to(tl::float16));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, Staged,
                         testing::Values(Staging{Access::descriptors, 3},
                                         Staging{Access::pointers, 3}),
                         PrintToStringParamName());

TEST_P(Staged, ShowsTheAccumulatorOnEveryIteration) {
  std::vector<Array> before(kIterations);
  for (int count = 0; count < kIterations; ++count) before[count] = first_iterations(count);
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    const Tile out = probe.output(joined(before), tl::float32);
    Tile sum = zero();
    for (Tile iteration : tl::range(probe.argument(kIterations))) {
      const Tile previous = sum;
      sum = tl::dot(a.load(0, iteration * kStep), b.load(iteration * kStep, 0), {.acc = sum});
      store_dense(out + iteration * (64 * 32), previous);
    }
    probe.expect(sum, first_iterations(kIterations));
  });
}

TEST_P(Staged, RescalesAndSharesOperandsBetweenDots) {
  Array doubled = filled({64, 32}, 0);
  for (int number = 0; number < kIterations; ++number)
    doubled = plus(scaled(doubled, 2), iteration(number));
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    Tile doubling = zero();
    Tile negated = zero();
    Tile row_sums = tl::zeros({64}, tl::float32);
    for (Tile at : tl::range(0, probe.argument(kDepth), kStep)) {
      const Tile x = a.load(0, at);
      const Tile y = b.load(at, 0);
      doubling = tl::dot(x, y, {.acc = doubling * 2});
      negated += tl::dot(-x, y);
      row_sums += tl::sum(x.to(tl::float32), {.axis = 1});
    }
    probe.expect(doubling, doubled);
    probe.expect(negated, scaled(first_iterations(kIterations), -1));
    probe.expect(row_sums, reduced(as_, 1, std::plus()));
  });
}

TEST_P(Staged, MultipliesOnlyUnderACondition) {
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    Tile sum = zero();
    for (Tile iteration : tl::range(probe.argument(kIterations))) {
      const Tile x = a.load(0, iteration * kStep);
      tl::if_(iteration % 3 == 1,
              [&] { sum = tl::dot(x, b.load(iteration * kStep, 0), {.acc = sum}); });
    }
    probe.expect(sum, plus(iteration(1), iteration(4)));
  });
}

TEST_P(Staged, FollowsIndicesThatItLoads) {
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    const Tile chosen = probe.pointer_to({5, 0, 5, 2}, tl::int32);
    Tile sum = zero();
    for (Tile number : tl::range(probe.argument(4))) {
      const Tile at = tl::load(chosen + number) * kStep;
      sum = tl::dot(a.load(0, at), b.load(at, 0), {.acc = sum});
    }
    probe.expect(sum, plus(scaled(iteration(5), 2), plus(iteration(0), iteration(2))));
  });
}

TEST_P(Staged, CarriesALoadedTileToTheNextIteration) {
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    Tile sum = zero();
    Tile x = a.load(0, 0);
    for (Tile at : tl::range(0, probe.argument(4 * kStep), kStep)) {
      sum = tl::dot(x, b.load(at, 0), {.acc = sum});
      x = a.load(0, at + kStep);
    }
    probe.expect(sum, first_iterations(4));
    probe.expect(x, window(as_, {0, 4 * kStep}, {64, kStep}));
  });
}

TEST_P(Staged, MultipliesTilesThatItsAuthorLoadsAhead) {
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    Tile sum = zero();
    Tile x = a.load(0, 0);
    Tile y = b.load(0, 0);
    for (Tile at : tl::range(0, probe.argument(4 * kStep), kStep)) {
      sum = tl::dot(x, y, {.acc = sum});
      x = a.load(0, at + kStep);
      // The last iteration so multiplies the third block of `b` again.
      tl::if_(at < 2 * kStep, [&] { y = b.load(at + kStep, 0); });
    }
    const Array last =
        product(window(as_, {0, 3 * kStep}, {64, kStep}), window(bs_, {2 * kStep, 0}, {kStep, 32}));
    probe.expect(sum, plus(first_iterations(3), last));
  });
}

TEST_P(Staged, ChainsLoopsOfEveryKind) {
  run(1, [&](Probe& probe) {
    const Blocks a = left(probe);
    const Blocks b = right(probe);
    Tile sum = zero();
    const auto accumulate = [&](const Tile& iteration) {
      sum = tl::dot(a.load(0, iteration * kStep), b.load(iteration * kStep, 0), {.acc = sum});
    };
    for (Tile iteration : tl::range(2, {.num_stages = 4})) accumulate(iteration);
    for (Tile iteration : tl::range(probe.argument(4), 1, -1, {.disable_licm = true}))
      accumulate(iteration);
    Tile iteration = 5;
    tl::while_([&] { return iteration < kIterations; },
               [&] {
                 accumulate(iteration);
                 iteration += 1;
               });
    probe.expect(sum, first_iterations(kIterations));
  });
}

void check_attention(const Staging& staging, int queries, int step, int warps, bool is_causal) {
  constexpr int kHead = 32;
  constexpr int kKeys = 200;
  const Array qs = scaled(random_integers({queries, kHead}, 0), 0.25);
  const Array ks = scaled(random_integers({kKeys, kHead}, 1), 0.25);
  const Array vs = random_integers({kKeys, kHead}, 2);
  const Array hidden = tabulate(queries, kKeys, [&](int query, int key) {
    return is_causal && key > query ? -kInfinity : 0;
  });
  const Array expected = product(row_softmax(plus(product(qs, transposed(ks)), hidden)), vs);

  run_probe({.num_warps = warps, .num_stages = staging.stages}, [&](Probe& probe) {
    const Tile q = Blocks(probe, qs, {queries, kHead}, {tl::float16, staging.access}).load(0, 0);
    const Blocks k(probe, ks, {step, kHead}, {tl::float16, staging.access});
    const Blocks v(probe, vs, {step, kHead}, {tl::float16, staging.access});
    Tile top = tl::full({queries}, -kInfinity, tl::float32);
    Tile total = tl::zeros({queries}, tl::float32);
    Tile sum = tl::zeros({queries, kHead}, tl::float32);
    for (Tile at : tl::range(0, probe.argument(kKeys), step)) {
      const Tile key = (at + tl::arange(0, step))(none, all);
      const Tile visible = is_causal ? key <= tl::arange(0, queries)(all, none) : key < kKeys;
      const Tile scores = tl::where(visible, tl::dot(q, tl::trans(k.load(at, 0))), -kInfinity);
      const Tile new_top = tl::maximum(top, tl::max(scores, {.axis = 1}));
      const Tile weights = tl::exp(scores - new_top(all, none));
      const Tile decay = tl::exp(top - new_top);
      total = total * decay + tl::sum(weights, {.axis = 1});
      sum = tl::dot(weights.to(tl::float16), v.load(at, 0), {.acc = sum * decay(all, none)});
      top = new_top;
    }
    probe.expect(sum / total(all, none), expected, {.absolute = 3e-3});
  });
}

TEST_P(Staged, ComputesFlashAttention) { check_attention(GetParam(), 64, 64, 4, false); }

TEST_P(Staged, ComputesCausalAttentionInOddTiles) { check_attention(GetParam(), 128, 48, 8, true); }

// Each buffer ends where the last iteration does, so a load that runs ahead unguarded is out of
// bounds.
TEST(Pipelines, CarryPointerTilesWithoutReadingPastTheLastIteration) {
  const auto matmul = kernel(
      "matmul", {.num_stages = 4},
      [](tl::Ptr<const BFloat16> a, tl::Ptr<const BFloat16> b, tl::Ptr<float> c, tl::I32 depth) {
        Tile left = a + tl::arange(0, 64)(all, none) * depth + tl::arange(0, 32)(none, all);
        Tile right = b + positions({32, 64});
        Tile sum = tl::zeros({64, 64}, tl::float32);
        for ([[maybe_unused]] Tile at : tl::range(0, depth, 32)) {
          sum = tl::dot(tl::load(left), tl::load(right), {.acc = sum});
          left += 32;
          right += 32 * 64;
        }
        store_dense(c, sum);
      });
  for (int depth : {0, 32, 64, 96, 192}) {
    const Array as = random_integers({64, depth}, 0);
    const Array bs = random_integers({depth, 64}, 1);
    const auto c = sentinels<float>(64 * 64);
    ASSERT_OK(matmul.launch(device(), 1, upload<BFloat16>(as), upload<BFloat16>(bs), c, depth));
    EXPECT_TRUE(holds(c, product(as, bs))) << depth;
  }
}

TEST(Pipelines, RunAheadWithOnlyTheirOwnPartOfABranch) {
  const Array rows = random_integers({4, 256}, 0);
  const Array counts = tabulate(1, 4, [](int /*row*/, int column) { return column < 3 ? 2 : 1; });
  run_probe([&](Probe& probe) {
    const Tile data = probe.pointer_to(rows, tl::int32) + tl::arange(0, 256);
    const Tile counter = probe.output({7}, tl::int64);
    tl::store(counter, 0);
    Tile sum = tl::zeros({256}, tl::int32);
    Tile row = 0;
    Tile last_ticket = tl::cast(0, tl::int64);
    for (const Tile& iteration : tl::range(probe.argument(7), {.num_stages = 3})) {
      sum += tl::load(data + row * 256);
      const Tile ticket = tl::atomic_add(counter, 1, {.sem = tl::Semantic::relaxed});
      tl::if_(iteration % 2 == 1, [&] {
        last_ticket = ticket;
        row += 1;
      });
    }
    probe.expect(sum(none, all), product(counts, rows));
    probe.expect(last_ticket, scalar(5));
  });
}

TEST(Pipelines, KeepAnOtherThatIsNotZero) {
  const Array xs = random_integers({100}, 0, -4, -1);
  const Array as = random_integers({64, 80}, 1);
  const Array bs = random_integers({128, 32}, 2);
  run_probe([&](Probe& probe) {
    const Tile x = probe.pointer_to(xs, tl::float32);
    const Tile a = probe.pointer_to(as, tl::float16) + tl::arange(0, 64)(all, none) * 80;
    const Tile b = probe.pointer_to(bs, tl::float16);
    Tile top = tl::full({32}, -kInfinity, tl::float32);
    Tile total = tl::zeros({32}, tl::float32);
    Tile sum = tl::zeros({64, 32}, tl::float32);
    for (Tile start : tl::range(0, probe.argument(128), 32, {.num_stages = 3})) {
      const Tile at = start + tl::arange(0, 32);
      top = tl::maximum(top, tl::load(x + at, {.mask = at < 100, .other = -kInfinity}));
      total += tl::load(x + at, {.mask = at < 100, .other = 2});
      sum = tl::dot(tl::load(a + at, {.mask = at < 80, .other = 1}),
                    load_dense(b + start * 32, {32, 32}), {.acc = sum});
    }
    probe.expect(tl::max(top), reduced(xs, 0, larger));
    probe.expect(tl::sum(total) - 2 * 28, reduced(xs, 0, std::plus()));
    probe.expect(sum, product(padded(as, 128, 1), bs));
  });
}

TEST(Pipelines, AccumulateBatchedProducts) {
  struct Case {
    int batch;
    DType dtype;
    tl::InputPrecision precision = tl::InputPrecision::tf32;
  };
  for (const Case& test : {Case{1, tl::float16}, Case{2, tl::float32}, Case{16, tl::float16},
                           Case{4, tl::float32, tl::InputPrecision::ieee}}) {
    const Array as = random_integers({test.batch, 32, 64}, 0);
    const Array bs = random_integers({test.batch, 64, 16}, 1);
    run_probe({.num_warps = 8, .num_stages = 2}, [&](Probe& probe) {
      const Tile a = probe.pointer_to(as, test.dtype) + positions({test.batch, 32, 1}) * 64 +
                     tl::arange(0, 16);
      const Tile b = probe.pointer_to(bs, test.dtype) + positions({test.batch, 1, 1}) * 64 * 16 +
                     positions({16, 16});
      Tile sum = tl::zeros({test.batch, 32, 16}, tl::float32);
      for (Tile at : tl::range(0, probe.argument(64), 16)) {
        sum = tl::dot(tl::load(a + at), tl::load(b + at * 16),
                      {.acc = sum, .input_precision = test.precision});
      }
      probe.expect(sum, product(as, bs));
    });
  }
}

// Each iteration multiplies the matrix that the iteration before it stored, so nothing may be
// loaded early.
TEST(Pipelines, DoNotLoadAheadOfAStoreThroughTheSameArgument) {
  const Array first = random_integers({64, 64}, 0);
  const Array shift =
      tabulate(64, 64, [](int row, int column) { return (row + 1) % 64 == column; });
  std::vector<Array> powers = {first};
  for (int iteration = 0; iteration < 4; ++iteration)
    powers.push_back(product(powers.back(), shift));
  for (Access access : {Access::descriptors, Access::pointers}) {
    const auto iterate = kernel("iterate", [&](tl::Ptr<Float16> x, tl::Ptr<const Float16> by,
                                               tl::I32 iterations) {
      const auto matrices = tl::make_tensor_descriptor(x, {5 * 64, 64}, {64, 1}, {64, 64});
      for (Tile row : tl::range(0, iterations * 64, 64)) {
        const Tile factor = load_dense(by, {64, 64});
        if (access == Access::descriptors) {
          matrices.store({row + 64, 0}, tl::dot(matrices.load({row, 0}), factor).to(tl::float16));
        } else {
          store_dense(x + (row + 64) * 64, tl::dot(load_dense(x + row * 64, {64, 64}), factor));
        }
      }
    });
    const auto x = upload<Float16>(joined({first, filled({4, 64, 64}, kSentinel)}));
    ASSERT_OK(iterate.launch(device(), 1, x, upload<Float16>(shift), 4));
    EXPECT_TRUE(holds(x, joined(powers))) << name_of(access);
  }
}

}  // namespace
}  // namespace kiln::e2e
