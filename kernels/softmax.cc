// Softmax over rows: in one pass while a row fits a block's registers, and otherwise in two.
#include <kiln/kernels.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "kernel_cache.h"

namespace kiln::kernels {
namespace {

namespace tl = lang;
using tl::all;
using tl::none;
using tl::Tile;

constexpr int kWidestTile = 32768;
constexpr int kChunk = 8192;
constexpr float kLowest = -std::numeric_limits<float>::infinity();

struct Config {
  int rows;
  int width;
  int warps;
  auto operator<=>(const Config&) const = default;
};

Config choose_config(int columns) {
  // Four tile widths an octave bound both the padding and the number of kernels.
  const int step = std::max<int>(std::bit_floor(unsigned(columns)) / 4, 8);
  const int width = cdiv(columns, step) * step;
  const int rows = std::bit_floor(unsigned(std::max(2048 / width, 1)));
  const int warps = std::clamp<int>(std::bit_ceil(unsigned(rows * width)) / 1024, 4, 16);
  return {rows, width, warps};
}

// exp(x - largest), with the change of base folded into the subtraction.
Tile shifted_exp(const Tile& x, const Tile& largest) {
  return tl::exp2((x - largest) * std::numbers::log2e);
}

template <class T>
auto one_pass(const Config& config) {
  return kernel("softmax", {.num_warps = config.warps},
                [=](tl::Ptr<const T> x, tl::Ptr<T> out, tl::I32 rows, tl::I32 columns) {
                  Tile first = tl::program_id(0) * config.rows;
                  Tile row = tl::arange(0, config.rows)(all, none);
                  Tile column = tl::arange(0, config.width)(none, all);
                  Tile start = first.to(tl::int64) * columns;
                  Tile at = row * columns + column;
                  Tile inside = (row < rows - first) & (column < columns);

                  Tile values =
                      tl::load(x + start + at, {.mask = inside, .other = kLowest}).to(tl::float32);
                  Tile e = shifted_exp(values, tl::max(values, {.axis = 1, .keep_dims = true}));
                  Tile scale = 1 / tl::sum(e, {.axis = 1, .keep_dims = true});
                  tl::store(out + start + at, e * scale, {.mask = inside});
                });
}

template <class T>
auto two_passes() {
  return kernel(
      "wide_softmax", {.num_warps = 16}, [](tl::Ptr<const T> x, tl::Ptr<T> out, tl::I32 columns) {
        Tile start = tl::program_id(0).to(tl::int64) * columns;
        Tile column = tl::arange(0, kChunk);
        const auto load = [&](const Tile& at) {
          return tl::load(x + start + at + column,
                          {.mask = column < columns - at, .other = kLowest})
              .to(tl::float32);
        };
        // Finite, so that a chunk of nothing but -inf gives 0 and not NaN.
        Tile largest = std::numeric_limits<float>::lowest();
        Tile total = 0.0F;
        for (Tile at : tl::range(0, columns, kChunk)) {
          Tile values = load(at);
          Tile larger = tl::maximum(largest, tl::max(values));
          total = total * shifted_exp(largest, larger) + tl::sum(shifted_exp(values, larger));
          largest = larger;
        }
        Tile scale = 1 / total;
        for (Tile at : tl::range(0, columns, kChunk)) {
          tl::store(out + start + at + column, shifted_exp(load(at), largest) * scale,
                    {.mask = column < columns - at});
        }
      });
}

}  // namespace

template <class T>
absl::Status softmax(const Stream& stream, const T* x, T* out, int rows, int columns) {
  if (rows < 0 || columns < 0) return absl::InvalidArgumentError("softmax: a size is negative");
  if (columns == 0) return absl::OkStatus();
  if (columns > kWidestTile) {
    static const auto kWide = two_passes<T>();
    return kWide.launch(stream, {rows}, x, out, columns);
  }
  const Config config = choose_config(columns);
  return cached<one_pass<T>>(config).launch(stream, {cdiv(rows, config.rows)}, x, out, rows,
                                            columns);
}

template absl::Status softmax(const Stream&, const float*, float*, int, int);
template absl::Status softmax(const Stream&, const Float16*, Float16*, int, int);
template absl::Status softmax(const Stream&, const BFloat16*, BFloat16*, int, int);

}  // namespace kiln::kernels
