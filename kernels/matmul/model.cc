// Tries every tile, both ways round and with a few numbers of splits.
//
// The constants are in cycles and bytes. Most were fitted to an H100's and an H200's times for up
// to twenty plans of each of 135 shapes like those of the suite `gemm_any`.
#include "matmul/model.h"

#include <cmath>
#include <limits>

namespace kiln::kernels {
namespace {

constexpr int kRingBytes = 208 * 1024;
constexpr int kMostStages = 8;
constexpr int kUnitRows = 64;
constexpr int kGroupWarps = 4;
constexpr int kMostSumsOfATeam = 128 * 208;
constexpr int kFewestStepsInASplit = 4;

// A step multiplies blocks that are one line deep.
constexpr double kCyclesPerStep = 76;
constexpr int kCyclesToReadRows = 96;
constexpr double kCyclesPerReceivedLine = 2.08;
// When every multiprocessor asks for lines, and what each costs in power besides.
constexpr double kCyclesPerLineOfL2 = 1.03;
constexpr double kPowerCyclesPerLine = 0.115;
constexpr double kCyclesPerResult = 0.36;
constexpr double kCyclesPerSwappedResult = 0.41;
// A lone group of warps takes longer over both. Where two such teams alternate, part of each
// epilogue is hidden.
constexpr double kCyclesPerStepOfATeam = 110;
constexpr double kTeamsEpilogueFactor = 1.15;
constexpr double kHiddenEpilogue = 0.5;
constexpr double kClusterCyclesPerTile = 400;
// Multiprocessors that idle in the last wave leave their power to the others.
constexpr double kGainFromIdling = 0.47;
constexpr double kMemoryBytesPerCycle = 2000;
// Working and reading overlap, but not wholly. They add up as in a norm of this order.
constexpr double kOverlap = 6;
constexpr double kCyclesToSumSplits = 7500;
constexpr double kCyclesPerSplit = 122;
constexpr double kCyclesPerSplitResult = 0.0024;

// In units of a line that starts at a multiple of its length.
double price_of_a_line(int alignment) {
  constexpr int kSectorBytes = 32;
  constexpr double kAcrossLines = 2.4, kAcrossSectors = 4.5;
  if (alignment >= kLineBytes) return 1;
  return alignment >= kSectorBytes ? kAcrossLines : kAcrossSectors;
}

int64_t count_all_tiles(const MatmulProblem& problem, const MatmulConfig& config) {
  return count_tiles(config, problem.m, problem.n) * problem.count;
}

int programs_at_once(const Chip& chip, const MatmulConfig& config) {
  return std::max(chip.multiprocessors / config.blocks, 1);
}

// Whether one group of warps has all of a tile that is otherwise for several.
bool is_for_teams(const MatmulConfig& config) {
  const int rows = (config.is_swapped ? config.block_n : config.block_m) / config.blocks;
  return config.warps == kGroupWarps && rows > kUnitRows;
}

// `busy` is the share of the multiprocessors that have a tile.
double cycles_of_a_step(const MatmulProblem& problem, const MatmulConfig& config, double busy) {
  const int rows = (config.is_swapped ? config.block_n : config.block_m) / config.blocks;
  const int columns = config.is_swapped ? config.block_m : config.block_n;
  // A narrow product waits for its operands to come from shared memory.
  const double multiplying =
      1.0 * rows / kUnitRows * std::max(2 * columns, kCyclesToReadRows + columns);
  const double receiving = (rows + columns) * kCyclesPerReceivedLine;
  const double lines =
      (std::min(config.block_m, problem.m) * price_of_a_line(problem.a_alignment) +
       std::min(config.block_n, problem.n) * price_of_a_line(problem.b_alignment)) /
      config.blocks;
  return std::max({multiplying, receiving, lines * kCyclesPerLineOfL2 * busy}) +
         lines * kPowerCyclesPerLine +
         (is_for_teams(config) ? kCyclesPerStepOfATeam : kCyclesPerStep);
}

double cycles_of(const Chip& chip, const MatmulProblem& problem, const MatmulPlan& plan) {
  const MatmulConfig& config = plan.config;
  const int splits = plan.splits;
  const double filled =
      1.0 * count_all_tiles(problem, config) * splits / programs_at_once(chip, config);
  const double waves = std::max(std::ceil(filled), 1.0);
  const int depth = cdiv(cdiv(problem.k, config.block_k), splits) * config.block_k;
  const double steps = 1.0 * depth * problem.element_bytes / kLineBytes;
  const double results = 1.0 * config.block_m * config.block_n / config.blocks;
  double epilogue = results * (config.is_swapped ? kCyclesPerSwappedResult : kCyclesPerResult) +
                    (config.blocks > 1 ? kClusterCyclesPerTile : 0);
  if (is_for_teams(config)) epilogue *= kTeamsEpilogueFactor;
  const double tile = steps * cycles_of_a_step(problem, config, std::min(filled, 1.0)) + epilogue;
  const double tiles = std::lerp(waves, filled, kGainFromIdling);
  const double hidden =
      is_for_teams(config) ? epilogue * kHiddenEpilogue * std::max(tiles - 1, 0.0) : 0;
  const double working = tile * tiles - hidden;
  const double bytes = (1.0 * problem.m + problem.n) * problem.k * problem.element_bytes;
  const double reading = bytes * problem.count / kMemoryBytesPerCycle;
  const double cycles =
      std::pow(std::pow(working, kOverlap) + std::pow(reading, kOverlap), 1 / kOverlap);
  if (splits == 1) return cycles;
  return cycles + kCyclesToSumSplits +
         splits * (kCyclesPerSplit + kCyclesPerSplitResult * problem.m * problem.n);
}

// Two tiles of sums must then fit the registers, and a step is what the matrix unit sums at a time.
bool promotes(const Chip& chip, const MatmulProblem& problem) {
  return problem.arithmetic == Arithmetic::promoted && chip.promotes_in_registers();
}

// The matrix unit's rows and columns, for all of a cluster's blocks together.
struct Tiling {
  int rows, columns, blocks;
  bool is_swapped;
  bool is_for_teams = false;
};

bool suits(const Tiling& tiling, const Chip& chip, const MatmulProblem& problem) {
  const auto [rows, columns, blocks, is_swapped, is_for_teams] = tiling;
  const bool is_single = problem.form == MatmulForm::single;
  if (is_for_teams && (chip.has_tensor_memory || problem.element_bytes != 2 ||
                       problem.form == MatmulForm::grouped || columns < kUnitRows ||
                       rows * columns > kMostSumsOfATeam)) {
    return false;
  }
  if (chip.has_tensor_memory && (rows / blocks < 2 * kUnitRows || is_swapped)) return false;
  if (is_swapped && (!is_single || problem.element_bytes != 2)) return false;
  if (columns > (promotes(chip, problem) ? 192 : 256) || (columns < 32 && !is_swapped))
    return false;
  // Where the columns are contiguous, other widths would be copied in narrow strips.
  const int bytes = columns * problem.element_bytes;
  const bool are_contiguous = is_swapped ? problem.a_transposed : !problem.b_transposed;
  if (are_contiguous && bytes % kLineBytes != 0 && kLineBytes % bytes != 0) return false;
  if (blocks == 1) return true;
  // Each group leaves half of a block of rows empty, on average. And a cluster can have a producer
  // only if the copy engine makes its stores.
  if (problem.form == MatmulForm::grouped || !problem.is_result_aligned) return false;
  return 2 * columns >= rows + (is_swapped ? kUnitRows : 0);
}

MatmulConfig configure(const Tiling& tiling, const Chip& chip, const MatmulProblem& problem) {
  const auto [rows, columns, blocks, is_swapped, is_for_teams] = tiling;
  const auto stages_with = [&](int lines) {
    return std::min(kRingBytes / ((rows / blocks + columns) * lines * kLineBytes), kMostStages);
  };
  // Small tiles gain by fewer, deeper steps.
  const int lines = stages_with(1) == kMostStages && !promotes(chip, problem) ? 2 : 1;
  MatmulConfig config{{is_for_teams ? kGroupWarps : rows / blocks / 16, stages_with(lines), blocks},
                      is_swapped ? columns : rows,
                      is_swapped ? rows : columns,
                      lines * kLineBytes / problem.element_bytes};
  config.is_swapped = is_swapped;
  // The tiles in flight are then about a square, which reads the least of a and b.
  if (blocks > 1) config.group_rows = 6;
  return config;
}

// Those that fill half a wave, or up to three.
std::vector<int> splits_to_try(const Chip& chip, const MatmulProblem& problem,
                               const MatmulConfig& config) {
  std::vector<int> counts = {1};
  if (!problem.may_be_split()) return counts;
  const int64_t tiles = std::max<int64_t>(count_all_tiles(problem, config), 1);
  const int most = problem.k / (kFewestStepsInASplit * kLineBytes / problem.element_bytes);
  for (const int half_waves : {1, 2, 4, 6}) {
    const auto count = static_cast<int>(half_waves * programs_at_once(chip, config) / 2 / tiles);
    if (count > 1 && count <= most) counts.push_back(count);
  }
  return counts;
}

struct ShapeOfWarps {
  int rows, blocks;
  bool is_for_teams = false;
};
constexpr ShapeOfWarps kShapesOfWarps[] = {{64, 1},        {128, 1},       {128, 2},      {256, 2},
                                           {128, 1, true}, {192, 1, true}, {256, 1, true}};

// A product of one step does little but write c, and so goes along its rows. Some multiprocessors
// write faster than others, and get more of the tiles if the chip hands those out a few at a time.
void adapt_to_writing(const Chip& chip, const MatmulProblem& problem, MatmulPlan& plan) {
  constexpr int kTilesEach = 4, kManyWaves = 32;
  plan.config.group_rows = 1;
  if (count_all_tiles(problem, plan.config) >= kManyWaves * programs_at_once(chip, plan.config))
    plan.tiles_each = kTilesEach;
}

MatmulPlan search(const Chip& chip, const MatmulProblem& problem) {
  MatmulPlan best{};
  // Of equals the first is kept, since one wide product is faster than two narrow ones.
  double least = std::numeric_limits<double>::infinity();
  for (const bool is_swapped : {false, true}) {
    for (const auto& [rows, blocks, is_for_teams] : kShapesOfWarps) {
      // Widths that are no power of two fill the last wave of tiles better.
      for (int columns = 16; columns <= 256; columns += 16) {
        const Tiling tiling{rows, columns, blocks, is_swapped, is_for_teams};
        if (!suits(tiling, chip, problem)) continue;
        const MatmulConfig config = configure(tiling, chip, problem);
        for (const int splits : splits_to_try(chip, problem, config)) {
          const double cycles = cycles_of(chip, problem, {config, splits});
          if (cycles >= least) continue;
          least = cycles;
          best = {config, splits};
        }
      }
    }
  }
  const bool is_one_wave =
      count_all_tiles(problem, best.config) * best.splits <= programs_at_once(chip, best.config);
  best.config.has_one_team =
      is_one_wave && best.config.warps == kGroupWarps && !chip.has_tensor_memory;
  best.config.reads_b_once = problem.form == MatmulForm::single && problem.n >= problem.m &&
                             (is_one_wave || problem.m <= best.config.block_m);
  if (problem.k * problem.element_bytes <= kLineBytes) adapt_to_writing(chip, problem, best);
  return best;
}

}  // namespace

// A search takes several times as long as a launch, so each thread remembers its last results.
MatmulPlan plan_by_model(const Chip& chip, const MatmulProblem& problem) {
  constexpr size_t kMostRemembered = 4096;
  thread_local std::map<std::tuple<int, bool, bool, MatmulProblem>, MatmulPlan> plans;
  if (plans.size() == kMostRemembered) plans.clear();
  const auto [entry, is_new] = plans.try_emplace(
      {chip.multiprocessors, chip.has_tensor_memory, chip.promotes_in_registers(), problem});
  if (is_new) entry->second = search(chip, problem);
  return entry->second;
}

}  // namespace kiln::kernels
