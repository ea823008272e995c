// Goes depth first from each run's results, and takes along whatever then frees a register.
#include "targets/common/llvm/order_by_demand.h"

#include <vector>

#include <llvm/ADT/DenseSet.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

namespace kiln::targets {
namespace {

using llvm::Instruction;

constexpr const char* kPlainLoad = "kiln.load";

bool is_movable(const Instruction& instruction) {
  return instruction.hasMetadata(kPlainLoad) || !instruction.mayHaveSideEffects();
}

// Shuffles and their like keep their own order, but loads may pass them.
bool ends_a_run(const Instruction& instruction) {
  if (instruction.isTerminator()) return true;
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  return !is_movable(instruction) && !(call && call->onlyAccessesInaccessibleMemory());
}

class Run {
 public:
  Run(llvm::ArrayRef<Instruction*> run, Instruction& end)
      : end_(end), waiting_(run.begin(), run.end()) {}

  bool is_result(const Instruction& instruction) const {
    return waiting_.contains(&instruction) &&
           llvm::none_of(instruction.users(), [&](const llvm::User* user) { return waits(user); });
  }

  void demand(Instruction* wanted) {
    std::vector<Instruction*> stack = {wanted};
    while (!stack.empty()) {
      Instruction* top = stack.back();
      if (Instruction* operand = first_waiting_operand(*top)) {
        stack.push_back(operand);
        continue;
      }
      stack.pop_back();
      if (!waiting_.erase(top)) continue;
      top->moveBefore(end_.getIterator());
      // An operand that is left with one user is worth finishing with now.
      push_last_user(*top, stack);
      for (llvm::Value* operand : top->operand_values()) push_last_user(*operand, stack);
    }
  }

 private:
  bool waits(const llvm::Value* value) const { return waiting_.contains(value); }

  Instruction* first_waiting_operand(Instruction& instruction) const {
    for (llvm::Value* operand : instruction.operand_values()) {
      if (waits(operand)) return llvm::cast<Instruction>(operand);
    }
    return nullptr;
  }

  void push_last_user(llvm::Value& value, std::vector<Instruction*>& stack) const {
    constexpr int kManyUses = 8;
    if (!llvm::isa<Instruction>(value) || value.hasNUsesOrMore(kManyUses)) return;
    const auto is_waiting = [&](const llvm::User* user) { return waits(user); };
    if (llvm::count_if(value.users(), is_waiting) != 1) return;
    auto* user = llvm::cast<Instruction>(*llvm::find_if(value.users(), is_waiting));
    const bool only_computes = !user->mayReadOrWriteMemory() && !user->mayHaveSideEffects();
    if (only_computes && !first_waiting_operand(*user)) stack.push_back(user);
  }

  Instruction& end_;
  llvm::DenseSet<const llvm::Value*> waiting_;
};

void reorder(llvm::ArrayRef<Instruction*> instructions, Instruction& end) {
  Run run(instructions, end);
  for (Instruction* instruction : instructions) {
    if (!is_movable(*instruction) || run.is_result(*instruction)) run.demand(instruction);
  }
}

}  // namespace

void mark_as_plain_load(Instruction& instruction) {
  instruction.setMetadata(kPlainLoad, llvm::MDNode::get(instruction.getContext(), {}));
}

void order_by_demand(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      std::vector<Instruction*> run;
      for (Instruction& instruction : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
        if (!ends_a_run(instruction)) {
          run.push_back(&instruction);
          continue;
        }
        reorder(run, instruction);
        run.clear();
      }
    }
  }
}

}  // namespace kiln::targets
