// Holds each folder of the source tree to the includes that the architecture allows it.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <gtest/gtest.h>

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Prefixes = std::vector<std::string>;

struct Room {
  std::string folder;
  Prefixes allowed;  // besides the public API, Abseil's status and the system's headers
};

std::vector<Room> rooms() {
  const auto source_room = [](const std::string& name, Prefixes allowed) {
    allowed.insert(allowed.end(),
                   {name + "/", "absl/", "range_steps.h", "start_llvm.h", "status_macros.h"});
    return Room{"src/" + name, allowed};
  };
  return {
      {"include/kiln", {"dlpack/"}},
      source_room("ir", {}),
      source_room("frontend", {"ir/"}),
      source_room("analysis", {"ir/"}),
      source_room("passes", {"ir/", "analysis/"}),
      source_room("targets", {"ir/", "analysis/", "llvm/", "lld/"}),
      source_room("runtime", {}),
      // A second opinion must share no code with the targets that it checks.
      source_room("sim", {"ir/", "runtime/", "llvm/"}),
      source_room("driver", {"ir/", "frontend/", "analysis/", "passes/", "targets/", "runtime/",
                             "sim/", "selftest/selftest.h", "llvm/", "lld/", "CLI/"}),
      source_room("selftest", {}),
      {"kernels", {}},
      {"tests/e2e", {"gtest/", "tables.h", "edits.h"}},
  };
}

struct Include {
  std::string path;
  bool is_quoted;
};

std::optional<Include> include_on(std::string line) {
  std::erase_if(line, [](char c) { return c == ' ' || c == '\t'; });
  const std::string directive = "#include";
  if (!line.starts_with(directive)) return std::nullopt;
  const size_t start = directive.size() + 1;
  return Include{line.substr(start, line.find_first_of(">\"", start) - start),
                 line[start - 1] == '"'};
}

bool has_prefix(const std::string& path, const Prefixes& prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](const auto& prefix) { return path.starts_with(prefix); });
}

bool is_system_header(const Include& include) {
  if (include.is_quoted || has_prefix(include.path, {"cuda", "nvrtc", "status_macros"}))
    return false;
  return include.path.find('/') == std::string::npos || include.path.starts_with("sys/");
}

bool may_include(const Room& room, const Include& include) {
  if (include.path.find("..") != std::string::npos) return false;
  return is_system_header(include) || has_prefix(include.path, {"kiln/", "absl/status/"}) ||
         has_prefix(include.path, room.allowed) ||
         fs::exists(fs::path(KILN_SOURCE_DIR) / room.folder / include.path);
}

bool may_include(const std::string& folder, const std::string& line) {
  const std::vector<Room> all = rooms();
  return may_include(*std::ranges::find(all, folder, &Room::folder), include_on(line).value());
}

TEST(Rooms, IncludeOnlyWhatTheyMay) {
  int includes = 0;
  for (const Room& room : rooms()) {
    const fs::path folder = fs::path(KILN_SOURCE_DIR) / room.folder;
    for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
      if (path.extension() != ".h" && path.extension() != ".cc") continue;
      std::ifstream file(path);
      for (std::string line; std::getline(file, line);) {
        const std::optional<Include> include = include_on(line);
        if (!include) continue;
        ++includes;
        EXPECT_TRUE(may_include(room, *include)) << path << " may not include " << include->path;
      }
    }
  }
  EXPECT_GT(includes, 100);
}

TEST(Rooms, CoverEveryFolderOfTheSources) {
  std::set<std::string> listed;
  for (const Room& room : rooms()) listed.insert(room.folder);
  for (const fs::path& path : fs::directory_iterator(fs::path(KILN_SOURCE_DIR) / "src")) {
    EXPECT_TRUE(!fs::is_directory(path) || listed.contains("src/" + path.filename().string()))
        << path;
  }
}

TEST(Rooms, HaveFoldersThatAReaderCanTakeIn) {
  constexpr int kMostFiles = 25;
  std::map<fs::path, int> files;
  for (const auto& entry : fs::recursive_directory_iterator(fs::path(KILN_SOURCE_DIR) / "src")) {
    if (entry.is_regular_file()) ++files[entry.path().parent_path()];
  }
  for (const auto& [folder, count] : files) EXPECT_LE(count, kMostFiles) << folder;
}

TEST(Rooms, RefuseTheIncludesThatWouldTangleThem) {
  EXPECT_TRUE(may_include("src/sim", R"(#include "runtime/backend.h")"));
  EXPECT_FALSE(may_include("src/sim", R"(#include "targets/targets.h")"));
  EXPECT_FALSE(may_include("src/passes", R"(#include "ir/../targets/targets.h")"));
  EXPECT_FALSE(may_include("src/runtime", " # include <llvm/IR/Module.h>"));
  EXPECT_FALSE(may_include("src/runtime", "#include <cuda.h>"));
  EXPECT_FALSE(may_include("src/runtime", "#include <hip/hip_runtime.h>"));
  EXPECT_FALSE(may_include("include/kiln", "#include <absl/strings/str_cat.h>"));
  EXPECT_FALSE(may_include("kernels", R"(#include "ir/core/ir.h")"));
}

}  // namespace
}  // namespace kiln
