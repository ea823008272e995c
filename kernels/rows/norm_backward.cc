// The gradients of rms_norm and layer_norm.
//
// Each program takes many rows, so that it can sum their shares of the weight's gradient by itself.
// A second kernel adds the programs' sums in order. The rows' statistics are found again, which
// costs no read.
#include <kiln/kernels/rows.h>

#include <bit>

#include "rows/row_blocks.h"

namespace kiln::kernels {
namespace {

struct NormConfig : RowsConfig {
  bool is_centred;  // layer_norm, which also has a bias
  auto operator<=>(const NormConfig&) const = default;
};

// A program's sum for each column. It stays in registers if whole rows do, and otherwise in `out`.
class ColumnSums {
 public:
  ColumnSums(const RowsConfig& config, const Tile& parts, const Tile& columns)
      : config_(config),
        out_(parts + tl::program_id(0).to(tl::int64) * columns),
        columns_(columns),
        sums_(tl::zeros({config.rows, config.width}, parts.dtype())) {}

  void add(const Chunk& chunk, const Tile& values, const Tile& is_first) {
    if (config_.is_whole) {
      sums_ += values;
      return;
    }
    const Tile earlier = tl::load(out_ + chunk.column, {.mask = chunk.inside & ~is_first});
    tl::store(out_ + chunk.column, earlier + values, {.mask = chunk.inside});
  }
  void finish() const {
    if (!config_.is_whole) return;
    const Tile column = tl::arange(0, config_.width);
    tl::store(out_ + column, tl::sum(sums_, {.axis = 0}), {.mask = column < columns_});
  }

