// The host's side of the tests. Nothing here calls Kiln.
#include "reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

namespace kiln::e2e {
namespace {

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// The elements along `axis` whose other coordinates are `index`.
std::vector<double> line_through(const Array& x, Index index, int axis) {
  std::vector<double> line;
  index.insert(index.begin() + axis, 0);
  for (; index[axis] < x.shape[axis]; ++index[axis]) line.push_back(x.at(index));
  return line;
}

double fold(const std::vector<double>& line, const Binary& combine) {
  return std::accumulate(line.begin() + 1, line.end(), line.front(), combine);
}

}  // namespace

double Array::at(const Index& index) const {
  int position = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    position = position * shape[dim] + (shape[dim] == 1 ? 0 : index[dim]);
  }
  return values.at(position);
}

int element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies());
}

Array filled(const Shape& shape, double value) {
  Array result;
  result.shape = shape;
  result.values.assign(element_count(shape), value);
  return result;
}

Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element) {
  Array result = filled(shape, 0);
  Index index(shape.size(), 0);
  for (double& value : result.values) {
    value = element(index);
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (++index[dim] < shape[dim]) break;
      index[dim] = 0;
    }
  }
  return result;
}

Array tabulate(int count, const std::function<double(int)>& element) {
  return tabulate(Shape{count}, [&](const Index& index) { return element(index[0]); });
}

Array tabulate(int rows, int columns, const std::function<double(int, int)>& element) {
  return tabulate({rows, columns}, [&](const Index& index) { return element(index[0], index[1]); });
}

Array counting(const Shape& shape) {
  Array result = filled(shape, 0);
  std::iota(result.values.begin(), result.values.end(), 0);
  return result;
}

Array random_integers(const Shape& shape, unsigned seed, int64_t low, int64_t high) {
  std::mt19937_64 random(seed);
  Array result = filled(shape, 0);
  for (double& value : result.values) {
    value = static_cast<double>(low + static_cast<int64_t>(random() % (high - low + 1)));
  }
  return result;
}

Array map(const Array& x, const Unary& function) {
  Array result = x;
  for (double& value : result.values) value = function(value);
  return result;
}

Array map(const Array& x, const Array& y, const Binary& function) {
  Shape shape = x.shape;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    shape[dim] = std::max(shape[dim], y.shape.at(dim));
  return tabulate(shape, [&](const Index& index) { return function(x.at(index), y.at(index)); });
}

Array plus(const Array& x, const Array& y) { return map(x, y, std::plus()); }

Array scaled(const Array& x, double factor) {
  return map(x, [&](double value) { return value * factor; });
}

Array reshaped(Array x, const Shape& shape) {
  x.shape = shape;
  return x;
}

Array permuted(const Array& x, const std::vector<int>& order) {
  Shape shape(order.size());
  for (size_t dim = 0; dim < order.size(); ++dim) shape[dim] = x.shape[order[dim]];
  Index source(order.size());
  return tabulate(shape, [&](const Index& index) {
    for (size_t dim = 0; dim < order.size(); ++dim) source[order[dim]] = index[dim];
    return x.at(source);
  });
}

Array transposed(const Array& x) {
  std::vector<int> order(x.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[order.size() - 2], order.back());
  return permuted(x, order);
}

Array window(const Array& x, const Index& origin, const Shape& shape, double outside) {
  Index source(shape.size());
  return tabulate(shape, [&](const Index& index) {
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      source[dim] = origin[dim] + index[dim];
      if (source[dim] < 0 || source[dim] >= x.shape[dim]) return outside;
    }
    return x.at(source);
  });
}

Array padded(const Array& matrix, int stride, double padding) {
  return window(matrix, {0, 0}, {matrix.shape[0], stride}, padding);
}

Array joined(const std::vector<Array>& parts) {
  Array result;
  for (const Array& part : parts) {
    result.values.insert(result.values.end(), part.values.begin(), part.values.end());
  }
  result.shape = {result.size()};
  return result;
}

double larger(double x, double y) { return std::fmax(x, y); }
double smaller(double x, double y) { return std::fmin(x, y); }

Array reduced(const Array& x, int axis, const Binary& combine) {
  return tabulate(without_axis(x.shape, axis),
                  [&](const Index& index) { return fold(line_through(x, index, axis), combine); });
}

Array scanned(const Array& x, int axis, const Binary& combine, bool reverse) {
  Array result = x;
  const int length = x.shape[axis];
  const int stride = element_count({x.shape.begin() + axis + 1, x.shape.end()});
  for (int step = 0; step < x.size(); ++step) {
    if (step / stride % length == 0) continue;
    const int at = reverse ? x.size() - 1 - step : step;
    const int previous = reverse ? at + stride : at - stride;
    result.values[at] = combine(result.values[previous], x.values[at]);
  }
  return result;
}

Array position_of_extreme(const Array& x, int axis, const Binary& combine) {
  return tabulate(without_axis(x.shape, axis), [&](const Index& index) {
    const std::vector<double> line = line_through(x, index, axis);
    return static_cast<double>(std::ranges::find(line, fold(line, combine)) - line.begin());
  });
}

Array product(const Array& a, const Array& b) {
  const int rows = a.shape[a.shape.size() - 2];
  const int depth = a.shape.back();
  const int columns = b.shape.back();
  Shape shape = a.shape;
  shape.back() = columns;
  Array result = filled(shape, 0);
  // Bare pointers, because tests are not optimised. `row` runs on through all of the batches.
  for (int row = 0; row < result.size() / columns; ++row) {
    double* sums = &result.values[row * columns];
    for (int inner = 0; inner < depth; ++inner) {
      const double factor = a.values[row * depth + inner];
      const double* terms = &b.values[(row / rows * depth + inner) * columns];
      for (int column = 0; column < columns; ++column) sums[column] += factor * terms[column];
    }
  }
  return result;
}

Array row_softmax(const Array& matrix) {
  const auto by_row = [](const Array& x, const Binary& combine) {
    return reshaped(reduced(x, 1, combine), {x.shape[0], 1});
  };
  const Array weights =
      map(matrix, by_row(matrix, larger), [](double x, double top) { return std::exp(x - top); });
  return map(weights, by_row(weights, std::plus()), std::divides());
}

}  // namespace kiln::e2e
