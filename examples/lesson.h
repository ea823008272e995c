// What the lessons share: short names, test data, and checks that end the program if they fail.
#pragma once

#include <kiln/kiln.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

namespace tl = kiln::lang;
using tl::all;
using tl::none;
using tl::Tile;

inline void must(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::exit(EXIT_FAILURE);
}

template <class T>
T must(absl::StatusOr<T> result) {
  must(result.status());
  return *std::move(result);
}

// Whole numbers, so that sums and products are exact in any order.
template <class T>
std::vector<T> random_values(int count, unsigned seed, int low = -3, int high = 3) {
  std::mt19937 random(seed);
  std::vector<T> values;
  for (int at = 0; at < count; ++at) {
    values.push_back(static_cast<T>(low + static_cast<int>(random() % (high - low + 1))));
  }
  return values;
}

// `expected` takes an element's index.
template <class T, class Expected>
void check(std::string_view name, const kiln::Buffer<T>& buffer, Expected expected,
           double tolerance = 0) {
  const std::vector<T> actual = must(buffer.download());
  for (int at = 0; at < std::ssize(actual); ++at) {
    const double wanted = expected(at);
    if (std::abs(actual[at] - wanted) <= tolerance) continue;
    std::cerr << name << "[" << at << "] is " << actual[at] << ", not " << wanted << "\n";
    std::exit(EXIT_FAILURE);
  }
  std::cout << name << " ok\n";
}
