// The product of a few rows and a matrix that is stored with k contiguous, as in decoding.
//
// Only b's bytes count here. So there is no matrix unit, shared memory or second kernel: many small
// programs each stream a few columns of b through their registers.
#include <bit>

#include "matmul/parts.h"
#include "rows/activations.h"

namespace kiln::kernels {
namespace {

// The elements of one 16-byte load, which a thread sums alone.
constexpr int kRun = 8;

}  // namespace

std::optional<MatmulConfig> choose_few_rows_config(const Chip& chip, const MatmulProblem& problem) {
  // With more, the arithmetic would take about as long as the loads, unless a copy engine and a
  // matrix unit do better sooner.
  const int most_rows = chip.specializes() && problem.are_factors_aligned ? 2 : 4;
  constexpr int kDeepestStep = 1024;
  constexpr int kShortDepth = 4 * kDeepestStep;
  constexpr int kManyColumns = 8192;
  if (problem.m > most_rows || problem.element_bytes != 2 || problem.a_transposed ||
      !problem.b_transposed || problem.form != MatmulForm::single || problem.is_batch_invariant) {
    return std::nullopt;
  }
  // More columns spread the loads of a. Fewer make more programs, and leave registers for rows.
  const int columns = problem.m <= 2 && problem.n >= kManyColumns ? 8 : 4;
  if (problem.n / columns < chip.multiprocessors && problem.k > kShortDepth) return std::nullopt;
  const int rows = std::bit_ceil(unsigned(problem.m));
  MatmulConfig config{{.starts_early = chip.starts_early(problem.m)}, rows, columns, kDeepestStep};
  // Each program repeats the prologue, so there had better be few, each with more in flight.
  if (problem.has_prologue && rows == 1 && problem.n < kManyColumns &&
      problem.n / (2 * columns) >= chip.multiprocessors) {
    config.warps *= 2;
    config.block_n *= 2;
    config.block_k *= 2;
  }
  return config;
}

void few_rows_kernel(const MatmulConfig& config, const Epilogue& epilogue, Parameters& parameters) {
  const auto [a, a_stride, b, b_stride, c, c_stride, m, n, k] = parameters.take<9>();
  const int bm = config.block_m, bn = config.block_n, bk = config.block_k;
  const Tile first_column = tl::program_id(0) * bn;
  const Tile rows = tl::arange(0, bm)(all, none, none);
  const Tile columns = (first_column + tl::arange(0, bn))(none, all, none);
  const Tile depths = tl::arange(0, bk)(none, none, all);
  const auto load_b = [&](const Tile& at) {
    return tl::load(b + columns * b_stride + (at + depths),
                    {.mask = (columns < n) & (at + depths < k),
                     .eviction_policy = tl::EvictionPolicy::evict_first});
  };

  const auto load_a = [&](const Tile& at, const Tile& skipped) {
    const Tile pointers = a + rows * a_stride + skipped + (at + depths);
    return tl::load(pointers, {.mask = (rows < m) & (at + depths < k)}).to(tl::float32);
  };
  const auto sum_runs = [&](const Tile& terms) {
    return tl::sum(tl::reshape(terms, {bm, terms.shape()[1], bk / kRun, kRun}), {.axis = 3});
  };
  const auto [norm_weight, epsilon] =
      config.normalizes ? parameters.take<2>() : std::array<Tile, 2>();

  if (!config.reads_b_early) wait_for_previous_kernel(config);
  Tile weights = load_b(0);
  if (config.reads_b_early) wait_for_previous_kernel(config);
  Tile sums = tl::zeros({bm, bn, bk / kRun}, tl::float32);
  Tile squares = tl::zeros({bm, 1, bk / kRun}, tl::float32);
  for (const Tile& at : tl::range(0, k, bk, {.num_stages = 1})) {
    Tile inputs = load_a(at, 0);
    if (config.gate) inputs = activate(*config.gate, inputs) * load_a(at, k);
    if (config.normalizes) {
      squares += sum_runs(inputs * inputs);
      inputs *= tl::load(norm_weight + (at + depths), {.mask = at + depths < k}).to(tl::float32);
    }
    const Tile next = load_b(at + bk);
    sums += sum_runs(inputs * weights.to(tl::float32));
    weights = next;
  }

  Tile block = tl::sum(sums, {.axis = 2});
  // A row's factor is the same for all of its terms, and so can come last.
  if (config.normalizes)
    block *= tl::rsqrt(tl::sum(squares, {.axis = 2}) / k.to(tl::float32) + epsilon);
  block = finish(epilogue, block, 0, first_column, parameters.rest());
  store_by_threads(config, c, c_stride, m, n, 0, first_column, block);
}

}  // namespace kiln::kernels
