// Chooses the instructions that neither LLVM nor ptxas finds, once LLVM has optimised.
//
//   (x & 0x000f000f) | 0x43004300     =>     lop3(x, 0x000f000f, 0x43004300)
//
// That is how two packed weights become two floats. An instruction has room for one constant, so
// ptxas would use two of them rather than keep the other constant in a register.
#include <absl/strings/str_format.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

// lop3 takes the table that its function gives for these three (PTX ISA 9.7.8.6).
constexpr int kFirst = 0xF0, kSecond = 0xCC, kThird = 0xAA;

// Smaller constants belong to addresses, whose known bits ptxas must go on seeing.
bool is_for_two_halves(uint64_t constant) {
  return constant >> 16 != 0 && constant >> 16 == (constant & 0xFFFF);
}

void merge_mask(llvm::Instruction& outer) {
  using namespace llvm::PatternMatch;
  llvm::Value* word = nullptr;
  uint64_t mask = 0, bits = 0;
  const auto masked = m_OneUse(m_And(m_Value(word), m_ConstantInt(mask)));
  const bool flips = match(&outer, m_Xor(masked, m_ConstantInt(bits)));
  if (!flips && !match(&outer, m_Or(masked, m_ConstantInt(bits)))) return;
  if (!outer.getType()->isIntegerTy(32) || !is_for_two_halves(mask) || !is_for_two_halves(bits))
    return;

  const int table = flips ? (kFirst & kSecond) ^ kThird : (kFirst & kSecond) | kThird;
  auto* type = llvm::FunctionType::get(word->getType(), {word->getType()}, /*isVarArg=*/false);
  const std::string text = absl::StrFormat("lop3.b32 $0, $1, %d, %d, %d;", mask, bits, table);
  llvm::CallInst* merged = llvm::IRBuilder<>(&outer).CreateCall(
      llvm::InlineAsm::get(type, text, "=r,r", /*hasSideEffects=*/false), {word});
  merged->setDoesNotAccessMemory();
  auto* inner = llvm::cast<llvm::Instruction>(outer.getOperand(0));
  outer.replaceAllUsesWith(merged);
  outer.eraseFromParent();
  inner->eraseFromParent();
}

}  // namespace

void select_instructions(llvm::Module& module) {
  for (llvm::Function& function : module) {
    std::vector<llvm::Instruction*> candidates;
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (instruction.isBitwiseLogicOp() && instruction.getOpcode() != llvm::Instruction::And)
        candidates.push_back(&instruction);
    }
    for (llvm::Instruction* candidate : candidates) merge_mask(*candidate);
  }
}

}  // namespace kiln::targets::nvidia
