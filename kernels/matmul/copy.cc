// The kernel that copies a matrix, a square block to each program.
#include "matmul/copy.h"

#include "matmul/kernels.h"
#include "views.h"

namespace kiln::kernels {
namespace {

constexpr int kBlock = 64;

struct CopyConfig : Resources {
  bool from_transposed, to_transposed;
  CopyRounding rounding;
  bool has_several;
  auto operator<=>(const CopyConfig&) const = default;
};

// To nearest, with ties to even. The matrix units would just drop the low bits.
Tile rounded_to_tf32(const Tile& x) {
  constexpr int kDroppedBits = 13;
  constexpr uint32_t kDropped = (1U << kDroppedBits) - 1;
  const Tile bits = x.to(tl::uint32, {.bitcast = true});
  const Tile rounded = (bits + kDropped / 2 + (bits >> kDroppedBits & 1)) & ~kDropped;
  return tl::where(libdevice::isnan(x), std::numeric_limits<float>::quiet_NaN(),
                   rounded.to(tl::float32, {.bitcast = true}));
}

void copy_kernel(const CopyConfig& config, Parameters& parameters) {
  auto [from, from_stride, to, to_stride, rows, columns] = parameters.take<6>();
  const Tile across = tl::cdiv(columns, kBlock);
  Tile index = tl::program_id(0);
  if (config.has_several) {
    const auto [from_batch_stride, to_batch_stride] = parameters.take<2>();
    const Tile blocks = tl::cdiv(rows, kBlock) * across;
    from += index / blocks * from_batch_stride;
    to += index / blocks * to_batch_stride;
    index %= blocks;
  }
  const Tile within = tl::arange(0, kBlock);
  const Tile row = (index / across * kBlock + within)(all, none);
  const Tile column = (index % across * kBlock + within)(none, all);
  const Tile inside = (row < rows) & (column < columns);
  const auto offsets = [&](const Tile& stride, bool transposed) {
    return transposed ? column * stride + row : row * stride + column;
  };
  Tile block = tl::load(from + offsets(from_stride, config.from_transposed), {.mask = inside});
  if (config.rounding == CopyRounding::to_tf32) block = rounded_to_tf32(block);
  tl::store(to + offsets(to_stride, config.to_transposed), block, {.mask = inside});
}

}  // namespace

absl::Status copy_matrix(const Stream& stream, Matrix<Input> from, Matrix<Output> to,
                         const Extents& extents, CopyRounding rounding) {
  static KernelSet<CopyConfig> kernels("copy_matrix", copy_kernel);
  const auto [rows, columns, count] = extents;
  const CopyConfig config{{.starts_early = Chip::of(stream).overlaps_launches},
                          from.transposed,
                          to.transposed,
                          rounding,
                          count > 1};
  Arguments arguments(from.data, from.stride, to.data, to.stride, rows, columns);
  if (config.has_several) arguments.add_all(from.batch_stride, to.batch_stride);
  const int64_t blocks = int64_t{cdiv(rows, kBlock)} * cdiv(columns, kBlock) * count;
  return kernels.launch(stream, config, {blocks}, arguments);
}

absl::StatusOr<Temporary> Temporary::make(const Stream& stream, DType dtype, const Extents& extents,
                                          bool transposed) {
  // Rows start on lines, unless they are so short that the padding would count.
  constexpr int kLeastStep = 16, kManyLines = 4;
  const int length = transposed ? extents.rows : extents.columns;
  const int in_a_line = kLineBytes / bytes_of(dtype);
  const int step = length >= kManyLines * in_a_line ? in_a_line : kLeastStep;
  const int64_t stride = cdiv<int64_t>(length, step) * step;
  const int64_t elements = stride * (transposed ? extents.columns : extents.rows);
  const absl::StatusOr<Buffer<uint8_t>> memory =
      stream.allocate<uint8_t>(elements * extents.count * bytes_of(dtype));
  if (!memory.ok()) return memory.status();
  const int64_t batch_stride = extents.count > 1 ? elements : 0;
  return Temporary{*memory, {{memory->data(), dtype}, stride, transposed, batch_stride}};
}

}  // namespace kiln::kernels
