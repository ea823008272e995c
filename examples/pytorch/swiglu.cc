// A fused, autotuned kernel behind a C function, which swiglu.py calls on PyTorch's tensors.
#include <kiln/kiln.h>

#include <string>

namespace {

namespace tl = kiln::lang;
using kiln::BFloat16;
using tl::Tile;

struct Config {
  int block;
  int warps;
};

// out = silu(gate) * up
auto swiglu_kernel(const Config& config) {
  return kiln::kernel("swiglu", {.num_warps = config.warps},
                      [=](tl::Ptr<const BFloat16> gate, tl::Ptr<const BFloat16> up,
                          tl::Ptr<BFloat16> out, tl::I64 count) {
                        Tile at = tl::program_id(0).to(tl::int64) * config.block +
                                  tl::arange(0, config.block);
                        Tile inside = at < count;
                        Tile x = tl::load(gate + at, {.mask = inside}).to(tl::float32);
                        Tile y = tl::load(up + at, {.mask = inside}).to(tl::float32);
                        tl::store(out + at, x / (1 + tl::exp(-x)) * y, {.mask = inside});
                      });
}

absl::Status launch(void* cuda_stream, const BFloat16* gate, const BFloat16* up, BFloat16* out,
                    int64_t count) {
  // A program with several GPUs would keep a Device for each. This one is never closed, because
  // PyTorch decides when its context ends.
  static const auto& device = *new auto(kiln::Device::adopt_cuda_context());
  static const auto tuner =
      kiln::autotune<Config>(swiglu_kernel, {{1024, 4}, {2048, 4}, {4096, 8}}, {.key = {3}});
  if (!device.ok()) return device.status();
  const auto grid = [&](const Config& config) { return kiln::cdiv(count, config.block); };
  return tuner.launch(device->adopt_stream(cuda_stream), grid, gate, up, out, count);
}

}  // namespace

// Gives null, or the text of an error.
extern "C" KILN_API const char* swiglu(void* cuda_stream, const BFloat16* gate, const BFloat16* up,
                                       BFloat16* out, int64_t count) {
  thread_local std::string error;
  const absl::Status status = launch(cuda_stream, gate, up, out, count);
  if (status.ok()) return nullptr;
  error = status.ToString();
  return error.c_str();
}
