// Checks a matmul's arguments and launches it.
#include <kiln/kernels.h>

#include <algorithm>

#include "kernel_cache.h"
#include "matmul_kernel.h"

namespace kiln::kernels {

template <class T>
absl::Status matmul(const Stream& stream, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, int m,
                    int n, int k) {
  if (m < 0 || n < 0 || k < 0) return absl::InvalidArgumentError("matmul: a size is negative");
  if (c.transposed) return absl::InvalidArgumentError("matmul: c cannot be transposed");
  const Device device = stream.device();
  MatmulConfig config =
      choose_matmul_config(device.target(), device.multiprocessors(), sizeof(T), m, n);
  config.a_transposed = a.transposed;
  config.b_transposed = b.transposed;

  // Only where one block fills a multiprocessor does it gain by staying for the next tile.
  int64_t programs = int64_t{cdiv(m, config.block_m)} * cdiv(n, config.block_n);
  if (device.target() == "sm90") programs = std::min<int64_t>(programs, device.multiprocessors());
  return cached<matmul_kernel<T>>(config).launch(stream, {programs}, a.data, b.data, c.data, m, n,
                                                 k, a.stride, b.stride, c.stride);
}

template absl::Status matmul(const Stream&, Matrix<const float>, Matrix<const float>, Matrix<float>,
                             int, int, int);
template absl::Status matmul(const Stream&, Matrix<const Float16>, Matrix<const Float16>,
                             Matrix<Float16>, int, int, int);
template absl::Status matmul(const Stream&, Matrix<const BFloat16>, Matrix<const BFloat16>,
                             Matrix<BFloat16>, int, int, int);

}  // namespace kiln::kernels
