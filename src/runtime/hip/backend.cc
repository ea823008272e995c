// AMD GPUs, through HIP 6 or later.
#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <utility>

#include <absl/strings/str_cat.h>

#include "runtime/drivers.h"
#include "runtime/hip/library.h"
#include "runtime/hip/queues.h"
#include "status_macros.h"

namespace kiln::runtime {
namespace {

using namespace hip;

class HipKernel : public LoadedKernel {
 public:
  HipKernel(Gpu gpu, KernelImage image) : gpu_(gpu), image_(std::move(image)) {}
  ~HipKernel() override {
    if (module_) gpu_.run("unload a module", &Api::unload_module, module_).IgnoreError();
  }

  absl::Status load() {
    KILN_RETURN_IF_ERROR(
        gpu_.run("load the kernel", &Api::load_module, &module_, image_.code.data()));
    return gpu_.run("find the kernel", &Api::find_function, &function_, module_,
                    image_.entry.c_str());
  }

  // HIP lays the arguments out by the code object's metadata.
  absl::Status launch(const Launch& launch) override {
    const auto [x, y, z] = launch.grid;
    // The hardware counts threads, not blocks, in 32 bits.
    if (const uint32_t most = UINT32_MAX / image_.threads; x > most) {
      return absl::InvalidArgumentError(absl::StrCat("axis 0 of the grid is ", x,
                                                     ", but HIP runs at most ", most,
                                                     " programs of ", image_.threads, " threads"));
    }
    return gpu_.run("launch the kernel", &Api::launch, function_, x, y, z, image_.threads, 1, 1,
                    image_.shared_bytes, launch.stream, launch.parameters.data(), nullptr);
  }

 private:
  Gpu gpu_;
  KernelImage image_;  // HIP may go on reading the code after it has loaded it
  Handle module_ = nullptr;
  Handle function_ = nullptr;
};

class HipBackend : public Backend {
 public:
  HipBackend(DeviceInfo info, Gpu gpu) : Backend(std::move(info)), gpu_(gpu) {}
  ~HipBackend() override {
    HipBackend::synchronize().IgnoreError();
    unload_kernels();
    if (pool_) gpu_.run("destroy a pool", &Api::destroy_pool, pool_).IgnoreError();
  }

  absl::StatusOr<void*> allocate(size_t bytes) override {
    const RelaxedCaptureScope relaxed;
    return gpu_.make("allocate memory", &Api::allocate, bytes);
  }

  // hipFree waits for the device.
  void release(void* address) override {
    gpu_.run("free memory", &Api::free, address).IgnoreError();
  }

  absl::StatusOr<void*> allocate_on_stream(size_t bytes, void* stream) override {
    const RelaxedCaptureScope relaxed;
    const Error error = create_pool();
    const absl::Status created = to_status(error, "create a pool");
    if (error == kNotSupported) return allocate(bytes);
    KILN_RETURN_IF_ERROR(created);
    return gpu_.make("allocate memory", &Api::take_from_pool, bytes, pool_, stream);
  }

  void release_on_stream(void* address, void* stream) override {
    if (!pool_) return release(address);
    const RelaxedCaptureScope relaxed;
    gpu_.run("free memory", &Api::return_to_pool, address, stream).IgnoreError();
  }

  absl::Status copy_to_device(void* destination, const void* source, size_t bytes) override {
    return copy("copy to the device", &Api::copy_to_device, destination, source, bytes);
  }

  absl::Status copy_to_host(void* destination, const void* source, size_t bytes) override {
    return copy("copy to the host", &Api::copy_to_host, destination, source, bytes);
  }

  absl::Status measure_memory(size_t& free, size_t& total) const override {
    return gpu_.run("measure its memory", &Api::measure_memory, &free, &total);
  }

  std::optional<Allocation> find_allocation(uint64_t address) const override {
    void* begin = nullptr;
    size_t bytes = 0;
    if (!gpu_.run("find an allocation", &Api::find_range, &begin, &bytes,
                  std::bit_cast<void*>(address))
             .ok()) {
      return std::nullopt;
    }
    return Allocation{std::bit_cast<uint64_t>(begin), std::bit_cast<uint64_t>(begin) + bytes};
  }

  absl::StatusOr<std::shared_ptr<void>> allocate_mapped(size_t bytes) override {
    constexpr unsigned kFlags = kHostMemoryPortable | kHostMemoryMapped | kHostMemoryCoherent;
    const RelaxedCaptureScope relaxed;
    KILN_ASSIGN_OR_RETURN(void* memory,
                          gpu_.make("allocate host memory", &Api::allocate_host, bytes, kFlags));
    return std::shared_ptr<void>(memory, [gpu = gpu_](void* address) {
      gpu.run("free host memory", &Api::free_host, address).IgnoreError();
    });
  }

