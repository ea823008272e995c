// What the tests of targets share: ways to read assembly, and to see what a simulator executed.
#pragma once

#include <kiln/kiln.h>

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "sim/machine/simulator.h"

namespace kiln::target_tests {

namespace tl = kiln::lang;
using tl::Tile;

inline const auto kOk = testing::Eq(absl::OkStatus());

// Ends the test, by an exception, unless the step that it needs has worked.
void require(const absl::Status& status);
template <class T>
T required(absl::StatusOr<T> result) {
  require(result.status());
  return *std::move(result);
}

// Labels and instructions, without comments, directives or indentation.
using Lines = std::vector<std::string>;
Lines lines_of(const CompiledKernel& kernel);
// Patterns are POSIX extended regular expressions, which may match any part of a line.
bool matches(const std::string& line, const std::string& pattern);
int count_matches(const Lines& lines, const std::string& pattern);
// How often a line of the second pattern is the next of either after one of the first.
int count_alternations(const Lines& lines, const std::string& first, const std::string& second);
// The innermost loop around the last line in any loop that matches, in the order of the text.
Lines loop_around(const Lines& lines, const std::string& pattern);

sim::Statistics take_statistics(const Device& simulator);

}  // namespace kiln::target_tests
