// How the functions that Python calls report a status.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace kiln::bench {

// Null, or the text of the error, which lasts until the next call.
inline const char* error_text(const absl::Status& status) {
  thread_local std::string text;
  if (status.ok()) return nullptr;
  text = status.ToString();
  return text.c_str();
}

}  // namespace kiln::bench
