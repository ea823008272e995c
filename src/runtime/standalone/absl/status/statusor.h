// Stands in for Abseil's header in libkiln_runtime.so. status.h says why.
#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include <absl/status/status.h>

namespace absl {

template <class T>
class [[nodiscard]] StatusOr {
 public:
  StatusOr(Status error) : status_(std::move(error)) {}
  template <std::convertible_to<T> From = T>
  StatusOr(From&& value) : value_(std::forward<From>(value)) {}

  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }
  const T& operator*() const& { return *value_; }
  T&& operator*() && { return *std::move(value_); }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace absl
