// Moves the reads of a dot's operands from shared memory down among its products.
//
// Each op is lowered whole, so all of both operands would be in registers before the first product.
// The back ends' schedulers mend some of that, but spill if there is much.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/IRBuilder.h>

namespace kiln::targets {

enum class DotPart : uint8_t { read, product };

// Runs `emit`, and marks its warp-wide instructions.
void mark_as(DotPart part, llvm::IRBuilderBase& builder, llvm::function_ref<void()> emit);
bool is_product(const llvm::Instruction& instruction);

void sink_reads(llvm::Module& module);

}  // namespace kiln::targets
