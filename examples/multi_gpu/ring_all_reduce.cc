// A ring all-reduce: every PE ends with the sum of all PEs' arrays.
//
// Each program has one chunk for each PE. Chunks go round the ring twice: on the first lap each PE
// adds its own, and on the second it keeps the finished sum.
#include "job.h"

constexpr int kChunk = 1024;

// `inbox` has a chunk, and `arrived` a signal, for each step of each program. `call` counts from 1,
// so that the signals never need resetting.
auto make_all_reduce() {
  return kiln::kernel("all_reduce", [](tl::Ptr<float> data, tl::Ptr<float> inbox,
                                       tl::Ptr<uint64_t> arrived, tl::I32 call) {
    const Tile me = nvshmem::my_pe();
    const Tile pes = nvshmem::n_pes();
    const Tile steps = 2 * (pes - 1);
    const Tile chunks = data + tl::program_id(0) * pes * kChunk;
    const Tile within = tl::arange(0, kChunk);

    for (const Tile& step : tl::range(steps)) {
      const Tile slot = tl::program_id(0) * steps + step;
      const Tile sent = (me + 2 * pes - step) % pes;
      nvshmem::putmem_signal_nbi_block(inbox + slot * kChunk, chunks + sent * kChunk,
                                       kChunk * sizeof(float), arrived + slot, call,
                                       nvshmem::SignalOp::set, (me + 1) % pes);

      nvshmem::wait_until(arrived + slot, nvshmem::Compare::ge, call);
      const Tile received = tl::load(inbox + slot * kChunk + within);
      const Tile own = chunks + (sent + pes - 1) % pes * kChunk + within;
      tl::store(own, tl::where(step < pes - 1, received + tl::load(own), received));
    }
    // Whoever changes `data` next must not do so while the last chunk is still leaving.
    nvshmem::quiet();
  });
}

void run_pe(const kiln::Device& device, const nvshmem::World& world) {
  // A kernel that waits runs all its programs at once.
  const int programs = device.multiprocessors();
  const int pes = world.n_pes();
  const int count = programs * pes * kChunk;
  const int slots = programs * 2 * (pes - 1);
  kiln::Buffer<float> data = must(world.allocate<float>(count));
  const kiln::Buffer<float> inbox = must(world.allocate<float>(slots * kChunk));
  const kiln::Buffer<uint64_t> arrived = must(world.allocate<uint64_t>(slots));
  const auto all_reduce = make_all_reduce();

  for (int call = 1; call <= 2; ++call) {
    std::vector<std::vector<float>> inputs(pes);
    for (int pe = 0; pe < pes; ++pe) inputs[pe] = random_values<float>(count, call * pes + pe);
    must(data.upload(inputs[world.my_pe()]));
    must(all_reduce.launch(device, programs, data, inbox, arrived, call));

    check("all_reduce on PE " + std::to_string(world.my_pe()), data, [&](int at) {
      double sum = 0;
      for (const std::vector<float>& input : inputs) sum += input[at];
      return sum;
    });
  }
}

int main(int argc, char** argv) { return run_job(argc, argv, run_pe); }
