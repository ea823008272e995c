// The backend behind `sim:TARGET`.
#include "sim/machine/simulator.h"

#include <cstring>
#include <mutex>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "sim/devices.h"
#include "sim/machine/amd/chips.h"
#include "sim/machine/decoding/builder.h"
#include "sim/machine/decoding/decode.h"
#include "sim/machine/nvidia/chips.h"
#include "sim/machine/nvidia/copies/tensor_map.h"
#include "sim/machine/peers/peer.h"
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

  void unmap(void* address) override {
    const std::lock_guard lock(launch_mutex_);
    if (peer_) peer_->forget(allocation_at(address));
    HostBackend::unmap(address);
  }

  absl::Status copy_to_device(void* destination, const void* source, size_t bytes) override {
    return copy(destination, source, bytes, destination);
  }

  absl::Status copy_to_host(void* destination, const void* source, size_t bytes) override {
    return copy(destination, source, bytes, source);
  }

  absl::StatusOr<runtime::UniqueId> unique_id() override {
    return is_nvidia() ? make_unique_id() : Backend::unique_id();
  }

  absl::StatusOr<std::unique_ptr<runtime::Pe>> start_pe(const runtime::UniqueId& id, int rank,
                                                        int count) override {
    if (!is_nvidia()) return Backend::start_pe(id, rank, count);
    const std::lock_guard lock(launch_mutex_);
    if (peer_) return runtime::second_world_error();
    KILN_ASSIGN_OR_RETURN(peer_, Peer::start(id, rank, count));
    return std::make_unique<Pe>(*this);
  }

  absl::StatusOr<std::unique_ptr<runtime::Pe>> join_pe() override {
    if (!is_nvidia()) return Backend::join_pe();
    return absl::FailedPreconditionError(
        "an application's NVSHMEM has no simulated PEs to join: use World::start");
  }

  Statistics take_statistics() {
    const std::lock_guard lock(launch_mutex_);
    return std::exchange(statistics_, {});
  }

 private:
  class Pe : public runtime::Pe {
   public:
    explicit Pe(Simulator& simulator)
        : runtime::Pe(simulator.peer_->rank, simulator.peer_->count), simulator_(simulator) {}
    ~Pe() override {
      const std::lock_guard lock(simulator_.launch_mutex_);
      simulator_.peer_.reset();
    }

    absl::StatusOr<void*> allocate(size_t bytes) override {
      const std::lock_guard lock(simulator_.launch_mutex_);
      KILN_ASSIGN_OR_RETURN(void* address, simulator_.allocate(bytes));
      const absl::Status status =
          simulator_.peer_->add_symmetric(simulator_.allocation_at(address));
      if (status.ok()) return address;
      simulator_.HostBackend::unmap(address);
      return status;
    }

    void release(void* address) override {
      std::unique_lock lock(simulator_.launch_mutex_);
      simulator_.peer_->remove_symmetric(simulator_.allocation_at(address));
      lock.unlock();
      simulator_.release(address);
    }

    absl::Status barrier() override {
      const std::lock_guard lock(simulator_.launch_mutex_);
      return simulator_.peer_->barrier();
    }

   private:
    Simulator& simulator_;
  };

  class Kernel : public runtime::LoadedKernel {
   public:
    Kernel(Simulator& simulator, Program program, const runtime::KernelImage& image)
        : simulator_(simulator),
          program_(std::move(program)),
          threads_(image.threads),
          shared_bytes_(image.shared_bytes),
          cluster_size_(image.cluster_size),
          nvshmem_(image.nvshmem),
          name_(absl::StrCat("kernel `", image.entry, "`")),
          starts_early_(image.launch_pdl) {}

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
      grid.work = {.name = name_, .is_kernel = true, .starts_early = starts_early_};
      bind_parameters(grid, launch);
      // Simulated atomics are plain host accesses, so launches from several threads take turns.
      const std::lock_guard lock(simulator_.launch_mutex_);
      KILN_RETURN_IF_ERROR(check_nvshmem_allows(launch));
      simulator_.peer_ ? simulator_.peer_->run(grid) : run_grid(grid);
      simulator_.statistics_ += summarize(grid);
      // NVSHMEM's signals order work that no event does.
      if (!grid.status.ok() || simulator_.peer_) return grid.status;
      return simulator_.stream_order().add(launch.stream, std::move(grid.work));
    }

   private:
    absl::Status check_nvshmem_allows(const runtime::Launch& launch) const {
      if (nvshmem_ == runtime::NvshmemUse::none) return absl::OkStatus();
      if (!simulator_.peer_) return runtime::no_world_error();
      const uint64_t blocks = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
      const uint64_t resident = std::max(simulator_.info().multiprocessors, cluster_size_);
      const bool fits = nvshmem_ != runtime::NvshmemUse::waits || blocks <= resident;
      return fits ? absl::OkStatus() : runtime::grid_too_large_error();
    }

    Simulator& simulator_;
    Program program_;
    int threads_;
    int shared_bytes_;
    int cluster_size_;
    runtime::NvshmemUse nvshmem_;
    std::string name_;
    bool starts_early_;
  };

  bool is_nvidia() const { return nvidia::find_chip(chip_.name).has_value(); }
  Allocation allocation_at(void* address) const {
    return *find_allocation(reinterpret_cast<uint64_t>(address));
  }

  absl::Status copy(void* destination, const void* source, size_t bytes, const void* on_device) {
    const std::lock_guard lock(launch_mutex_);
    return peer_ ? peer_->copy(destination, source, bytes, on_device)
                 : HostBackend::copy_to_device(destination, source, bytes);
  }

  Chip chip_;
  std::mutex launch_mutex_;
  std::unique_ptr<Peer> peer_;
  Statistics statistics_;
};

}  // namespace

Statistics& Statistics::operator+=(const Statistics& other) {
  for (const auto& [name, count] : other.instructions) instructions[name] += count;
  for (const auto& [line, cycles] : other.bank_conflicts) bank_conflicts[line] += cycles;
  return *this;
}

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
  KILN_RETURN_IF_ERROR(take_statistics(simulator).status());
  KILN_RETURN_IF_ERROR(kernel->launch(launch));
  return take_statistics(simulator);
}

absl::StatusOr<Statistics> take_statistics(runtime::Backend& simulator) {
  if (auto* machine = dynamic_cast<Simulator*>(&simulator)) return machine->take_statistics();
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
