// Assembles with LLVM's MC layer, links with lld, and holds ocml.
#include "targets/amd/toolchain.h"

#include <array>
#include <csignal>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <lld/Common/Driver.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCAsmBackend.h>
#include <llvm/MC/MCCodeEmitter.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCObjectFileInfo.h>
#include <llvm/MC/MCObjectWriter.h>
#include <llvm/MC/MCParser/MCAsmParser.h>
#include <llvm/MC/MCParser/MCTargetAsmParser.h>
#include <llvm/MC/MCStreamer.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Signals.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Target/TargetMachine.h>

#include "status_macros.h"
#include "targets/common/llvm/llvm_backend.h"
#include "targets/common/llvm/scratch_folder.h"

LLD_HAS_DRIVER(elf)

// NOLINTBEGIN(readability-identifier-naming): cmake/Ocml.cmake defines them, in C.
extern "C" const unsigned char kiln_ocml_bitcode[];
extern "C" const size_t kiln_ocml_bytes;
// NOLINTEND(readability-identifier-naming)

namespace kiln::targets::amd {
namespace {

absl::Status write_object(const std::string& assembly, const Chip& chip,
                          llvm::raw_pwrite_stream& object) {
  const auto options = keep_llvm_options();
  KILN_ASSIGN_OR_RETURN(const auto machine, make_target_machine(chip));
  const llvm::Target& backend = machine->getTarget();
  const llvm::MCSubtargetInfo& subtarget = *machine->getMCSubtargetInfo();
  const llvm::MCTargetOptions& settings = machine->Options.MCOptions;

  std::string problems;
  llvm::raw_string_ostream log(problems);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(assembly, "kernel.s"), {});
  sources.setDiagHandler(
      [](const llvm::SMDiagnostic& problem, void* stream) {
        problem.print(nullptr, *static_cast<llvm::raw_ostream*>(stream), /*ShowColors=*/false);
      },
      &log);
  llvm::MCContext context(machine->getTargetTriple(), machine->getMCAsmInfo(),
                          machine->getMCRegisterInfo(), &subtarget, &sources, &settings);
  context.setDiagnosticHandler(
      [&](const llvm::SMDiagnostic& problem, auto&&...) { sources.PrintMessage(log, problem); });
  const std::unique_ptr<llvm::MCObjectFileInfo> sections(
      backend.createMCObjectFileInfo(context, /*PIC=*/true));
  context.setObjectFileInfo(sections.get());

