// The same kernel as pointer_matmul_kernel in triton_kernels.py.
#include "pointer_matmul.h"

#include <map>

namespace kiln::bench {
namespace {

namespace tl = kiln::lang;
using tl::all;
using tl::none;
using tl::Tile;

// Programs visit this many rows of tiles together, so that they share columns in the L2.
constexpr int kGroupRows = 8;

auto trace(const Tiling& tiling) {
  const auto body = [&](tl::Ptr<const BFloat16> a, tl::Ptr<const BFloat16> b, tl::Ptr<BFloat16> c,
                        tl::I32 m, tl::I32 n, tl::I32 k) {
    const Tile tiles_across = tl::cdiv(n, tiling.n);
    const Tile program = tl::program_id(0);
    const auto [tile_row, tile_column] =
        tl::swizzle2d(program / tiles_across, program % tiles_across, tl::cdiv(m, tiling.m),
                      tiles_across, kGroupRows);
    const Tile rows = (tile_row * tiling.m + tl::arange(0, tiling.m))(all, none);
    const Tile columns = (tile_column * tiling.n + tl::arange(0, tiling.n))(none, all);
    const Tile depths = tl::arange(0, tiling.k);
    // Rows and columns past the edge wrap round, so that only the depth needs a mask.
    Tile left = a + rows % m * k + depths(none, all);
    Tile right = b + columns % n * k + depths(all, none);
    Tile total = tl::zeros({tiling.m, tiling.n}, tl::float32);
    for (Tile done : tl::range(0, k, tiling.k)) {
      const Tile inside = depths < k - done;
      const Tile left_tile = tl::load(left, {.mask = inside(none, all)});
      const Tile right_tile = tl::load(right, {.mask = inside(all, none)});
      total = tl::dot(left_tile, right_tile, {.acc = total});
      left += tiling.k;
      right += tiling.k;
    }
    tl::store(c + rows * n + columns, total, {.mask = (rows < m) & (columns < n)});
  };
  return kernel("pointer_matmul", {.num_warps = tiling.warps, .num_stages = tiling.stages}, body);
}

}  // namespace

absl::Status pointer_matmul(const Stream& stream, const BFloat16* a, const BFloat16* b, BFloat16* c,
                            int m, int n, int k, const Tiling& tiling) {
  thread_local std::map<Tiling, decltype(trace(tiling))> kernels;
  if (!kernels.contains(tiling)) kernels.emplace(tiling, trace(tiling));
  const int programs = cdiv(m, tiling.m) * cdiv(n, tiling.n);
  return kernels.at(tiling).launch(stream, programs, a, b, c, m, n, k);
}

absl::StatusOr<CompiledKernel> compile_pointer_matmul(const char* target, int size,
                                                      const Tiling& tiling) {
  return trace(tiling).compile(target, nullptr, nullptr, nullptr, size, size, size);
}

}  // namespace kiln::bench
