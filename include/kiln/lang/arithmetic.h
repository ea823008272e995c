// Elementwise operations, and the matrix product. Operands broadcast and promote as in Triton.
#pragma once

#include <kiln/lang/tile.h>

namespace kiln::lang {

// Integer `/` and `%` truncate. `>>` follows the sign of its left operand. Adding an integer to a
// pointer moves it by that many elements.
KILN_API Tile operator+(const Operand& x, const Operand& y);
KILN_API Tile operator-(const Operand& x, const Operand& y);
KILN_API Tile operator*(const Operand& x, const Operand& y);
KILN_API Tile operator/(const Operand& x, const Operand& y);
KILN_API Tile operator%(const Operand& x, const Operand& y);
KILN_API Tile operator&(const Operand& x, const Operand& y);
KILN_API Tile operator|(const Operand& x, const Operand& y);
KILN_API Tile operator^(const Operand& x, const Operand& y);
KILN_API Tile operator<<(const Operand& x, const Operand& y);
KILN_API Tile operator>>(const Operand& x, const Operand& y);
KILN_API Tile operator==(const Operand& x, const Operand& y);
KILN_API Tile operator!=(const Operand& x, const Operand& y);
KILN_API Tile operator<(const Operand& x, const Operand& y);
KILN_API Tile operator<=(const Operand& x, const Operand& y);
KILN_API Tile operator>(const Operand& x, const Operand& y);
KILN_API Tile operator>=(const Operand& x, const Operand& y);
KILN_API Tile operator-(const Operand& x);
KILN_API Tile operator~(const Operand& x);
KILN_API Tile operator!(const Operand& x);

KILN_API Tile& operator+=(Tile& x, const Operand& y);
KILN_API Tile& operator-=(Tile& x, const Operand& y);
KILN_API Tile& operator*=(Tile& x, const Operand& y);
KILN_API Tile& operator/=(Tile& x, const Operand& y);
KILN_API Tile& operator%=(Tile& x, const Operand& y);
KILN_API Tile& operator&=(Tile& x, const Operand& y);
KILN_API Tile& operator|=(Tile& x, const Operand& y);
KILN_API Tile& operator^=(Tile& x, const Operand& y);
KILN_API Tile& operator<<=(Tile& x, const Operand& y);
KILN_API Tile& operator>>=(Tile& x, const Operand& y);

KILN_API Tile cast(const Operand& input, DType dtype, CastOptions options = {});
KILN_API Tile where(const Operand& condition, const Operand& x, const Operand& y);

enum class PropagateNan : uint8_t { none, all };
struct MinMaxOptions {
  PropagateNan propagate_nan = PropagateNan::none;
};
KILN_API Tile maximum(const Operand& x, const Operand& y, MinMaxOptions options = {});
KILN_API Tile minimum(const Operand& x, const Operand& y, MinMaxOptions options = {});

KILN_API Tile abs(const Operand& x);
KILN_API Tile fma(const Operand& x, const Operand& y, const Operand& z);
// (x + divisor - 1) / divisor
KILN_API Tile cdiv(const Operand& x, const Operand& divisor);

// These take floats. Narrow ones are computed in float32 and rounded back.
KILN_API Tile exp(const Operand& x);
KILN_API Tile exp2(const Operand& x);
KILN_API Tile log(const Operand& x);
KILN_API Tile log2(const Operand& x);
KILN_API Tile sqrt(const Operand& x);
KILN_API Tile rsqrt(const Operand& x);
KILN_API Tile floor(const Operand& x);
KILN_API Tile ceil(const Operand& x);
KILN_API Tile sin(const Operand& x);
KILN_API Tile cos(const Operand& x);
KILN_API Tile erf(const Operand& x);
KILN_API Tile sigmoid(const Operand& x);

enum class InputPrecision : uint8_t { tf32, ieee };
struct DotOptions {
  Operand acc;
  InputPrecision input_precision = InputPrecision::tf32;  // for float32 operands
};
// input * other + acc, of two dimensions, or three with a batch. The result is int32 for 8-bit
// integers, float64 for float64, and otherwise float32.
KILN_API Tile dot(const Operand& input, const Operand& other, const DotOptions& options = {});

}  // namespace kiln::lang
