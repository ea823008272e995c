// Reads registers and spills from ptxas, and works out how many blocks a multiprocessor holds.
#include <llvm/Support/Regex.h>

#include "status_macros.h"
#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

// From the CUDA C++ Programming Guide's table of compute capabilities, and cuda_occupancy.h.
struct Multiprocessor {
  int first_version;
  int warps;
  int blocks;
};
constexpr Multiprocessor kMultiprocessors[] = {
    {.first_version = 120, .warps = 48, .blocks = 24},
    {.first_version = 90, .warps = 64, .blocks = 32},
    {.first_version = 89, .warps = 48, .blocks = 24},
    {.first_version = 86, .warps = 48, .blocks = 16},
    {.first_version = 80, .warps = 64, .blocks = 32},
};
constexpr int kRegisterFiles = 4;  // a warp's registers all lie in one
constexpr int kRegisterStep = 8;
constexpr int kSharedStep = 128;
constexpr int kReservedSharedBytes = 1024;  // for each block

}  // namespace

absl::StatusOr<Usage> measure_usage(const std::string& assembly, const Chip& chip,
                                    const Block& block) {
  KILN_ASSIGN_OR_RETURN(const Binary binary, assemble(assembly, chip, chip.name));
  llvm::SmallVector<llvm::StringRef> figures;
  Usage usage{};
  if (!llvm::Regex("([0-9]+) bytes spill stores.*Used ([0-9]+) registers")
           .match(binary.report, &figures) ||
      figures[1].getAsInteger(10, usage.spilled_bytes) ||
      figures[2].getAsInteger(10, usage.registers)) {
    return absl::UnknownError("ptxas did not count the registers");
  }
  const Multiprocessor& most = *llvm::find_if(
      kMultiprocessors, [&](const auto& row) { return row.first_version <= chip.version; });
  const int warps = block.threads / chip.wave_size;
  const int warp_registers =
      ir::round_up(std::max(usage.registers, 1), kRegisterStep) * chip.wave_size;
  const int warps_in_file = chip.registers_per_block / kRegisterFiles / warp_registers;
  const int shared_bytes = ir::round_up(block.shared_bytes + kReservedSharedBytes, kSharedStep);
  usage.limits = {{"registers", warps_in_file * kRegisterFiles / warps},
                  {"shared memory", (chip.shared_bytes + kReservedSharedBytes) / shared_bytes},
                  {"warp slots", most.warps / warps},
                  {"block slots", most.blocks}};
  return usage;
}

}  // namespace kiln::targets::nvidia
