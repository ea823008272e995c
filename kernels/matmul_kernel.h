// The matmul kernel, and the rule that chooses its tiles.
#pragma once

#include <kiln/kiln.h>

#include <string>

namespace kiln::kernels {

struct MatmulConfig {
  int block_m, block_n, block_k;
  int warps;
  int stages;
  bool a_transposed = false;
  bool b_transposed = false;
  auto operator<=>(const MatmulConfig&) const = default;
};

// A matrix as blocks of `block_rows` x `block_columns`, whichever way round it is stored.
class BlockedMatrix {
 public:
  BlockedMatrix(const lang::Tile& data, const lang::Tile& rows, const lang::Tile& columns,
                const lang::Tile& stride, int block_rows, int block_columns, bool transposed)
      : descriptor_(transposed ? lang::make_tensor_descriptor(data, {columns, rows}, {stride, 1},
                                                              {block_columns, block_rows})
                               : lang::make_tensor_descriptor(data, {rows, columns}, {stride, 1},
                                                              {block_rows, block_columns})),
        transposed_(transposed) {}

  lang::Tile load(const lang::Tile& row, const lang::Tile& column) const {
    return transposed_ ? lang::trans(descriptor_.load({column, row}))
                       : descriptor_.load({row, column});
  }

 private:
  lang::TensorDescriptor descriptor_;
  bool transposed_;
};

// Each program takes every num_programs-th tile of c, in groups of rows that share b's blocks in
// L2.
template <class T>
auto matmul_kernel(const MatmulConfig& config) {
  namespace tl = lang;
  using tl::Tile;
  constexpr int kGroupRows = 8;
  const int bm = config.block_m, bn = config.block_n, bk = config.block_k;
  return kernel(
      "matmul", {.num_warps = config.warps, .num_stages = config.stages},
      [=](tl::Ptr<const T> a, tl::Ptr<const T> b, tl::Ptr<T> c, tl::I32 m, tl::I32 n, tl::I32 k,
          tl::I64 a_stride, tl::I64 b_stride, tl::I64 c_stride) {
        const BlockedMatrix lhs(a, m, k, a_stride, bm, bk, config.a_transposed);
        const BlockedMatrix rhs(b, k, n, b_stride, bk, bn, config.b_transposed);
        const auto out = tl::make_tensor_descriptor(c, {m, n}, {c_stride, 1}, {bm, bn});
        Tile rows = tl::cdiv(m, bm), columns = tl::cdiv(n, bn);
        for (Tile tile : tl::range(tl::program_id(0), rows * columns, tl::num_programs(0))) {
          auto [i, j] = tl::swizzle2d(tile / columns, tile % columns, rows, columns, kGroupRows);
          Tile sum = tl::zeros({bm, bn}, tl::float32);
          for (Tile at : tl::range(0, k, bk)) {
            sum = tl::dot(lhs.load(i * bm, at), rhs.load(at, j * bn), {.acc = sum});
          }
          out.store({i * bm, j * bn}, sum);
        }
      });
}

// The largest tiles that still give most multiprocessors work.
inline MatmulConfig choose_matmul_config(const std::string& target, int multiprocessors,
                                         int element_bytes, int m, int n) {
  const int line = 128 / element_bytes;
  if (target != "sm90") return {128, 128, line / 2, 4, 3};
  for (const MatmulConfig& config :
       {MatmulConfig{128, 256, line, 8, 4}, {128, 128, line, 8, 6}, {64, 128, line, 4, 8}}) {
    const int64_t tiles = int64_t{cdiv(m, config.block_m)} * cdiv(n, config.block_n);
    if (m > config.block_m / 2 && tiles * 4 >= multiprocessors * 3) return config;
  }
  return {64, 64, 2 * line, 4, 6};
}

}  // namespace kiln::kernels
