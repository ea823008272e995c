// Gives each block of the manual the names that it leaves undefined. Whole programs run, fragments
// of kernels are compiled for a chip, and what needs MPI or a build step is only built.
#include <kiln/blackwell.h>
#include <kiln/cuda.h>
#include <kiln/explicit.h>
#include <kiln/kernels.h>
#include <kiln/kiln.h>
#include <kiln/nvshmem.h>
#include <kiln/ptx.h>

#include <gmock/gmock.h>

#include "README_1.inc"

namespace manual {

namespace nvshmem = kiln::nvshmem;
namespace ptx = kiln::ptx;
using kiln::Buffer;
using kiln::Fragment;
using testing::Each;
using testing::ElementsAre;
using tl::all;
using tl::none;

class Manual : public testing::Test {
 protected:
  Buffer<float> filled(int count, float value) const {
    return device.upload(std::vector<float>(count, value)).value();
  }

  const kiln::Device device = kiln::Device::open("cpu").value();
  const kiln::Stream& stream = device;
};

Tile block_of(const Tile& data, int rows, int columns) {
  return data + tl::reshape(tl::arange(0, rows * columns), {rows, columns});
}

// `body` gets a pointer to floats and an integer.
void expect_compiles(const char* target, const std::function<void(Tile, Tile)>& body,
                     int warps = 4) {
  const auto kernel = kiln::kernel("fragment", {.num_warps = warps},
                                   [&](tl::Ptr<float> data, tl::I32 count) { body(data, count); });
  EXPECT_EQ(kernel.compile(target, nullptr, 16).status(), absl::OkStatus());
}

TEST_F(Manual, Softmax) {
  const Buffer<float> out = filled(10, 0);
  ASSERT_EQ(softmax(5).launch(device, 2, filled(10, 3), out), absl::OkStatus());
  EXPECT_THAT(out.download().value(), Each(testing::FloatEq(0.2F)));
}

#include "running_1.inc"

TEST_F(Manual, Running) {
  EXPECT_THAT(softmax_of_two_rows({1, 1, 7, 7}).value(), Each(testing::FloatEq(0.5F)));
}

TEST_F(Manual, Scale) {
  const int n = 3;
  const Buffer<float> buffer = filled(n, 4);
#include "language_1.inc"
  ASSERT_EQ(status, absl::OkStatus());
  EXPECT_THAT(buffer.download().value(), ElementsAre(8, 8, 8));
}

#include "from-triton_1.inc"

TEST_F(Manual, RowSums) {
  const int m = 2;
  const int n = 200;
  const Buffer<float> x = filled(m * n, 2);
  const Buffer<float> out = filled(m, 0);
  ASSERT_EQ(row_sums(8, 128).launch(device, kiln::cdiv(m, 8), x, out, m, n), absl::OkStatus());
  EXPECT_THAT(out.download().value(), ElementsAre(400, 400));
}

TEST_F(Manual, Autotuning) {
  const int n = 2;
  const Buffer<float> x = filled(n, 5);
  const Buffer<float> out = filled(n, 0);
  const auto make_kernel = [](const auto& config) {
    return kiln::kernel("copy", {.num_warps = config.warps},
                        [=](tl::Ptr<const float> from, tl::Ptr<float> to, tl::I32 count) {
                          const Tile at = tl::arange(0, config.block);
                          const Tile inside = at < count;
                          tl::store(to + at, tl::load(from + at, {inside}), {inside});
                        });
  };
#include "deployment_1.inc"
  ASSERT_EQ(status, absl::OkStatus());
  EXPECT_THAT(out.download().value(), ElementsAre(5, 5));
}

TEST_F(Manual, DynamicKernel) {
  const kiln::DType dtype = tl::int32;
  const Buffer<int> out = device.allocate<int>(1).value();
  void* address = out.data();
#include "deployment_2.inc"
  ASSERT_EQ(status, absl::OkStatus());
  EXPECT_THAT(out.download().value(), ElementsAre(7));
}

TEST_F(Manual, FusedMatmul) {
  const int m = 1;
  const int n = 2;
  const int k = 3;
  const Buffer<float> a = filled(m * k, 1);
  const Buffer<float> b = filled(k * n, 2);
  const Buffer<float> c = filled(m * n, 9);
  const Buffer<float> bias = device.upload(std::vector<float>{1, -7}).value();
#include "kernels_1.inc"
  ASSERT_EQ(status, absl::OkStatus());
  EXPECT_THAT(c.download().value(), ElementsAre(7, 0));
}

TEST(Fragments, OfTheLanguage) {
  expect_compiles("sm90", [](const Tile& data, const Tile& /*count*/) {
    const Tile a = tl::load(data + tl::arange(0, 64));
    const Tile b = a + 1;
#include "language_2.inc"
    tl::store(data + tl::arange(0, 64), decay + state);
  });
  expect_compiles("sm90", [](const Tile& pointers, const Tile& count) {
    const Tile mask = count > 0;
    const Tile other = 0.0F;
    const Tile value = 1.0F;
#include "language_3.inc"
  });
  expect_compiles("sm90", [](const Tile& data, const Tile& end) {
    const int start = 1;
    const int step = 2;
    const int limit = 100;
    Tile total = 0;
#include "language_4.inc"
    tl::store(data, total);
  });
}

TEST(Fragments, OfTheExplicitLevel) {
  expect_compiles("sm90", [](const Tile& data, const Tile& /*count*/) {
    const Tile pointers = block_of(data, 16, 32);
#include "explicit_1.inc"
    tl::store(data + tl::arange(0, 16), sums);
  });
  expect_compiles("sm90", [](const Tile& data, const Tile& i) {
    const Tile tile = tl::load(block_of(data, 64, 64)).to(tl::float16);
#include "explicit_2.inc"
    tl::store(block_of(data, back.shape()[0], back.shape()[1]), back);
  });
  const auto one_product = [](const Tile& data, const Tile& /*count*/) {
    const kiln::NVMMALayout mma{2, {1, 1}};
    const Tile a = tl::load(block_of(data, 16, 16)).to(tl::float16);
    const Tile b = tl::load(block_of(data, 16, 8)).to(tl::float16);
#include "explicit_3.inc"
    tl::store(block_of(data, 16, 8), c);
  };
  expect_compiles("sm80", one_product, 1);
  expect_compiles("sm90", [](const Tile& data, const Tile& count) {
    const auto blocks = kiln::tma::make_tensor_descriptor(data.to(tl::pointer_type(tl::float16)),
                                                          {count, 64}, {64, 1}, {128, 64});
#include "explicit_4.inc"
  });
  expect_compiles("sm100", [](const Tile& data, const Tile& i) {
    const auto a = kiln::allocate_shared_memory(tl::float16, {128, 64}, kiln::NVMMASharedLayout{});
    const auto b = kiln::allocate_shared_memory(tl::float16, {256, 64}, kiln::NVMMASharedLayout{});
    const auto done = kiln::Mbarriers(1)[0];
#include "explicit_5.inc"
    tl::store(block_of(data, 128, 128), left);
  });
  expect_compiles("sm90", [](const Tile& values, const Tile& count) {
    const Tile out = values + count;
#include "intrinsics_1.inc"
  });
}

TEST(Fragments, OfTheSimulatorAndOfNvshmem) {
#include "multi-gpu_1.inc"
#include "simulator_1.inc"
  const nvshmem::World world =
      nvshmem::World::start(*device, nvshmem::unique_id(*device).value(), 0, 1).value();
  const Buffer<float> inbox = world.allocate<float>(256).value();
  const Buffer<uint64_t> arrived = world.allocate<uint64_t>(1).value();
  const Buffer<float> outbox = device->upload(std::vector<float>(256, 6)).value();
  const Buffer<float> out = device->allocate<float>(256).value();
  ASSERT_EQ(pass_on.launch(*device, 1, inbox, outbox, arrived, out), absl::OkStatus());
  EXPECT_THAT(out.download().value(), Each(6));
}

TEST(Fragments, OfMemoryOrder) {
#include "memory-order_1.inc"
  const kiln::Device cpu = kiln::Device::open("cpu").value();
  const Buffer<int> rows = cpu.upload(std::vector<int>(64, 1)).value();
  const Buffer<float> table = cpu.upload(std::vector<float>{5, 6}).value();
  const Buffer<float> out = cpu.allocate<float>(64).value();
  ASSERT_EQ(gather.launch(cpu, 1, rows, table, out), absl::OkStatus());
  EXPECT_THAT(out.download().value(), Each(6));
}

void call_foreign_code(const Tile& x) {
#include "language_5.inc"
}

void save_and_load(const std::function<absl::Status()>& rehearse) {
#include "deployment_3.inc"
}

int export_saxpy(const kiln::Kernel<tl::F32, tl::Ptr<const float>, tl::Ptr<float>, tl::I32>& saxpy,
                 int argc, char** argv) {
#include "deployment_4.inc"
}

// NOLINTBEGIN(readability-identifier-naming): MPI's own names.
void start_job(int rank, int size, int gpus_per_host, int MPI_BYTE, int MPI_COMM_WORLD,
               void (*MPI_Bcast)(void*, size_t, int, int, int)) {
#include "multi-gpu_2.inc"
}
// NOLINTEND(readability-identifier-naming)

}  // namespace manual
