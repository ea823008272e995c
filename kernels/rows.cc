// Softmax, the norms and cross-entropy.
//
// A program holds its rows in registers if they fit, which with a cluster they do up to a quarter
// of a million columns, and so reads them once. Otherwise it reads them again for each step.
#include <kiln/kernels/rows.h>

#include <bit>
#include <limits>
#include <numbers>

#include "kernel_set.h"

namespace kiln::kernels {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct RowsConfig : Resources {
  int rows;
  int width;
  bool is_whole = true;  // `width` covers a row
  bool writes_rows = true;
  auto operator<=>(const RowsConfig&) const = default;
};

// A kernel that writes no row gains nothing by holding one.
RowsConfig choose_config(const Chip& chip, int columns, bool writes_rows) {
  constexpr int kWidestBlock = 32768;
  constexpr int kPreferredBlock = 16384;
  constexpr int kChunk = 8192;
  constexpr int kMostBlocks = 8;
  constexpr int kElementsPerWarp = 2048;
  int blocks = 1;
  if (chip.specializes() && writes_rows) {
    blocks = std::min<int>(std::bit_ceil(unsigned(cdiv(columns, kPreferredBlock))), kMostBlocks);
  }
  if (cdiv(columns, blocks) > (writes_rows ? kWidestBlock : kPreferredBlock)) {
    return {{.warps = 8}, 1, kChunk, false};
  }
  // Four tile widths an octave bound both the padding and the number of kernels.
  const int step = std::max<int>(std::bit_floor(unsigned(columns)) / 4, 8);
  const int width = cdiv(columns, step) * step;
  const int rows = std::bit_floor(unsigned(std::max(2048 / width, 1)));
  const int warps = std::bit_ceil(unsigned(rows * width / blocks)) / kElementsPerWarp;
  return {{.warps = std::max(warps, 4), .blocks = blocks}, rows, width};
}

// Some columns of a program's rows.
struct Chunk {
  Tile x;       // in float32
  Tile column;  // a row of coordinates
  Tile inside;  // whether each column exists

  Tile load_for_columns(const Tile& vector) const {
    return tl::load(vector + column, {.mask = inside}).to(tl::float32);
  }
};

Tile shifted_exp(const Tile& x, const Tile& largest) {
  return tl::exp2((x - largest) * std::numbers::log2e);
}

// A program's rows of the matrix that is its kernel's first parameter.
class Rows {
 public:
  using Map = std::function<Tile(const Chunk&)>;

  Rows(const RowsConfig& config, Parameters& parameters, float padding)
      : config_(config), padding_(padding) {
    const auto [x, rows, columns] = parameters.take<3>();
    const Tile first = tl::program_id(0) * config.rows;
    const Tile within = tl::arange(0, config.rows)(all, none);
    row = first + within;
    exists = row < rows;
    width = columns;
    x_ = x;
    starts_ = first.to(tl::int64) * columns + within * columns;
    if (config.is_whole) whole_ = load(0);
  }

  Tile row, exists, width;

  // Each gives a column of results.
  Tile sum(const Map& map) const {
    Tile total = tl::zeros({config_.rows, 1}, tl::float32);
    for_each(
        [&](const Chunk& chunk) { total += tl::sum(map(chunk), {.axis = 1, .keep_dims = true}); });
    return total;
  }
  // The largest element, and the sum of exp(x - largest).
  std::array<Tile, 2> largest_and_total() const {
    // Finite, so that a chunk of nothing but -inf gives 0 and not NaN.
    Tile largest = tl::full({config_.rows, 1}, std::numeric_limits<float>::lowest(), tl::float32);
    Tile total = tl::zeros_like(largest);
    for_each([&](const Chunk& chunk) {
      const Tile larger = tl::maximum(largest, tl::max(chunk.x, {.axis = 1, .keep_dims = true}));
      const Tile added = tl::sum(shifted_exp(chunk.x, larger), {.axis = 1, .keep_dims = true});
      total = total * shifted_exp(largest, larger) + added;
      largest = larger;
    });
    return {largest, total};
  }
  Tile pick(const Tile& column, const Tile& mask) const {
    return tl::load(x_ + starts_ + column, {.mask = mask}).to(tl::float32);
  }

  void store(const Tile& out, const Map& map) const {
    for_each([&](const Chunk& chunk) {
      tl::store(out + starts_ + chunk.column, map(chunk), {.mask = exists & chunk.inside});
    });
  }

