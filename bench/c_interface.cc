// What kiln_kernels.py calls. Each function gives null, or the text of an error, which lasts until
// the next call. Arrays are bfloat16.
#include <kiln/kernels.h>

#include "error_text.h"
#include "pointer_matmul.h"

using kiln::BFloat16;
using kiln::bench::error_text;

extern "C" {

// Adopts a CUstream of this thread's CUDA context. The other functions take what it leaves in
// `stream`, which lives as long as the process because the context's owner decides when that ends.
KILN_API const char* kiln_bench_adopt(void* cuda_stream, const kiln::Stream** stream) {
  const absl::StatusOr<kiln::Device> device = kiln::Device::adopt_cuda_context();
  if (device.ok()) *stream = new kiln::Stream(device->adopt_stream(cuda_stream));
  return error_text(device.status());
}

KILN_API const char* kiln_bench_add(const kiln::Stream* stream, const BFloat16* x,
                                    const BFloat16* y, BFloat16* out, int64_t count) {
  return error_text(kiln::kernels::add(*stream, x, y, out, count));
}

KILN_API const char* kiln_bench_softmax(const kiln::Stream* stream, const BFloat16* x,
                                        BFloat16* out, int rows, int columns) {
  return error_text(kiln::kernels::softmax(*stream, x, out, rows, columns));
}

// All three matrices are dense.
KILN_API const char* kiln_bench_matmul(const kiln::Stream* stream, const BFloat16* a,
                                       const BFloat16* b, BFloat16* c, int m, int n, int k,
                                       bool a_transposed, bool b_transposed) {
  return error_text(
      kiln::kernels::matmul<BFloat16>(*stream, {a, a_transposed ? m : k, a_transposed},
                                      {b, b_transposed ? k : n, b_transposed}, {c, n}, m, n, k));
}

KILN_API const char* kiln_bench_pointer_matmul(const kiln::Stream* stream, const BFloat16* a,
                                               const BFloat16* b, BFloat16* c, int m, int n, int k,
                                               const kiln::bench::Tiling* tiling) {
  return error_text(kiln::bench::pointer_matmul(*stream, a, b, c, m, n, k, *tiling));
}

}  // extern "C"
