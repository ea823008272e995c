// Gated activations and embeddings. A program takes a piece of one row.
#include <kiln/kernels/rows.h>

#include "rows/activations.h"
#include "views.h"

namespace kiln::kernels {
namespace {

constexpr int kPiece = 1024;

struct GateConfig : Resources {
  Activation activation;
  auto operator<=>(const GateConfig&) const = default;
};

struct Piece {
  explicit Piece(const Tile& columns)
      : row((tl::program_id(0) / tl::cdiv(columns, kPiece)).to(tl::int64)),
        column(tl::program_id(0) % tl::cdiv(columns, kPiece) * kPiece + tl::arange(0, kPiece)),
        inside(column < columns) {}
  Tile row, column, inside;
};

Grid grid_of(int rows, int columns) { return {int64_t{rows} * cdiv(columns, kPiece)}; }

void gate_kernel(const GateConfig& config, Parameters& parameters) {
  const auto [x, out, columns] = parameters.take<3>();
  const auto [row, column, inside] = Piece(columns);
  const DType dtype = arithmetic_dtype(x.dtype());
  const Tile gate = tl::load(x + 2 * row * columns + column, {.mask = inside}).to(dtype);
  const Tile up = tl::load(x + (2 * row + 1) * columns + column, {.mask = inside}).to(dtype);
  tl::store(out + row * columns + column, activate(config.activation, gate) * up, {.mask = inside});
}

void embedding_kernel(const Resources& /*config*/, Parameters& parameters) {
  const auto [table, entries, indices, out, columns] = parameters.take<5>();
  const auto [row, column, inside] = Piece(columns);
  const Tile index = tl::load(indices + row).to(tl::int64);
  const Tile exists = (index >= 0) & (index < entries);
  const Tile values =
      tl::load(table + tl::where(exists, index, 0) * columns + column, {.mask = inside & exists});
  tl::store(out + row * columns + column,
            tl::where(exists, values.to(arithmetic_dtype(table.dtype())), kNan), {.mask = inside});
}

}  // namespace

absl::Status gated_activation(const Stream& stream, Activation activation, Input x, Output out,
                              int rows, int columns) {
  const char* const name = "gated_activation";
  if (rows < 0 || columns < 0) return invalid(name, "a size is negative");
  if (!are_floats({x, out})) return invalid(name, "x and out must hold floats");
  const int64_t count = int64_t{rows} * columns;
  const absl::Status status =
      check_views(name, {View::dense("x", x, 2 * count)}, {View::dense("out", out, count)});
  if (!status.ok()) return status;

  static KernelSet<GateConfig> kernels(name, gate_kernel);
  const GateConfig config{{.starts_early = Chip::of(stream).starts_early(rows)}, activation};
  return kernels.launch(stream, config, grid_of(rows, columns), Arguments(x, out, columns));
}

absl::Status embedding(const Stream& stream, Input table, int entries, Input indices, Output out,
                       int rows, int columns) {
  const char* const name = "embedding";
  if (std::min({entries, rows, columns}) < 0) return invalid(name, "a size is negative");
  if (!are_floats({table, out})) return invalid(name, "table and out must hold floats");
  if (is_float(indices.dtype)) return invalid(name, "indices must hold integers");
  const absl::Status status = check_views(name,
                                          {View::dense("table", table, int64_t{entries} * columns),
                                           View::dense("indices", indices, rows)},
                                          {View::dense("out", out, int64_t{rows} * columns)});
  if (!status.ok()) return status;

  static KernelSet<Resources> kernels(name, embedding_kernel);
  return kernels.launch(stream, {.starts_early = Chip::of(stream).starts_early(rows)},
                        grid_of(rows, columns),
                        Arguments(table, AnySize{entries}, indices, out, columns));
}

}  // namespace kiln::kernels
