// Built twice: with the compiler, to save kernels, and then without it, to launch them.
#include <kiln/kernels.h>
#include <kiln/kiln.h>
#include <kiln/warm_up.h>

#include <filesystem>

#include <gmock/gmock.h>

#include "fake_cuda.h"

namespace kiln::host {
namespace {

namespace tl = lang;
using testing::HasSubstr;

constexpr const char* kFile = "saved.kernels";

absl::Status fill(const Stream& stream, const Buffer<int>& out, int count) {
  static const auto kernel = kiln::kernel("fill", [](tl::Ptr<int> to, tl::I32 value) {
    tl::store(to, tl::target_info::is_cuda() ? value : tl::Tile(0));
  });
  return kernel.launch(stream, 1, out, count);
}

absl::Status serve(const Stream& stream, int rows) {
  constexpr int kWidth = 256;
  const auto matrix = [&] { return *stream.allocate<BFloat16>(size_t{kWidth} * kWidth); };
  const Buffer<BFloat16> a = matrix(), b = matrix(), c = matrix();
  absl::Status status = fill(stream, *stream.allocate<int>(1), 16);
  status.Update(
      kernels::matmul(stream, {a, kWidth}, {b, kWidth, true}, {c, kWidth}, rows, kWidth, kWidth));
  return status;
}

#ifdef KILN_HAS_COMPILER
TEST(SavedKernels, AreWrittenWithoutALaunch) {
  const Device device = *Device::open("cuda:0");
  const absl::StatusOr<int> count = save_kernels(kFile, [&] {
    absl::Status status = serve(device, 1);
    status.Update(serve(device, 200));
    return status;
  });
  ASSERT_TRUE(count.ok()) << count.status();
  EXPECT_EQ(*count, 3);
  EXPECT_EQ(fake_cuda::state().launches, 0);
}

TEST(SavedKernels, AreNotMadeOfNothing) {
  const auto count = save_kernels("none.kernels", [] { return absl::OkStatus(); });
  EXPECT_THAT(count.status().ToString(), HasSubstr("nothing was launched"));
}
#else
TEST(SavedKernels, AreAllThatCanBeLaunched) {
  ASSERT_EQ(load_kernels(kFile), absl::OkStatus());
  const Device device = *Device::open("cuda:0");
  EXPECT_EQ(serve(device, 1), absl::OkStatus());
  EXPECT_EQ(serve(device, 200), absl::OkStatus());
  EXPECT_EQ(fake_cuda::state().launches, 4);

  const std::string other_variant = fill(device, *device.allocate<int>(1), 7).ToString();
  EXPECT_THAT(other_variant, HasSubstr("saved_test.cc"));
  EXPECT_THAT(other_variant, HasSubstr("`fill` was not saved"));
  EXPECT_THAT(serve(*Device::open("cuda:1"), 1).ToString(), HasSubstr("is sm80, for which"));
}

TEST(SavedKernels, AreRefusedWhenDamagedOrMissing) {
  namespace fs = std::filesystem;
  fs::copy_file(kFile, "cut.kernels", fs::copy_options::overwrite_existing);
  fs::resize_file("cut.kernels", fs::file_size(kFile) - 1);
  EXPECT_THAT(load_kernels("cut.kernels").ToString(),
              HasSubstr("cut.kernels: the compiled code is damaged"));
  EXPECT_THAT(load_kernels("absent").ToString(), HasSubstr("cannot read absent"));
}
#endif

}  // namespace
}  // namespace kiln::host
