// A row of the list of chips: its features, and how its code is made.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/hardware/target.h"
#include "targets/targets.h"

namespace llvm {
class Module;
}

namespace kiln::targets {

class Emitter;
class Vendor;
struct Chip;

// What all of one vendor's chips share.
struct Toolchain {
  const char* triple;
  const char* assembly_stage;  // the name of the last stage in dumps
  const char* library_passes;  // LLVM passes that a linked math library needs, each with a comma
  // Whether its scheduler starts the loads of long straight code only as early as registers allow.
  bool schedules_within_registers = false;
  std::unique_ptr<Vendor> (*make_vendor)(Emitter& emitter);
  void (*select_instructions)(llvm::Module& module) = nullptr;  // that LLVM would not
  std::string (*amend)(const std::string& assembly) = nullptr;  // if LLVM's will not do as it is
  std::shared_ptr<void> (*start_assembler)(const Chip& chip) = nullptr;  // if it is a process
  absl::StatusOr<Binary> (*assemble)(const std::string& assembly, const Chip& chip,
                                     const std::string& present);
  absl::StatusOr<Usage> (*measure_usage)(const std::string& assembly, const Chip& chip,
                                         const Block& block);
  bool (*runs_on)(const Chip& chip, const std::string& present);
  std::vector<std::string> (*files)();  // see toolchain_files
};

struct Chip : ir::Target {
  const Toolchain* toolchain = nullptr;
  int version = 0;  // the compute capability, such as 90, or the hexadecimal gfx number
  bool has_float_pairs = false;  // it does fp32 arithmetic on two neighbours at once
  std::string llvm_cpu;
  std::string llvm_features;
  // Added for a kernel with intrinsics or assembly, which may use what the compiler never does.
  std::string raw_llvm_features;
};

}  // namespace kiln::targets
