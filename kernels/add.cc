// Elementwise addition.
#include <kiln/kernels.h>
#include <kiln/kiln.h>

namespace kiln::kernels {
namespace {

namespace tl = lang;
using tl::Tile;

// One 16-byte access for each thread of four warps, twice over.
template <class T>
constexpr int kBlock = 2 * 128 * 16 / sizeof(T);

template <class T>
auto add_kernel() {
  return kernel("add", [](tl::Ptr<const T> x, tl::Ptr<const T> y, tl::Ptr<T> out, tl::I64 count) {
    Tile at = tl::program_id(0).to(tl::int64) * kBlock<T> + tl::arange(0, kBlock<T>);
    Tile inside = at < count;
    Tile sum = tl::load(x + at, {.mask = inside}) + tl::load(y + at, {.mask = inside});
    tl::store(out + at, sum, {.mask = inside});
  });
}

}  // namespace

template <class T>
absl::Status add(const Stream& stream, const T* x, const T* y, T* out, int64_t count) {
  if (count < 0) return absl::InvalidArgumentError("add: the count is negative");
  static const auto kKernel = add_kernel<T>();
  return kKernel.launch(stream, {cdiv(count, kBlock<T>)}, x, y, out, count);
}

template absl::Status add(const Stream&, const float*, const float*, float*, int64_t);
template absl::Status add(const Stream&, const Float16*, const Float16*, Float16*, int64_t);
template absl::Status add(const Stream&, const BFloat16*, const BFloat16*, BFloat16*, int64_t);

}  // namespace kiln::kernels
