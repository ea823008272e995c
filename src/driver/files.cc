// Writes through LLVM's streams, whose errors must be taken from them or they are fatal.
#include "driver/files.h"

#include <cstdio>
#include <random>

#include <absl/strings/str_cat.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>

namespace kiln::driver {
namespace {

absl::Status status_of(const std::string& path, std::error_code error) {
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("cannot write ", path, ": ", error.message()));
}

}  // namespace

absl::Status write_file(const std::string& path, const std::string& contents) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (error) return status_of(path, error);
  stream << contents;
  path == "-" ? stream.flush() : stream.close();
  error = stream.error();
  stream.clear_error();
  return status_of(path, error);
}

absl::Status replace_file(const std::string& path, const std::string& contents) {
  std::random_device random;
  const std::string temporary = absl::StrCat(path, ".", absl::Hex(random()), absl::Hex(random()));
  absl::Status status = write_file(temporary, contents);
  if (status.ok()) status = status_of(path, llvm::sys::fs::rename(temporary, path));
  if (!status.ok()) std::remove(temporary.c_str());
  return status;
}

}  // namespace kiln::driver
