// Traces the operations that make or rearrange tiles.
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/shapes.h>

#include <algorithm>
#include <numeric>

#include "frontend/operands.h"

namespace kiln::lang {

using namespace frontend;
using ir::OpKind;
using ir::Value;

Tile program_id(int axis, SourceLine line) {
  return traced("program_id", line, [&](Trace& trace) {
    return trace.builder().value(OpKind::program_id, {}, ir::AxisAttr{axis});
  });
}

Tile num_programs(int axis, SourceLine line) {
  return traced("num_programs", line, [&](Trace& trace) {
    return trace.builder().value(OpKind::num_programs, {}, ir::AxisAttr{axis});
  });
}

std::array<Tile, 2> swizzle2d(const Operand& i, const Operand& j, const Operand& size_i,
                              const Operand& size_j, const Operand& size_g) {
  const Call call("swizzle2d", line_of(i));
  const Tile index = i * size_j + j;
  const Tile group_size = size_g * size_j;
  const Tile first_row = index / group_size * size_g;
  const Tile rows = minimum(size_i - first_row, size_g);
  const Tile within = index % group_size;
  return {first_row + within % rows, within / rows};
}

Tile arange(int start, int end, SourceLine line) {
  return traced("arange", line, [&](Trace& trace) {
    const int64_t count = int64_t{end} - start;
    if (count < 1 || count > kMaxTileElements) {
      return trace.fail("from ", start, " to ", end, " is not 1 to ", kMaxTileElements,
                        " elements");
    }
    ir::Builder builder = trace.builder();
    Value* indices = builder.coordinates({static_cast<int>(count)}, 0);
    if (start == 0) return indices;
    return builder.value(OpKind::add, {indices, builder.integer(indices->type, start)});
  });
}

Tile full(const Shape& shape, const Operand& value, DType dtype) {
  return traced("full", line_of(value), [&](Trace& trace) {
    Value* scalar = value_as(trace, value, dtype);
    if (!scalar->type.is_scalar())
      return trace.fail("it takes a scalar, not ", scalar->type.text());
    return trace.builder().broadcast(scalar, checked_shape(trace, shape));
  });
}

Tile zeros(const Shape& shape, DType dtype, SourceLine line) {
  const Call call("zeros", line);
  return full(shape, 0, dtype);
}

Tile zeros_like(const Operand& input) {
  const Call call("zeros_like", line_of(input));
  const Tile like(input);
  return zeros(like.shape(), like.dtype());
}

Tile broadcast_to(const Operand& input, const Shape& shape) {
  return traced("broadcast_to", line_of(input), [&](Trace& trace) {
    return frontend::broadcast_to(trace, value_of(trace, input), checked_shape(trace, shape));
  });
}

Tile expand_dims(const Operand& input, int axis) {
  return traced("expand_dims", line_of(input), [&](Trace& trace) {
    Value* value = value_of(trace, input);
    ir::Dims shape = value->type.shape();
    shape.insert(shape.begin() + checked_axis(trace, axis, value->type.rank() + 1).value_or(0), 1);
    return trace.builder().reshape(value, shape);
  });
}

Tile reshape(const Operand& input, const Shape& shape) {
  return traced("reshape", line_of(input), [&](Trace& trace) {
    return trace.builder().reshape(value_of(trace, input), checked_shape(trace, shape));
  });
}

Tile permute(const Operand& input, const std::vector<int>& dims) {
  return traced("permute", line_of(input), [&](Trace& trace) {
    Value* value = value_of(trace, input);
    if (!std::ranges::is_permutation(dims, ir::row_major_order(value->type.rank()))) {
      return trace.fail("the order must name each dimension of ", value->type.text(), " once");
    }
    if (std::ranges::is_sorted(dims)) return value;
    return trace.builder().value(OpKind::permute, {value},
                                 ir::OrderAttr{ir::Dims(dims.begin(), dims.end())});
  });
}

Tile trans(const Operand& input) {
  return traced("trans", line_of(input), [&](Trace& trace) {
    Value* value = value_of(trace, input);
    const int rank = value->type.rank();
    if (rank < 2) return trace.fail("it needs two dimensions or more, not ", value->type.text());
    ir::Dims order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[rank - 2], order[rank - 1]);
    return trace.builder().value(OpKind::permute, {value}, ir::OrderAttr{order});
  });
}

}  // namespace kiln::lang