  std::unique_ptr<llvm::MCAsmBackend> encoder(
      backend.createMCAsmBackend(subtarget, *machine->getMCRegisterInfo(), settings));
  std::unique_ptr<llvm::MCObjectWriter> writer = encoder->createObjectWriter(object);
  std::unique_ptr<llvm::MCCodeEmitter> code(
      backend.createMCCodeEmitter(*machine->getMCInstrInfo(), context));
  const std::unique_ptr<llvm::MCStreamer> streamer(
      backend.createMCObjectStreamer(machine->getTargetTriple(), context, std::move(encoder),
                                     std::move(writer), std::move(code), subtarget));
  const std::unique_ptr<llvm::MCAsmParser> parser(
      llvm::createMCAsmParser(sources, context, *streamer, *machine->getMCAsmInfo()));
  const std::unique_ptr<llvm::MCTargetAsmParser> instructions(
      backend.createMCAsmParser(subtarget, *parser, *machine->getMCInstrInfo(), settings));
  parser->setTargetParser(*instructions);
  if (parser->Run(/*NoInitialTextSection=*/false)) {
    return absl::InternalError("LLVM's assembler failed: " + problems);
  }
  return absl::OkStatus();
}

// lld hooks the process's signals, to delete its output if one comes. It also replaces the thread's
// signal stack, unless it finds a large one.
void run_keeping_signals(llvm::function_ref<void()> body) {
  constexpr size_t kStackBytes = 256 << 10;
  const auto memory = std::make_unique_for_overwrite<char[]>(kStackBytes);
  const stack_t lent = {.ss_sp = memory.get(), .ss_size = kStackBytes};
  stack_t own = {};
  sigaltstack(&lent, &own);
  body();
  llvm::sys::unregisterHandlers();
  sigaltstack(&own, nullptr);
}

absl::StatusOr<std::string> link(const std::string& object, const std::string& output) {
  std::string problems;
  llvm::raw_string_ostream log(problems);
  int exit_code = 0;
  run_resetting_llvm_options([&] {
    const std::array arguments = {"ld.lld",       "--shared", "--threads=1",
                                  object.c_str(), "-o",       output.c_str()};
    run_keeping_signals([&] {
      exit_code = lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode;
    });
  });
  const auto linked = llvm::MemoryBuffer::getFile(output);
  if (exit_code != 0 || !linked) return absl::InternalError("lld failed: " + problems);
  return (*linked)->getBuffer().str();
}

// The lines of the code object's metadata that count registers, spills and scratch memory.
std::string resource_report(const std::string& assembly) {
  std::string report;
  for (absl::string_view line : absl::StrSplit(assembly, '\n')) {
    line = absl::StripPrefix(absl::StripLeadingAsciiWhitespace(line), "- ");
    for (const char* field : {".agpr_", ".sgpr_", ".vgpr_", ".private_segment_fixed_size"}) {
      if (absl::StartsWith(line, field)) absl::StrAppend(&report, line.substr(1), "\n");
    }
  }
  return report;
}

absl::StatusOr<Binary> make_code_object(const std::string& assembly, const Chip& chip,
                                        const std::string& /*present*/) {
  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  KILN_RETURN_IF_ERROR(write_object(assembly, chip, stream));

  const ScratchFolder folder;
  KILN_ASSIGN_OR_RETURN(const std::string input, folder.write("kernel.o", object.str()));
  KILN_ASSIGN_OR_RETURN(std::string bytes, link(input, folder.path_of("kernel.hsaco")));
  return Binary{std::move(bytes), resource_report(assembly), spilled_bytes_of(assembly)};
}

bool runs_on(const Chip& chip, const std::string& present) { return chip.name == present; }

// The assembler, the linker and ocml are all part of Kiln.
std::vector<std::string> no_files() { return {}; }

}  // namespace

const Toolchain kToolchain = {.triple = "amdgcn-amd-amdhsa",
                              .assembly_stage = "amdgcn",
                              .library_passes = "",
                              .make_vendor = make_vendor,
                              .assemble = make_code_object,
                              .measure_usage = measure_usage,
                              .runs_on = runs_on,
                              .files = no_files};

absl::Status link_ocml(llvm::Module& module, const Chip& chip) {
  const llvm::StringRef bitcode(reinterpret_cast<const char*>(kiln_ocml_bitcode), kiln_ocml_bytes);
  KILN_RETURN_IF_ERROR(link_bitcode(module, {bitcode, "ocml"}));
  // The library is specialised by constants that its user defines.
  const int major = (chip.version >> 12) * 10 + (chip.version >> 8 & 15);
  const int isa_version = major * 1000 + (chip.version >> 4 & 15) * 100 + (chip.version & 15);
  const std::pair<const char*, int> settings[] = {
      {"__oclc_ISA_version", isa_version},    {"__oclc_wavefrontsize64", chip.wave_size == 64},
      {"__oclc_correctly_rounded_sqrt32", 1}, {"__oclc_daz_opt", 0},
      {"__oclc_finite_only_opt", 0},          {"__oclc_unsafe_math_opt", 0},
  };
  for (const auto& [name, value] : settings) {
    llvm::GlobalVariable* setting = module.getGlobalVariable(name);
    if (!setting) continue;
    setting->setInitializer(llvm::ConstantInt::get(setting->getValueType(), value));
  }
  for (llvm::GlobalVariable& table : module.globals()) {
    if (table.hasInitializer()) table.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  return absl::OkStatus();
}

}  // namespace kiln::targets::amd
