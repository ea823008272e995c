// Reads the module and lays out the kernel's control flow.
#include "sim/machine/decoding/decode.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ReplaceConstant.h>
#include <llvm/IR/Verifier.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "sim/machine/arithmetic.h"
#include "sim/machine/decoding/contraction.h"
#include "sim/machine/decoding/value_decoder.h"
#include "start_llvm.h"
#include "status_macros.h"

namespace kiln::sim {
namespace {

// Calls nested deeper than this are taken to be recursive.
constexpr int kMaxCallDepth = 12;

// The program has no call stack, so the math libraries' out-of-line functions are inlined.
absl::Status inline_calls(llvm::Function& kernel) {
  for (int depth = 0; depth < kMaxCallDepth; ++depth) {
    std::vector<llvm::CallInst*> calls;
    for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
      if (callee == &kernel) return not_modelled("recursion");
      if (callee != nullptr && !callee->isDeclaration()) calls.push_back(call);
    }
    if (calls.empty()) return absl::OkStatus();
    for (llvm::CallInst* call : calls) {
      llvm::InlineFunctionInfo info;
      const llvm::InlineResult result = llvm::InlineFunction(*call, info);
      if (!result.isSuccess()) {
        return not_modelled(absl::StrCat("this call: ", result.getFailureReason()));
      }
    }
  }
  return not_modelled("recursion");
}

// Rewrites address arithmetic on globals as instructions, so that it needs no second evaluator.
void expand_constant_expressions(llvm::Function& kernel) {
  llvm::SmallVector<llvm::Constant*> expressions;
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    for (llvm::Value* operand : instruction.operand_values()) {
      if (auto* expression = llvm::dyn_cast<llvm::ConstantExpr>(operand)) {
        expressions.push_back(expression);
      }
    }
  }
  // Through the globals, the expressions nested in those above are reached too.
  llvm::SmallVector<llvm::Constant*> globals;
  for (llvm::GlobalVariable& global : kernel.getParent()->globals()) globals.push_back(&global);
  llvm::convertUsersOfConstantsToInstructions(expressions, &kernel, /*RemoveDeadConstants=*/false,
                                              /*IncludeSelf=*/true);
  llvm::convertUsersOfConstantsToInstructions(globals, &kernel);
}

// The innermost location that has a line.
std::optional<std::string> find_location(const llvm::Instruction& instruction) {
  for (const llvm::DILocation* location = instruction.getDebugLoc().get(); location != nullptr;
       location = location->getInlinedAt()) {
    if (location->getLine() == 0) continue;
    return absl::StrCat(location->getFilename().str(), ":", location->getLine());
  }
  return std::nullopt;
}

class FlowDecoder {
 public:
  FlowDecoder(llvm::Function& kernel, Builder& builder)
      : kernel_(kernel),
        builder_(builder),
        values_(kernel.getDataLayout(), builder),
        order_(&kernel),
        loops_(llvm::DominatorTree(kernel)) {}

  absl::Status decode() {
    for (const llvm::Argument& parameter : kernel_.args()) {
      KILN_RETURN_IF_ERROR(values_.add_parameter(parameter));
    }
    return decode_loop(nullptr);
  }

 private:
  Label label_of(const void* place) {
    const auto [entry, is_new] = labels_.try_emplace(place);
    if (is_new) entry->second = builder_.new_label();
    return entry->second;
  }

  // Keeps each loop's blocks together, in reverse post-order. All its back edges meet at one jump
  // at its end, so that no lane starts an iteration before the others have finished the last.
  absl::Status decode_loop(const llvm::Loop* loop) {
    for (const llvm::BasicBlock* block : order_) {
      const llvm::Loop* innermost = loops_.getLoopFor(block);
      if (innermost == loop) {
        KILN_RETURN_IF_ERROR(decode_block(*block));
      } else if (loops_.isLoopHeader(block) && innermost->getParentLoop() == loop) {
        KILN_RETURN_IF_ERROR(decode_loop(innermost));
      }
    }
    if (loop != nullptr) {
      builder_.bind(label_of(loop));
      builder_.emit_jump(label_of(loop->getHeader()));
    }
    return absl::OkStatus();
  }

  absl::Status decode_block(const llvm::BasicBlock& block) {
    builder_.bind(label_of(&block));
    for (const llvm::Instruction& instruction : block) {
      // An instruction without a line is blamed on the last that had one.
      if (const auto location = find_location(instruction)) builder_.set_location(*location);
      if (llvm::isa<llvm::PHINode>(instruction)) continue;
      builder_.set_mnemonic(instruction.getOpcodeName());
      KILN_RETURN_IF_ERROR(instruction.isTerminator() ? decode_terminator(instruction)
                                                      : values_.decode(instruction));
    }
    return absl::OkStatus();
  }

