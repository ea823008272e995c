// A test's own folder, cache, assembler and processes.
#pragma once

#include <kiln/kiln.h>

#include <sys/resource.h>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <gmock/gmock.h>

namespace kiln::host {

namespace fs = std::filesystem;
namespace tl = kiln::lang;
using tl::Tile;

// For a step that is not the subject of the test.
template <class T>
T must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

MATCHER_P(fails_with, phrase, "") {
  return !arg.ok() && std::string(arg.message()).find(phrase) != std::string::npos;
}
inline const auto kOk = testing::Eq(absl::OkStatus());

std::string contents_of(const fs::path& path);

// Each test has an empty cache, a fresh fake driver, and a ptxas that copies its input and counts.
class Sandbox : public testing::Test {
 protected:
  Sandbox();
  ~Sandbox() override;

  // Until the end of the test.
  void set_variable(const std::string& name, const std::string& value);
  void install_ptxas(const std::string& script) const;
  // In all of the test's processes.
  int compilations() const;
  std::vector<fs::path> cache_files() const;

  fs::path folder_;
  fs::path cache_folder_;

 private:
  std::map<std::string, std::optional<std::string>> earlier_values_;
};

// A copy of this process that runs `body`.
class Child {
 public:
  explicit Child(const std::function<bool()>& body);
  // As waitpid gives it: 0 if the body returned true.
  int wait(rusage* usage = nullptr) const;

 private:
  pid_t id_;
};

}  // namespace kiln::host
