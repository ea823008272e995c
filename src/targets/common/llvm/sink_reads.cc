// Works on runs of instructions that write no memory. A read goes some products ahead
// of the first that needs it, and what is computed from it goes right before that product.
#include "targets/common/llvm/sink_reads.h"

#include <algorithm>
#include <vector>

#include <llvm/ADT/DenseSet.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/Module.h>

#include "targets/common/emitter.h"

namespace kiln::targets {
namespace {

using llvm::Instruction;

// So many take well over the time of a read.
constexpr int kMostProductsAhead = 32;
constexpr int kMostRegistersAhead = 64;

const char* mark_of(DotPart part) { return part == DotPart::read ? "kiln.read" : "kiln.product"; }

bool is_read(const Instruction& instruction) {
  const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
  if (load) return load->isSimple() && load->getPointerAddressSpace() == kSharedSpace;
  return instruction.hasMetadata(mark_of(DotPart::read));
}

bool only_computes(const Instruction& instruction) {
  return !instruction.mayReadOrWriteMemory() && !instruction.mayHaveSideEffects();
}

bool ends_a_run(const Instruction& instruction) {
  const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  if (intrinsic && intrinsic->getIntrinsicID() == llvm::Intrinsic::amdgcn_sched_barrier)
    return false;
  return instruction.isTerminator() || (instruction.mayWriteToMemory() && !is_read(instruction));
}

// The reads, and what follows from them and from no product. Sinking anything else would only
// keep its operands alive for longer.
llvm::DenseSet<const llvm::Value*> find_movable(llvm::ArrayRef<Instruction*> run) {
  llvm::DenseSet<const llvm::Value*> movable, multiplied;
  for (const Instruction* instruction : run) {
    const auto follows = [&](const llvm::DenseSet<const llvm::Value*>& values) {
      return llvm::any_of(instruction->operand_values(),
                          [&](const llvm::Value* operand) { return values.contains(operand); });
    };
    if (is_product(*instruction) || follows(multiplied)) {
      multiplied.insert(instruction);
    } else if (is_read(*instruction) || (only_computes(*instruction) && follows(movable))) {
      movable.insert(instruction);
    }
  }
  return movable;
}

int count_products_ahead(llvm::ArrayRef<Instruction*> run, int products) {
  constexpr int kRegisterBits = 32;
  int64_t bits = 1;
  for (const Instruction* read : run) {
    if (is_read(*read)) bits += read->getDataLayout().getTypeSizeInBits(read->getType());
  }
  const int64_t fitting = int64_t{products} * kMostRegistersAhead * kRegisterBits / bits;
  return static_cast<int>(std::clamp<int64_t>(fitting, 1, kMostProductsAhead));
}

void sink_within(llvm::ArrayRef<Instruction*> run) {
  std::vector<Instruction*> products;
  // How many products each instruction comes after.
  llvm::DenseMap<const llvm::User*, int> places;
  for (Instruction* instruction : run) {
    places[instruction] = std::ssize(products);
    if (is_product(*instruction)) products.push_back(instruction);
  }
  const int count = std::ssize(products);
  const int ahead = count_products_ahead(run, count);
  if (count <= ahead) return;

  const llvm::DenseSet<const llvm::Value*> movable = find_movable(run);
  llvm::DenseSet<const llvm::User*> moved;
  for (const Instruction* instruction : llvm::reverse(run)) {
    if (!movable.contains(instruction)) continue;
    int place = count;
    for (const llvm::User* user : instruction->users()) {
      const auto found = llvm::isa<llvm::PHINode>(user) ? places.end() : places.find(user);
      if (found == places.end()) continue;
      // What is moved goes right before a product, and so after any user that stays there.
      const bool may_precede = moved.contains(user) || is_product(*llvm::cast<Instruction>(user));
      place = std::min(place, found->second - (may_precede ? 0 : 1));
    }
    place = is_read(*instruction) ? place - ahead : std::min(place, count - 1);
    if (place < places[instruction]) continue;
    places[instruction] = place;
    moved.insert(instruction);
  }
  for (Instruction* instruction : run) {
    if (moved.contains(instruction))
      instruction->moveBefore(products[places[instruction]]->getIterator());
  }
}

}  // namespace

bool is_product(const Instruction& instruction) {
  return instruction.hasMetadata(mark_of(DotPart::product));
}

void mark_as(DotPart part, llvm::IRBuilderBase& builder, llvm::function_ref<void()> emit) {
  llvm::BasicBlock* block = builder.GetInsertBlock();
  const Instruction* before = block->empty() ? nullptr : &block->back();
  emit();
  for (Instruction& instruction : llvm::reverse(*block)) {
    if (&instruction == before) break;
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (!call || !call->isConvergent() || (part == DotPart::product && !only_computes(*call)))
      continue;
    instruction.setMetadata(mark_of(part), llvm::MDNode::get(builder.getContext(), {}));
  }
}

void sink_reads(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      std::vector<Instruction*> run;
      for (Instruction& instruction : block) {
        if (!ends_a_run(instruction)) {
          run.push_back(&instruction);
          continue;
        }
        sink_within(run);
        run.clear();
      }
    }
  }
}

}  // namespace kiln::targets
