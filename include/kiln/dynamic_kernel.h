// Kernels for programs that learn a signature only at run time, such as other compilers.
#pragma once

#include <kiln/kernel.h>

#include <optional>
#include <string_view>
#include <vector>

namespace kiln {

// Such as {.dtype = DType::float16, .is_pointer = true, .is_const = true}.
using ParameterType = detail::ParameterType;

// An argument whose type is checked when it is used.
class KILN_API DynamicArgument {
 public:
  template <Element T>
  DynamicArgument(const Buffer<T>& buffer) : DynamicArgument(Typed<lang::Ptr<T>>(buffer)) {}
  template <Element T>
  DynamicArgument(T* address) : DynamicArgument(Typed<lang::Ptr<T>>(address)) {}
  // An integer suits any integer parameter that holds its value, and a float any float parameter.
  template <Element T>
  DynamicArgument(T number) : DynamicArgument(Typed<lang::Scalar<T>>(number)) {}
  // A device address that suits any pointer parameter.
  DynamicArgument(void* address) : raw_{reinterpret_cast<uintptr_t>(address)} {}
  DynamicArgument(std::nullptr_t /*null*/) {}

 private:
  friend class DynamicKernel;
  template <class Parameter>
  using Typed = detail::Argument<Parameter>;

  template <class Parameter>
  explicit DynamicArgument(const Typed<Parameter>& typed) : raw_(typed), type_(typed.type) {}

  detail::RawArgument raw_;
  std::optional<ParameterType> type_;
};

// As Kernel, but a wrong argument is a status and not a compile error.
class KILN_API DynamicKernel {
 public:
  using Arguments = std::vector<DynamicArgument>;
  using Body = detail::UntypedKernel::Body;

  // `body` gets a scalar tile for each parameter.
  DynamicKernel(std::string_view name, const KernelOptions& options,
                const std::vector<ParameterType>& parameters, const Body& body,
                lang::SourceLine line = lang::SourceLine::current())
      : untyped_(name, options, parameters, body, line) {}

  absl::Status launch(const Stream& stream, const Grid& grid, const Arguments& arguments) const;
  absl::Status preload(const Stream& stream, const Arguments& arguments) const;
  absl::StatusOr<CompiledKernel> compile(std::string_view target, const Arguments& arguments) const;
  absl::StatusOr<std::string> ir() const { return untyped_.ir(); }

 private:
  friend class Export;
  struct Converted;
  absl::Status convert(const Arguments& arguments, Converted& raw) const;

  detail::UntypedKernel untyped_;
};

}  // namespace kiln