 private:
  const RowsConfig& config_;
  Tile out_, columns_, sums_;
};

void gradients_kernel(const NormConfig& config, Parameters& parameters) {
  const auto [x, given, rows, columns, weight, epsilon] = parameters.take<6>();
  const auto [x_gradient, weight_parts, bias_parts] = parameters.take<3>();
  ColumnSums of_weight(config, weight_parts, columns);
  ColumnSums of_bias(config, bias_parts, columns);
  const Tile blocks = tl::cdiv(rows, config.rows);
  for (const Tile& index : tl::range(tl::program_id(0), blocks, tl::num_programs(0))) {
    const Rows block(config, {x, rows, columns, given}, index, 0);
    const auto mean = [&](const Rows::Map& map) { return block.sum(map) / columns; };
    const Tile centre =
        config.is_centred ? mean([](const Chunk& chunk) { return chunk.x; }) : Tile(0);
    const auto centred = [&](const Chunk& chunk) {
      return config.is_centred ? tl::where(chunk.inside, chunk.x - centre, 0) : chunk.x;
    };
    const auto weighted = [&](const Chunk& chunk) {
      return chunk.beside * chunk.load_for_columns(weight);
    };
    const Tile variance = mean([&](const Chunk& chunk) { return centred(chunk) * centred(chunk); });
    const Tile scale = tl::where(block.exists, tl::rsqrt(variance + epsilon), 0);
    // What reaches x through the variance, and through the mean.
    const Tile along =
        mean([&](const Chunk& chunk) { return weighted(chunk) * centred(chunk); }) * scale;
    const Tile shift = config.is_centred ? mean(weighted) : Tile(0);
    const Tile is_first = index == tl::program_id(0);
    block.store(x_gradient, [&](const Chunk& chunk) {
      const Tile normal = centred(chunk) * scale;
      of_weight.add(chunk, chunk.beside * normal, is_first);
      if (config.is_centred) of_bias.add(chunk, chunk.beside, is_first);
      return (weighted(chunk) - normal * along - shift) * scale;
    });
  }
  of_weight.finish();
  if (config.is_centred) of_bias.finish();
}

constexpr int kSummedColumns = 32;

void sum_parts_kernel(const Resources& /*config*/, Parameters& parameters) {
  constexpr int kPartsAtOnce = 128;
  const auto [parts, count, columns, out] = parameters.take<4>();
  const Tile column = tl::program_id(0) * kSummedColumns + tl::arange(0, kSummedColumns);
  Tile sums = tl::zeros({kPartsAtOnce, kSummedColumns}, parts.dtype());
  for (const Tile& first : tl::range(0, count, kPartsAtOnce)) {
    const Tile part = (first + tl::arange(0, kPartsAtOnce))(all, none);
    sums += tl::load(parts + part.to(tl::int64) * columns + column,
                     {.mask = (part < count) & (column < columns)});
  }
  tl::store(out + column, tl::sum(sums, {.axis = 0}), {.mask = column < columns});
}

// A thread holds 16 elements each of x, the given gradient, the weight and the sums.
NormConfig choose_config(const Chip& chip, int columns, DType dtype, bool is_centred) {
  constexpr int kFewestWarps = 4;
  constexpr int kMostThreads = 512;
  const int elements_each = dtype == tl::float64 ? 8 : 16;
  const int widest = kMostThreads * elements_each;
  const bool is_whole = columns <= widest;
  const int width = is_whole ? padded_row_width(std::max(columns, 1)) : widest / 2;
  const int elements_in_warp = chip.wave_size * elements_each;
  const int warps = std::max<int>(std::bit_ceil(unsigned(width)) / elements_in_warp, kFewestWarps);
  if (!is_whole) return {rows_in_chunks(chip, columns, dtype, warps, width), is_centred};
  const int rows = warps * elements_in_warp / static_cast<int>(std::bit_ceil(unsigned(width)));
  return {{{.warps = warps}, rows, width}, is_centred};
}

absl::Status norm_backward(const char* name, const Stream& stream, Input x, Input weight,
                           const NormGradients& gradients, int rows, int columns, float epsilon,
                           bool is_centred) {
  if (rows < 0 || columns < 0) return invalid(name, "a size is negative");
  if (std::max(rows, columns) > kMostExtent) return invalid(name, "a size is within 2^16 of 2^31");
  if (!are_floats({x, weight, gradients.out, gradients.x, gradients.weight, gradients.bias}))
    return invalid(name, "all arrays must hold floats");
  Views outputs = {view_of_rows("gradients.x", gradients.x, rows, columns),
                   View::dense("gradients.weight", gradients.weight, columns)};
  if (is_centred) outputs.push_back(View::dense("gradients.bias", gradients.bias, columns));
  const Views inputs = {view_of_rows("x", x, rows, columns), View::dense("weight", weight, columns),
                        view_of_rows("gradients.out", gradients.out, rows, columns)};
  if (absl::Status status = check_views(name, inputs, outputs); !status.ok()) return status;

  static KernelSet<NormConfig> kernels("norm_backward", gradients_kernel);
  static KernelSet<Resources> sums("sum_columns", sum_parts_kernel);
  constexpr int kResidentWarps = 16;
  const Chip chip = Chip::of(stream);
  const NormConfig config = choose_config(chip, columns, x.dtype, is_centred);
  const int programs =
      std::min(cdiv(rows, config.rows), chip.multiprocessors * kResidentWarps / config.warps);
  const DType dtype = arithmetic_dtype(x.dtype);
  const size_t bytes = size_t{1} * programs * columns * bytes_of(dtype);
  const absl::StatusOr<Buffer<uint8_t>> parts = stream.allocate<uint8_t>(2 * bytes);
  if (!parts.ok()) return parts.status();
  const Output weight_parts(parts->data(), dtype), bias_parts(parts->data() + bytes, dtype);
  const auto sum_into = [&](Input own_parts, Output out) {
    return sums.launch(stream, {}, {cdiv(columns, kSummedColumns)},
                       Arguments(own_parts, AnySize{programs}, columns, out));
  };
  absl::Status status = kernels.launch(stream, config, {programs},
                                       Arguments(x, gradients.out, AnySize{rows}, columns, weight,
                                                 epsilon, gradients.x, weight_parts, bias_parts));
  if (status.ok()) status = sum_into(weight_parts, gradients.weight);
  if (status.ok() && is_centred) status = sum_into(bias_parts, gradients.bias);
  return status;
}

}  // namespace

absl::Status rms_norm_backward(const Stream& stream, Input x, Input weight,
                               const NormGradients& gradients, int rows, int columns,
                               float epsilon) {
  return norm_backward("rms_norm_backward", stream, x, weight, gradients, rows, columns, epsilon,
                       false);
}

absl::Status layer_norm_backward(const Stream& stream, Input x, Input weight,
                                 const NormGradients& gradients, int rows, int columns,
                                 float epsilon) {
  return norm_backward("layer_norm_backward", stream, x, weight, gradients, rows, columns, epsilon,
                       true);
}

}  // namespace kiln::kernels
