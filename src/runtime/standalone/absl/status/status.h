// Stands in for Abseil's header in libkiln_runtime.so, which must ship as one file. The real Status
// brings twenty shared libraries, and distributions' static ones cannot be linked into a shared
// one.
#pragma once

#include <string>
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming): the names are Abseil's.
namespace absl {

enum class StatusCode {
  kOk,
  kInvalidArgument,
  kNotFound,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
};

class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string_view message) : code_(code), message_(message) {}

  bool ok() const { return code_ == StatusCode::kOk; }
  StatusCode code() const { return code_; }
  std::string_view message() const { return message_; }
  void IgnoreError() const {}

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

inline Status OkStatus() { return {}; }

#define KILN_ERROR_FUNCTION(Code) \
  inline Status Code##Error(std::string_view message) { return {StatusCode::k##Code, message}; }
KILN_ERROR_FUNCTION(InvalidArgument)
KILN_ERROR_FUNCTION(NotFound)
KILN_ERROR_FUNCTION(ResourceExhausted)
KILN_ERROR_FUNCTION(FailedPrecondition)
KILN_ERROR_FUNCTION(Unimplemented)
KILN_ERROR_FUNCTION(Internal)
KILN_ERROR_FUNCTION(Unavailable)
KILN_ERROR_FUNCTION(DataLoss)
#undef KILN_ERROR_FUNCTION

}  // namespace absl
// NOLINTEND(readability-identifier-naming)
