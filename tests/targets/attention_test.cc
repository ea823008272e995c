// The library's attention on AMD's chips: its use of the banks.
#include <kiln/kernels.h>

#include "support.h"

namespace kiln::target_tests {
namespace {

// The target, and the features of a head.
class Attention : public testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  // Of the forward and the backward pass together.
  int64_t count_conflicts(int queries, int keys) const {
    std::vector<Buffer<BFloat16>> buffers;
    const auto array = [&](int positions) -> kernels::Heads<kernels::Output> {
      const int64_t count = int64_t{positions} * features_;
      buffers.push_back(required(device_.upload(std::vector<BFloat16>(count))));
      return {buffers.back(), count, count, features_};
    };
    const auto input = [&](int positions) -> kernels::Heads<kernels::Input> {
      const auto [data, batch_stride, head_stride, position_stride] = array(positions);
      return {{data.address, data.dtype}, batch_stride, head_stride, position_stride};
    };
    const kernels::AttentionShape shape{1, 1, 1, queries, keys, features_};
    const Buffer<float> log_sums = required(device_.upload(std::vector<float>(queries)));
    require(attention_.forward(device_, shape, input(queries), input(keys), input(keys),
                               array(queries), log_sums.data()));
    require(attention_.backward(device_, shape, input(queries), input(keys), input(keys),
                                input(queries), log_sums.data(),
                                {input(queries), array(queries), array(keys), array(keys)}));
    const sim::Statistics statistics = take_statistics(device_);
    EXPECT_GT(statistics.count("amdgcn.mfma") + statistics.count("amdgcn.wmma"), 0);
    int64_t cycles = 0;
    for (const auto& [line, count] : statistics.bank_conflicts) cycles += count;
    return cycles;
  }

  const Device device_ = required(Device::open("sim:" + std::get<0>(GetParam())));
  const int features_ = std::get<1>(GetParam());
  const kernels::Attention attention_;
};

// Only the main loops' work grows with both lengths.
TEST_P(Attention, HasNoBankConflictsInItsMainLoops) {
  constexpr int kFew = 128, kMany = 256;
  EXPECT_EQ(count_conflicts(kMany, kMany) - count_conflicts(kMany, kFew),
            count_conflicts(kFew, kMany) - count_conflicts(kFew, kFew));
}

INSTANTIATE_TEST_SUITE_P(, Attention,
                         testing::Combine(testing::Values("gfx942", "gfx950", "gfx1100", "gfx1201",
                                                          "gfx1250"),
                                          testing::Values(64, 128)),
                         [](const auto& info) {
                           return absl::StrCat(std::get<0>(info.param), "_",
                                               std::get<1>(info.param));
                         });

}  // namespace
}  // namespace kiln::target_tests
