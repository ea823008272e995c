// The kernels that shipped_test.cc launches.
#include <kiln/kiln.h>

namespace tl = kiln::lang;

int main(int argc, char** argv) {
  const auto scale =
      kiln::kernel("scale", [](tl::Ptr<float> x, tl::Scalar<int8_t> count, tl::F64 factor) {
        const tl::Tile at = tl::arange(0, 512) * count;
        tl::store(x + at, tl::load(x + at) * factor);
      });
  const auto clear = kiln::kernel("clear", [](tl::Ptr<float> x, tl::I32 rows, tl::I32 stride) {
    tl::make_tensor_descriptor(x, {rows, 48}, {stride, 1}, {64, 64})
        .store({0, 0}, tl::zeros({64, 64}, tl::float32));
  });

  kiln::Export library;
  library.add_general(scale);
  library.add(scale, nullptr, int8_t{1}, 0.0);
  library.add(scale, nullptr, int8_t{4}, 0.0);
  library.add(clear, nullptr, 3, 64);
  library.add_general(kiln::kernel("nothing", [] {}));
  return library.run_main(argc, argv);
}
