// Finds loops in PTX and in AMD's assembly by their backward branches.
#include "support.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Regex.h>

#include "runtime/access.h"

namespace kiln::target_tests {

void require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

Lines lines_of(const CompiledKernel& kernel) {
  Lines lines;
  for (absl::string_view line : absl::StrSplit(kernel.assembly(), '\n')) {
    line = absl::StripAsciiWhitespace(line.substr(0, std::min(line.find(';'), line.find("//"))));
    if (!line.empty() && (line[0] != '.' || line.back() == ':')) lines.emplace_back(line);
  }
  return lines;
}

bool matches(const std::string& line, const std::string& pattern) {
  return llvm::Regex(pattern).match(line);
}

int count_matches(const Lines& lines, const std::string& pattern) {
  const llvm::Regex regex(pattern);
  return static_cast<int>(
      std::ranges::count_if(lines, [&](const std::string& line) { return regex.match(line); }));
}

int count_alternations(const Lines& lines, const std::string& first, const std::string& second) {
  int count = 0;
  bool follows_first = false;
  for (const std::string& line : lines) {
    if (matches(line, second) && std::exchange(follows_first, false)) ++count;
    follows_first |= matches(line, first);
  }
  return count;
}

Lines loop_around(const Lines& lines, const std::string& pattern) {
  for (auto inside = lines.rbegin(); inside != lines.rend(); ++inside) {
    if (!matches(*inside, pattern)) continue;
    for (auto label = inside; label != lines.rend(); ++label) {
      if (!label->ends_with(':')) continue;
      const std::string name = label->substr(0, label->size() - 1);
      const auto last_branch = std::find_if(
          lines.rbegin(), inside, [&](const std::string& line) { return line.ends_with(name); });
      if (last_branch != inside) return {label.base(), last_branch.base()};
    }
  }
  return {};
}

sim::Statistics take_statistics(const Device& simulator) {
  return required(sim::take_statistics(detail::Access::backend(simulator)));
}

}  // namespace kiln::target_tests
