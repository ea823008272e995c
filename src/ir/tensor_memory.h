// Tensor memory: a matrix unit's own memory, of 128 lanes by some hundred columns of 32 bits.
//
// Row r of a matrix lies in lane r % 128, and each further 128 rows take columns of their own.
// Narrow neighbours in a row share a column. A warp reaches only one quarter of the lanes.
#pragma once

#include "ir/ir.h"

namespace kiln::ir {

inline constexpr int kTensorLanes = 128;
// The warps that reach all lanes between them.
inline constexpr int kTensorWarps = 4;

bool is_in_tensor_memory(const Value* view);
// The columns that 128 rows of a matrix take, and that all of them do.
int tensor_row_columns(Type matrix);
int tensor_columns(Type matrix);
// The layout in which warps load and store a matrix: a row to a thread.
Layout tensor_memory_layout(Type matrix, int warp_count);

}  // namespace kiln::ir
