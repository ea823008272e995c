// The product of a few rows and a matrix that is stored with k contiguous, as in decoding.
//
// Only b's bytes count here. So there is no matrix unit, shared memory or second kernel: many small
// programs each stream a few columns of b through their registers.
#include <bit>

#include "matmul/parts.h"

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
  return MatmulConfig{{.starts_early = chip.starts_early(problem.m)}, rows, columns, kDeepestStep};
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

  if (!config.reads_b_early) wait_for_previous_kernel(config);
  Tile weights = load_b(0);
  if (config.reads_b_early) wait_for_previous_kernel(config);
  Tile sums = tl::zeros({bm, bn, bk / kRun}, tl::float32);
  for (const Tile& at : tl::range(0, k, bk, {.num_stages = 1})) {
    const Tile inputs =
        tl::load(a + rows * a_stride + (at + depths), {.mask = (rows < m) & (at + depths < k)});
    const Tile next = load_b(at + bk);
    const Tile products = inputs.to(tl::float32) * weights.to(tl::float32);
    sums += tl::sum(tl::reshape(products, {bm, bn, bk / kRun, kRun}), {.axis = 3});
    weights = next;
  }

  const Tile block =
      finish(epilogue, tl::sum(sums, {.axis = 2}), 0, first_column, parameters.rest());
  const Tile row = tl::reshape(rows, {bm, 1});
  const Tile column = tl::reshape(columns, {1, bn});
  const Tile offsets = config.c_transposed ? column * c_stride + row : row * c_stride + column;
  tl::store(c + offsets, block, {.mask = (row < m) & (column < n)});
}

}  // namespace kiln::kernels