 private:
  Chunk load(const Tile& first) const {
    const Tile column = first + tl::arange(0, config_.width)(none, all);
    const Tile inside = column < width;
    const Tile x = tl::load(x_ + starts_ + column, {.mask = exists & inside, .other = padding_});
    // An 8-bit float may have no infinity to pad with.
    if (is_float8(x.dtype()))
      return {tl::where(inside, x.to(tl::float32), padding_), column, inside};
    return {x.to(tl::float32), column, inside};
  }

  void for_each(const std::function<void(const Chunk&)>& visit) const {
    if (config_.is_whole) return visit(whole_);
    for (const Tile& first : tl::range(0, width, config_.width)) visit(load(first));
  }

  const RowsConfig& config_;
  float padding_;
  Tile x_, starts_;
  Chunk whole_;
};

void softmax_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, -kInfinity);
  const auto [out] = parameters.take<1>();
  const auto [largest, total] = rows.largest_and_total();
  const Tile scale = 1 / total;
  rows.store(out, [&](const Chunk& chunk) { return shifted_exp(chunk.x, largest) * scale; });
}

void rms_norm_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, 0);
  const auto [weight, out, epsilon] = parameters.take<3>();
  const Tile squares = rows.sum([](const Chunk& chunk) { return chunk.x * chunk.x; });
  const Tile scale = tl::rsqrt(squares / rows.width + epsilon);
  rows.store(out,
             [&](const Chunk& chunk) { return chunk.x * scale * chunk.load_for_columns(weight); });
}

void layer_norm_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, 0);
  const auto [weight, bias, out, epsilon] = parameters.take<4>();
  const Tile mean = rows.sum([](const Chunk& chunk) { return chunk.x; }) / rows.width;
  const Tile squares = rows.sum([&](const Chunk& chunk) {
    return tl::where(chunk.inside, (chunk.x - mean) * (chunk.x - mean), 0);
  });
  const Tile scale = tl::rsqrt(squares / rows.width + epsilon);
  rows.store(out, [&](const Chunk& chunk) {
    return (chunk.x - mean) * scale * chunk.load_for_columns(weight) + chunk.load_for_columns(bias);
  });
}

void cross_entropy_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, -kInfinity);
  const auto [targets, loss, gradient] = parameters.take<3>();
  const Tile given = tl::load(targets + rows.row, {.mask = rows.exists});
  const Tile counts = rows.exists & (given >= 0) & (given < rows.width);
  const Tile target = tl::where(counts, given.to(tl::int32), -1);
  const Tile chosen = rows.pick(target, counts);
  const auto [largest, total] = rows.largest_and_total();
  tl::store(loss + rows.row, tl::where(counts, largest - chosen + tl::log(total), 0),
            {.mask = rows.exists});
  if (!config.writes_rows) return;
  const Tile scale = 1 / total;
  rows.store(gradient, [&](const Chunk& chunk) {
    const Tile share = tl::where(counts, shifted_exp(chunk.x, largest) * scale, 0);
    return tl::where(chunk.column == target, share - 1, share);
  });
}

template <auto Kernel, class... Values>
absl::Status launch(const char* name, const Stream& stream, bool writes_rows, Input x, int rows,
                    int columns, const Values&... values) {
  if (rows < 0 || columns < 0) return invalid(name, "a size is negative");
  static KernelSet<RowsConfig> kernels(name, Kernel);
  RowsConfig config = choose_config(Chip::of(stream), std::max(columns, 1), writes_rows);
  config.writes_rows = writes_rows;
  return kernels.launch(stream, config, {cdiv(rows, config.rows)},
                        Arguments(x, rows, columns, values...));
}

}  // namespace

absl::Status softmax(const Stream& stream, Input x, Output out, int rows, int columns) {
  return launch<softmax_kernel>("softmax", stream, true, x, rows, columns, out);
}

absl::Status rms_norm(const Stream& stream, Input x, Input weight, Output out, int rows,
                      int columns, float epsilon) {
  return launch<rms_norm_kernel>("rms_norm", stream, true, x, rows, columns, weight, out, epsilon);
}

absl::Status layer_norm(const Stream& stream, Input x, Input weight, Input bias, Output out,
                        int rows, int columns, float epsilon) {
  return launch<layer_norm_kernel>("layer_norm", stream, true, x, rows, columns, weight, bias, out,
                                   epsilon);
}

absl::Status cross_entropy(const Stream& stream, Input logits, Input targets, Output loss,
                           Output gradient, int rows, int columns) {
  return launch<cross_entropy_kernel>("cross_entropy", stream, gradient.address != nullptr, logits,
                                      rows, columns, targets, loss, gradient);
}

}  // namespace kiln::kernels
