// Arithmetic that gives the same result in any order and on any unit.
//
// Integers wrap, which is exact. Floats hold whole numbers, and carry a bound on their magnitude
// that is kept low enough for nothing to round.
#pragma once

#include <kiln/kiln.h>

#include "choices.h"

namespace kiln::fuzz {

namespace tl = kiln::lang;
using tl::Shape;
using tl::Tile;

struct Value {
  Tile tile;
  double bound = 0;  // means nothing for an integer
};

inline bool is_float(DType dtype) { return tl::Type(dtype).is_floating(); }
inline bool is_float8(DType dtype) { return is_float(dtype) && tl::Type(dtype).bit_width() == 8; }

// Every whole number up to this is exact in a float of the dtype.
double capacity(DType dtype);
// Hopper adds the products of 8-bit floats with 14 binary digits.
inline constexpr double kFloat8SumCapacity = 1 << 13;

// Leaves a value that is within `limit` alone, and keeps the low bits of any other.
Value fit(const Value& value, double limit);
Value convert(const Value& value, DType dtype);

// Any operation on one or two tiles of one type.
Value transform(Choices& choices, const Value& value);
Value combine(Choices& choices, const Value& left, const Value& right);
Tile compare(Choices& choices, const Tile& left, const Tile& right);

DType accumulator_dtype(DType operand);
// The operands of a dot, made small enough for its result to stay within `limit`.
struct Factors {
  Factors(const Value& first, const Value& second, double limit);
  double bound() const { return left.bound * right.bound * left.tile.shape().back(); }

  Value left;
  Value right;
};

}  // namespace kiln::fuzz
