// The kernels of the example. This program runs at build time, and writes blas.o and blas.h.
#include <kiln/kiln.h>

namespace tl = kiln::lang;
using tl::Tile;

int main(int argc, char** argv) {
  // y += a * x, through descriptors. Each program takes every num_programs-th block, so the caller
  // need not know their size.
  const auto saxpy =
      kiln::kernel("saxpy", [](tl::F32 a, tl::Ptr<const float> x, tl::Ptr<float> y, tl::I32 n) {
        constexpr int kBlock = 256;
        const auto xs = tl::make_tensor_descriptor(x, {n}, {1}, {kBlock});
        const auto ys = tl::make_tensor_descriptor(y, {n}, {1}, {kBlock});
        for (Tile at : tl::range(tl::program_id(0) * kBlock, n, tl::num_programs(0) * kBlock)) {
          ys.store({at}, ys.load({at}) + a * xs.load({at}));
        }
      });

  kiln::Export library;
  // A fast variant for aligned arrays of a multiple of 16 elements, and one for all others.
  library.add(saxpy, 0.0F, nullptr, nullptr, 16);
  library.add_general(saxpy);
  return library.run_main(argc, argv);
}
