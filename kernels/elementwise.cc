// Addition and transposition.
#include <kiln/kernels/rows.h>

#include "kernel_set.h"

namespace kiln::kernels {
namespace {

constexpr int kAddBlock = 2048;
constexpr int kTransposeBlock = 64;

void add_kernel(const Resources& /*config*/, Parameters& parameters) {
  const auto [x, y, out, count] = parameters.take<4>();
  const Tile at = tl::program_id(0).to(tl::int64) * kAddBlock + tl::arange(0, kAddBlock);
  const Tile inside = at < count;
  const Tile sum = tl::load(x + at, {.mask = inside}) + tl::load(y + at, {.mask = inside});
  tl::store(out + at, sum, {.mask = inside});
}

void transpose_kernel(const Resources& /*config*/, Parameters& parameters) {
  const auto [x, out, rows, columns] = parameters.take<4>();
  const Tile across = tl::cdiv(columns, kTransposeBlock);
  const Tile within = tl::arange(0, kTransposeBlock);
  const Tile row = (tl::program_id(0) / across * kTransposeBlock + within)(all, none);
  const Tile column = (tl::program_id(0) % across * kTransposeBlock + within)(none, all);
  const Tile inside = (row < rows) & (column < columns);
  const Tile block = tl::load(x + row.to(tl::int64) * columns + column, {.mask = inside});
  tl::store(out + column.to(tl::int64) * rows + row, block, {.mask = inside});
}

}  // namespace

absl::Status add(const Stream& stream, Input x, Input y, Output out, int64_t count) {
  if (count < 0) return invalid("add", "the count is negative");
  static KernelSet<Resources> kernels("add", add_kernel);
  return kernels.launch(stream, {}, {cdiv(count, kAddBlock)}, Arguments(x, y, out, count));
}

absl::Status transpose(const Stream& stream, Input x, Output out, int rows, int columns) {
  if (rows < 0 || columns < 0) return invalid("transpose", "a size is negative");
  static KernelSet<Resources> kernels("transpose", transpose_kernel);
  const int64_t blocks = int64_t{cdiv(rows, kTransposeBlock)} * cdiv(columns, kTransposeBlock);
  return kernels.launch(stream, {}, {blocks}, Arguments(x, out, rows, columns));
}

}  // namespace kiln::kernels
