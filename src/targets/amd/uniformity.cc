// Follows arithmetic back to the thread's number, the kernel's scalars or what was loaded.
#include "targets/amd/uniformity.h"

#include <algorithm>

#include <llvm/IR/IntrinsicsAMDGPU.h>

namespace kiln::targets::amd {
namespace {

using llvm::Value;

// Whether it depends on nothing but its operands in the same thread.
bool is_arithmetic(const llvm::Instruction* instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(instruction);
  return !llvm::isa<llvm::PHINode>(instruction) && !instruction->mayReadOrWriteMemory() &&
         !(call && (call->isConvergent() || call->isInlineAsm()));
}

bool is_thread_id(const Value* value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(value);
  return call && call->getIntrinsicID() == llvm::Intrinsic::amdgcn_workitem_id_x;
}

}  // namespace

bool Uniformity::is_scalar(const Value* value, const ir::Region& region) const {
  const auto holds_it = [&](const ir::Value* candidate) {
    return candidate->type.is_scalar() && llvm::is_contained(emitter_.slots(candidate), value);
  };
  if (std::ranges::any_of(region.arguments, holds_it)) return true;
  for (const ir::Op* op = region.first; op; op = op->next) {
    if (std::ranges::any_of(op->results, holds_it)) return true;
    // The scalars of a combiner stand for the elements of tiles.
    if (op->info().layout_rule != ir::LayoutRule::carry) continue;
    for (const ir::Region* nested : op->regions) {
      if (is_scalar(value, *nested)) return true;
    }
  }
  return false;
}

bool Uniformity::varies(Value* value) {
  auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  if (!instruction) return false;
  if (const auto known = varies_.find(value); known != varies_.end()) return known->second;
  bool result = true;
  if (!is_arithmetic(instruction)) {
    result = !is_scalar(value, emitter_.function.body());
  } else if (!is_thread_id(value)) {
    result = llvm::any_of(instruction->operands(), [&](Value* operand) { return varies(operand); });
  }
  return varies_[value] = result;
}

// Null if the value comes from more than arithmetic.
Value* Uniformity::recompute(Value* value, Value* lane, Clones& clones) {
  if (const auto known = clones.find(value); known != clones.end()) return known->second;
  if (!varies(value)) return value;
  if (is_thread_id(value)) {
    Value* first = emitter_.CreateAnd(value, ~uint32_t(emitter_.chip.wave_size - 1));
    return clones[value] = emitter_.CreateOr(first, lane);
  }
  auto* original = llvm::cast<llvm::Instruction>(value);
  if (!is_arithmetic(original)) return nullptr;
  Slots operands;
  for (Value* operand : original->operands()) {
    if (!operands.emplace_back(recompute(operand, lane, clones))) return nullptr;
  }
  llvm::Instruction* clone = emitter_.Insert(original->clone());
  for (unsigned index = 0; index < operands.size(); ++index) {
    clone->setOperand(index, operands[index]);
  }
  return clones[value] = clone;
}

Value* Uniformity::in_lane(Value* value, Value* lane) {
  Clones clones;
  Value* recomputed = recompute(value, lane, clones);
  return recomputed ? recomputed : emitter_.shuffle_from(value, lane);
}

}  // namespace kiln::targets::amd
