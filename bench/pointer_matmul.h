// The textbook matmul, with tiles of pointers and masks. It measures the compiler, not the kernel.
#pragma once

#include <kiln/kiln.h>

namespace kiln::bench {

struct Tiling {
  int m;
  int n;
  int k;
  int warps;
  int stages;

  auto operator<=>(const Tiling&) const = default;
};

// c = a * transpose(b), where a is m x k, b is n x k, and all three are dense.
absl::Status pointer_matmul(const Stream& stream, const BFloat16* a, const BFloat16* b, BFloat16* c,
                            int m, int n, int k, const Tiling& tiling);

// The variant for aligned matrices of `size` x `size`.
absl::StatusOr<CompiledKernel> compile_pointer_matmul(const char* target, int size,
                                                      const Tiling& tiling);

}  // namespace kiln::bench
