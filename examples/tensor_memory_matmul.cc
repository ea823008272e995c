// A warp-specialized matmul for Blackwell, at the explicit level: c = a * transpose(b).
//
// One warp loads, one multiplies, and four store a tile while the next is summed in the other of
// two accumulators. Without an sm100 GPU, set KILN_DEVICE=sim:sm100.
#include <kiln/explicit.h>

#include "check_matmul.h"

namespace tl = kiln::lang;
namespace tma = kiln::tma;
using kiln::BFloat16;
using tl::Tile;

constexpr int kRows = 128, kColumns = 256, kDepth = 64;

void multiply(tl::Ptr<const BFloat16> a, tl::Ptr<const BFloat16> b, tl::Ptr<BFloat16> c, tl::I32 m,
              tl::I32 n, tl::I32 k) {
  const auto a_blocks = tma::make_tensor_descriptor(a, {m, k}, {k, 1}, {kRows, kDepth});
  const auto b_blocks = tma::make_tensor_descriptor(b, {n, k}, {k, 1}, {kColumns, kDepth});
  const auto c_blocks = tma::make_tensor_descriptor(c, {m, n}, {n, 1}, {kRows, kColumns});
  const auto result =
      kiln::allocate_shared_memory(tl::bfloat16, {kRows, kColumns}, c_blocks.layout());
  const auto sums = kiln::allocate_tensor_memory(tl::float32, {2, kRows, kColumns});
  kiln::Channel operands({{tl::bfloat16, {kRows, kDepth}, a_blocks.layout()},
                          {tl::bfloat16, {kColumns, kDepth}, b_blocks.layout()}},
                         {.slots = 3, .consumer_warps = 1});
  // It has no buffers of its own: its two slots stand for those of `sums`.
  kiln::Channel tiles({}, {.slots = 2, .consumer_warps = 4});

  const auto for_each_tile = [&](const std::function<void(Tile, Tile, kiln::TensorBuffer)>& body) {
    const Tile across = tl::cdiv(n, kColumns);
    Tile slot = 0;
    for (Tile index :
         tl::range(tl::program_id(0), tl::cdiv(m, kRows) * across, tl::num_programs(0))) {
      body(index / across * kRows, index % across * kColumns, sums.index(slot));
      slot ^= 1;
    }
  };
  const auto load = [&](const Tile& row, const Tile& column, const kiln::TensorBuffer& /*sum*/) {
    for (Tile depth : tl::range(0, k, kDepth)) {
      const auto [blocks, filled] = operands.acquire();
      tma::async_load(a_blocks, {row, depth}, filled, blocks[0]);
      tma::async_load(b_blocks, {column, depth}, filled, blocks[1]);
      operands.commit();
    }
  };
  const auto add_up = [&](const Tile& /*row*/, const Tile& /*column*/,
                          const kiln::TensorBuffer& sum) {
    tiles.acquire();
    for (Tile depth : tl::range(0, k, kDepth)) {
      const auto blocks = operands.wait().buffers;
      kiln::tcgen05::mma(blocks[0], blocks[1].transpose(), sum, {.use_acc = depth > 0});
      operands.release_after_products();
    }
    tiles.commit_after_products();
  };
  const auto store = [&](const Tile& row, const Tile& column, const kiln::TensorBuffer& sum) {
    tma::store_wait();
    tiles.wait();
    // In slices, since a whole row would take all of a thread's registers.
    for (int first = 0; first < kColumns; first += 64) {
      result.slice(first, 64, 1).store(sum.slice(first, 64).load());
    }
    tiles.release();
    tma::async_store(c_blocks, {row, column}, result);
  };
  const auto store_all = [&] {
    for_each_tile(store);
    tma::store_wait();
  };
  kiln::warp_specialize({{.warps = 4, .body = store_all},
                         {.warps = 1, .body = [&] { for_each_tile(add_up); }},
                         {.warps = 1, .body = [&] { for_each_tile(load); }}});
}

int main() {
  // No extent is a multiple of its tile, and each program has several tiles.
  const int m = 296, n = 520, k = 264;
  const auto kernel = kiln::kernel("tensor_memory_matmul", multiply);
  return check_matmul<BFloat16, BFloat16>(
      m, n, k, [&](const kiln::Device& device, const auto& a, const auto& b, const auto& c) {
        return kernel.launch(device, 2, a, b, c, m, n, k);
      });
}
