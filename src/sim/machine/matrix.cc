// Multiplies matrices. The manuals leave the order of a sum and its roundings open; here it is
// taken in double and rounded once for each instruction.
#include "sim/machine/matrix.h"

#include <absl/strings/str_format.h>

namespace kiln::sim {

uint64_t ElementType::encode(double value) const {
  if (format != nullptr) return format->encode(value);
  if (saturates) return float_to_integer(value, bits, is_signed);
  return static_cast<int64_t>(value) & low_bits(bits);
}

void Matrix::add_product(const Matrix& a, const Matrix& b, double scale) {
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < columns_; ++column) {
      double sum = 0;
      for (int k = 0; k < a.columns(); ++k) sum += a[{row, k}] * b[{column, k}];
      (*this)[{row, column}] += scale * sum;
    }
  }
}

Matrix Fragment::gather(Step& step, size_t first_input) const {
  Matrix matrix(rows, columns);
  const bool is_replicated =
      registers * elements_per_register * step.grid.chip.lanes > rows * columns;
  std::vector<int> holders(is_replicated ? rows * columns : 0, -1);
  for (int index = 0; index < registers * elements_per_register; ++index) {
    const uint64_t* values = step.input(first_input + index / elements_per_register);
    const int shift = index % elements_per_register * type.bits;
    for (int lane : step.lanes()) {
      const Coordinate at = layout(lane, index);
      const double value = type.decode(values[lane] >> shift);
      if (is_replicated) {
        const int holder = std::exchange(holders[at.row * columns + at.column], lane);
        if (holder >= 0 && std::bit_cast<uint64_t>(matrix[at]) != std::bit_cast<uint64_t>(value)) {
          step.fail(Finding::invalid_operand, lane_bit(holder) | lane_bit(lane),
                    absl::StrFormat("both must hold the same element of a matrix operand, but "
                                    "have %g and %g",
                                    matrix[at], value));
        }
      }
      matrix[at] = value;
    }
  }
  return matrix;
}

void Fragment::scatter(Step& step, const Matrix& matrix) const {
  for (int reg = 0; reg < registers; ++reg) {
    uint64_t* values = step.output(reg);
    for (int lane : step.lanes()) {
      values[lane] = 0;
      for (int part = 0; part < elements_per_register; ++part) {
        const Coordinate at = layout(lane, reg * elements_per_register + part);
        values[lane] |= type.encode(matrix[at]) << (part * type.bits);
      }
    }
  }
}

void emit_matrix_multiply(Builder& builder, const Registers& outputs, const Registers& inputs,
                          const Fragment& a, const Fragment& b, const Fragment& c) {
  builder.emit(outputs, inputs, [a, b, c](Step& step) {
    if (!step.converge_warp()) return;
    Matrix result = c.gather(step, a.registers + b.registers);
    const Matrix left = a.gather(step, 0);
    result.add_product(left, b.gather(step, a.registers));
    c.scatter(step, result);
  });
}

}  // namespace kiln::sim
