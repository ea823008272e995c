// Stands in for Abseil's header in libkiln_runtime.so. status/status.h says why.
#pragma once

#include <sstream>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): the names are Abseil's.
namespace absl {

std::string StrCat(const auto&... pieces) {
  std::ostringstream text;
  // The host program's locale might group digits.
  text.imbue(std::locale::classic());
  (text << ... << pieces);
  return text.str();
}

void StrAppend(std::string* text, const auto&... pieces) { *text += StrCat(pieces...); }

}  // namespace absl
// NOLINTEND(readability-identifier-naming)
