// The LLVM passes that run before the back end. It has a file to itself for PassBuilder.h's sake.
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include "targets/common/llvm/llvm_backend.h"
#include "targets/common/llvm/sink_reads.h"

namespace kiln::targets {

absl::Status optimize(llvm::Module& module, llvm::TargetMachine& machine, const Chip& chip) {
  // The lowering has already unrolled, vectorised and inlined. What is left is to turn cursors into
  // registers, to merge and hoist what each op computed from the thread's number, and to clean up.
  std::string pipeline =
      "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
      "early-cse,adce)";
  const auto is_library = [](const llvm::Function& function) {
    return function.hasInternalLinkage();
  };
  if (llvm::any_of(module, is_library)) {
    pipeline =
        absl::StrCat(chip.toolchain->library_passes, "always-inline,", pipeline, ",globaldce");
  }

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline)) {
    return absl::InternalError(llvm::toString(std::move(error)));
  }
  passes.run(module, modules);
  if (chip.toolchain->select_instructions) chip.toolchain->select_instructions(module);
  sink_reads(module);
  return absl::OkStatus();
}

}  // namespace kiln::targets
