// An ordinary edit to the textbook matmul or attention costs it no optimisation.
#include <regex>

#include "edits.h"
#include "support.h"

namespace kiln::target_tests {
namespace {

using bench::Edit;

constexpr int kSize = 4096;
const char* const kOverlappedDot = R"(wgmma\.wait_group\.sync\.aligned[[:space:]]+[1-9])";

CompiledKernel compile_matmul(Edit edit, const char* target) {
  return required(bench::edited_matmul(edit).compile(target, nullptr, nullptr, nullptr, nullptr,
                                                     kSize, kSize, kSize));
}

CompiledKernel compile_attention(Edit edit, const char* target) {
  return required(bench::edited_attention(edit).compile(target, nullptr, nullptr, nullptr, nullptr,
                                                        nullptr, kSize));
}

// Three stages of two operands. An unrolled loop may have twice the rings, with fewer slots each.
constexpr int kSlots = 6;

// Those of the buffers of 16-bit tiles that have more than one.
int count_slots(const CompiledKernel& kernel) {
  const std::vector<CompiledKernel::Stage> stages = required(kernel.stages());
  const std::string& text =
      std::ranges::find(stages, "allocate-shared", &CompiledKernel::Stage::name)->text;
  const std::regex ring("shared_alloc <slots=([2-9])[^\n]*[ x](64|128)x[0-9]+xbf16");
  int slots = 0;
  for (std::sregex_iterator match(text.begin(), text.end(), ring), end; match != end; ++match) {
    slots += std::stoi(match->str(1));
  }
  return slots;
}

class Edits : public testing::TestWithParam<int> {
 protected:
  const Edit edit_ = static_cast<Edit>(GetParam());
};

TEST_P(Edits, KeepAMatmulsStagesTmaAndOverlap) {
  const CompiledKernel kernel = compile_matmul(edit_, "sm90");
  const Lines lines = lines_of(kernel);
  EXPECT_GE(count_slots(kernel), kSlots);
  EXPECT_GT(count_matches(lines, R"(cp\.async\.bulk\.tensor.*shared::cl.*global)"), 0);
  // An operand that is computed waits in registers, which the next iteration would overwrite.
  if (edit_ != Edit::scaled_operand) {
    EXPECT_GT(count_matches(lines, kOverlappedDot), 0);
  }
}

TEST(EditedMatmuls, AreNotUnrolledAtTheCostOfASecondBlock) {
  EXPECT_EQ(compile_matmul(Edit::unrolled, "sm90").shared_bytes(),
            compile_matmul(Edit::none, "sm90").shared_bytes());
}

TEST(EditedMatmuls, HaveNoProducerThatWouldKeepASecondBlockOut) {
  for (const Edit edit : {Edit::gathered, Edit::scaled_operand}) {
    EXPECT_EQ(compile_matmul(edit, "sm90").threads(), 256);
  }
}

TEST_P(Edits, KeepAttentionsStagesTmaAndOverlap) {
  const CompiledKernel kernel = compile_attention(edit_, "sm90");
  EXPECT_GE(count_slots(kernel), kSlots);
  // Hopper's TMA cannot gather.
  if (edit_ == Edit::gathered) return;
  const Lines lines = lines_of(kernel);
  EXPECT_EQ(count_matches(lines, R"(cp\.async\.c[ag])"), 0);
  EXPECT_GT(count_matches(lines, kOverlappedDot), 0);
}

TEST_P(Edits, KeepAMatmulsStagesWithoutTma) {
  EXPECT_GE(count_slots(compile_matmul(edit_, "sm80")), kSlots);
}

INSTANTIATE_TEST_SUITE_P(, Edits, testing::Range<int>(0, bench::kEditNames.size()),
                         [](const auto& info) { return bench::kEditNames[info.param]; });

}  // namespace
}  // namespace kiln::target_tests
