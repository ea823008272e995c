// Writes whole files. llvm::writeToOutput would install signal handlers in the user's process.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace kiln::driver {

// "-" is the standard output.
absl::Status write_file(const std::string& path, const std::string& contents);

// A reader sees the old file or all of the new one. A writer that is killed leaves PATH.RANDOM.
absl::Status replace_file(const std::string& path, const std::string& contents);

}  // namespace kiln::driver
