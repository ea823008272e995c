// A vendor's shared library, opened at run time so that Kiln builds and starts without it.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

namespace kiln::runtime {

// It is never closed: drivers do not survive that.
class DynamicLibrary {
 public:
  // Opens the one of `files` that the process already has, or else the first that loads.
  DynamicLibrary(std::string description, std::initializer_list<const char*> files)
      : description_(std::move(description)) {
    for (int only_if_loaded : {RTLD_NOLOAD, 0}) {
      for (const char* file : files) {
        if (!handle_) handle_ = dlopen(file, RTLD_NOW | RTLD_LOCAL | only_if_loaded);
      }
    }
    if (!handle_)
      status_ = absl::UnavailableError(absl::StrCat("no ", description_, ": ", dlerror()));
  }

  // Not OK if the library, or a function that was asked for, is missing.
  const absl::Status& status() const { return status_; }

  template <class Function>
  void find(const char* name, Function*& function) {
    if (!status_.ok()) return;
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function) return;
    status_ =
        absl::UnavailableError(absl::StrCat("the ", description_, " is too old: it has no ", name));
  }

 private:
  std::string description_;
  void* handle_ = nullptr;
  absl::Status status_;
};

}  // namespace kiln::runtime
