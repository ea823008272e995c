// NVIDIA GPUs, through the CUDA Driver API.
#include <array>
#include <bit>
#include <utility>

#include <absl/strings/str_cat.h>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/queues.h"
#include "runtime/cuda/tensor_map_fault.h"
#include "runtime/drivers.h"
#include "status_macros.h"

namespace kiln::runtime {
namespace {

using namespace cuda;

class CudaKernel : public LoadedKernel {
 public:
  CudaKernel(Handle context, const KernelImage& image, Nvshmem& nvshmem)
      : context_(context),
        nvshmem_(image.nvshmem == NvshmemUse::none ? nullptr : &nvshmem),
        threads_(image.threads),
        shared_bytes_(image.shared_bytes) {
    // A cooperative launch is all that nvshmemx_collective_launch adds to a launch.
    if (image.is_cooperative || image.nvshmem == NvshmemUse::waits) {
      attribute_ = {kCooperative, {1}};
    } else if (image.launch_pdl) {
      attribute_ = {kProgrammaticStreamSerialization, {1}};
    }
  }
  ~CudaKernel() override {
    if (module_) call(context_, "unload a module", driver()->unload_module, module_).IgnoreError();
  }

  absl::Status load(const KernelImage& image) {
    std::array<char, 4096> log{};
    std::array<int, 2> options = {kJitErrorLogBuffer, kJitErrorLogBufferBytes};
    std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
    const absl::Status status =
        call(context_, "load the kernel", driver()->load_module, &module_, image.code.c_str(),
             unsigned{options.size()}, options.data(), values.data());
    if (!status.ok()) return {status.code(), absl::StrCat(status.message(), " ", log.data())};
    KILN_RETURN_IF_ERROR(call(context_, "find the kernel", driver()->find_function, &function_,
                              module_, image.entry.c_str()));
    // Code for another chip may want more than this one has.
    const absl::Status reserved = call(context_, "reserve shared memory", driver()->set_attribute,
                                       function_, kMaxDynamicSharedBytes, image.shared_bytes);
    if (!reserved.ok()) {
      return absl::ResourceExhaustedError(
          absl::StrCat(reserved.message(), ". The kernel needs ", image.shared_bytes, " bytes"));
    }
    return attach();
  }

  absl::Status launch(const Launch& launch) override {
    // The World that it was loaded in may have ended since.
    KILN_RETURN_IF_ERROR(attach());
    const LaunchConfig config{.grid = {launch.grid[0], launch.grid[1], launch.grid[2]},
                              .block = {threads_, 1, 1},
                              .shared_bytes = shared_bytes_,
                              .stream = launch.stream,
                              .attributes = &attribute_,
                              .attribute_count = attribute_.id != 0 ? 1U : 0U};
    return call(context_, "launch the kernel", driver()->launch, &config, function_,
                launch.parameters.data(), nullptr);
  }

 private:
  absl::Status attach() { return nvshmem_ ? nvshmem_->attach(module_) : absl::OkStatus(); }

  Handle context_;
  Nvshmem* nvshmem_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
  unsigned threads_;
  unsigned shared_bytes_;
  LaunchAttribute attribute_{};
};

class CudaBackend : public Backend {
 public:
  CudaBackend(DeviceInfo info, Handle context) : Backend(std::move(info)), context_(context) {}
  ~CudaBackend() override {
    CudaBackend::synchronize().IgnoreError();
    nvshmem_.detach_all();
    unload_kernels();
  }

  absl::StatusOr<void*> allocate(size_t bytes) override {
    const RelaxedCaptureScope relaxed;
    Address address = 0;
    KILN_RETURN_IF_ERROR(call(context_, "allocate memory", api_.allocate, &address, bytes));
    return std::bit_cast<void*>(address);
  }

  void release(void* address) override {
    // A fault in earlier work is sticky, so the next call that has a status reports it.
    synchronize().IgnoreError();
    call(context_, "free memory", api_.free, std::bit_cast<Address>(address)).IgnoreError();
  }

  absl::StatusOr<void*> allocate_on_stream(size_t bytes, void* stream) override {
    return pool_.is_supported() ? pool_.take(bytes, stream) : allocate(bytes);
  }

  void release_on_stream(void* address, void* stream) override {
    pool_.is_supported() ? pool_.give_back(address, stream) : release(address);
  }

  absl::Status copy_to_device(void* destination, const void* source, size_t bytes) override {
    KILN_RETURN_IF_ERROR(synchronize());
    KILN_RETURN_IF_ERROR(call(context_, "copy to the device", api_.copy_to_device,
                              std::bit_cast<Address>(destination), source, bytes));
    // The copy may return once the bytes are staged, and other streams do not wait for it.
    return synchronize_stream(nullptr);
  }

