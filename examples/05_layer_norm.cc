// Lesson 5: layer normalisation, forward and backward, with atomics.
//
//   y = normal * weight + bias,   where normal = (x - mean) / sqrt(variance + epsilon) in each row
//
// The gradients of the weight and the bias are sums over all rows. Each program adds up its own
// rows in registers, and then adds that to memory with one atomic for each column.
#include "lesson.h"

using In = tl::Ptr<const float>;
using Out = tl::Ptr<float>;

constexpr int kRows = 19;
constexpr int kColumns = 300;
constexpr double kEpsilon = 1e-5;

Tile mean_of(const Tile& row) { return tl::sum(row) / row.numel(); }

auto make_forward() {
  return kiln::kernel("forward", [](In x, In weight, In bias, Out y, Out means, Out scales) {
    const Tile row = tl::program_id(0);
    const Tile columns = tl::arange(0, kColumns);
    const Tile values = tl::load(x + row * kColumns + columns);
    const Tile mean = mean_of(values);
    const Tile centred = values - mean;
    const Tile scale = tl::rsqrt(mean_of(centred * centred) + kEpsilon);
    tl::store(y + row * kColumns + columns,
              centred * scale * tl::load(weight + columns) + tl::load(bias + columns));
    // For the backward pass.
    tl::store(means + row, mean);
    tl::store(scales + row, scale);
  });
}

auto make_backward() {
  return kiln::kernel("backward", [](In x, In weight, In means, In scales, In dy, Out dx,
                                     Out dweight, Out dbias, tl::I32 rows) {
    const Tile columns = tl::arange(0, kColumns);
    const Tile weights = tl::load(weight + columns);
    Tile weight_sum = tl::zeros({kColumns}, tl::float32);
    Tile bias_sum = weight_sum;
    for (const Tile& row : tl::range(tl::program_id(0), rows, tl::num_programs(0))) {
      const Tile at = row * kColumns + columns;
      const Tile scale = tl::load(scales + row);
      const Tile normal = (tl::load(x + at) - tl::load(means + row)) * scale;
      const Tile gradient = tl::load(dy + at);
      const Tile weighted = gradient * weights;
      tl::store(dx + at,
                (weighted - mean_of(weighted) - normal * mean_of(weighted * normal)) * scale);
      weight_sum += gradient * normal;
      bias_sum += gradient;
    }
    // No other memory depends on these sums, so they need no ordering.
    tl::atomic_add(dweight + columns, weight_sum, {.sem = tl::Semantic::relaxed});
    tl::atomic_add(dbias + columns, bias_sum, {.sem = tl::Semantic::relaxed});
  });
}

// On the host: one row, normalised after `nudge` is added to one of its columns.
std::vector<double> normalised(const std::vector<float>& x, int row, int column = 0,
                               double nudge = 0) {
  std::vector<double> values(x.begin() + row * kColumns, x.begin() + (row + 1) * kColumns);
  values[column] += nudge;
  double mean = 0;
  double variance = 0;
  for (double value : values) mean += value / kColumns;
  for (double value : values) variance += (value - mean) * (value - mean) / kColumns;
  for (double& value : values) value = (value - mean) / std::sqrt(variance + kEpsilon);
  return values;
}

int main() {
  const kiln::Device device = must(kiln::Device::open());
  const auto upload = [&](const std::vector<float>& values) { return must(device.upload(values)); };
  const auto zeros = [&](int count) { return upload(std::vector<float>(count)); };
  const std::vector<float> x = random_values<float>(kRows * kColumns, 1);
  const std::vector<float> dy = random_values<float>(kRows * kColumns, 2);
  const std::vector<float> weight = random_values<float>(kColumns, 3);
  const std::vector<float> bias = random_values<float>(kColumns, 4);
  const auto y = zeros(kRows * kColumns), dx = zeros(kRows * kColumns);
  const auto means = zeros(kRows), scales = zeros(kRows);
  const auto dweight = zeros(kColumns), dbias = zeros(kColumns);

  must(make_forward().launch(device, kRows, upload(x), upload(weight), upload(bias), y, means,
                             scales));
  must(make_backward().launch(device, 4, upload(x), upload(weight), means, scales, upload(dy), dx,
                              dweight, dbias, kRows));

  constexpr double kTolerance = 1e-4;
  const auto forward = [&](int at) {
    const int column = at % kColumns;
    return normalised(x, at / kColumns)[column] * weight[column] + bias[column];
  };
  // The gradient by its definition: how sum(y * dy) changes when one input does.
  const auto slope = [&](int at) {
    constexpr double kStep = 1e-4;
    const int row = at / kColumns;
    const std::vector<double> above = normalised(x, row, at % kColumns, kStep);
    const std::vector<double> below = normalised(x, row, at % kColumns, -kStep);
    double change = 0;
    for (int column = 0; column < kColumns; ++column) {
      change += (above[column] - below[column]) * weight[column] * dy[row * kColumns + column];
    }
    return change / (2 * kStep);
  };
  std::vector<double> weight_sums(kColumns), bias_sums(kColumns);
  for (int at = 0; at < kRows * kColumns; ++at) {
    weight_sums[at % kColumns] += dy[at] * normalised(x, at / kColumns)[at % kColumns];
    bias_sums[at % kColumns] += dy[at];
  }
  check("y", y, forward, kTolerance);
  check("dx", dx, slope, kTolerance);
  check("dweight", dweight, [&](int at) { return weight_sums[at]; }, kTolerance);
  check("dbias", dbias, [&](int at) { return bias_sums[at]; });
}
