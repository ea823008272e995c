// The backend behind `sim:TARGET`.
#include "sim/machine/simulator.h"

#include <cstring>
#include <mutex>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "sim/devices.h"
#include "sim/machine/amd/chips.h"
#include "sim/machine/builder.h"
#include "sim/machine/decode.h"
#include "sim/machine/nvidia/chips.h"
#include "sim/machine/nvidia/tensor_map.h"
#include "sim/machine/scheduler.h"
#include "status_macros.h"

namespace kiln::sim {
namespace {

constexpr int kMaxThreads = 1024;

void bind_parameters(Grid& grid, const runtime::Launch& launch) {
  const Program& program = grid.program;
  std::vector<uint64_t> uniforms = program.uniforms;
  grid.constant_memory = program.constant_memory;
  for (size_t index = 0; index < program.parameters.size(); ++index) {
    const Parameter& parameter = program.parameters[index];
    void* place = parameter.in_memory ? static_cast<void*>(&grid.constant_memory[parameter.place])
                                      : &uniforms[parameter.place];
    std::memcpy(place, launch.parameters[index], parameter.bytes);
  }
  if (program.launch_shape_offset) {
    const LaunchShape shape{grid.size, {static_cast<uint16_t>(grid.threads), 1, 1}};
    std::memcpy(&grid.constant_memory[*program.launch_shape_offset], &shape, sizeof(shape));
  }
  for (uint64_t value : uniforms) grid.uniforms.insert(grid.uniforms.end(), grid.chip.lanes, value);
}

Statistics summarize(const Grid& grid) {
  Statistics statistics;
  const Program& program = grid.program;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (instruction.mnemonic != 0 && grid.executed[index] != 0) {
      statistics.instructions[program.mnemonics[instruction.mnemonic]] += grid.executed[index];
    }
    if (const uint64_t conflicts = grid.bank_conflicts[index]; conflicts != 0) {
      statistics.bank_conflicts[program.locations[instruction.location]] += conflicts;
    }
  }
  return statistics;
}

class Simulator : public HostBackend {
 public:
  Simulator(Chip chip, const DeviceOptions& options)
      : HostBackend({.name = "sim:" + chip.name,
                     .description = "a simulated " + chip.name,
                     .target = chip.name,
                     .code_kind = runtime::CodeKind::llvm_bitcode,
                     // So that a grid with a block for each multiprocessor is all resident.
                     .multiprocessors = std::max(options.resident_blocks, 1)},
                    options),
        chip_(std::move(chip)) {}

  absl::StatusOr<std::unique_ptr<runtime::LoadedKernel>> load(
      const runtime::KernelImage& image) override {
    if (image.threads < 1 || image.threads > kMaxThreads) {
      return chip_lacks(chip_, absl::StrCat("blocks of ", image.threads, " threads"));
    }
    if (image.shared_bytes < 0 || image.shared_bytes > chip_.shared_capacity) {
      return chip_lacks(chip_, absl::StrCat(image.shared_bytes, " bytes of shared memory; a block ",
                                            "can have ", chip_.shared_capacity));
    }
    if (image.cluster_size < 1 || image.cluster_size > chip_.max_cluster_size) {
      return chip_lacks(chip_, absl::StrCat("clusters of ", image.cluster_size, " blocks"));
    }
    KILN_ASSIGN_OR_RETURN(Program program, decode_kernel(image.code, image.entry, chip_));
    return std::make_unique<Kernel>(*this, std::move(program), image);
  }

  absl::Status encode_tensor_map(const runtime::TensorMapSpec& spec,
                                 runtime::TensorMap& map) override {
    if (!chip_.has_tensor_maps) return chip_lacks(chip_, "tensor maps");
    return nvidia::encode_tensor_map(spec, map);
  }

  Statistics last_statistics() {
    const std::lock_guard lock(launch_mutex_);
    return last_statistics_;
  }

 private:
  class Kernel : public runtime::LoadedKernel {
   public:
    Kernel(Simulator& simulator, Program program, const runtime::KernelImage& image)
        : simulator_(simulator),
          program_(std::move(program)),
          threads_(image.threads),
          shared_bytes_(image.shared_bytes),
          cluster_size_(image.cluster_size) {}

    absl::Status launch(const runtime::Launch& launch) override {
      if (launch.parameters.size() != program_.parameters.size()) {
        return absl::InvalidArgumentError(
            absl::StrCat("the kernel takes ", program_.parameters.size(),
                         " parameters, but the launch has ", launch.parameters.size()));
      }
      if (launch.grid[0] % cluster_size_ != 0) {
        return absl::InvalidArgumentError(absl::StrCat(
            "a grid of ", launch.grid[0], " blocks is not made of clusters of ", cluster_size_));
      }
      Grid grid{.device = simulator_,
                .chip = simulator_.chip_,
                .program = program_,
                .size = launch.grid,
                .threads = threads_,
                .shared_bytes = shared_bytes_,
                .cluster_size = cluster_size_,
                .executed = std::vector<uint64_t>(program_.instructions.size()),
                .bank_conflicts = std::vector<uint64_t>(program_.instructions.size())};
      bind_parameters(grid, launch);
      // Simulated atomics are plain host accesses, so launches from several threads take turns.
      const std::lock_guard lock(simulator_.launch_mutex_);
      run_grid(grid);
      simulator_.last_statistics_ = summarize(grid);
      return grid.status;
    }

   private:
    Simulator& simulator_;
    Program program_;
    int threads_;
    int shared_bytes_;
    int cluster_size_;
  };

  Chip chip_;
  std::mutex launch_mutex_;
  Statistics last_statistics_;
};

}  // namespace

uint64_t Statistics::count(const std::string& prefix) const {
  uint64_t total = 0;
  for (const auto& [name, executions] : instructions) {
    if (absl::StartsWith(name, prefix)) total += executions;
  }
  return total;
}

absl::StatusOr<Statistics> simulate(runtime::Backend& simulator, const runtime::KernelImage& image,
                                    const runtime::Launch& launch) {
  KILN_ASSIGN_OR_RETURN(const auto kernel, simulator.load(image));
  KILN_RETURN_IF_ERROR(kernel->launch(launch));
  return last_statistics(simulator);
}

absl::StatusOr<Statistics> last_statistics(runtime::Backend& simulator) {
  if (auto* machine = dynamic_cast<Simulator*>(&simulator)) return machine->last_statistics();
  return absl::InvalidArgumentError(simulator.info().name + " is not a simulator");
}

absl::StatusOr<std::shared_ptr<runtime::Backend>> open_simulator(const std::string& target,
                                                                 const DeviceOptions& options) {
  std::optional<Chip> chip = nvidia::find_chip(target);
  if (!chip) chip = amd::find_chip(target);
  if (!chip) return not_modelled("the target " + target);
  return std::make_shared<Simulator>(*std::move(chip), options);
}

}  // namespace kiln::sim
