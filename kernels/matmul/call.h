// One call of a matmul: its operands, the checks on them, and the copies that make it faster.
#pragma once

#include "matmul/copy.h"
#include "matmul/kernels.h"
#include "views.h"

namespace kiln::kernels {

struct MatmulCall {
  Matrix<Input> a, b;
  Matrix<Output> c;
  int m, n, k;
  MatmulOptions options;
  MatmulForm form = MatmulForm::single;
  int count = 1;
  const int32_t* starts = nullptr;
  int joined_columns = 1;
  std::vector<Buffer<uint8_t>> copies;  // that a and b now refer to

  Extents extents_of_a() const;
  Extents extents_of_b() const;
  Extents extents_of_c() const {
    return {m, n / joined_columns, form == MatmulForm::batched ? count : 1};
  }
  MatmulProblem problem(const Chip& chip) const;

  // Each gives null if all is well.
  const char* problem_with_sizes() const;
  const char* problem_with_dtypes() const;
  const char* problem_with_prologue() const;
  Views views_of_a() const;  // with what its prologue reads
  Views inputs() const;

  // Replaces a by the result of its prologue, from a kernel of its own.
  absl::Status run_prologue(const Stream& stream);
  // Replaces a and b by copies, where the product gains more than those cost.
  absl::Status prepare_operands(const Stream& stream, const Chip& chip);
};

template <class Array>
View view_of(const char* name, const Matrix<Array>& matrix, Extents extents) {
  if (matrix.transposed) std::swap(extents.rows, extents.columns);
  return {name,
          matrix.data,
          {{{extents.rows, matrix.stride},
            {extents.columns, 1},
            {extents.count, matrix.batch_stride}}}};
}

}  // namespace kiln::kernels
