// What the matmul kernels share.
#include "matmul/parts.h"

namespace kiln::kernels {
namespace {

tl::TensorDescriptor describe(const Tile& data, const Tile& stride, const Tile& lines,
                              const Tile& length, const tl::Shape& block, const Stack& stack,
                              const tl::DescriptorOptions& options) {
  if (!stack.has_several)
    return tl::make_tensor_descriptor(data, {lines, length}, {stride, 1}, block, options);
  return tl::make_tensor_descriptor(data, {stack.count, lines, length}, {stack.stride, stride, 1},
                                    {1, block[0], block[1]}, options);
}

}  // namespace

Stack::Stack(Parameters& parameters, bool has_several) : has_several(has_several) {
  if (!has_several) return;
  count = parameters.take<1>()[0];
  stride = parameters.take<1>()[0];
}

Blocks::Blocks(const Tile& data, const Tile& stride, const Tile& rows, const Tile& columns,
               int block_rows, int block_columns, bool transposed, const Stack& stack,
               bool is_read_once)
    : stack_(stack),
      transposed_(transposed),
      stored_shape_(transposed ? tl::Shape{block_columns, block_rows}
                               : tl::Shape{block_rows, block_columns}),
      descriptor_(describe(data, stride, transposed ? columns : rows, transposed ? rows : columns,
                           stored_shape_, stack, {.eviction_policy = eviction_for(is_read_once)})) {
}

std::vector<tl::Operand> Blocks::offsets(const Tile& row, const Tile& column,
                                         const Tile& matrix) const {
  const Tile& line = transposed_ ? column : row;
  const Tile& along = transposed_ ? row : column;
  if (stack_.has_several) return {stack_.own(matrix), line, along};
  return {line, along};
}

Tile Blocks::load(const Tile& row, const Tile& column, const Tile& matrix) const {
  const Tile stored = tl::reshape(descriptor_.load(offsets(row, column, matrix)), stored_shape_);
  return transposed_ ? tl::trans(stored) : stored;
}

void Blocks::store(const Tile& row, const Tile& column, const Tile& block,
                   const Tile& matrix) const {
  const Tile stored = transposed_ ? tl::trans(block) : block;
  descriptor_.store(offsets(row, column, matrix), tl::reshape(stored, descriptor_.block_shape()));
}

Splits::Splits(const MatmulConfig& config, Parameters& parameters, const Tile& m, const Tile& k,
               int granule)
    : k_(k), depth_(k), rows_each_(m) {
  if (!config.is_split) return;
  count = parameters.take<1>()[0];
  depth_ = tl::cdiv(tl::cdiv(k, granule), count) * granule;
  rows_each_ = tl::cdiv(m, config.block_m) * config.block_m;
}

Tile finish(const Epilogue& epilogue, const Tile& sum, const Tile& row, const Tile& column,
            const Extras& extras, const Tile& matrix) {
  if (!epilogue) return sum;
  const Tile rows = row + tl::arange(0, sum.shape()[0]);
  const Tile columns = column + tl::arange(0, sum.shape()[1]);
  return epilogue({sum, rows(all, none), columns(none, all), extras, matrix});
}

void store_by_threads(const MatmulConfig& config, const Tile& c, const Tile& stride, const Tile& m,
                      const Tile& n, const Tile& row, const Tile& column, const Tile& block) {
  const int joined = config.joined_columns;
  const Tile rows = (row + tl::arange(0, config.block_m))(all, none);
  const Tile columns = (column / joined + tl::arange(0, config.block_n / joined))(none, all);
  const Tile offsets = config.c_transposed ? columns * stride + rows : rows * stride + columns;
  tl::store(c + offsets, block, {.mask = (rows < m) & (columns < n / joined)});
}

}  // namespace kiln::kernels
