// The suite's entry point and its assertions.
#include "harness.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>

namespace kiln::e2e {
namespace {

// Such as "dot_test.cc:12".
std::string marked_place;

void mark(std::string_view path, unsigned line) {
  marked_place = std::string(path.substr(path.rfind('/') + 1)) + ":" + std::to_string(line);
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected);
  return std::abs(actual - expected) <= allowed;
}

std::string coordinates_text(int position, const Shape& shape) {
  std::string text;
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim]) {
    text.insert(0, "[" + std::to_string(position % shape[dim]) + "]");
  }
  return text;
}

}  // namespace

static DeviceOptions options;

const Device& device() {
  static const Device opened = must(Device::open(must(Device::open()).name(), options));
  return opened;
}

std::string compiled_target() {
  const char* older = std::getenv("KILN_TARGET");
  return older && *older != '\0' && !device_runs_on_host() ? older : device().target();
}

bool device_runs_on_host() {
  return device().name() == "cpu" || device().name().starts_with("sim:");
}

AssertionResult is_ok(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status;
}

AssertionResult matches(const Array& actual, const Array& expected, Tolerance tolerance) {
  constexpr int kMostListed = 6;
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  AssertionResult failure = testing::AssertionFailure();
  int wrong = 0;
  for (int at = 0; at < actual.size(); ++at) {
    if (is_close(actual.values[at], expected.values[at], tolerance)) continue;
    if (++wrong > kMostListed) continue;
    failure << coordinates_text(at, expected.shape) << " is " << actual.values[at] << ", not "
            << expected.values[at] << "; ";
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return failure << wrong << " of " << actual.size() << " are wrong";
}

AssertionResult fails_with(const absl::Status& status, const Phrases& phrases) {
  if (status.ok()) return testing::AssertionFailure() << "there was no error";
  if (absl::IsInternal(status)) return testing::AssertionFailure() << status;
  for (std::string_view phrase : phrases) {
    if (std::string(status.message()).find(phrase) != std::string::npos) continue;
    return testing::AssertionFailure() << "`" << phrase << "` is not in " << status;
  }
  return testing::AssertionSuccess();
}

void mark_this_line(tl::SourceLine line) { mark(line.file_name(), line.line()); }
void mark_next_line(tl::SourceLine line) { mark(line.file_name(), line.line() + 1); }

AssertionResult fails_at_mark(const absl::Status& status, const Phrases& phrases) {
  const AssertionResult has_place = fails_with(status, {marked_place + ":"});
  return has_place ? fails_with(status, phrases) : has_place;
}

Tile positions(const Shape& shape) {
  if (shape.empty()) return 0;
  Tile position = tl::arange(0, shape[0]);
  for (size_t dim = 1; dim < shape.size(); ++dim) {
    position = tl::expand_dims(position, -1) * shape[dim] + tl::arange(0, shape[dim]);
  }
  return position;
}

Tile load_dense(const Tile& pointer, const Shape& shape) {
  return tl::load(pointer + positions(shape));
}

void store_dense(const Tile& pointer, const Tile& value) {
  tl::store(pointer + positions(value.shape()), value);
}

std::string shape_name(const Shape& shape) {
  std::string name;
  for (int extent : shape) name += (name.empty() ? "" : "x") + std::to_string(extent);
  return name;
}

void PrintTo(const Tiling& tiling, std::ostream* out) {
  *out << shape_name(tiling.shape) << "_on_" << tiling.warps << "_warps";
}

std::vector<Tiling> varied_tilings() {
  return {{{1}, 4},        {{3}, 1},         {{7}, 2},         {{100}, 4},     {{176}, 1},
          {{1000}, 16},    {{2048}, 4},      {{5, 13}, 1},     {{5, 13}, 8},   {{1, 64}, 2},
          {{100, 1}, 4},   {{32, 64}, 4},    {{128, 4}, 16},   {{12, 176}, 8}, {{3, 5, 7}, 4},
          {{4, 8, 16}, 2}, {{2, 33, 6}, 16}, {{2, 3, 4, 5}, 1}};
}

}  // namespace kiln::e2e

// With --first-gpu the suite runs on that, whatever KILN_DEVICE says, or skips if there is none.
// --seed=N changes how a simulator interleaves warps and blocks.
int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  if (argc == 2 && std::string_view(argv[1]) == "--first-gpu") {
    const std::string first = kiln::Device::available().front();
    if (first == "cpu") {
      std::cout << "skipped: there is no GPU\n";
      return kSkipped;
    }
    setenv("KILN_DEVICE", first.c_str(), 1);
  }
  if (argc == 2 && std::string_view(argv[1]).starts_with("--seed=")) {
    kiln::e2e::options.seed = std::stoull(argv[1] + std::strlen("--seed="));
  }
  try {
    const kiln::Device& device = kiln::e2e::device();
    std::cout << "device: " << device.name() << " (" << device.description() << ")\n";
  } catch (const std::runtime_error& error) {
    std::cerr << error.what() << "\n";
    return EXIT_FAILURE;
  }
  return RUN_ALL_TESTS();
}
