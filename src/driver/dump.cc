// Names and writes dump files.
#include "driver/dump.h"

#include <cstdlib>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <llvm/Support/xxhash.h>

#include "driver/files.h"
#include "driver/report/page.h"
#include "driver/report/text.h"
#include "status_macros.h"

namespace kiln::driver {
namespace {

constexpr size_t kMaxNameLength = 64;

// A kernel's name is the user's text, and must not steer the path.
std::string safe_file_name(std::string name) {
  for (char& c : name) {
    if (!absl::ascii_isalnum(c)) c = '_';
  }
  return name.substr(0, kMaxNameLength);
}

const char* extension_of(const std::string& stage) {
  if (absl::StartsWith(stage, "llvm")) return "ll";
  if (stage == "ptx") return "ptx";
  return stage == "amdgcn" ? "s" : "kiln";
}

}  // namespace

std::string dump_folder_from_environment() {
  const char* folder = std::getenv("KILN_DUMP");
  return folder ? folder : "";
}

absl::Status write_dump(const std::string& folder, const Compilation& compilation) {
  const auto hash = static_cast<uint32_t>(llvm::xxh3_64bits(compilation.stages.front().text));
  const std::filesystem::path path =
      std::filesystem::path(folder) / absl::StrFormat("%s-%s-%08x",
                                                      safe_file_name(compilation.source->name),
                                                      compilation.target->name, hash);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) {
    return absl::UnavailableError(
        absl::StrCat("KILN_DUMP: cannot make ", path.string(), ": ", error.message()));
  }
  int number = 0;
  for (const auto& [name, text] : compilation.stages) {
    const std::string file = absl::StrFormat("%02d-%s.%s", number++, name, extension_of(name));
    KILN_RETURN_IF_ERROR(write_file(path / file, text));
  }
  if (!compilation.lowered) return absl::OkStatus();
  const Summary summary = summarize(compilation);
  KILN_RETURN_IF_ERROR(write_file(path / "report.txt", to_text(summary)));
  return write_file(path / "report.html", make_page(compilation, summary));
}

}  // namespace kiln::driver
