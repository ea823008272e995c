// The interface behind Device: one implementation for each driver, the interpreter and the
// simulator.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "runtime/launch_recipe.h"
#include "runtime/pe.h"
#include "runtime/queues.h"
#include "runtime/tensor_map.h"

namespace kiln::runtime {

// The form in which a backend takes a kernel.
enum class CodeKind : uint8_t {
  tile_ir,       // the text of the traced IR
  llvm_bitcode,  // the optimised module that goes to LLVM's back end
  machine,       // a cubin, PTX text or an AMD code object
};

struct DeviceInfo {
  std::string name;         // as KILN_DEVICE spells it
  std::string description;  // for people
  std::string target;       // the chip, such as "sm90"; empty for the interpreter
  CodeKind code_kind = CodeKind::machine;
  int multiprocessors = 1;
  int shared_bytes = 0;  // the most that a block may have, on NVIDIA's GPUs
  // Zero where the driver does not tell.
  int clock_kilohertz = 0;
  double memory_bytes_per_second = 0;
};

enum class NvshmemUse : uint8_t {
  none,
  calls,
  waits,  // for other PEs, so that NVSHMEM asks for all its blocks to run at once
};

// A compiled kernel and the shape of the block that runs it.
struct KernelImage {
  std::string entry;
  std::string code;
  int threads = 0;
  int shared_bytes = 0;  // all of it is dynamic
  int cluster_size = 1;  // blocks that run together, consecutive along the grid's first axis
  LaunchRecipe recipe;
  bool launch_pdl = false;  // it may overlap the stream's previous kernel
  NvshmemUse nvshmem = NvshmemUse::none;
  bool is_cooperative = false;  // all of its blocks must run at once
  // Consecutive along the grid's first axis.
  int programs_per_block = 1;
  // One block on each multiprocessor runs its share of the programs. With this or several
  // programs in a block, the kernel takes the grid's extents after the buffer for its reports.
  bool is_persistent = false;
};

// The bytes of one allocation.
struct Allocation {
  uint64_t begin = 0;
  uint64_t end = 0;

  bool contains(uint64_t address, uint64_t bytes) const {
    return address >= begin && address <= end && bytes <= end - address;
  }
  bool operator==(const Allocation&) const = default;
};

struct Launch {
  std::array<uint32_t, 3> grid{1, 1, 1};  // in blocks; none is zero
  // The address of each parameter's value, as cuLaunchKernel takes them: the user's arguments,
  // then the TensorMaps.
  std::span<void*> parameters;
  void* stream = nullptr;
  // For each of the user's arguments, the array that it lies in; empty where the caller has not
  // said.
  std::span<const Allocation> allocations;
};

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  virtual absl::Status launch(const Launch& launch) = 0;
};

// All that a launch needs.
struct Program {
  std::unique_ptr<LoadedKernel> kernel;
  LaunchRecipe recipe;
  int cluster_size = 1;
  int programs_per_block = 1;
  bool is_persistent = false;
};

class Backend {
 public:
  explicit Backend(DeviceInfo info);
  virtual ~Backend() = default;

  const DeviceInfo& info() const { return info_; }
  // Differs from that of every other backend that this process has opened.
  uint64_t id() const { return id_; }

  // Allocations are aligned to 256 bytes. `release` and the copies wait for earlier work.
  virtual absl::StatusOr<void*> allocate(size_t bytes) = 0;
  virtual void release(void* address) = 0;
  // These two are queued like launches, and go into the graph of a stream that is captured. A
  // backend that has no pool of memory falls back on the two above.
  virtual absl::StatusOr<void*> allocate_on_stream(size_t bytes, void* stream);
  virtual void release_on_stream(void* address, void* stream);
  virtual absl::Status copy_to_device(void* destination, const void* source, size_t bytes) = 0;
  virtual absl::Status copy_to_host(void* destination, const void* source, size_t bytes) = 0;
  virtual absl::Status measure_memory(size_t& free, size_t& total) const = 0;
  // The allocation that holds `address`, whoever made it.
  virtual std::optional<Allocation> find_allocation(uint64_t address) const;
  // The addresses that were set aside for that allocation, of which some may have no memory yet.
  // This is cheap enough for a launch, and may be asked during a capture.
  virtual std::optional<Allocation> find_reservation(uint64_t address) const;
  // Makes the caller's memory count as an allocation until the result is destroyed.
  virtual absl::StatusOr<std::shared_ptr<void>> borrow(const Allocation& memory);
  // Host memory that kernels reach at the same address. It may be called during a graph capture.
  virtual absl::StatusOr<std::shared_ptr<void>> allocate_mapped(size_t bytes);

  virtual void* native_context() const { return nullptr; }
  virtual Queues& queues() = 0;
  virtual absl::StatusOr<void*> create_stream() = 0;
  virtual void destroy_stream(void* stream) = 0;
  virtual absl::Status synchronize_stream(void* stream) = 0;
  virtual absl::Status synchronize() = 0;
  // Queued like a launch, into a graph too. `function` must not call the driver.
  virtual absl::Status call_on_host(void* stream, void (*function)(void*), void* argument);
  // Whether work on the stream goes into a graph, so that nothing may wait for it.
  virtual bool is_capturing(void* stream) const { return capture_id(stream) != 0; }
  // Tells one capture from every other in the process. Zero if the stream is in none.
  virtual uint64_t capture_id(void* /*stream*/) const { return 0; }
  // For a device whose launches finish at once, and which so has to keep a graph's for later.
  virtual absl::Status capture_launch(void* stream, std::function<absl::Status(void*)> launch);
  // The seconds that the stream spends on what `queue_work` adds to it.
  absl::StatusOr<double> time(void* stream, absl::FunctionRef<absl::Status()> queue_work);

  virtual absl::StatusOr<std::unique_ptr<LoadedKernel>> load(const KernelImage& image) = 0;
  virtual absl::Status encode_tensor_map(const TensorMapSpec& spec, TensorMap& map);

  // As <kiln/nvshmem.h> has them. A PE must not outlive its backend.
  virtual absl::StatusOr<UniqueId> unique_id();
  virtual absl::StatusOr<std::unique_ptr<Pe>> start_pe(const UniqueId& id, int rank, int count);
  virtual absl::StatusOr<std::unique_ptr<Pe>> join_pe();

  // Builds and loads an image once for each `key`. The result lives as long as the backend, so that
  // a user's kernel object may be destroyed with launches in flight.
  absl::StatusOr<const Program*> load_once(const std::string& key,
                                           absl::FunctionRef<absl::StatusOr<KernelImage>()> build);

 protected:
  // For the destructor of a backend whose kernels need it alive to unload.
  void unload_kernels();

 private:
  // Threads that want the same program wait for the first, and others compile side by side.
  struct Slot {
    std::mutex mutex;
    Program program;
  };

  DeviceInfo info_;
  uint64_t id_;
  std::mutex programs_mutex_;
  std::unordered_map<std::string, Slot> programs_;
};

}  // namespace kiln::runtime
