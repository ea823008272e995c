// Checks the kernel of explicit_matmul.h. Without a Hopper GPU, set KILN_DEVICE=sim:sm90.
#include "explicit_matmul.h"

#include "check_matmul.h"

int main() {
  // No extent is a multiple of its tile, and each program has several tiles.
  const int m = 296, n = 520, k = 264;
  const auto kernel = explicit_matmul::make_kernel();
  return check_matmul<kiln::BFloat16, kiln::BFloat16>(
      m, n, k, [&](const kiln::Device& device, const auto& a, const auto& b, const auto& c) {
        return kernel.launch(device, 2, a, b, c, m, n, k);
      });
}
