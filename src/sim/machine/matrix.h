// The arithmetic of matrix instructions, and the moving of their operands from and to registers.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "sim/machine/step.h"

namespace kiln::sim {

struct ElementType {
  int bits = 0;  // in a register or in memory
  // Null for integers. A narrower format, which is tf32, takes the high bits and ignores the rest.
  const FloatFormat* format = nullptr;
  bool is_signed = true;
  bool saturates = false;  // an integer result is clamped and does not wrap

  double decode(uint64_t encoded) const {
    encoded &= low_bits(bits);
    if (format != nullptr) return format->decode(encoded >> (bits - format->bits));
    return is_signed ? static_cast<double>(sign_extend(encoded, bits))
                     : static_cast<double>(encoded);
  }
  uint64_t encode(double value) const;
};

// A is held as M by K and B as N by K, so that the two have the same layouts.
struct Coordinate {
  int row = 0;
  int column = 0;

  bool operator==(const Coordinate&) const = default;
};

// Doubles hold every product and, for integers, every sum exactly.
class Matrix {
 public:
  Matrix(int rows, int columns) : rows_(rows), columns_(columns), values_(rows * columns) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  double& operator[](Coordinate at) { return values_[at.row * columns_ + at.column]; }
  double operator[](Coordinate at) const { return values_[at.row * columns_ + at.column]; }

  // Adds `scale` times A times B.
  void add_product(const Matrix& a, const Matrix& b, double scale = 1);

 private:
  int rows_;
  int columns_;
  std::vector<double> values_;
};

// Where a lane's element `index` lies in the matrix.
using FragmentLayout = std::function<Coordinate(int lane, int index)>;

// A matrix that is spread over a warp's registers, lowest bits first.
struct Fragment {
  int rows = 0;
  int columns = 0;
  ElementType type;
  int registers = 0;  // in each lane
  int elements_per_register = 1;
  FragmentLayout layout;

  // Reads from the inputs from `first_input` on. Lanes that hold the same element must agree.
  Matrix gather(Step& step, size_t first_input) const;
  // Writes all of the outputs.
  void scatter(Step& step, const Matrix& matrix) const;
};

// Emits D = A * B + C for a whole warp. The inputs are the registers of A, B and C.
void emit_matrix_multiply(Builder& builder, const Registers& outputs, const Registers& inputs,
                          const Fragment& a, const Fragment& b, const Fragment& c);

}  // namespace kiln::sim
