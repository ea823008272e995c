// Runs the library's matmul and softmax on the best device present, checks them and times them.
#include <kiln/kernels.h>
#include <kiln/kiln.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iomanip>
#include <iostream>
#include <random>
#include <vector>

namespace {

using kiln::BFloat16;

void must(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status.message() << "\n";
  std::exit(1);
}

template <class T>
T must(absl::StatusOr<T> result) {
  must(result.status());
  return *std::move(result);
}

template <class T>
std::vector<T> random_values(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<T> values(count);
  for (T& value : values) value = T(normal(random));
  return values;
}

// The mean time of a run, after one that compiles.
double seconds_for(const kiln::Device& device, int runs, const std::function<absl::Status()>& run) {
  must(run());
  must(device.synchronize());
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < runs; ++index) must(run());
  must(device.synchronize());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
}

void check(const char* name, double got, double wanted, double tolerance) {
  if (std::abs(got - wanted) <= tolerance) return;
  std::cerr << name << " gave " << got << " in place of " << wanted << "\n";
  std::exit(1);
}

void show_matmul(const kiln::Device& device, int size, int runs) {
  const size_t count = size_t{1} * size * size;
  const auto a = random_values<BFloat16>(count, 1);
  const auto b = random_values<BFloat16>(count, 2);
  const auto device_a = must(device.upload(a));
  const auto device_b = must(device.upload(b));
  const auto device_c = must(device.allocate<BFloat16>(count));
  const double seconds = seconds_for(device, runs, [&] {
    return kiln::kernels::matmul(device, {device_a.data(), size}, {device_b.data(), size},
                                 {device_c.data(), size}, size, size, size);
  });

  const auto c = must(device_c.download());
  // A prime step visits every part of every tile.
  for (size_t index = 0; index < count; index += 4099) {
    double wanted = 0;
    for (int k = 0; k < size; ++k) {
      wanted += double{a[index / size * size + k]} * b[size_t{1} * k * size + index % size];
    }
    check("matmul", c[index], wanted, 0.01 * (1 + std::abs(wanted)));
  }
  std::cout << "matmul   " << size << " cubed, bf16: correct, " << seconds * 1e3 << " ms, "
            << 2e-12 * count * size / seconds << " TFLOP/s\n";
}

void show_softmax(const kiln::Device& device, int size, int runs) {
  const size_t count = size_t{1} * size * size;
  const auto x = random_values<float>(count, 3);
  const auto device_x = must(device.upload(x));
  const auto device_out = must(device.allocate<float>(count));
  const double seconds = seconds_for(device, runs, [&] {
    return kiln::kernels::softmax(device, device_x.data(), device_out.data(), size, size);
  });

  const auto out = must(device_out.download());
  for (size_t row = 0; row < count; row += size) {
    double total = 0;
    for (int column = 0; column < size; ++column) total += std::exp(x[row + column]);
    for (int column = 0; column < size; ++column) {
      const double wanted = std::exp(x[row + column]) / total;
      check("softmax", out[row + column], wanted, 1e-5 * wanted);
    }
  }
  std::cout << "softmax  " << size << " squared, fp32: correct, " << seconds * 1e3 << " ms, "
            << 8e-9 * count / seconds << " GB/s\n";
}

}  // namespace

int main() {
  // Unless the user has chosen a folder.
  setenv("KILN_DUMP", "kiln-dump", 0);
  const kiln::Device device = must(kiln::Device::open());
  std::cout << std::setprecision(4) << "device   " << device.name() << ", " << device.description()
            << "\n";
  const bool is_gpu = device.name() != "cpu" && !device.name().starts_with("sim:");
  show_matmul(device, is_gpu ? 4096 : 256, is_gpu ? 20 : 1);
  show_softmax(device, is_gpu ? 4096 : 256, is_gpu ? 20 : 1);

  if (device.target().empty()) {
    // The interpreter runs the traced IR, so there are no stages to see until a GPU is named.
    std::cout << "device   sim:sm90, a simulated H100\n";
    show_matmul(must(kiln::Device::open("sim:sm90")), 128, 1);
  }
  std::cout << "stages   " << std::filesystem::absolute(std::getenv("KILN_DUMP")).string() << "\n";
}
