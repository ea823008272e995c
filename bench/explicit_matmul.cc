// The example of the explicit level, for kiln_kernels.py.
#include "../examples/explicit_matmul.h"

#include <map>
#include <tuple>

#include "error_text.h"

using kiln::BFloat16;

// c = a * transpose(b), with a block on each multiprocessor.
extern "C" KILN_API const char* kiln_bench_explicit_matmul(const kiln::Stream* stream,
                                                           const BFloat16* a, const BFloat16* b,
                                                           BFloat16* c, int m, int n, int k,
                                                           int cluster, int group) {
  thread_local std::map<std::tuple<int, int>, decltype(explicit_matmul::make_kernel())> kernels;
  if (!kernels.contains({cluster, group})) {
    kernels.emplace(std::tuple(cluster, group),
                    explicit_matmul::make_kernel({.cluster = cluster, .group = group}));
  }
  const int programs = stream->device().multiprocessors() / cluster;
  return kiln::bench::error_text(
      kernels.at({cluster, group}).launch(*stream, programs, a, b, c, m, n, k));
}
