// What the matmul kernels share: blocks of matrices, shares of k, and the epilogue.
#pragma once

#include "matmul/kernels.h"

namespace kiln::kernels {

// The matrices of one operand of a batch. It takes two parameters, if there are several.
struct Stack {
  Stack() = default;
  Stack(Parameters& parameters, bool has_several);

  // An operand of one matrix has that for every number.
  Tile own(const Tile& matrix) const { return tl::minimum(matrix, count - 1); }

  bool has_several = false;
  Tile count = 1;
  Tile stride;
};

// A matrix in blocks, whichever way round it is stored.
class Blocks {
 public:
  Blocks(const Tile& data, const Tile& stride, const Tile& rows, const Tile& columns,
         int block_rows, int block_columns, bool transposed, const Stack& stack = {},
         bool is_read_once = false);

  Tile load(const Tile& row, const Tile& column, const Tile& matrix = 0) const;
  void store(const Tile& row, const Tile& column, const Tile& block, const Tile& matrix = 0) const;

 private:
  std::vector<tl::Operand> offsets(const Tile& row, const Tile& column, const Tile& matrix) const;

  Stack stack_;
  bool transposed_;
  tl::Shape stored_shape_;
  tl::TensorDescriptor descriptor_;
};

// The splits of k. It takes one parameter, if there are several.
class Splits {
 public:
  Splits(const MatmulConfig& config, Parameters& parameters, const Tile& m, const Tile& k,
         int granule);

  // The depths of one split, and where its matrix starts among the workspace's rows.
  Tile first(const Tile& split) const { return split * depth_; }
  Tile end(const Tile& split) const { return tl::minimum(first(split) + depth_, k_); }
  Tile row(const Tile& split) const { return split * rows_each_; }
  Tile rows() const { return count * rows_each_; }

  Tile count = 1;

 private:
  Tile k_, depth_, rows_each_;
};

// The block at `row` and `column`, after the epilogue if there is one.
Tile finish(const Epilogue& epilogue, const Tile& sum, const Tile& row, const Tile& column,
            const Extras& extras, const Tile& matrix = 0);
// Stores the finished block of that place in the m x n product. It suits blocks that are small.
void store_by_threads(const MatmulConfig& config, const Tile& c, const Tile& stride, const Tile& m,
                      const Tile& n, const Tile& row, const Tile& column, const Tile& block);

}  // namespace kiln::kernels
