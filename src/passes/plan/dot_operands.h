// Finds the buffers that a dot's operands already lie in, so that a matrix unit can read them
// there.
#pragma once

#include <vector>

#include "ir/core/builder.h"
#include "ir/hardware/matrix.h"

namespace kiln::passes {

// Cuts or pads the last two dimensions.
ir::Value* resized(ir::Builder& builder, ir::Value* tile, int rows, int columns);
ir::Value* stretch_of(ir::Builder& builder, ir::Value* tile, int dim, int start, int length);

// The ops from a read of a channel's slot to `operand`, if they only rearrange it. Otherwise none.
std::vector<ir::Op*> read_of(const ir::Value* operand);
// The view that `tile` is a plain copy of, if there is one.
ir::Value* view_behind(ir::Builder& builder, const ir::Value* tile);
// The same, if the instruction can read it.
ir::Value* view_for_instruction(ir::Builder& builder, const ir::Value* tile, int k_dim,
                                const ir::MatrixInstruction& instruction);
// A view of `tile` with this layout, if it is made by reshapes and permutations of a buffer whose
// elements already lie so.
ir::Value* view_with_layout(ir::Builder& builder, const ir::Value* tile,
                            const ir::SharedLayout& layout);

}  // namespace kiln::passes
