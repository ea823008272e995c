// The list of chips, and the steps from tile IR to assembly.
#include "targets/targets.h"

#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Target/TargetMachine.h>

#include "ir/nvshmem.h"
#include "ir/queries.h"
#include "status_macros.h"
#include "targets/amd/architecture.h"
#include "targets/common/llvm/llvm_backend.h"
#include "targets/common/llvm/order_by_demand.h"
#include "targets/common/lower.h"
#include "targets/nvidia/chips.h"
#include "targets/nvidia/nvshmem.h"

namespace kiln::targets {
namespace {

std::vector<Chip> list_chips() {
  std::vector<Chip> chips;
  for (auto vendor : {nvidia::chips, amd::chips}) {
    for (Chip& chip : vendor()) chips.push_back(std::move(chip));
  }
  return chips;
}

const std::vector<Chip>& all_chips() {
  static const auto* const chips = new std::vector<Chip>(list_chips());
  return *chips;
}

// Every Target that find_target gives out is a Chip.
const Chip& chip_of(const ir::Target& target) { return static_cast<const Chip&>(target); }

std::string canonical_name(const std::string& spelling) {
  std::string name = absl::AsciiStrToLower(spelling.substr(0, spelling.find(':')));
  if (absl::StartsWith(name, "sm_")) name.erase(2, 1);
  if (absl::StartsWith(name, "sm") && (name.back() == 'a' || name.back() == 'f')) name.pop_back();
  return name;
}

std::string text_of(const llvm::Module& module) {
  std::string text;
  llvm::raw_string_ostream(text) << module;
  return text;
}

}  // namespace

absl::StatusOr<const ir::Target*> find_target(const std::string& name) {
  const std::string canonical = canonical_name(name);
  std::string known;
  for (const Chip& chip : all_chips()) {
    if (chip.name == canonical) return &chip;
    absl::StrAppend(&known, " ", chip.name);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown target `", name, "`: use one of", known));
}

std::vector<const ir::Target*> all_targets() {
  std::vector<const ir::Target*> targets;
  for (const Chip& chip : all_chips()) targets.push_back(&chip);
  return targets;
}

absl::Status check_runs_on(const ir::Target& target, const std::string& chip) {
  if (chip_of(target).toolchain->runs_on(chip_of(target), chip)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("code for ", target.name, " does not run on ", chip));
}

absl::StatusOr<Code> generate_code(const ir::Function& function, const ir::Target& target,
                                   const CodeOptions& options) {
  const Chip& chip = chip_of(target);
  const auto llvm_options = keep_llvm_options();
  const bool has_raw_code = !ir::find_ops(function.body(), ir::OpKind::intrinsic).empty() ||
                            !ir::find_ops(function.body(), ir::OpKind::assembly).empty();
  KILN_ASSIGN_OR_RETURN(const auto machine, make_target_machine(chip, has_raw_code));
  llvm::LLVMContext context;
  llvm::Module module("kiln", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  Code code;
  KILN_RETURN_IF_ERROR(lower_kernel(module, function, chip, code));
  if (options.observe) options.observe("llvm", text_of(module));
  std::string problem;
  if (llvm::raw_string_ostream stream(problem); llvm::verifyModule(module, &stream)) {
    return absl::InternalError(
        absl::StrCat(function.location.text(), ": a fault in Kiln: ", problem));
  }

  KILN_RETURN_IF_ERROR(optimize(module, *machine, chip));
  if (options.orders_by_demand) order_by_demand(module);
  if (options.observe) options.observe("llvm-optimized", text_of(module));
  if (options.keep_bitcode) {
    llvm::raw_string_ostream stream(code.bitcode);
    llvm::WriteBitcodeToFile(module, stream);
  }

  // The simulator has models of NVSHMEM's routines. So they come after its bitcode, and it can do
  // without assembly where they are missing.
  if (!ir::nvshmem::find_calls(function).empty()) {
    const absl::Status linked = nvidia::link_nvshmem(module, function, chip);
    if (options.keep_bitcode && absl::IsNotFound(linked)) return code;
    KILN_RETURN_IF_ERROR(linked);
    KILN_RETURN_IF_ERROR(optimize(module, *machine, chip));
  }

  KILN_ASSIGN_OR_RETURN(code.assembly, emit_assembly(module, *machine));
  if (chip.toolchain->amend) code.assembly = chip.toolchain->amend(code.assembly);
  if (options.observe) options.observe(chip.toolchain->assembly_stage, code.assembly);
  return code;
}

std::vector<std::string> toolchain_files(const ir::Target& target) {
  return chip_of(target).toolchain->files();
}

std::shared_ptr<void> start_assembler(const ir::Target& target) {
  const auto start = chip_of(target).toolchain->start_assembler;
  return start ? start(chip_of(target)) : nullptr;
}

absl::StatusOr<Binary> assemble(const std::string& assembly, const ir::Target& target,
                                const std::string& chip) {
  return chip_of(target).toolchain->assemble(assembly, chip_of(target), chip);
}

absl::StatusOr<Usage> measure_usage(const std::string& assembly, const ir::Target& target,
                                    const Block& block) {
  return chip_of(target).toolchain->measure_usage(assembly, chip_of(target), block);
}

}  // namespace kiln::targets
