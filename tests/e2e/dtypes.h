// What the tests know about each dtype, from the formats' definitions and not from Kiln.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <ostream>
#include <string_view>
#include <vector>

namespace kiln {

// Names a dtype as Triton does. GoogleTest looks for this in the namespace of the type.
void PrintTo(DType dtype, std::ostream* out);

}  // namespace kiln

namespace kiln::e2e {

// But for float8e4b15, which holds no integer above 1.
std::vector<DType> all_dtypes();
// Of 8 bits and more.
std::vector<DType> integer_dtypes();
// Of 16 bits and more.
std::vector<DType> float_dtypes();
// Throws if no dtype has this name.
DType dtype_named(std::string_view name);

int bit_width(DType dtype);
bool is_float(DType dtype);
bool holds_negatives(DType dtype);
// The distance from 1 to the next float.
double epsilon(DType dtype);

// The low bits of `value`, as an integer of this dtype.
double wrapped(DType dtype, int64_t value);
// The nearest float of this dtype, with ties to even, for a value that does not overflow it.
double rounded(DType dtype, double value);
// The same, towards zero.
double truncated(DType dtype, double value);

}  // namespace kiln::e2e
