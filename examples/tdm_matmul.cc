// A double-buffered matmul on the tensor data mover of gfx1250: c = a * transpose(b).
// Without that GPU, set KILN_DEVICE=sim:gfx1250.
#include <kiln/amd.h>
#include <kiln/explicit.h>

#include "check_matmul.h"

namespace tdm = kiln::tdm;
namespace tl = kiln::lang;
using kiln::Float16;
using tl::Tile;

constexpr int kSide = 64;
constexpr int kDepth = 64;

void multiply(tl::Ptr<const Float16> a, tl::Ptr<const Float16> b, tl::Ptr<float> c, tl::I32 m,
              tl::I32 n, tl::I32 k) {
  // Padding moves each row to other banks.
  const kiln::PaddedSharedLayout padded{{{kDepth, 8}}, {1, 0}};
  const kiln::SwizzledSharedLayout dense{.order = {1, 0}};
  const auto a_blocks = tdm::make_tensor_descriptor(a, {m, k}, {k, 1}, {kSide, kDepth}, padded);
  const auto b_blocks = tdm::make_tensor_descriptor(b, {n, k}, {k, 1}, {kSide, kDepth}, padded);
  const auto c_blocks = tdm::make_tensor_descriptor(c, {m, n}, {n, 1}, {kSide, kSide}, dense);
  const auto a_slots = kiln::allocate_shared_memory(tl::float16, {2, kSide, kDepth}, padded);
  const auto b_slots = kiln::allocate_shared_memory(tl::float16, {2, kSide, kDepth}, padded);
  const Tile row = tl::program_id(0) * kSide;
  const Tile column = tl::program_id(1) * kSide;
  const Tile steps = tl::cdiv(k, kDepth);

  const auto start_loads = [&](const Tile& step) {
    tdm::async_load(a_blocks, {row, step * kDepth}, a_slots.index(step % 2),
                    {.pred = step < steps});
    tdm::async_load(b_blocks, {column, step * kDepth}, b_slots.index(step % 2),
                    {.pred = step < steps});
  };
  start_loads(0);
  Tile sum = tl::zeros({kSide, kSide}, tl::float32);
  for (Tile step : tl::range(steps)) {
    start_loads(step + 1);
    tdm::async_wait(2);
    const Tile left = a_slots.index(step % 2).load();
    const Tile right = b_slots.index(step % 2).transpose().load();
    sum = tl::dot(left, right, {.acc = sum});
  }

  const auto result = kiln::allocate_shared_memory(tl::float32, {kSide, kSide}, dense);
  result.store(sum);
  tdm::async_store(c_blocks, {row, column}, result);
  tdm::async_wait();
}

int main() {
  const int m = 100, n = 136, k = 200;
  const auto kernel = kiln::kernel("tdm_matmul", multiply);
  return check_matmul<Float16, float>(
      m, n, k, [&](const kiln::Device& device, const auto& a, const auto& b, const auto& c) {
        return kernel.launch(device, {kiln::cdiv(m, kSide), kiln::cdiv(n, kSide)}, a, b, c, m, n,
                             k);
      });
}
