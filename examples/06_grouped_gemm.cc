// Lesson 6: many matrix products of different sizes in one launch, with pointers from memory.
//
// A table in device memory describes the problems. Their output blocks are numbered one after
// another, and a fixed number of programs take every num_programs-th block.
#include "lesson.h"

using kiln::Float16;

constexpr int kBlock = 64;
constexpr int kDepth = 32;

// A row of the table. The inner extents, n and k, are multiples of 8.
enum Field : uint8_t { kA, kB, kC, kM, kN, kK, kFields };

auto make_grouped_gemm() {
  return kiln::kernel("grouped_gemm", [](tl::Ptr<const int64_t> table, tl::I32 problems) {
    Tile block = tl::program_id(0);  // counted from the first of the current problem
    for (const Tile& problem : tl::range(problems)) {
      const auto field = [&](int which) {
        return tl::load(table + problem * int{kFields} + which);
      };
      // The compiler knows how a kernel's arguments are aligned, but not what is in memory. These
      // hints let it copy 16 bytes at a time, and `cpu` checks that they are true.
      const auto matrix = [&](int which, tl::DType dtype) {
        return tl::multiple_of(field(which).to(tl::pointer_type(dtype)), 16);
      };
      const Tile m = field(kM).to(tl::int32);
      const Tile n = tl::multiple_of(field(kN).to(tl::int32), 8);
      const Tile k = tl::multiple_of(field(kK).to(tl::int32), 8);
      const auto a =
          tl::make_tensor_descriptor(matrix(kA, tl::float16), {m, k}, {k, 1}, {kBlock, kDepth});
      const auto b =
          tl::make_tensor_descriptor(matrix(kB, tl::float16), {k, n}, {n, 1}, {kDepth, kBlock});
      const auto c =
          tl::make_tensor_descriptor(matrix(kC, tl::float32), {m, n}, {n, 1}, {kBlock, kBlock});

      const Tile across = tl::cdiv(n, kBlock);
      const Tile blocks = tl::cdiv(m, kBlock) * across;
      const auto multiply_block = [&] {
        const Tile row = block / across * kBlock;
        const Tile column = block % across * kBlock;
        Tile sum = tl::zeros({kBlock, kBlock}, tl::float32);
        for (const Tile& at : tl::range(0, k, kDepth)) {
          sum += tl::dot(a.load({row, at}), b.load({at, column}));
        }
        c.store({row, column}, sum);
        block += tl::num_programs(0);
      };
      tl::while_([&] { return block < blocks; }, multiply_block);
      block -= blocks;
    }
  });
}

struct Problem {
  int m, n, k;
  std::vector<Float16> a, b;
  kiln::Buffer<Float16> device_a, device_b;
  kiln::Buffer<float> c;
};

int main() {
  const kiln::Device device = must(kiln::Device::open());
  std::vector<Problem> problems = {{130, 72, 96}, {7, 200, 40}, {0, 64, 32}, {64, 64, 168}};
  std::vector<int64_t> table;
  const auto address = [](const auto& buffer) { return reinterpret_cast<int64_t>(buffer.data()); };
  for (auto& [m, n, k, a, b, device_a, device_b, c] : problems) {
    a = random_values<Float16>(m * k, 1);
    b = random_values<Float16>(k * n, 2);
    device_a = must(device.upload(a));
    device_b = must(device.upload(b));
    c = must(device.allocate<float>(m * n));
    table.insert(table.end(), {address(device_a), address(device_b), address(c), m, n, k});
  }

  must(make_grouped_gemm().launch(device, device.multiprocessors(), must(device.upload(table)),
                                  static_cast<int>(problems.size())));

  for (const Problem& problem : problems) {
    check("grouped gemm", problem.c, [&](int at) {
      double sum = 0;
      for (int step = 0; step < problem.k; ++step) {
        sum += problem.a[at / problem.n * problem.k + step] *
               problem.b[step * problem.n + at % problem.n];
      }
      return sum;
    });
  }
}