  Queues& queues() override { return *queues_; }

  absl::StatusOr<void*> create_stream() override {
    return gpu_.make("create a stream", &Api::create_stream, kStreamNonBlocking);
  }

  void destroy_stream(void* stream) override {
    gpu_.run("destroy a stream", &Api::destroy_stream, stream).IgnoreError();
  }

  absl::Status synchronize_stream(void* stream) override {
    return gpu_.run("finish the stream's work", &Api::wait_for_stream, stream);
  }

  absl::Status synchronize() override {
    return gpu_.run("finish the device's work", &Api::wait_for_device);
  }

  absl::Status call_on_host(void* stream, void (*function)(void*), void* argument) override {
    return gpu_.run("queue a call on the host", &Api::call_on_host, stream, function, argument);
  }

  bool is_capturing(void* stream) const override {
    int state = 0;
    const Error error = gpu_.call(&Api::capture_status, stream, &state);
    // The default stream has no state of its own while one that it would wait for is captured.
    return to_status(error, "query a stream").ok() ? state != 0 : error == kImplicitCapture;
  }

  uint64_t capture_id(void* stream) const override {
    int state = 0;
    unsigned long long id = 0;
    const absl::Status status = gpu_.run("query a stream", &Api::capture_info, stream, &state, &id);
    return status.ok() && state != 0 ? id + 1 : 0;
  }

  absl::StatusOr<std::unique_ptr<LoadedKernel>> load(const KernelImage& image) override {
    if (image.is_cooperative)
      return absl::UnimplementedError("Kiln has no cooperative launch on HIP");
    if (image.cluster_size != 1) {
      return absl::FailedPreconditionError(absl::StrCat(info().target, " has no clusters"));
    }
    const RelaxedCaptureScope relaxed;
    auto kernel = std::make_unique<HipKernel>(gpu_, image);
    if (absl::Status status = kernel->load(); !status.ok()) return status;
    return kernel;
  }

 private:
  // A pool of its own, because the device's default one is the host program's to configure.
  Error create_pool() {
    const std::lock_guard lock(pool_mutex_);
    if (pool_) return 0;
    const PoolProperties properties{.device = gpu_.ordinal};
    if (const Error error = gpu_.call(&Api::create_pool, &pool_, &properties)) return error;
    // By default every wait for the device empties the pool, and mapping memory again is slow.
    uint64_t kept_bytes = UINT64_MAX;
    return gpu_.call(&Api::configure_pool, pool_, kPoolReleaseThreshold, &kept_bytes);
  }

  // The copy is on the default stream, which neither waits for Kiln's streams nor they for it.
  absl::Status copy(const char* action, decltype(&Api::copy_to_host) function, void* destination,
                    const void* source, size_t bytes) {
    KILN_RETURN_IF_ERROR(synchronize());
    KILN_RETURN_IF_ERROR(gpu_.run(action, function, destination, source, bytes));
    return synchronize_stream(nullptr);
  }

  Gpu gpu_;
  std::unique_ptr<Queues> queues_ = make_queues(gpu_);
  std::mutex pool_mutex_;
  Handle pool_ = nullptr;  // made when it is first needed
};

// The library need not end a full field with a zero.
template <size_t kSize>
std::string text_of(const char (&field)[kSize]) {
  return {field, strnlen(field, kSize)};
}

}  // namespace

int count_hip_devices() {
  int count = 0;
  // With no GPU, this is an error too.
  return library().ok() && to_status(library()->device_count(&count), "count devices").ok() ? count
                                                                                            : 0;
}

absl::StatusOr<std::shared_ptr<Backend>> open_hip_device(int ordinal) {
  KILN_RETURN_IF_ERROR(library().status());
  const std::string name = absl::StrCat("hip:", ordinal);
  if (const int count = count_hip_devices(); ordinal >= count) {
    return absl::NotFoundError(absl::StrCat("there is no ", name, ": HIP has ", count, " devices"));
  }
  DeviceProperties properties{};
  KILN_RETURN_IF_ERROR(
      to_status(library()->properties(&properties, ordinal), "describe the device"));
  // Kiln's code runs whichever way the features after the colon are set.
  const std::string architecture = text_of(properties.architecture);
  DeviceInfo info{.name = name,
                  .description = text_of(properties.name),
                  .target = architecture.substr(0, architecture.find(':')),
                  .multiprocessors = properties.multiprocessors,
                  .clock_kilohertz = properties.clock_kilohertz};
  return std::make_shared<HipBackend>(std::move(info), Gpu{ordinal});
}

}  // namespace kiln::runtime