  absl::Status copy_to_host(void* destination, const void* source, size_t bytes) override {
    KILN_RETURN_IF_ERROR(synchronize());
    return call(context_, "copy to the host", api_.copy_to_host, destination,
                std::bit_cast<Address>(source), bytes);
  }

  absl::Status measure_memory(size_t& free, size_t& total) const override {
    return call(context_, "measure its memory", api_.measure_memory, &free, &total);
  }

  // An allocator that maps memory on demand, as PyTorch's can, lays an array over several mappings
  // of one reserved range.
  std::optional<Allocation> find_allocation(uint64_t address) const override {
    const ContextScope scope(context_);
    std::optional<Allocation> found = find_mapping(address);
    const std::optional<Allocation> reserved = find_reservation(address);
    if (!found || !reserved) return found;
    while (const auto below =
               found->begin > reserved->begin ? find_mapping(found->begin - 1) : std::nullopt) {
      found->begin = below->begin;
    }
    while (const auto above =
               found->end < reserved->end ? find_mapping(found->end) : std::nullopt) {
      found->end = above->end;
    }
    return found;
  }

  std::optional<Allocation> find_reservation(uint64_t address) const override {
    const ContextScope scope(context_);
    Address start = 0;
    size_t bytes = 0;
    if (api_.query_pointer(&start, kPointerRangeStart, address) != 0 ||
        api_.query_pointer(&bytes, kPointerRangeBytes, address) != 0) {
      return std::nullopt;
    }
    return Allocation{start, start + bytes};
  }

  absl::StatusOr<std::shared_ptr<void>> allocate_mapped(size_t bytes) override {
    const RelaxedCaptureScope relaxed;
    void* memory = nullptr;
    KILN_RETURN_IF_ERROR(call(context_, "allocate host memory", api_.allocate_host, &memory, bytes,
                              kHostMemoryPortable | kHostMemoryMapped));
    return std::shared_ptr<void>(memory, [context = context_](void* address) {
      call(context, "free host memory", driver()->free_host, address).IgnoreError();
    });
  }

  void* native_context() const override { return context_; }
  Queues& queues() override { return *queues_; }

  absl::StatusOr<void*> create_stream() override {
    Handle stream = nullptr;
    KILN_RETURN_IF_ERROR(
        call(context_, "create a stream", api_.create_stream, &stream, kStreamNonBlocking));
    return stream;
  }

  void destroy_stream(void* stream) override {
    call(context_, "destroy a stream", api_.destroy_stream, stream).IgnoreError();
  }

  absl::Status synchronize_stream(void* stream) override {
    return call(context_, "finish the stream's work", api_.wait_for_stream, stream);
  }

  absl::Status synchronize() override {
    return call(context_, "finish the device's work", api_.wait_for_context);
  }

  absl::Status call_on_host(void* stream, void (*function)(void*), void* argument) override {
    return call(context_, "queue a call on the host", api_.call_on_host, stream, function,
                argument);
  }

  bool is_capturing(void* stream) const override {
    int status = 0;
    // The default stream gives an error while another that it would wait for is captured.
    const ContextScope scope(context_);
    return api_.capture_status(stream, &status) == kImplicitCapture || status != 0;
  }

  uint64_t capture_id(void* stream) const override {
    int status = 0;
    uint64_t id = 0;
    const ContextScope scope(context_);
    const Result result = api_.capture_info(stream, &status, &id, nullptr, nullptr, nullptr);
    return result == 0 && status != 0 ? id + 1 : 0;
  }

  absl::StatusOr<std::unique_ptr<LoadedKernel>> load(const KernelImage& image) override {
    const RelaxedCaptureScope relaxed;
    auto kernel = std::make_unique<CudaKernel>(context_, image, nvshmem_);
    KILN_RETURN_IF_ERROR(kernel->load(image));
    return kernel;
  }

