// Runs a matmul example on small integers, whose products are exact, and checks every element.
#pragma once

#include <kiln/kiln.h>

#include <cstdio>
#include <vector>

// `launch(device, a, b, c)` computes c = a * transpose(b), all row-major. Gives an exit code.
template <class In, class Out, class Launch>
int check_matmul(int m, int n, int k, Launch launch) {
  const auto element = [](int row, int column) {
    return static_cast<float>((row * 7 + column * column + row * column / 5) % 3 - 1);
  };
  const auto matrix = [&](int first_row, int rows) {
    std::vector<In> values;
    for (int at = 0; at < rows * k; ++at) values.push_back(In(element(first_row + at / k, at % k)));
    return values;
  };
  const auto failure = [](const absl::Status& status) {
    std::fprintf(stderr, "%s\n", status.ToString().c_str());
    return 1;
  };

  const auto device = kiln::Device::open();
  if (!device.ok()) return failure(device.status());
  const auto a = device->upload(matrix(0, m));
  const auto b = device->upload(matrix(m, n));
  const auto c = device->upload(std::vector<Out>(m * n));
  for (const absl::Status& status : {a.status(), b.status(), c.status()}) {
    if (!status.ok()) return failure(status);
  }
  if (const absl::Status status = launch(*device, *a, *b, *c); !status.ok()) return failure(status);
  const auto result = c->download();
  if (!result.ok()) return failure(result.status());

  int wrong = 0;
  for (int at = 0; at < m * n; ++at) {
    float sum = 0;
    for (int depth = 0; depth < k; ++depth)
      sum += element(at / n, depth) * element(m + at % n, depth);
    if (static_cast<float>((*result)[at]) != static_cast<float>(Out(sum))) ++wrong;
  }
  std::printf("%d x %d x %d on %s: %d wrong\n", m, n, k, device->name().c_str(), wrong);
  return wrong == 0 ? 0 : 1;
}
