// Lesson 2: softmax, with reductions and a loop on the device.
//
// Each row is read once and written once; all that is between stays in registers. There are only as
// many programs as the chip can hold, and each takes one row after another.
#include <algorithm>

#include "lesson.h"

auto make_softmax(int columns) {
  return kiln::kernel("softmax", [=](tl::Ptr<const float> x, tl::Ptr<float> out, tl::I32 rows) {
    // With num_stages, the next row is on its way while this one is computed.
    for (const Tile& row :
         tl::range(tl::program_id(0), rows, tl::num_programs(0), {.num_stages = 2})) {
      // A tile may have any extent, so a row needs no mask. Offsets past 2^31 need 64 bits.
      const Tile at = row.to(tl::int64) * columns + tl::arange(0, columns);
      const Tile values = tl::load(x + at);
      // Subtracting the maximum keeps the exponentials from overflowing.
      const Tile powers = tl::exp(values - tl::max(values));
      tl::store(out + at, powers / tl::sum(powers));
    }
  });
}

int main() {
  constexpr int kRows = 23;
  constexpr int kColumns = 781;
  const kiln::Device device = must(kiln::Device::open());
  const std::vector<float> x = random_values<float>(kRows * kColumns, 1);
  const kiln::Buffer<float> out = must(device.allocate<float>(x.size()));

  const int programs = std::min(kRows, 2 * device.multiprocessors());
  must(make_softmax(kColumns).launch(device, programs, must(device.upload(x)), out, kRows));

  std::vector<double> sums(kRows);
  for (int at = 0; at < std::ssize(x); ++at) sums[at / kColumns] += std::exp(x[at]);
  check("softmax", out, [&](int at) { return std::exp(x[at]) / sums[at / kColumns]; }, 1e-7);
}
