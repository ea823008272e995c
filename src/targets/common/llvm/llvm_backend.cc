// Sets up LLVM's back ends and runs them.
#include "targets/common/llvm/llvm_backend.h"

#include <mutex>

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Target/TargetMachine.h>

#include "start_llvm.h"
#include "status_macros.h"
#include "targets/common/llvm/sink_reads.h"

namespace kiln::targets {
namespace {

std::shared_mutex options_mutex;

// The options are global, but this copy of LLVM is Kiln's alone.
void set_llvm_options() {
  constexpr const char* kEnabled[] = {
      "nvptx-short-ptr",        // shared addresses take 32 bits
      "amdgpu-mfma-vgpr-form",  // or loops copy their accumulators between the two register files
  };
  for (const char* name : kEnabled) {
    llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
    if (option) option->addOccurrence(0, name, "true");
  }
}

void initialize_llvm() {
  start_llvm();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUAsmPrinter();
  LLVMInitializeAMDGPUAsmParser();
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  // ThreadSanitizer cannot see the guard under which LLVM makes this, but it sees our call_once.
  llvm::vfs::getRealFileSystem();
  set_llvm_options();
}

// Collects LLVM's errors, which would otherwise end the process.
class ErrorCollector {
 public:
  explicit ErrorCollector(llvm::LLVMContext& context) : context_(context) {
    context.setDiagnosticHandlerCallBack(collect, &text_);
  }
  ErrorCollector(const ErrorCollector&) = delete;
  ErrorCollector& operator=(const ErrorCollector&) = delete;
  ~ErrorCollector() { context_.setDiagnosticHandlerCallBack(nullptr); }

  absl::Status status() const {
    return text_.empty() ? absl::OkStatus() : absl::InternalError("LLVM: " + text_);
  }

 private:
  static void collect(const llvm::DiagnosticInfo* diagnostic, void* text) {
    if (diagnostic->getSeverity() != llvm::DS_Error) return;
    llvm::raw_string_ostream stream(*static_cast<std::string*>(text));
    llvm::DiagnosticPrinterRawOStream printer(stream);
    diagnostic->print(printer);
  }

  llvm::LLVMContext& context_;
  std::string text_;
};

const llvm::Function* first_undefined(const llvm::Module& module) {
  for (const llvm::Function& function : module) {
    if (function.isIntrinsic() || function.hasFnAttribute(kLinkedLater)) continue;
    if (function.isDeclaration()) return &function;
  }
  return nullptr;
}

// The back end moves code with no regard for registers, so some kernels go without those passes:
//  - Hoisting, if a loop has disable_licm. The other loops were hoisted from earlier.
//  - AMD's sinking, which takes products past a branch and leaves the reads of their operands.
//  - Merging, if it has disable_licm and its partitions trade registers. That would compute what
//    they have in common before they part, and ptxas spills what lives across the trade.
class PassGate : public llvm::OptPassGate {
 public:
  explicit PassGate(llvm::Module& module)
      : context_(module.getContext()), previous_(context_.getOptPassGate()) {
    for (const llvm::Function& function : module) {
      for (const llvm::BasicBlock& block : function) {
        llvm::MDNode* loop = block.getTerminator()->getMetadata(llvm::LLVMContext::MD_loop);
        hoists_ &= !llvm::findOptionMDForLoopID(loop, "llvm.licm.disable");
        sinks_ &= !module.getTargetTriple().isAMDGCN() || llvm::none_of(block, is_product);
      }
    }
    merges_ = hoists_ || !module.getFunction("llvm.nvvm.setmaxnreg.dec.sync.aligned.u32");
    context_.setOptPassGate(*this);
  }
  PassGate(const PassGate&) = delete;
  PassGate& operator=(const PassGate&) = delete;
  ~PassGate() override { context_.setOptPassGate(previous_); }

  bool isEnabled() const override { return !hoists_ || !sinks_; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*function*/) const override {
    return (hoists_ || !pass.ends_with("machinelicm")) && (sinks_ || pass != "machine-sink") &&
           (merges_ || pass != "machine-cse");
  }

 private:
  llvm::LLVMContext& context_;
  llvm::OptPassGate& previous_;
  bool hoists_ = true;
  bool sinks_ = true;
  bool merges_ = true;
};

}  // namespace

std::shared_lock<std::shared_mutex> keep_llvm_options() { return std::shared_lock(options_mutex); }

void run_resetting_llvm_options(absl::FunctionRef<void()> work) {
  const std::unique_lock lock(options_mutex);
  work();
  set_llvm_options();
}

absl::StatusOr<const llvm::Target*> find_backend(const llvm::Triple& triple) {
  static std::once_flag initialized;
  std::call_once(initialized, initialize_llvm);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backend) return absl::InternalError(error);
  return backend;
}

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> make_target_machine(const Chip& chip,
                                                                         bool has_raw_code) {
  const llvm::Triple triple(chip.toolchain->triple);
  KILN_ASSIGN_OR_RETURN(const llvm::Target* backend, find_backend(triple));
  llvm::TargetOptions options;
  // AMD's back end reports registers and spills in comments.
  options.MCOptions.AsmVerbose = triple.isAMDGCN();
  const std::string features = chip.llvm_features + (has_raw_code ? chip.raw_llvm_features : "");
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(triple, chip.llvm_cpu, features, options, llvm::Reloc::PIC_,
                                   std::nullopt, llvm::CodeGenOptLevel::Default));
}

absl::StatusOr<std::string> emit_assembly(llvm::Module& module, llvm::TargetMachine& machine) {
  const ErrorCollector errors(module.getContext());
  const PassGate gate(module);
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  {
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
    passes.run(module);
  }
  if (!errors.status().ok()) return errors.status();
  return std::string(text);
}

absl::Status link_math_library(llvm::Module& module, const std::vector<std::string>& paths,
                               const std::string& remedy) {
  const llvm::Function* needed = first_undefined(module);
  if (!needed) return absl::OkStatus();
  const auto path =
      llvm::find_if(paths, [](const std::string& file) { return llvm::sys::fs::exists(file); });
  if (path == paths.end()) {
    const llvm::DebugLoc& where = llvm::cast<llvm::Instruction>(needed->user_back())->getDebugLoc();
    return absl::FailedPreconditionError(absl::StrCat(where->getFilename().str(), ":",
                                                      where.getLine(), ": ",
                                                      needed->getName().str(), " needs ", remedy));
  }
  const auto contents = llvm::MemoryBuffer::getFile(*path);
  if (!contents) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot read ", *path, ": ", contents.getError().message()));
  }
  return link_bitcode(module, **contents);
}

absl::Status link_bitcode(llvm::Module& module, llvm::MemoryBufferRef bitcode) {
  if (!first_undefined(module)) return absl::OkStatus();
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library = llvm::getLazyIRModule(
      llvm::MemoryBuffer::getMemBuffer(bitcode, /*RequiresNullTerminator=*/false), problem,
      module.getContext());
  if (!library) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot read ", bitcode.getBufferIdentifier().str(), ": ", problem.getMessage().str()));
  }
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  const ErrorCollector errors(module.getContext());
  const llvm::Function* kernel = &*module.begin();
  llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded);
  for (llvm::Function& function : module) {
    if (&function == kernel || function.isDeclaration()) continue;
    // The library was built for no chip in particular, and takes on the kernel's when inlined.
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr("target-cpu");
    function.removeFnAttr("target-features");
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  return errors.status();
}

}  // namespace kiln::targets