  absl::Status encode_tensor_map(const TensorMapSpec& spec, TensorMap& map) override {
    // By kind and size. A type that the engine cannot reduce is moved as an unsigned one.
    constexpr int kTypes[4][4] = {
        {kTensorMapUint8, kTensorMapUint16, kTensorMapUint32, kTensorMapUint64},
        {kTensorMapUint8, kTensorMapUint16, kTensorMapInt32, kTensorMapInt64},
        {kTensorMapUint8, kTensorMapFloat16, kTensorMapFloat32, kTensorMapFloat64},
        {kTensorMapUint8, kTensorMapBfloat16, kTensorMapUint32, kTensorMapUint64}};
    constexpr std::array<uint32_t, kMaxTensorRank> kEveryElement = {1, 1, 1, 1, 1};
    const int type = kTypes[int(spec.element_kind)][std::countr_zero(unsigned(spec.element_bytes))];
    const int swizzle = std::bit_width(unsigned(spec.swizzle_bytes) / 32);
    KILN_RETURN_IF_ERROR(call(context_, "encode a tensor map", api_.encode_tensor_map, &map, type,
                              uint32_t(spec.rank), std::bit_cast<void*>(spec.address),
                              spec.extents.data(), spec.stride_bytes.data() + 1, spec.box.data(),
                              kEveryElement.data(), kTensorMapInterleaveNone, swizzle,
                              kTensorMapL2Promotion128, kTensorMapFillZero));
    keep_fetches_inside_tensor(info().target, spec, map);
    return absl::OkStatus();
  }

  absl::StatusOr<UniqueId> unique_id() override {
    KILN_ASSIGN_OR_RETURN(const NvshmemLibrary library, NvshmemLibrary::open());
    return library.unique_id();
  }

  absl::StatusOr<std::unique_ptr<Pe>> start_pe(const UniqueId& id, int rank, int count) override {
    return nvshmem_.start(id, rank, count);
  }
  absl::StatusOr<std::unique_ptr<Pe>> join_pe() override { return nvshmem_.join(); }

 private:
  // It needs the context to be current.
  std::optional<Allocation> find_mapping(uint64_t address) const {
    Address begin = 0;
    size_t bytes = 0;
    if (api_.find_mapping(&begin, &bytes, address) != 0) return std::nullopt;
    return Allocation{begin, begin + bytes};
  }

  const Api& api_ = *driver();
  Handle context_;
  Nvshmem nvshmem_{context_};
  Pool pool_{context_};
  std::unique_ptr<Queues> queues_ = make_queues(context_);
};

absl::StatusOr<std::shared_ptr<Backend>> make_backend(Handle context) {
  const Api& api = *driver();
  int device = 0;
  KILN_RETURN_IF_ERROR(call(context, "find the context's device", api.context_device, &device));
  std::array<char, 256> name{};
  KILN_RETURN_IF_ERROR(
      check(api, api.device_name(name.data(), name.size() - 1, device), "read the device's name"));
  const auto attribute = [&](int which) {
    int value = 0;
    api.device_attribute(&value, which, device);
    return value;
  };
  DeviceInfo info{
      .name = absl::StrCat("cuda:", device),
      .description = name.data(),
      .target = absl::StrCat("sm", attribute(kComputeCapabilityMajor),
                             attribute(kComputeCapabilityMinor)),
      .multiprocessors = attribute(kMultiprocessorCount),
      .shared_bytes = attribute(kMostSharedBytesOfBlock),
      .clock_kilohertz = attribute(kClockKilohertz),
      // The bus moves data on both edges of its clock.
      .memory_bytes_per_second =
          2e3 * attribute(kMemoryClockKilohertz) * attribute(kMemoryBusBits) / 8,
  };
  return std::make_shared<CudaBackend>(std::move(info), context);
}

}  // namespace

int count_cuda_devices() {
  int count = 0;
  if (driver().ok()) driver()->device_count(&count);
  return count;
}

absl::StatusOr<std::shared_ptr<Backend>> open_cuda_device(int ordinal) {
  KILN_RETURN_IF_ERROR(driver().status());
  if (ordinal >= count_cuda_devices()) {
    return absl::NotFoundError(absl::StrCat("there is no cuda:", ordinal, ": the driver has ",
                                            count_cuda_devices(), " devices"));
  }
  const Api& api = *driver();
  int device = 0;
  Handle context = nullptr;
  KILN_RETURN_IF_ERROR(check(api, api.device_at(&device, ordinal), "find the device"));
  // The primary context is the one that the CUDA runtime uses too. Like the runtime, Kiln keeps it
  // until the process ends, because making it again takes a large part of a second.
  KILN_RETURN_IF_ERROR(check(api, api.retain_context(&context, device), "open the device"));
  return make_backend(context);
}

absl::StatusOr<std::shared_ptr<Backend>> adopt_cuda_context(void* context) {
  KILN_RETURN_IF_ERROR(driver().status());
  if (!context) driver()->current_context(&context);
  if (!context) return absl::FailedPreconditionError("this thread has no current CUDA context");
  return make_backend(context);
}

}  // namespace kiln::runtime
