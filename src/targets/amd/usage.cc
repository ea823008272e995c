// Reads registers, spills and resident waves from what LLVM's back end writes into the assembly.
#include <llvm/ADT/StringRef.h>

#include "ir/hardware/hardware.h"
#include "targets/amd/toolchain.h"

namespace kiln::targets::amd {
namespace {

// In a compute unit of CDNA, and in a workgroup processor of the later chips.
constexpr int kSimds = 4;

// The last number that follows `label`, or 0.
int number_after(llvm::StringRef assembly, llvm::StringRef label) {
  int number = 0;
  assembly.rsplit(label).second.ltrim().consumeInteger(10, number);
  return number;
}

}  // namespace

int spilled_bytes_of(const std::string& assembly) {
  return number_after(assembly, ".vgpr_spill_count:") * ir::kRegisterBytes;
}

absl::StatusOr<Usage> measure_usage(const std::string& assembly, const Chip& chip,
                                    const Block& block) {
  const int waves = number_after(assembly, "; Occupancy:") * kSimds;
  Usage usage{.registers = number_after(assembly, ".vgpr_count:"),
              .spilled_bytes = spilled_bytes_of(assembly),
              .limits = {{"registers and wave slots", waves / (block.threads / chip.wave_size)}}};
  // The back end does not know of the LDS that a launch asks for. In this mode there is that of two
  // compute units.
  const int units = number_after(assembly, ".workgroup_processor_mode:") == 1 ? 2 : 1;
  if (block.shared_bytes > 0) {
    usage.limits.push_back({"shared memory", units * chip.shared_bytes / block.shared_bytes});
  }
  return usage;
}

}  // namespace kiln::targets::amd
