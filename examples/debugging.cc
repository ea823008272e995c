// The kernels that docs/debugging.md looks into.
//
//   debugging wrong           runs a kernel that lacks a mask
//   debugging report SIZE     prints a matmul's summary, and writes matmul.html
//   debugging timeline SIZE   runs that matmul with timers, and writes matmul.json
#include <kiln/report.h>
#include <kiln/timer.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "lesson.h"

namespace timer = kiln::timer;
using kiln::Float16;

constexpr int kRows = 128, kColumns = 256, kDepth = 64;

// c = a * transpose(b), all of them square.
auto make_matmul(bool is_timed) {
  return kiln::kernel(
      "matmul", {.num_warps = 8, .num_stages = 4},
      [=](tl::Ptr<const Float16> a, tl::Ptr<const Float16> b, tl::Ptr<Float16> c, tl::I32 size,
          tl::Ptr<uint64_t> events) {
        if (is_timed) timer::init(events);
        const auto blocks_of = [&](const Tile& matrix, const kiln::lang::Shape& block) {
          return tl::make_tensor_descriptor(matrix, {size, size}, {size, 1}, block);
        };
        const auto lhs = blocks_of(a, {kRows, kDepth});
        const auto rhs = blocks_of(b, {kColumns, kDepth});
        const auto out = blocks_of(c, {kRows, kColumns});
        const Tile across = tl::cdiv(size, kColumns);
        const Tile tiles = tl::cdiv(size, kRows) * across;
        for (const Tile& tile : tl::range(tl::program_id(0), tiles, tl::num_programs(0))) {
          const Tile row = tile / across * kRows;
          const Tile column = tile % across * kColumns;
          Tile sum = tl::zeros({kRows, kColumns}, tl::float32);
          for (const Tile& at : tl::range(0, size, kDepth)) {
            timer::start("load");
            const Tile left = lhs.load({row, at});
            const Tile right = rhs.load({column, at});
            timer::end("load");
            const timer::Scope multiply("multiply");
            sum = tl::dot(left, tl::trans(right), {.acc = sum});
          }
          const timer::Scope store("store");
          out.store({row, column}, sum);
        }
      });
}

void run_without_a_mask() {
  const auto twice = kiln::kernel("twice", [](tl::Ptr<float> x, tl::I32 count) {
    const Tile at = tl::program_id(0) * 256 + tl::arange(0, 256);
    const Tile values = tl::load(x + at);
    tl::store(x + at, values * 2, {.mask = at < count});
  });
  constexpr int kCount = 1000;
  const kiln::Device device = must(kiln::Device::open());
  const auto x = must(device.upload(random_values<float>(kCount, 1)));
  must(twice.launch(device, kiln::cdiv(kCount, 256), x, kCount));
  must(device.synchronize());
}

void write_report(int size) {
  const auto compiled =
      must(make_matmul(false).compile("sm90", nullptr, nullptr, nullptr, size, nullptr));
  const kiln::Report report = must(kiln::make_report(compiled));
  std::cout << report.text;
  std::ofstream("matmul.html") << report.html;
}

void print_totals(const timer::Timeline& timeline) {
  std::map<std::pair<int, std::string>, std::vector<int64_t>> lengths;
  for (const timer::Span& span : timeline.spans) {
    lengths[{span.partition, span.name}].push_back(span.end - span.start);
  }
  for (auto& [key, all_of_them] : lengths) {
    std::ranges::sort(all_of_them);
    std::cout << "partition " << key.first << ", " << key.second << ": " << all_of_them.size()
              << " spans, median " << all_of_them[all_of_them.size() / 2] << " ns\n";
  }
  std::cout << timeline.dropped << " events dropped\n";
}

// A load is in flight from the end of the producer's span until the consumers ask for its data.
void print_overlap(const timer::Timeline& timeline) {
  const auto spans_of = [&](int partition, std::string_view name) {
    std::vector<timer::Span> spans;
    std::ranges::copy_if(timeline.spans, std::back_inserter(spans), [&](const timer::Span& span) {
      return span.block == 0 && span.partition == partition && span.name == name;
    });
    return spans;
  };
  const std::vector<timer::Span> issued = spans_of(1, "load");
  const std::vector<timer::Span> asked = spans_of(0, "waiting for data");
  const std::vector<timer::Span> products = spans_of(0, "multiply");
  int overlapped = 0;
  for (size_t load = 0; load < std::min(issued.size(), asked.size()); ++load) {
    overlapped += std::ranges::any_of(products, [&](const timer::Span& product) {
      return issued[load].end <= product.start && product.end <= asked[load].start;
    });
  }
  std::cout << overlapped << " of block 0's " << issued.size()
            << " loads are issued at least one product ahead\n";
}

void write_timeline(int size) {
  const kiln::Device device = must(kiln::Device::open());
  const auto a = must(device.upload(random_values<Float16>(size * size, 1, -1, 1)));
  const auto b = must(device.upload(random_values<Float16>(size * size, 2, -1, 1)));
  const auto untimed = must(device.allocate<Float16>(size * size));
  const auto timed = must(device.allocate<Float16>(size * size));
  const kiln::Buffer<uint64_t> events = must(timer::allocate(device, 1 << 20));
  const int programs = device.multiprocessors();
  must(make_matmul(false).launch(device, programs, a, b, untimed, size, nullptr));
  must(make_matmul(true).launch(device, programs, a, b, timed, size, events));
  const std::vector<Float16> expected = must(untimed.download());
  check("the timed matmul", timed, [&](int at) { return static_cast<float>(expected[at]); });

  const timer::Timeline timeline = must(timer::read(events));
  print_totals(timeline);
  print_overlap(timeline);
  std::ofstream("matmul.json") << timer::to_perfetto(timeline);
}

int main(int argc, char** argv) {
  constexpr int kLargest = 1 << 15;
  const std::string_view command = argc > 1 ? argv[1] : "";
  const int64_t size = argc > 2 ? std::strtoll(argv[2], nullptr, 10) : 0;
  const bool has_size = size > 0 && size <= kLargest;
  if (command == "wrong") {
    run_without_a_mask();
  } else if (command == "report" && has_size) {
    write_report(size);
  } else if (command == "timeline" && has_size) {
    write_timeline(size);
  } else {
    std::cerr << "usage: debugging wrong | report SIZE | timeline SIZE\n";
    return EXIT_FAILURE;
  }
}
