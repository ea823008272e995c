// Lesson 4: dropout, with random numbers that are never stored.
//
// tl::rand is a function of a seed and an offset. So the backward pass needs no saved mask: it runs
// the same kernel on the gradient, with the same seed, and drops the same elements.
#include <algorithm>

#include "lesson.h"

constexpr int kBlock = 1024;

auto make_dropout() {
  return kiln::kernel("dropout", [](tl::Ptr<const float> x, tl::Ptr<float> out, tl::I32 count,
                                    tl::F32 chance, tl::I64 seed) {
    const Tile at = tl::program_id(0) * kBlock + tl::arange(0, kBlock);
    const Tile inside = at < count;
    const Tile is_kept = tl::rand(seed, at) > chance;
    // What is kept grows, so that the expected value stays the same.
    const Tile scaled = tl::load(x + at, {.mask = inside}) / (1 - chance);
    tl::store(out + at, tl::where(is_kept, scaled, 0), {.mask = inside});
  });
}

int main() {
  constexpr int kCount = 10'000;
  constexpr float kChance = 0.25;
  const kiln::Device device = must(kiln::Device::open());
  const auto dropout = make_dropout();
  const auto run = [&](const std::vector<float>& values, int64_t seed) {
    const kiln::Buffer<float> out = must(device.allocate<float>(kCount));
    must(dropout.launch(device, kiln::cdiv(kCount, kBlock), must(device.upload(values)), out,
                        kCount, kChance, seed));
    return out;
  };

  const std::vector<float> ones(kCount, 1);
  const std::vector<float> forward = must(run(ones, 123).download());
  const double dropped = static_cast<double>(std::ranges::count(forward, 0)) / kCount;
  std::cout << "dropped " << dropped << "\n";
  if (std::abs(dropped - kChance) > 0.02 || forward == must(run(ones, 124).download()))
    return EXIT_FAILURE;

  const std::vector<float> gradient = random_values<float>(kCount, 1);
  check(
      "dropout", run(gradient, 123),
      [&](int at) { return forward[at] == 0 ? 0 : gradient[at] / (1 - kChance); }, 1e-5);
}
