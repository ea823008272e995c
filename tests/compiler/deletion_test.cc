// Deletes each barrier, wait and fence from compiled kernels, one at a time. The simulator must
// flag every deletion: otherwise it is blind to a fault, or the compiler emits what is not needed.
#include <bit>
#include <regex>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include "driver/compile.h"
#include "driver/launching/kernel_state.h"
#include "inputs.h"
#include "runtime/access.h"
#include "sim/devices.h"

namespace kiln {
namespace {

constexpr uint64_t kSeeds = 4;

// A buffer of zeros, or a number.
struct Argument {
  size_t bytes = 0;
  uint64_t number = 0;
};

struct Subject {
  std::string name;
  std::string input;
  std::string target;
  std::vector<Argument> arguments;
  bool use_copy_engine = true;
  Edits edits;
  const char* deleted = R"(barrier\.cta|barrier\.cluster|bar\.|wait[._]|fence[.;])";
};
void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

std::vector<Subject> subjects() {
  // Three tiles of seven iterations: every ring wraps, and at another slot in each tile.
  constexpr size_t kRows = 3 * 64;
  constexpr size_t kDepth = 7 * 32;
  const std::vector<Argument> matmul = {
      {kRows * kDepth * 2}, {64 * kDepth * 2}, {kRows * 64 * 4}, {0, kRows}, {0, kDepth}};
  const std::vector<Argument> rows = {{3 * 512 * 4}, {3 * 512 * 4}, {0, 3}};
  const std::vector<Argument> larger_matmul = {{2 * kRows * kDepth * 2},
                                               {128 * kDepth * 2},
                                               {2 * kRows * 128 * 4},
                                               {0, 2 * kRows},
                                               {0, kDepth}};
  const Edits larger_tiles = {{"64x64x", "128x128x"},
                              {"64x32x", "128x32x"},
                              {"32x64x", "32x128x"},
                              {"constant 64", "constant 128"}};
  // Without this, the stores need a barrier for a launch with no iterations and tiles that overlap.
  const Edits known_iterations = {{"div %k, %block_k", "constant 7"}};
  const Edits one_tile = {{"div %m, %block", "constant 1"}};
  return {
      {"descriptors_sm90", "matmul", "sm90", matmul},
      {"pointers_sm90", "matmul", "sm90", matmul, false, one_tile},
      {"pointers_sm80", "matmul", "sm80", matmul, false, one_tile},
      {"persistent_pointers_sm90", "matmul", "sm90", matmul, false, known_iterations},
      {"persistent_pointers_sm80", "matmul", "sm80", matmul, false, known_iterations},
      {"descriptors_sm100", "matmul", "sm100", larger_matmul, true, larger_tiles,
       R"(wait[._:]|tcgen05\.commit)"},
      {"reduction_sm90", "row_sums", "sm90", rows},
      {"reduction_sm80", "row_sums", "sm80", rows},
  };
}

class FixedImage : public runtime::Launcher {
 public:
  FixedImage(const ir::Function& source, runtime::KernelImage image)
      : Launcher(driver::signature_of(source)), image_(std::move(image)) {}

 private:
  absl::StatusOr<const runtime::Program*> load(runtime::Backend& backend,
                                               const runtime::Variant& /*variant*/) const override {
    return backend.load_once("", [&] { return image_; });
  }

  runtime::KernelImage image_;
};

class Deletion : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    const Subject& subject = GetParam();
    const driver::CompileOptions options{.use_copy_engine = subject.use_copy_engine,
                                         .keep_stages = true};
    const driver::Compilation compilation =
        driver::compile(source_, *targets::find_target(subject.target).value(), options).value();
    image_ = driver::make_image(compilation, {.target = subject.target}).value();
    const auto stage =
        std::ranges::find(compilation.stages, "llvm-optimized", &CompiledKernel::Stage::name);
    lines_ = absl::StrSplit(stage->text, '\n');
  }

  // The first finding on any seed.
  absl::Status simulate(const std::vector<std::string>& lines, uint64_t seeds = kSeeds) {
    image_.code = absl::StrJoin(lines, "\n");
    absl::Status status;
    for (uint64_t seed = 0; seed < seeds && status.ok(); ++seed) {
      const auto device = sim::open_simulator(GetParam().target, {.seed = seed}).value();
      std::vector<uint64_t> values;
      std::vector<Buffer<uint8_t>> buffers;
      for (const auto [bytes, number] : GetParam().arguments) {
        buffers.push_back(detail::Access::wrap(device).allocate<uint8_t>(bytes).value());
        values.push_back(bytes == 0 ? number : std::bit_cast<uint64_t>(buffers.back().data()));
      }
      status = FixedImage(*source_, image_).launch(*device, nullptr, {1, 1, 1}, values);
    }
    return status;
  }

  std::vector<std::string> with_line(size_t index, const std::string& text) const {
    std::vector<std::string> lines = lines_;
    lines[index] = text;
    return lines;
  }

  std::shared_ptr<const ir::Function> source_ = read_input(GetParam().input, GetParam().edits);
  runtime::KernelImage image_;
  std::vector<std::string> lines_;
};
INSTANTIATE_TEST_SUITE_P(, Deletion, testing::ValuesIn(subjects()),
                         testing::PrintToStringParamName());

TEST_P(Deletion, OfAnyBarrierWaitOrFenceIsFlagged) {
  const std::regex synchronises(absl::StrCat(" call .*(", GetParam().deleted, ")"),
                                std::regex::optimize);
  const std::regex assembly(R"re((asm[a-z ]*)"[^"]*")re");
  const std::regex finding("race|missing|unwritten|deadlock|unfinished|divergence|invalid operand");
  ASSERT_EQ(simulate(lines_), absl::OkStatus());

  int deletions = 0;
  std::vector<std::string> unflagged;
  for (size_t index = 0; index < lines_.size(); ++index) {
    const std::string& line = lines_[index];
    if (!std::regex_search(line, synchronises)) continue;
    // Assembly may pass registers through, so it is emptied and not removed.
    const bool is_assembly = std::regex_search(line, assembly);
    const absl::Status status =
        simulate(with_line(index, is_assembly ? std::regex_replace(line, assembly, "$1\"\"") : ""));
    // A path for other arguments, such as negative coordinates, is not on trial.
    if (status.ok() && simulate(with_line(index, "call void @llvm.trap()\n" + line), 1).ok())
      continue;
    ++deletions;
    if (status.ok()) {
      unflagged.push_back(absl::StrCat("line ", index + 1, ":", line.substr(0, 200)));
    } else {
      EXPECT_TRUE(std::regex_search(std::string(status.message()), finding)) << line << status;
    }
  }
  EXPECT_TRUE(unflagged.empty()) << absl::StrJoin(unflagged, "\n");
  EXPECT_GE(deletions, 2);
  RecordProperty("deletions", deletions);
}

}  // namespace
}  // namespace kiln
