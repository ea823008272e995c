// A small matmul from raw intrinsics: cp.async, ldmatrix and mma. c = a * transpose(b).
// Without an NVIDIA GPU, set KILN_DEVICE=sim:sm80.
#include <kiln/cuda.h>
#include <kiln/explicit.h>

#include "check_matmul.h"

namespace cuda = kiln::cuda;
namespace ptx = kiln::ptx;
namespace tl = kiln::lang;
using kiln::Float16;
using kiln::Fragment;
using tl::Tile;

// Four warps compute a square of `c`, each 16 rows of it. The extents are multiples of kSide.
constexpr int kSide = 64;
constexpr int kThreads = 128;
constexpr int kChunk = 8;  // the elements in 16 bytes

void multiply(tl::Ptr<const Float16> a, tl::Ptr<const Float16> b, tl::Ptr<float> c, tl::I32 n,
              tl::I32 k) {
  // Each row's chunks are in an order of their own, so that ldmatrix meets no bank conflict.
  const kiln::SwizzledSharedLayout swizzled{.vec = kChunk, .max_phase = 8, .order = {1, 0}};
  const auto a_block = kiln::allocate_shared_memory(tl::float16, {kSide, kSide}, swizzled);
  const auto b_block = kiln::allocate_shared_memory(tl::float16, {kSide, kSide}, swizzled);
  const Tile top = tl::program_id(0) * kSide;
  const Tile left = tl::program_id(1) * kSide;

  kiln::per_thread([&] {
    const Tile thread = kiln::thread_index();
    const Tile lane = thread % 32;
    const Tile first_row = thread / 32 * 16;
    std::vector<Fragment> sums(kSide / 8, ptx::mma_fill(tl::float32, 4));

    for (Tile depth : tl::range(0, k, kSide)) {
      for (int first = 0; first < kSide * kSide; first += kThreads * kChunk) {
        const Tile row = (first + thread * kChunk) / kSide;
        const Tile column = thread * kChunk % kSide;
        ptx::cp_async(a_block.address({row, column}), a + (top + row) * k + depth + column, 16);
        ptx::cp_async(b_block.address({row, column}), b + (left + row) * k + depth + column, 16);
      }
      ptx::cp_async_commit_group();
      ptx::cp_async_wait_group(0);
      cuda::cta_sync();

      for (int step = 0; step < kSide; step += 16) {
        const Fragment rows =
            ptx::ldmatrix(a_block.address({first_row + lane % 16, step + lane / 16 * 8}), 4);
        for (int block = 0; block < kSide / 8; ++block) {
          const Tile place = b_block.address({8 * block + lane % 8, step + lane / 8 % 2 * 8});
          sums[block] =
              ptx::mma({.m = 16, .n = 8, .k = 16}, rows, ptx::ldmatrix(place, 2), sums[block]);
        }
      }
      cuda::cta_sync();
    }
    for (int block = 0; block < kSide / 8; ++block) {
      ptx::mma_store(c + (top + first_row) * n + left + 8 * block, sums[block], n);
    }
  });
}

int main() {
  const int m = 128, n = 192, k = 192;
  const auto kernel = kiln::kernel("intrinsics_matmul", multiply);
  return check_matmul<Float16, float>(
      m, n, k, [&](const kiln::Device& device, const auto& a, const auto& b, const auto& c) {
        return kernel.launch(device, {m / kSide, n / kSide}, a, b, c, n, k);
      });
}
