// Tuned kernels, written in Kiln's public language. Link with Kiln::kernels.
//
// Each takes device pointers, queues its work on a stream or a device, and exists for float,
// Float16 and BFloat16.
#pragma once

#include <kiln/device.h>

#include <cstdint>

namespace kiln::kernels {

// out[i] = x[i] + y[i]. `out` may be one of the inputs.
template <class T>
KILN_API absl::Status add(const Stream& stream, const T* x, const T* y, T* out, int64_t count);

// The softmax of each row of a dense row-major matrix, computed in float32.
template <class T>
KILN_API absl::Status softmax(const Stream& stream, const T* x, T* out, int rows, int columns);

// A row-major matrix whose rows start `stride` elements apart, used as it is or transposed.
template <class T>
struct KILN_API Matrix {
  T* data;
  int64_t stride;
  bool transposed = false;
};

// c = a * b, accumulated in float32, where a is m x k and b is k x n after their transpositions.
// `c` cannot be transposed. float operands are rounded to tf32 on chips that have it.
template <class T>
KILN_API absl::Status matmul(const Stream& stream, Matrix<const T> a, Matrix<const T> b,
                             Matrix<T> c, int m, int n, int k);

}  // namespace kiln::kernels
