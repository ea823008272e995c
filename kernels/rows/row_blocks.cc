// A program's rows.
#include "rows/row_blocks.h"

#include <bit>

namespace kiln::kernels {
namespace {

Rows::Source take_source(Parameters& parameters) {
  const auto [x, rows, columns] = parameters.take<3>();
  return {x, rows, columns};
}

// Over each thread's elements, of what Rows::by_thread gives.
Tile sum_in_threads(const Tile& x) {
  return tl::sum(tl::sum(x, {.axis = 0, .keep_dims = true}), {.axis = 2, .keep_dims = true});
}
Tile max_in_threads(const Tile& x) {
  return tl::max(tl::max(x, {.axis = 0, .keep_dims = true}), {.axis = 2, .keep_dims = true});
}

}  // namespace

int padded_row_width(int columns) {
  const int step = std::max<int>(std::bit_floor(unsigned(columns)) / 4, 8);
  return cdiv(columns, step) * step;
}

RowsConfig rows_in_chunks(const Chip& chip, int columns, DType dtype, int warps, int width) {
  constexpr int kWidestAccess = 16;
  constexpr int kLongestRun = 8;
  return {{.warps = warps},
          1,
          width,
          /*is_whole=*/false,
          /*writes_rows=*/true,
          chip.wave_size,
          std::min({columns & -columns, kWidestAccess / bytes_of(dtype), kLongestRun})};
}

RowsConfig choose_rows_config(const Chip& chip, int columns, DType dtype, RowsWork work) {
  constexpr int kWidestBlock = 32768;
  constexpr int kWidestAlone = 16384;
  constexpr int kChunk = 8192;
  constexpr int kMostBlocks = 8;
  constexpr int kElementsPerWarp = 2048;
  constexpr int kElementsOfNarrowRows = 4096;
  constexpr int kShortRow = 384;
  const auto in_chunks = std::bind_front(rows_in_chunks, chip, columns, dtype);
  // Each takes two registers.
  if (dtype == tl::float64 && columns > kChunk) return in_chunks(8, kChunk / 2);
  // Each element of other rows is a load of its own, and takes a whole register.
  const bool has_vectors = columns % 8 == 0;
  if (work == RowsWork::reduces && columns > kWidestAlone) {
    if (!has_vectors && columns <= kWidestBlock) return in_chunks(2, kChunk / 2);
    // There may be too few rows to fill the chip, so each has many loads in flight.
    return in_chunks(16, columns > 2 * kWidestBlock ? 2 * kChunk : kChunk);
  }
  int blocks = 1;
  if (chip.specializes() && columns > (columns % 2 == 0 ? kWidestAlone : kWidestBlock))
    blocks = std::min<int>(std::bit_ceil(unsigned(cdiv(columns, kChunk))), kMostBlocks);
  if (cdiv(columns, blocks) > kWidestBlock) return in_chunks(8, kChunk);

  const int width = padded_row_width(columns);
  const int elements =
      has_vectors || width > kShortRow ? kElementsOfNarrowRows : kElementsOfNarrowRows / 2;
  const int rows = std::bit_floor(unsigned(std::max(elements / width, 1)));
  const bool is_crowded = !has_vectors && blocks > 1 && work == RowsWork::weighs;
  const int for_each_warp = is_crowded ? kElementsPerWarp / 2 : kElementsPerWarp;
  const int warps = std::bit_ceil(unsigned(rows * width / blocks)) / for_each_warp;
  const int fewest = work != RowsWork::reduces || has_vectors ? 4 : 1;
  return {{.warps = std::clamp(warps, fewest, 32), .blocks = blocks}, rows, width};
}

Rows::Rows(const RowsConfig& config, const Source& source, const Tile& block, float padding)
    : config_(config),
      source_(source),
      padding_(padding),
      dtype_(arithmetic_dtype(source.x.dtype())) {
  const Tile first = block * config.rows;
  const Tile within = tl::arange(0, config.rows)(all, none);
  row = first + within;
  exists = row < source.rows;
  width = source.columns;
  starts_ = first.to(tl::int64) * width + within * width;
  if (config.is_whole) whole_ = load(0);
}

Rows::Rows(const RowsConfig& config, Parameters& parameters, float padding)
    : Rows(config, take_source(parameters), tl::program_id(0), padding) {}

// In a loop each thread keeps results of its own, so that the warps meet only at its end.
Tile Rows::by_thread(const Tile& chunk) const {
  const int run = std::min(config_.run, config_.width / threads());
  return tl::reshape(chunk, {config_.width / threads() / run, threads(), run});
}

Tile Rows::sum(const Map& map) const {
  if (config_.is_whole) return tl::sum(map(whole_), {.axis = 1, .keep_dims = true});
  Tile totals = tl::zeros({1, threads(), 1}, dtype_);
  for_each([&](const Chunk& chunk) { totals += sum_in_threads(by_thread(map(chunk))); });
  return tl::sum(totals, {.axis = 1});
}

std::array<Tile, 2> Rows::largest_and_total() const {
  // Finite, so that a chunk of nothing but -inf gives 0 and not NaN.
  const double lowest = dtype_ == tl::float64 ? std::numeric_limits<double>::lowest()
                                              : std::numeric_limits<float>::lowest();
  if (config_.is_whole) {
    const Tile largest = tl::maximum(tl::full({config_.rows, 1}, lowest, dtype_),
                                     tl::max(whole_.x, {.axis = 1, .keep_dims = true}));
    return {largest, sum([&](const Chunk& chunk) { return shifted_exp(chunk.x, largest); })};
  }
  Tile tops = tl::full({1, threads(), 1}, lowest, dtype_);
  Tile totals = tl::zeros_like(tops);
  for_each([&](const Chunk& chunk) {
    const Tile x = by_thread(chunk.x);
    const Tile larger = tl::maximum(tops, max_in_threads(x));
    totals = totals * shifted_exp(tops, larger) + sum_in_threads(shifted_exp(x, larger));
    tops = larger;
  });
  const Tile largest = tl::max(tops, {.axis = 1});
  return {largest, tl::sum(totals * shifted_exp(tops, largest), {.axis = 1})};
}

Tile Rows::column_of_largest(const Map& map) const {
  Tile largest = tl::full({config_.rows, 1}, -kInfinity, dtype_);
  Tile found = tl::zeros({config_.rows, 1}, tl::int32);
  for_each([&](const Chunk& chunk) {
    const Tile values = map(chunk);
    const Tile top = tl::max(values, {.axis = 1, .keep_dims = true});
    const Tile first = tl::min(tl::where(values == top, chunk.column, kMostExtent),
                               {.axis = 1, .keep_dims = true});
    found = tl::where(top > largest, first, found);
    largest = tl::maximum(largest, top);
  });
  return found;
}

Tile Rows::pick(const Tile& column, const Tile& mask) const {
  return tl::load(source_.x + starts_ + column, {.mask = mask}).to(dtype_);
}

void Rows::store(const Tile& out, const Map& map) const {
  for_each([&](const Chunk& chunk) {
    tl::store(out + starts_ + chunk.column, map(chunk), {.mask = exists & chunk.inside});
  });
}

void Rows::for_each(const std::function<void(const Chunk&)>& visit) const {
  if (config_.is_whole) return visit(whole_);
  for (const Tile& first : tl::range(0, width, config_.width)) visit(load(first));
}

Chunk Rows::load(const Tile& first) const {
  const Tile column = first + tl::arange(0, config_.width)(none, all);
  const Tile inside = column < width;
  Chunk chunk{load(source_.x, column, inside), column, inside};
  if (source_.beside) chunk.beside = load(*source_.beside, column, inside);
  return chunk;
}

Tile Rows::load(const Tile& matrix, const Tile& column, const Tile& inside) const {
  const Tile pointers = matrix + starts_ + column;
  // An 8-bit float may have no infinity to pad with.
  if (is_float8(matrix.dtype())) {
    return tl::where(inside, tl::load(pointers, {.mask = exists & inside}).to(dtype_), padding_);
  }
  return tl::load(pointers, {.mask = exists & inside,
                             .other = padding_,
                             .eviction_policy = eviction_for(!config_.writes_rows)})
      .to(dtype_);
}

}  // namespace kiln::kernels
