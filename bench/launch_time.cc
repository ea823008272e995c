// The `launch` suite: what a warm launch costs the host, through Kiln and straight from the driver.
#include <kiln/kiln.h>

#include <dlfcn.h>

#include <chrono>

#include "error_text.h"

namespace kiln::bench {
namespace {

namespace tl = kiln::lang;
using tl::Tile;

// A batch fits the driver's queue, so the host never waits for the GPU.
constexpr int kBatch = 200;
constexpr int kSide = 32;

using Add = Kernel<tl::Ptr<const float>, tl::Ptr<const float>, tl::Ptr<float>, tl::I32>;

const Add& add_kernel(bool with_descriptors) {
  static const Add kPointers("add", {}, [](Tile x, Tile y, Tile out, Tile side) {
    Tile at = tl::arange(0, kSide * kSide) + tl::program_id(0) * side;
    tl::store(out + at, tl::load(x + at) + tl::load(y + at));
  });
  static const Add kDescriptors("add", {}, [](Tile x, Tile y, Tile out, Tile side) {
    const auto tiles = [&](const Tile& base) {
      return tl::make_tensor_descriptor(base, {side, side}, {side, 1}, {kSide, kSide});
    };
    tiles(out).store({0, 0}, tiles(x).load({0, 0}) + tiles(y).load({0, 0}));
  });
  return with_descriptors ? kDescriptors : kPointers;
}

template <class Launch>
absl::Status time_batch(const Stream& stream, double* microseconds, const Launch& launch) {
  absl::Status status = launch();
  status.Update(stream.synchronize());
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < kBatch; ++index) status.Update(launch());
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  *microseconds = elapsed.count() / kBatch;
  status.Update(stream.synchronize());
  return status;
}

template <class... Parameters>
auto driver_function(const char* name) {
  return reinterpret_cast<int (*)(Parameters...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

// The kernel with pointers, loaded into the current context without Kiln's runtime.
absl::StatusOr<void*> load_bare(const std::string& target) {
  const auto compiled = add_kernel(false).compile(target, nullptr, nullptr, nullptr, kSide);
  if (!compiled.ok()) return compiled.status();
  const std::string& ptx = compiled->assembly();
  const size_t start = ptx.find(' ', ptx.find(".entry")) + 1;
  const std::string entry = ptx.substr(start, ptx.find('(', start) - start);
  void* module = nullptr;
  void* function = nullptr;
  if (driver_function<void**, const char*>("cuModuleLoadData")(&module, ptx.c_str()) != 0 ||
      driver_function<void**, void*, const char*>("cuModuleGetFunction")(&function, module,
                                                                         entry.c_str()) != 0) {
    return absl::InternalError("the driver cannot load the kernel");
  }
  return function;
}

absl::Status time_bare(const Stream& stream, float* x, float* out, double* microseconds) {
  static const absl::StatusOr<void*> function = load_bare(stream.device().target());
  if (!function.ok()) return function.status();
  const auto launch = driver_function<void*, unsigned, unsigned, unsigned, unsigned, unsigned,
                                      unsigned, unsigned, void*, void**, void**>("cuLaunchKernel");
  int side = kSide;
  std::array<void*, 4> arguments = {static_cast<void*>(&x), static_cast<void*>(&x),
                                    static_cast<void*>(&out), &side};
  return time_batch(stream, microseconds, [&] {
    const int result =
        launch(*function, 1, 1, 1, 128, 1, 1, 0, stream.native_handle(), arguments.data(), nullptr);
    return result == 0 ? absl::OkStatus() : absl::InternalError("cuLaunchKernel failed");
  });
}

}  // namespace

// Both give the mean over one batch. The arrays hold 32 x 32 floats.
extern "C" {

KILN_API const char* kiln_bench_time_launch(const Stream* stream, float* x, float* out,
                                            bool with_descriptors, double* microseconds) {
  const Add& add = add_kernel(with_descriptors);
  return error_text(
      time_batch(*stream, microseconds, [&] { return add.launch(*stream, 1, x, x, out, kSide); }));
}

KILN_API const char* kiln_bench_time_bare_launch(const Stream* stream, float* x, float* out,
                                                 double* microseconds) {
  return error_text(time_bare(*stream, x, out, microseconds));
}

}  // extern "C"

}  // namespace kiln::bench
