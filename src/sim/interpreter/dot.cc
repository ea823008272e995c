// The matrix product, at the accumulator's full precision. Rounding to tf32 is only a permission.
#include <type_traits>
#include <vector>

#include "sim/interpreter/pure_ops.h"

namespace kiln::sim::interpreter {
namespace {

template <class Sum>
std::vector<Sum> decode(const ir::Value* value, Frame& frame) {
  const DType dtype = value->type.dtype();
  std::vector<Sum> numbers;
  numbers.reserve(frame[value].size());
  for (const Cell& cell : frame[value]) {
    if constexpr (std::is_integral_v<Sum>) {
      numbers.push_back(static_cast<Sum>(ir::decode_integer(dtype, cell.bits)));
    } else {
      numbers.push_back(static_cast<Sum>(ir::decode_float(dtype, cell.bits)));
    }
  }
  return numbers;
}

template <class Sum>
void multiply_accumulate(const ir::Op& op, Frame& frame) {
  const std::vector<Sum> left = decode<Sum>(op.operand(0), frame);
  const std::vector<Sum> right = decode<Sum>(op.operand(1), frame);
  std::vector<Sum> sums = decode<Sum>(op.operand(2), frame);

  const ir::Type type = op.result()->type;
  const size_t rows = type.shape()[type.rank() - 2];
  const size_t columns = type.shape().back();
  const size_t depth = op.operand(0)->type.shape().back();
  // `row` runs on through all of the batches.
  for (size_t row = 0; row < sums.size() / columns; ++row) {
    Sum* sum_row = &sums[row * columns];
    for (size_t inner = 0; inner < depth; ++inner) {
      const Sum factor = left[row * depth + inner];
      const Sum* right_row = &right[(row / rows * depth + inner) * columns];
      for (size_t column = 0; column < columns; ++column) {
        sum_row[column] += factor * right_row[column];
      }
    }
  }

  Cells& result = frame.define(op.result());
  for (size_t at = 0; at < sums.size(); ++at) {
    if constexpr (std::is_integral_v<Sum>) {
      result[at] = {sums[at]};
    } else {
      result[at] = {ir::encode_float(type.dtype(), sums[at])};
    }
  }
}

}  // namespace

void run_dot(const ir::Op& op, Frame& frame) {
  switch (op.result()->type.dtype()) {
    // Unsigned, because the sum may wrap.
    case DType::int32: return multiply_accumulate<uint32_t>(op, frame);
    case DType::float64: return multiply_accumulate<double>(op, frame);
    default: return multiply_accumulate<float>(op, frame);
  }
}

}  // namespace kiln::sim::interpreter