  absl::Status decode_terminator(const llvm::Instruction& terminator) {
    if (llvm::isa<llvm::ReturnInst>(terminator)) {
      builder_.emit_exit();
      return absl::OkStatus();
    }
    if (llvm::isa<llvm::UnreachableInst>(terminator)) {
      emit_trap(builder_, "reached code that is marked unreachable");
      return absl::OkStatus();
    }
    const llvm::BasicBlock& block = *terminator.getParent();
    if (const auto* branch = llvm::dyn_cast<llvm::BranchInst>(&terminator)) {
      if (branch->isUnconditional()) return emit_edge(block, *branch->getSuccessor(0));
      KILN_ASSIGN_OR_RETURN(const Value condition, values_.value_of(*branch->getCondition()));
      KILN_RETURN_IF_ERROR(emit_edge_if(condition.scalar(), block, *branch->getSuccessor(0)));
      return emit_edge(block, *branch->getSuccessor(1));
    }
    const auto* choice = llvm::dyn_cast<llvm::SwitchInst>(&terminator);
    if (choice == nullptr) return not_modelled(terminator.getOpcodeName());
    KILN_ASSIGN_OR_RETURN(const Value selector, values_.value_of(*choice->getCondition()));
    for (const auto& option : choice->cases()) {
      KILN_ASSIGN_OR_RETURN(const Value value, values_.value_of(*option.getCaseValue()));
      const Register matches = builder_.fresh();
      emit_integer(builder_, matches, {selector.scalar(), value.scalar()}, selector.type.bits,
                   find_integer_function("icmp.eq"));
      KILN_RETURN_IF_ERROR(emit_edge_if(matches, block, *option.getCaseSuccessor()));
    }
    return emit_edge(block, *choice->getDefaultDest());
  }

  absl::Status emit_edge_if(Register condition, const llvm::BasicBlock& from,
                            const llvm::BasicBlock& to) {
    // The condition may be one of the phis that the edge overwrites.
    const Register taken = builder_.fresh();
    builder_.emit_copy({taken}, {condition});
    builder_.set_guard(Guard{.predicate = taken});
    absl::Status status = emit_edge(from, to);
    builder_.set_guard(std::nullopt);
    return status;
  }

  absl::Status emit_edge(const llvm::BasicBlock& from, const llvm::BasicBlock& to) {
    Registers phis;
    Registers incoming;
    for (const llvm::PHINode& phi : to.phis()) {
      KILN_ASSIGN_OR_RETURN(const Registers outputs, values_.registers_of(phi));
      KILN_ASSIGN_OR_RETURN(const Registers inputs,
                            values_.registers_of(*phi.getIncomingValueForBlock(&from)));
      phis.insert(phis.end(), outputs.begin(), outputs.end());
      incoming.insert(incoming.end(), inputs.begin(), inputs.end());
    }
    builder_.emit_copy(phis, incoming);
    const llvm::Loop* loop = loops_.getLoopFor(&to);
    const bool is_back_edge = loops_.isLoopHeader(&to) && loop->contains(&from);
    builder_.emit_jump(is_back_edge ? label_of(loop) : label_of(&to));
    return absl::OkStatus();
  }

  llvm::Function& kernel_;
  Builder& builder_;
  ValueDecoder values_;
  llvm::ReversePostOrderTraversal<const llvm::Function*> order_;
  llvm::LoopInfo loops_;
  llvm::DenseMap<const void*, Label> labels_;  // of the starts of blocks and the ends of loops
};

}  // namespace

absl::StatusOr<Program> decode_kernel(const std::string& code, const std::string& entry,
                                      const Chip& chip) {
  start_llvm();
  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  const std::unique_ptr<llvm::Module> module =
      llvm::parseIR(llvm::MemoryBufferRef(code, entry), diagnostic, context);
  std::string problem = diagnostic.getMessage().str() + "\n" + diagnostic.getLineContents().str();
  llvm::raw_string_ostream problem_stream(problem);
  if (!module || llvm::verifyModule(*module, &problem_stream)) {
    return absl::InvalidArgumentError(absl::StrCat(entry, " is not valid LLVM IR: ", problem));
  }
  llvm::Function* kernel = module->getFunction(entry);
  if (kernel == nullptr || kernel->isDeclaration()) {
    return absl::NotFoundError(absl::StrCat("the module has no kernel named ", entry));
  }

  Builder builder(chip);
  builder.set_location(entry);
  absl::Status status = inline_calls(*kernel);
  if (status.ok()) {
    expand_constant_expressions(*kernel);
    fuse_products(*kernel);
    status = FlowDecoder(*kernel, builder).decode();
  }
  if (!status.ok()) {
    return absl::Status(status.code(), absl::StrCat(builder.location(), ": ", status.message()));
  }
  return std::move(builder).finish();
}

}  // namespace kiln::sim
