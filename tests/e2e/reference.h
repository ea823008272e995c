// Arrays on the host, and the plain loops that compute what a kernel should give.
//
// Every element is a double. Most tests use small integers, whose sums and products are exact in
// any order, so that results compare with equality.
#pragma once

#include <kiln/kiln.h>

#include <functional>
#include <initializer_list>
#include <limits>
#include <vector>

namespace kiln::e2e {

using lang::Shape;
using Index = std::vector<int>;
using Unary = std::function<double(double)>;
using Binary = std::function<double(double, double)>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Array {
  Array() = default;
  Array(std::initializer_list<double> list) : shape{static_cast<int>(list.size())}, values(list) {}

  int size() const { return static_cast<int>(values.size()); }
  // A dimension of extent 1 takes any coordinate, as if it were broadcast.
  double at(const Index& index) const;

  Shape shape;
  std::vector<double> values;  // row-major
};

int element_count(const Shape& shape);

Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element);
Array tabulate(int count, const std::function<double(int)>& element);
Array tabulate(int rows, int columns, const std::function<double(int, int)>& element);
Array filled(const Shape& shape, double value);
inline Array scalar(double value) { return filled({}, value); }
// 0, 1, 2, ... in row-major order.
Array counting(const Shape& shape);
// Integers from `low` to `high`, which depend only on the seed.
Array random_integers(const Shape& shape, unsigned seed, int64_t low = -3, int64_t high = 3);

Array map(const Array& x, const Unary& function);
// The ranks are equal, and extents of 1 broadcast.
Array map(const Array& x, const Array& y, const Binary& function);
Array plus(const Array& x, const Array& y);
Array scaled(const Array& x, double factor);

Array reshaped(Array x, const Shape& shape);
Array permuted(const Array& x, const std::vector<int>& order);
// Swaps the last two dimensions.
Array transposed(const Array& x);
// The block of `shape` that starts at `origin`, with `outside` where it overhangs.
Array window(const Array& x, const Index& origin, const Shape& shape, double outside = 0);
// A matrix whose rows are continued with `padding` to `stride` elements.
Array padded(const Array& matrix, int stride, double padding);
// The elements of each in turn, in one dimension.
Array joined(const std::vector<Array>& parts);

double larger(double x, double y);   // skips NaN
double smaller(double x, double y);  // skips NaN
Array reduced(const Array& x, int axis, const Binary& combine);
Array scanned(const Array& x, int axis, const Binary& combine, bool reverse = false);
// Along `axis`, the first coordinate at which `combine` finds its extreme.
Array position_of_extreme(const Array& x, int axis, const Binary& combine);
// The matrix product, with an optional batch dimension in front.
Array product(const Array& a, const Array& b);
Array row_softmax(const Array& matrix);

}  // namespace kiln::e2e
