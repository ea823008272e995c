// A chip's compiler fuses a multiplication with an addition wherever it is allowed to, so the
// simulator does too. A kernel that counts on the product's rounding then goes wrong here as well.
#pragma once

#include <llvm/IR/Function.h>

namespace kiln::sim {

void fuse_products(llvm::Function& kernel);

}  // namespace kiln::sim
