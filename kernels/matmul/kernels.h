// The matmul kernels, and the rules that choose their tiles.
#pragma once

#include <kiln/kernels/matmul.h>

#include <optional>

#include "kernel_set.h"

namespace kiln::kernels {

inline constexpr int kLineBytes = 128;

// How the products are made and summed.
enum class Arithmetic : uint8_t {
  matrix_unit,  // wholly by it
  promoted,     // by it, with 8-bit floats' sums moved to float32 after each block
  scaled,       // the same, and each block's sum is multiplied by its BlockScales
  float32,      // one by one, with all of float32's digits
};

enum class MatmulForm : uint8_t { single, batched, grouped };

struct MatmulConfig : Resources {
  int block_m, block_n, block_k;
  bool is_split = false;  // along k, so that c is a workspace with a matrix for each split
  // The matrix unit's rows are c's columns. Its own columns can be fewer, and come in finer steps.
  bool is_swapped = false;
  int group_rows = 8;
  // A program takes every num_programs-th tile. That gains only if it fills a multiprocessor.
  bool is_persistent = false;
  // With one tile for each program, a second team of warps would only keep other kernels out.
  bool has_one_team = false;
  Arithmetic arithmetic = Arithmetic::matrix_unit;
  MatmulForm form = MatmulForm::single;
  bool a_transposed = false;
  bool b_transposed = false;
  bool c_transposed = false;
  bool reads_b_once = false;   // from memory: all tiles that need a block of it run together
  bool reads_b_early = false;  // before the previous kernel has ended
  // The prologue, which only few_rows_kernel has.
  bool normalizes = false;
  std::optional<Activation> gate;
  int joined_columns = 1;  // how many of the product's make one of c's
  auto operator<=>(const MatmulConfig&) const = default;
};

inline int64_t count_tiles(const MatmulConfig& config, int m, int n) {
  return int64_t{cdiv(m, config.block_m)} * cdiv(n, config.block_n);
}

struct MatmulPlan {
  MatmulConfig config;
  int splits = 1;
  // For a persistent kernel. If it is 0, there is one program for each place on the chip.
  int tiles_each = 0;
};

struct MatmulProblem {
  int m, n, k;
  int element_bytes;
  Arithmetic arithmetic = Arithmetic::matrix_unit;
  MatmulForm form = MatmulForm::single;
  int count = 1;  // of batches or groups
  bool a_transposed = false;
  bool b_transposed = false;
  bool is_batch_invariant = false;
  bool has_prologue = false;
  // Whether their rows can be copied 16 bytes at a time.
  bool are_factors_aligned = true;
  bool is_result_aligned = true;
  // The bytes, up to a line's, of which each row's address is a multiple.
  int a_alignment = kLineBytes, b_alignment = kLineBytes;

  bool may_be_split() const { return form == MatmulForm::single && !is_batch_invariant; }
  auto operator<=>(const MatmulProblem&) const = default;
};
MatmulPlan plan_matmul(const Chip& chip, const MatmulProblem& problem);
MatmulPlan plan_quantized_matmul(const Chip& chip, const MatmulProblem& problem);
// Nothing, unless few_rows_kernel suits the problem.
std::optional<MatmulConfig> choose_few_rows_config(const Chip& chip, const MatmulProblem& problem);

// Each takes a, b and c, each with its stride, then m, n and k, and last the epilogue's extras.
//
// Before the extras, one that is split takes the number of splits. The first then takes a count and
// a stride for each operand that has several matrices, the groups' Segments, and the scales.
void matmul_kernel(const MatmulConfig& config, const Epilogue& epilogue, Parameters& parameters);
// Before the extras it takes the weight and the epsilon, if it normalizes.
void few_rows_kernel(const MatmulConfig& config, const Epilogue& epilogue, Parameters& parameters);
// The weights' scales take the place of b's stride.
void quantized_matmul_kernel(const MatmulConfig& config, const Epilogue& epilogue,
                             Parameters& parameters);
// Takes the workspace as a, and in place of b the rows of each split and their number.
void sum_splits_kernel(const MatmulConfig& config, const Epilogue& epilogue,
                       Parameters& parameters);

}  // namespace kiln::kernels
