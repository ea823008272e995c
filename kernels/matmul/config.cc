// Chooses a matmul's tiles and splits: by the model where that applies, and elsewhere by what fits.
#include <bit>

#include "matmul/model.h"

namespace kiln::kernels {
namespace {

// Splitting costs a second kernel, so it is for products that leave most of the chip idle for long.
int choose_splits(const Chip& chip, const MatmulProblem& problem, const MatmulConfig& config) {
  constexpr int kFewestSteps = 16;
  constexpr int kMostSplits = 32;
  const int64_t blocks = count_tiles(config, problem.m, problem.n) * config.blocks;
  const int64_t room = chip.multiprocessors / std::max<int64_t>(blocks, 1);
  const int64_t splits =
      std::min<int64_t>({room, problem.k / config.block_k / kFewestSteps, kMostSplits});
  return static_cast<int>(std::bit_floor(uint64_t(std::max<int64_t>(splits, 1))));
}

int64_t count_large_tiles(const MatmulProblem& problem) {
  return int64_t{cdiv(problem.m, 128)} * cdiv(problem.n, 128) * problem.count;
}

// A warp has 64x64 sums where its registers allow, and a block is wide if enough of those are left.
MatmulConfig choose_by_fit(const Chip& chip, const MatmulProblem& problem) {
  constexpr int kKibibyte = 1024;
  constexpr int kTilesForWideBlocks = 4;
  constexpr int kFewRows = 64;
  const auto tiles = [&](int warps, int stages, int block_n, int depth_bytes) {
    return MatmulConfig{{warps, stages}, 128, block_n, depth_bytes / problem.element_bytes};
  };
  // Two stages fill 64 KiB. Waves of 32 lanes have registers for half as much.
  if (chip.shared_bytes <= 64 * kKibibyte) return tiles(8, 2, 128, chip.wave_size > 32 ? 128 : 64);
  // Few rows only stream b, which takes whole lines.
  if (problem.m <= kFewRows) {
    const int rows = std::max<int>(std::bit_ceil(unsigned(problem.m)), 16);
    return {{4, 4}, rows, 64, (rows < kFewRows ? 256 : 128) / problem.element_bytes};
  }
  // Few tiles are halved, unless their depth can be shared out.
  if (count_large_tiles(problem) < chip.multiprocessors) {
    const MatmulConfig whole = tiles(4, 4, 128, 128);
    return choose_splits(chip, problem, whole) > 1 ? whole : tiles(4, 4, 64, 128);
  }
  const bool is_large = count_large_tiles(problem) >= kTilesForWideBlocks * chip.multiprocessors;
  if (chip.shared_bytes >= 144 * kKibibyte && (is_large || chip.registers_per_thread >= 512))
    return tiles(8, 3, 256, 128);
  if (chip.specializes_warps) return is_large ? tiles(8, 4, 256, 64) : tiles(4, 3, 128, 128);
  return tiles(4, 4, 128, 64);
}

// A tile lies within one block of b's scales, and its sums take twice the registers.
MatmulConfig choose_for_scales(const Chip& chip, const MatmulProblem& problem) {
  constexpr int kBlock = BlockScales::kBlock;
  if (!chip.specializes()) return {{4, 2}, 64, 64, kBlock};
  if (problem.m > 64 || chip.has_tensor_memory) return {{8, 3}, 128, kBlock, kBlock};
  MatmulConfig config{{4, 8}, 64, kBlock, kBlock};
  config.reads_b_once = problem.form == MatmulForm::single;
  return config;
}

// Without the matrix unit, a thread reads the least for each product with a square of 8 x 8 sums.
MatmulConfig choose_for_scalars(const Chip& chip, const MatmulProblem& problem) {
  if (count_large_tiles(problem) >= chip.multiprocessors) return {{8, 3}, 128, 128, 16};
  return {{4, 3}, 64, 128, 16};
}

// Each element is then a load of its own, with an address and a mask in registers.
MatmulConfig choose_for_narrow_loads(const Chip& chip, const MatmulProblem& problem) {
  constexpr int kDepth = 32;
  if (count_large_tiles(problem) >= chip.multiprocessors) return {{8, 2}, 128, 128, kDepth};
  return {{4, 2}, 64, 64, kDepth};
}

MatmulConfig choose_tiles(const Chip& chip, const MatmulProblem& problem) {
  if (problem.arithmetic == Arithmetic::float32) return choose_for_scalars(chip, problem);
  if (problem.arithmetic == Arithmetic::scaled) return choose_for_scales(chip, problem);
  if (!problem.are_factors_aligned) return choose_for_narrow_loads(chip, problem);
  return choose_by_fit(chip, problem);
}

MatmulPlan choose_plan(const Chip& chip, const MatmulProblem& problem) {
  const bool is_plain =
      problem.arithmetic == Arithmetic::matrix_unit || problem.arithmetic == Arithmetic::promoted;
  if (chip.specializes() && is_plain && problem.are_factors_aligned)
    return plan_by_model(chip, problem);
  const MatmulConfig config = choose_tiles(chip, problem);
  return {config, problem.may_be_split() ? choose_splits(chip, problem, config) : 1};
}

// The problem that the tiles are chosen for.
MatmulProblem typical(MatmulProblem problem) {
  constexpr int kUsualRows = 512;
  if (problem.form == MatmulForm::grouped) problem.m = cdiv(problem.m, std::max(problem.count, 1));
  if (problem.is_batch_invariant) {
    problem.m = kUsualRows;
    problem.count = 1;
    problem.a_alignment = problem.b_alignment;
  }
  return problem;
}

}  // namespace

MatmulPlan plan_matmul(const Chip& chip, const MatmulProblem& problem) {
  MatmulPlan plan = choose_plan(chip, typical(problem));
  MatmulConfig& config = plan.config;
  config.arithmetic = problem.arithmetic;
  config.is_persistent = chip.specializes() && problem.arithmetic != Arithmetic::float32 &&
                         problem.are_factors_aligned;
  config.form = problem.form;
  config.a_transposed = problem.a_transposed;
  config.b_transposed = problem.b_transposed;
  // It has few programs, which take no room from the kernel before while they wait.
  config.starts_early = chip.overlaps_launches && problem.form == MatmulForm::single;
  return plan;
}

MatmulPlan plan_quantized_matmul(const Chip& chip, const MatmulProblem& problem) {
  const int block_m = std::clamp<int>(std::bit_ceil(unsigned(problem.m)),
                                      chip.specializes() ? 8 : 16, chip.specializes() ? 128 : 32);
  MatmulConfig config{{4, 2}, block_m, 64, QuantizedMatrix::kGroup};
  if (chip.has_tensor_memory)
    config = {{8, 3}, std::max(block_m, 16), 128, QuantizedMatrix::kGroup};
  else if (chip.specializes())
    config = {{4, 3}, block_m, 64, block_m <= 64 ? 256 : 128};
  config.reads_b_once = problem.m <= config.block_m;
  config.starts_early = chip.starts_early(problem.m);
  return {config, choose_splits(chip, problem, config)};
}

}  // namespace kiln::kernels
