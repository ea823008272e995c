// A warp-specialized matmul for Hopper, at the explicit level: c = a * transpose(b).
//
// One warp feeds a ring of slots through the copy engine, and eight multiply. A program is
// a persistent pair of blocks on neighbouring tiles, and each loads half of their common part of
// `b` for both.
#pragma once

#include <kiln/explicit.h>

namespace explicit_matmul {

namespace tl = kiln::lang;
using kiln::BFloat16;
using tl::Tile;

struct Tiling {
  int m = 128, n = 256, k = 64;
  int slots = 3;
  int cluster = 2;  // blocks that share each part of `b`
  int group = 8;    // programs walk down this many rows of tiles before they move right
};

// Any grid will do, and one block for each multiprocessor is the fastest.
inline auto make_kernel(Tiling tile = {}) {
  return kiln::kernel("explicit_matmul", [=](tl::Ptr<const BFloat16> a, tl::Ptr<const BFloat16> b,
                                             tl::Ptr<BFloat16> c, tl::I32 m, tl::I32 n, tl::I32 k) {
    namespace tma = kiln::tma;
    kiln::set_cluster_size(tile.cluster);
    const int share = tile.n / tile.cluster;
    const auto a_blocks = tma::make_tensor_descriptor(a, {m, k}, {k, 1}, {tile.m, tile.k});
    const auto b_shares = tma::make_tensor_descriptor(b, {n, k}, {k, 1}, {share, tile.k});
    const auto c_blocks = tma::make_tensor_descriptor(c, {m, n}, {n, 1}, {tile.m, tile.n});
    const auto result =
        kiln::allocate_shared_memory(tl::bfloat16, {tile.m, tile.n}, c_blocks.layout());
    kiln::Channel ring({{tl::bfloat16, {tile.m, tile.k}, a_blocks.layout()},
                        {tl::bfloat16, {tile.n, tile.k}, b_shares.layout()}},
                       {.slots = tile.slots, .consumer_warps = 8, .multicast = true});

    const Tile rank = kiln::cluster_rank();
    const auto for_each_tile = [&](const std::function<void(Tile, Tile)>& body) {
      const Tile rows = tl::cdiv(m, tile.m * tile.cluster);
      const Tile columns = tl::cdiv(n, tile.n);
      for (Tile index : tl::range(tl::program_id(0), rows * columns, tl::num_programs(0))) {
        const auto [i, j] =
            tl::swizzle2d(index / columns, index % columns, rows, columns, tile.group);
        body((i * tile.cluster + rank) * tile.m, j * tile.n);
      }
    };

    const auto produce = [&] {
      tma::LoadOptions to_all;
      if (tile.cluster > 1) to_all.multicast = (1 << tile.cluster) - 1;
      for_each_tile([&](const Tile& row, const Tile& column) {
        for (Tile depth : tl::range(0, k, tile.k)) {
          const auto [blocks, filled] = ring.acquire();
          tma::async_load(a_blocks, {row, depth}, filled, blocks[0]);
          tma::async_load(b_shares, {column + rank * share, depth}, filled,
                          blocks[1].part(rank, share), to_all);
          ring.commit();
        }
      });
      // The other block's consumers go on releasing slots to this one until they exit.
      kiln::cluster_barrier();
    };

    const auto consume = [&] {
      for_each_tile([&](const Tile& row, const Tile& column) {
        Tile sum = tl::zeros({tile.m, tile.n}, tl::float32);
        for (Tile depth : tl::range(0, k, tile.k)) {
          const auto blocks = ring.wait().buffers;
          sum = kiln::dot_async(blocks[0], blocks[1].transpose(), sum);
          // Only the product before this one has to be done, to free its slot.
          sum = kiln::dot_wait(sum, 1);
          tl::if_(depth > 0, [&] { ring.release(); });
        }
        sum = kiln::dot_wait(sum);
        ring.release();
        tma::store_wait();
        result.store(sum);
        tma::async_store(c_blocks, {row, column}, result);
      });
      tma::store_wait();
    };

    kiln::warp_specialize({{.warps = 8, .body = consume}, {.warps = 1, .body = produce}});
  });
}

}  // namespace explicit_matmul
