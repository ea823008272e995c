// Rewrites a * b + c and its subtractions as calls to fma.
#include "sim/machine/decoding/contraction.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

namespace kiln::sim {
namespace {

using llvm::Instruction;

bool may_fuse(const llvm::Value* value, unsigned opcode) {
  const auto* instruction = llvm::dyn_cast<Instruction>(value);
  return instruction && instruction->getOpcode() == opcode && instruction->hasAllowContract();
}

// The product stays for its other users, which see it rounded.
void fuse(Instruction& sum, int side) {
  llvm::IRBuilder<> builder(&sum);
  const auto* product = llvm::cast<Instruction>(sum.getOperand(side));
  llvm::Value* factor = product->getOperand(0);
  llvm::Value* addend = sum.getOperand(1 - side);
  if (sum.getOpcode() == Instruction::FSub) {
    llvm::Value*& subtracted = side == 0 ? addend : factor;
    subtracted = builder.CreateFNeg(subtracted);
  }
  sum.replaceAllUsesWith(builder.CreateFMA(factor, product->getOperand(1), addend));
  sum.eraseFromParent();
}

}  // namespace

void fuse_products(llvm::Function& kernel) {
  for (Instruction& sum : llvm::make_early_inc_range(llvm::instructions(kernel))) {
    if (!may_fuse(&sum, Instruction::FAdd) && !may_fuse(&sum, Instruction::FSub)) continue;
    if (may_fuse(sum.getOperand(0), Instruction::FMul)) {
      fuse(sum, 0);
    } else if (may_fuse(sum.getOperand(1), Instruction::FMul)) {
      fuse(sum, 1);
    }
  }
}

}  // namespace kiln::sim
