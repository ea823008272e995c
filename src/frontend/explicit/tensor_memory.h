// What the files that trace tensor memory share.
#pragma once

#include <kiln/explicit/tensor_memory.h>

#include "frontend/trace.h"
#include "ir/tensor_memory.h"

namespace kiln::frontend {

using ir::kTensorLanes;
inline constexpr int kTensorCellBytes = 4;

// Once the kernel's body has been traced: sizes its one allocation, and frees that at its end.
void finish_tensor_memory(Trace& trace);

}  // namespace kiln::frontend

namespace kiln::detail {

struct TensorBufferAccess {
  static TensorBuffer make(DType dtype, const lang::Shape& shape, const lang::Tile& column,
                           int block_columns);
  static int block_columns(const TensorBuffer& buffer) { return buffer.block_columns_; }
  // Fails the call in progress if the buffer is not one matrix.
  static bool is_matrix(const TensorBuffer& buffer);
};

}  // namespace kiln::detail
