// An all-gather overlapped with a matmul, as in a tensor-parallel layer. Each PE starts with some
// rows of A and its own B, and computes all rows of A times that B.
//
// It sends its rows to the others a panel at a time. Then it multiplies its own panels while theirs
// are on the way, and waits for each of those only when a block of C needs it.
#include "job.h"

using kiln::Float16;

constexpr int kBlockM = 64, kBlockN = 64, kBlockK = 32;

// `a` has room for every PE's rows, and `arrived` a signal for each panel.
auto make_all_gather_matmul() {
  return kiln::kernel("all_gather_matmul", [](tl::Ptr<Float16> a, tl::Ptr<const Float16> b,
                                              tl::Ptr<float> c, tl::Ptr<uint64_t> arrived,
                                              tl::I32 m, tl::I32 n, tl::I32 k) {
    const Tile me = nvshmem::my_pe();
    const Tile pes = nvshmem::n_pes();
    const Tile panels = m / kBlockM;
    const Tile own_panels = panels / pes;

    // The PE before this one needs these rows first.
    const Tile sends = own_panels * (pes - 1);
    for (const Tile& send : tl::range(tl::program_id(0), sends, tl::num_programs(0))) {
      const Tile panel = me * own_panels + send % own_panels;
      const Tile rows = a + panel * kBlockM * k;
      nvshmem::putmem_signal_nbi_block(rows, rows, kBlockM * k * int{sizeof(Float16)},
                                       arrived + panel, 1, nvshmem::SignalOp::set,
                                       (me + pes - 1 - send / own_panels) % pes);
    }

    const auto lhs = tl::make_tensor_descriptor(a, {m, k}, {k, 1}, {kBlockM, kBlockK});
    const auto rhs = tl::make_tensor_descriptor(b, {k, n}, {n, 1}, {kBlockK, kBlockN});
    const auto out = tl::make_tensor_descriptor(c, {m, n}, {n, 1}, {kBlockM, kBlockN});
    const Tile across = tl::cdiv(n, kBlockN);
    for (const Tile& block : tl::range(tl::program_id(0), panels * across, tl::num_programs(0))) {
      const Tile panel = (me * own_panels + block / across) % panels;
      tl::if_(panel / own_panels != me,
              [&] { nvshmem::wait_until(arrived + panel, nvshmem::Compare::eq, 1); });

      const Tile row = panel * kBlockM;
      const Tile column = block % across * kBlockN;
      Tile sum = tl::zeros({kBlockM, kBlockN}, tl::float32);
      for (const Tile& at : tl::range(0, k, kBlockK)) {
        sum = tl::dot(lhs.load({row, at}), rhs.load({at, column}), {.acc = sum});
      }
      out.store({row, column}, sum);
    }
  });
}

void run_pe(const kiln::Device& device, const nvshmem::World& world) {
  constexpr int kOwnRows = 2 * kBlockM, kN = 112, kK = 144;
  const int m = kOwnRows * world.n_pes();
  const std::vector<Float16> whole_a = random_values<Float16>(m * kK, 1);
  const std::vector<Float16> b = random_values<Float16>(kK * kN, 2 + world.my_pe());
  std::vector<Float16> own_a(whole_a.size(), Float16(0));
  const int first = world.my_pe() * kOwnRows * kK;
  std::copy_n(&whole_a[first], kOwnRows * kK, &own_a[first]);

  kiln::Buffer<Float16> a = must(world.allocate<Float16>(m * kK));
  const kiln::Buffer<uint64_t> arrived = must(world.allocate<uint64_t>(m / kBlockM));
  const kiln::Buffer<float> c = must(device.allocate<float>(m * kN));
  must(a.upload(own_a));
  // Or this upload could overwrite rows that a faster PE has sent.
  must(world.barrier());
  must(make_all_gather_matmul().launch(device, device.multiprocessors(), a, must(device.upload(b)),
                                       c, arrived, m, kN, kK));

  check("all_gather_matmul on PE " + std::to_string(world.my_pe()), c, [&](int at) {
    double sum = 0;
    for (int step = 0; step < kK; ++step) {
      sum += whole_a[at / kN * kK + step] * b[step * kN + at % kN];
    }
    return sum;
  });
}

int main(int argc, char** argv) { return run_job(argc, argv, run_pe); }
