// What an export refuses. shipped_test.cc launches what it makes.
#include <absl/strings/str_replace.h>

#include "sandbox.h"

namespace kiln::host {
namespace {

using testing::HasSubstr;
using Exports = Sandbox;

auto store(const char* name, int constant = 0) {
  return kernel(name, [=](tl::Ptr<int> out, tl::I32 value) { tl::store(out, value + constant); });
}

template <class... Kernels>
absl::Status status_of(const ExportOptions& options, const Kernels&... kernels) {
  Export library;
  (library.add_general(kernels), ...);
  return library.build(options).status();
}

TEST_F(Exports, NeedNamesThatCCanSpell) {
  for (const char* name : {"", "two words", "9lives", "a*/b", "größe", "preload"}) {
    EXPECT_THAT(status_of({"library", {"sm80"}}, store(name)),
                fails_with("cannot name a C function"));
  }
  for (const char* name : {"", "../up", "kiln"}) {
    EXPECT_THAT(status_of({name, {"sm80"}}, store("fine")), fails_with("cannot name an export"));
  }
}

TEST_F(Exports, NeedKernelsAndTargetsThatCompile) {
  EXPECT_THAT(status_of({"library", {}}, store("fine")), fails_with("needs a target"));
  EXPECT_THAT(status_of({"library", {"sm80"}}), fails_with("needs a kernel"));
  EXPECT_THAT(status_of({"library", {"sm80", "sm12"}}, store("fine")), fails_with("`sm12`"));
  EXPECT_THAT(status_of({"library", {"sm80"}}, store("twin", 1), store("twin", 2)),
              fails_with("is also named `twin`"));
  EXPECT_THAT(status_of({"library", {"sm80"}}, kernel("wrong", [] { tl::arange(4, 0); })),
              fails_with("export_test.cc:"));
}

TEST_F(Exports, AssumeOnlyWhatALaunchChecks) {
  Export library;
  library.add_ir(absl::StrReplaceAll(must(store("a").ir()), {{"i32)", "i32 <divisor=64>)"}}));
  EXPECT_THAT(library.build({"library", {"sm80"}}).status(), fails_with("facts of parameter 1"));
}

TEST_F(Exports, CompileEachVariantOnceAndComeOutTheSameEveryTime) {
  const DynamicKernel untyped("untyped", {}, {{.dtype = DType::uint8}}, [](const auto&) {});
  Export library;
  library.add(store("a"), nullptr, 16);
  library.add(store("a"), nullptr, 4096);
  library.add(untyped, {1});
  const ExportedFiles files = must(library.build({"library", {"sm90", "sm_90a"}}));
  EXPECT_EQ(compilations(), 2);
  EXPECT_THAT(files.header, HasSubstr("library_untyped("));
  EXPECT_THAT(files.header, HasSubstr("uint8_t argument0"));
  EXPECT_EQ(files.object, must(library.build({"library", {"sm90"}})).object);
}

TEST_F(Exports, TraceAKernelAgainForEachTargetThatItAsksAbout) {
  Export library;
  library.add_general(kernel("which", [](tl::Ptr<int> out) {
    tl::store(out, tl::target_info::cuda_capability_geq(9) ? 909090 : 808080);
  }));
  // This test's ptxas leaves the text as it is.
  const std::string object = must(library.build({"library", {"sm80", "sm90", "gfx942"}})).object;
  EXPECT_THAT(object,
              testing::AllOf(HasSubstr("808080"), HasSubstr("909090"), HasSubstr("amdhsa")));
}

}  // namespace
}  // namespace kiln::host
