// The steps of the `plan` pass, in order.
#pragma once

#include "ir/core/builder.h"
#include "ir/hardware/target.h"

namespace kiln::passes {

// The loads that dots' operands are computed from, each with the first such dot.
absl::flat_hash_map<const ir::Op*, const ir::Op*> dots_fed_by_loads(const ir::Function& function);

void copy_indices(ir::Function& function, ir::Op* access);
// Sends loads through channels into shared memory. The slots are not yet released.
void stage_loads(ir::Function& function, const ir::Target& target);
// Gives each dot a matrix instruction, or scalar arithmetic.
void plan_dots(ir::Function& function, const ir::Target& target);

// Takes the operands of a dot or a dot_scaled, padded to whole instructions, and gives its result.
ir::Value* multiply_in_tensor_memory(ir::Builder& builder, const ir::Values& operands,
                                     const ir::MatrixInstruction& instruction);
// How many groups of the instruction's warps share each dimension of a dot's result.
ir::Dims share_among_warps(const ir::Dims& shape, const ir::MatrixInstruction& instruction,
                           int warp_count, bool rows_first);
// Stores `tile` in a new buffer, and gives the buffer.
ir::Value* store_in_shared(ir::Builder& builder, ir::Value* tile,
                           const std::optional<ir::SharedLayout>& layout);
// The layout of the widest panels along `inner_dim`, if the tile has any.
std::optional<ir::SharedLayout> panel_layout(ir::Type tile, int inner_dim);

}  // namespace kiln::passes
