// The geometry of tensor memory.
#include "ir/tensor_memory.h"

#include "ir/queries.h"

namespace kiln::ir {

bool is_in_tensor_memory(const Value* view) {
  return view->type.is_shared() && allocation_of(view)->kind == OpKind::tmem_alloc;
}

int tensor_row_columns(Type matrix) { return matrix.shape()[1] * matrix.element().bytes() / 4; }

int tensor_columns(Type matrix) {
  return matrix.shape()[0] / kTensorLanes * tensor_row_columns(matrix);
}

Layout tensor_memory_layout(Type matrix, int warp_count) {
  constexpr int kLaneBits = 5;
  constexpr int kFewestColumns = 8;
  const Dims& shape = matrix.shape();
  const Cover cover(shape);
  // Further warps take rows while those split evenly, and then columns.
  LinearMap threads = deposit_map(cover.position(0, lowest_bit(shape[0]) - 1));
  const int fewest = kFewestColumns * 4 / matrix.element().bytes();
  for (int run = lowest_bit(shape[1]) / 2; run >= fewest; run /= 2) {
    threads.bases.push_back(cover.position(1, run));
  }
  threads.bases.resize(kLaneBits + ceil_log2(warp_count), 0);
  const auto first_warp = threads.bases.begin() + kLaneBits;
  return Layout::from_threads(shape, {{threads.bases.begin(), first_warp}},
                              {{first_warp, threads.bases.end()}});
}

}  // namespace kiln::ir
