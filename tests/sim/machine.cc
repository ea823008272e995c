// Wraps a kernel's body in a module with a line table.
#include "machine.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace kiln::sim {
namespace {

constexpr const char* kNvidiaHeader = R"(
  target datalayout = "e-p3:32:32-i64:64-i128:128-v16:16-v32:32-n16:32:64"
  target triple = "nvptx64-nvidia-cuda"
)";
constexpr const char* kNvidiaPrologue = R"(
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
)";
constexpr const char* kAmdHeader = R"(
  target datalayout = "e-p3:32:32-p5:32:32-p7:160:256:256:32-p8:128:128:128:48-i64:64-n32:64-A5-G1"
  target triple = "amdgcn-amd-amdhsa"
)";
constexpr const char* kAmdPrologue = R"(
  %tid = call i32 @llvm.amdgcn.workitem.id.x()
  %block = call i32 @llvm.amdgcn.workgroup.id.x()
)";
constexpr const char* kDebugInfo = R"(
  !llvm.dbg.cu = !{!0}
  !llvm.module.flags = !{!2}
  !0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
  !1 = !DIFile(filename: "body", directory: "")
  !2 = !{i32 2, !"Debug Info Version", i32 3}
  !3 = distinct !DISubprogram(name: "kernel", file: !1, type: !DISubroutineType(types: !{}),
                              spFlags: DISPFlagDefinition, unit: !0)
)";

// A line that ends in a comma or a bracket continues on the next.
std::string with_locations(const std::string& body) {
  std::string text;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(body, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    absl::StrAppend(&text, line);
    ++number;
    if (!absl::StrContains(":,([", line.back())) {
      absl::StrAppend(&text, ", !dbg !DILocation(line: ", number, ", scope: !3)");
    }
    text += "\n";
  }
  return text;
}

}  // namespace

Machine::Machine(const std::string& target, const DeviceOptions& options)
    : backend_(open_simulator(target, options).value()) {}

Machine::~Machine() {
  for (void* buffer : buffers_) backend_->release(buffer);
}

void* Machine::add_buffer(size_t bytes) {
  return buffers_.emplace_back(backend_->allocate(bytes).value());
}

absl::Status Machine::tensor_map(const runtime::TensorMapSpec& spec) {
  return backend_->encode_tensor_map(spec, maps_.emplace_back());
}

std::string Machine::module_text(const std::string& body, const RunOptions& options) const {
  std::vector<std::string> parameters;
  for (size_t index = 0; index < buffers_.size(); ++index) {
    parameters.push_back(absl::StrCat("ptr addrspace(1) %p", index));
  }
  for (size_t index = 0; index < maps_.size(); ++index) {
    parameters.push_back(absl::StrCat("ptr byval([128 x i8]) align 64 %map", index));
  }
  const bool is_amd = absl::StartsWith(backend_->info().target, "gfx");
  return absl::StrCat(is_amd ? kAmdHeader : kNvidiaHeader, options.declarations,
                      "\n@shared = external addrspace(3) global [0 x i8], align 1024\n",
                      "define void @kernel(", absl::StrJoin(parameters, ", "), ") !dbg !3 {\n",
                      "entry:", is_amd ? kAmdPrologue : kNvidiaPrologue,
                      "%smem = ptrtoint ptr addrspace(3) @shared to i32\n", with_locations(body),
                      "ret void\n}\n", kDebugInfo);
}

absl::Status Machine::run(const std::string& body, const RunOptions& options) {
  std::vector<void*> parameters;
  for (void*& buffer : buffers_) parameters.push_back(static_cast<void*>(&buffer));
  for (runtime::TensorMap& map : maps_) parameters.push_back(&map);
  const runtime::KernelImage image{.entry = "kernel",
                                   .code = module_text(body, options),
                                   .threads = options.threads,
                                   .shared_bytes = options.shared_bytes,
                                   .cluster_size = options.cluster_size};
  absl::StatusOr<Statistics> statistics =
      simulate(*backend_, image, {.grid = {options.blocks, 1, 1}, .parameters = parameters});
  if (statistics.ok()) statistics_ = *statistics;
  return statistics.status();
}

std::string ptx(const std::string& text, const std::string& constraints,
                const std::string& arguments) {
  return absl::StrCat("\ncall void asm sideeffect \"", text, "\", \"", constraints, "\"(",
                      arguments, ")\n");
}

std::string replaced(const std::string& text, const std::string& from, const std::string& to) {
  EXPECT_TRUE(absl::StrContains(text, from)) << "there is no " << from;
  return absl::StrReplaceAll(text, {{from, to}});
}

testing::AssertionResult succeeds(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status;
}

testing::AssertionResult reports(const absl::Status& status,
                                 const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (absl::StrContains(status.message(), part)) continue;
    return testing::AssertionFailure() << "'" << part << "' is not in: " << status;
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::sim
