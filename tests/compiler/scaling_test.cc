// A kernel of ten times the size costs about ten times as much in the front end and the passes.
// Counts of allocations, bytes and traces are exact, so their bounds are tight. Time is not.
#include <kiln/kiln.h>

#include <malloc.h>

#include <cstdlib>
#include <ctime>

#include <gtest/gtest.h>

#include "ir/text/text.h"
#include "passes/pipeline.h"
#include "targets/targets.h"

namespace {
thread_local int64_t allocations = 0;
thread_local int64_t live_bytes = 0;
thread_local int64_t peak_bytes = 0;
}  // namespace

// Weak, because a sanitizer brings its own.
[[gnu::weak]] void* operator new(size_t bytes) {
  void* const address = std::malloc(bytes);
  ++allocations;
  live_bytes += static_cast<int64_t>(malloc_usable_size(address));
  peak_bytes = std::max(peak_bytes, live_bytes);
  return address;
}
[[gnu::weak]] void operator delete(void* address) noexcept {
  live_bytes -= static_cast<int64_t>(malloc_usable_size(address));
  std::free(address);
}
[[gnu::weak]] void operator delete(void* address, size_t /*bytes*/) noexcept {
  operator delete(address);
}

namespace kiln {
namespace {

namespace tl = kiln::lang;
using tl::Tile;

// What a kernel repeats. It gets the 64x64 tile so far, and gives the next.
struct Piece {
  const char* name;
  int repeats;  // in the smaller kernel
  Tile (*trace)(const Tile& sum, const Tile& data, const Tile& count);
};

Tile block_of(const Tile& data) { return data + tl::reshape(tl::arange(0, 64 * 64), {64, 64}); }

Tile loop_of_dots(const Tile& start, const Tile& data, const Tile& count) {
  const auto blocks = tl::make_tensor_descriptor(data, {count, 64}, {64, 1}, {64, 64});
  Tile sum = start;
  for (const Tile& row : tl::range(0, count, 64)) {
    sum = tl::dot(blocks.load({row, 0}), blocks.load({row + 64, 0}), {.acc = sum});
  }
  return sum;
}

Tile branch(const Tile& start, const Tile& data, const Tile& count) {
  Tile sum = start;
  tl::if_(tl::load(data + count) > 0, [&] { sum = sum * 2; });
  return sum;
}

constexpr Piece kPieces[] = {
    {"arithmetic", 100, [](const Tile& sum, const Tile&, const Tile&) { return sum * sum + 1; }},
    {"accesses", 40,
     [](const Tile& sum, const Tile& data, const Tile&) {
       tl::store(block_of(data), sum);
       return sum + tl::load(block_of(data) + 4096);
     }},
    {"reductions", 40,
     [](const Tile& sum, const Tile&, const Tile&) {
       return sum - tl::max(sum, {.axis = 0, .keep_dims = true});
     }},
    {"transposes", 40,
     [](const Tile& sum, const Tile&, const Tile&) { return sum + tl::trans(sum); }},
    {"branches", 40, branch},
    {"loops", 10, loop_of_dots},
};

void repeat(const Piece& piece, int repeats, const Tile& data, const Tile& count) {
  Tile sum = tl::load(block_of(data)).to(tl::float32);
  for (int done = 0; done < repeats; ++done) sum = piece.trace(sum, data, count);
  tl::store(block_of(data), sum);
}

struct Cost {
  double seconds;
  double allocations;
  double bytes;
};

bool is_quicker(const Cost& one, const Cost& other) { return one.seconds < other.seconds; }

// Of one trace and the passes.
Cost cost_of(const Piece& piece, int repeats, const ir::Target& target) {
  const int64_t allocations_before = allocations;
  const int64_t bytes_before = peak_bytes = live_bytes;
  const std::clock_t start = std::clock();
  const auto traced = kernel("large", [&](tl::Ptr<Float16> data, tl::I32 count) {
    tl::trace_once();
    repeat(piece, repeats, data, count);
  });
  const std::unique_ptr<ir::Function> function = ir::parse(traced.ir().value(), "large").value();
  for (ir::Value* parameter : function->parameters())
    function->facts[parameter->index()].divisor = 16;
  EXPECT_EQ(passes::run_pipeline(*function, target), absl::OkStatus());
  return {static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC,
          static_cast<double>(allocations - allocations_before),
          static_cast<double>(peak_bytes - bytes_before)};
}

int count_traces(const Piece& piece, int repeats) {
  int traces = 0;
  const auto traced = kernel("large", [&](tl::Ptr<Float16> data, tl::I32 count) {
    ++traces;
    repeat(piece, repeats, data, count);
  });
  EXPECT_EQ(traced.ir().status(), absl::OkStatus());
  return traces;
}

class Scaling : public testing::TestWithParam<Piece> {};

TEST_P(Scaling, IsLinear) {
  // The geometric middle of linear and quadratic. The larger kernel also outgrows the processor's
  // caches, which alone can double its time.
  constexpr double kMostTimeRatio = 32;
  constexpr int kMostRounds = 5;
  const Piece& piece = GetParam();
  for (const char* name : {"sm80", "sm90", "sm100", "gfx942"}) {
    const ir::Target& target = *targets::find_target(name).value();
    Cost small = {INFINITY};
    Cost large = {INFINITY};
    for (int round = 0; round < kMostRounds; ++round) {
      small = std::min(small, cost_of(piece, piece.repeats, target), is_quicker);
      large = std::min(large, cost_of(piece, 10 * piece.repeats, target), is_quicker);
      if (round > 0 && large.seconds < kMostTimeRatio * small.seconds) break;
    }
    std::cout << piece.name << " on " << name << ": " << large.seconds / small.seconds
              << " times the time, " << large.allocations / small.allocations
              << " times the allocations, " << large.bytes / small.bytes << " times the memory\n";
    EXPECT_LT(large.seconds, kMostTimeRatio * small.seconds) << name;
    EXPECT_LT(large.allocations, 12 * small.allocations) << name;
    EXPECT_LT(large.bytes, 13 * small.bytes) << name;
  }
}

// The check for host state takes two scouts for each body, and two more traces for each doubling.
TEST_P(Scaling, TracesGrowNoFasterThanBodies) {
  const Piece& piece = GetParam();
  EXPECT_LE(count_traces(piece, 256), count_traces(piece, 32) + 2 * (256 - 32) + 2 * 3);
}

INSTANTIATE_TEST_SUITE_P(, Scaling, testing::ValuesIn(kPieces),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace kiln
