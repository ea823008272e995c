// Checks at run time what Kernel's types check at compile time.
#include "driver/launching/dynamic_kernel.h"

#include "driver/launching/kernel_state.h"
#include "driver/launching/read_function.h"
#include "frontend/triton/reader.h"
#include "ir/core/scalar.h"
#include "runtime/access.h"
#include "status_macros.h"

namespace kiln {
namespace {

bool is_negative(DType dtype, uint64_t bits) {
  return ir::is_signed(dtype) && ir::decode_integer(dtype, bits) < 0;
}

// The bits that `bits` of `given` have as `wanted`, if it can stand for that.
std::optional<uint64_t> converted(ir::Element given, uint64_t bits, ir::Element wanted) {
  if (given.is_pointer != wanted.is_pointer) return std::nullopt;
  if (given.is_pointer) {
    const bool suits = given.dtype == wanted.dtype && (wanted.is_const || !given.is_const);
    return suits ? std::optional(bits) : std::nullopt;
  }
  if (given.dtype == wanted.dtype) return bits;
  if (ir::is_float(given.dtype) != ir::is_float(wanted.dtype)) return std::nullopt;
  const uint64_t result = ir::cast_scalar(given.dtype, wanted.dtype, bits);
  if (ir::is_float(wanted.dtype)) return result;
  const bool keeps_value = ir::cast_scalar(wanted.dtype, given.dtype, result) == bits &&
                           is_negative(given.dtype, bits) == is_negative(wanted.dtype, result);
  return keeps_value ? std::optional(result) : std::nullopt;
}

ir::Element as_unsigned(ir::Element element) {
  if (ir::is_signed(element.dtype)) {
    element.dtype = ir::integer_dtype(ir::bit_width(element.dtype), false);
  }
  return element;
}

}  // namespace

DynamicArgument::DynamicArgument(void* address, std::span<const std::byte> array)
    : DynamicArgument(address) {
  raw_.begin = reinterpret_cast<uintptr_t>(array.data());
  raw_.end = raw_.begin + array.size();
}

absl::StatusOr<DynamicKernel> DynamicKernel::read(std::string_view text, std::string_view file,
                                                  const ReadOptions& options) {
  const absl::string_view contents(text.data(), text.size());
  KILN_ASSIGN_OR_RETURN(auto function, driver::read_function(contents, std::string(file), options));
  if (function->attr.level != ir::Level::traced) {
    return ir::error_at(function->location, "only traced IR can be launched, and this is ",
                        ir::spelling(function->attr.level));
  }
  return DynamicKernel(
      detail::Access::wrap(std::make_shared<driver::KernelState>(std::move(function))),
      frontend::triton::is_triton_ir(contents));
}

const std::string& DynamicKernel::name() const {
  return detail::Access::state(untyped_).function().name;
}

std::vector<ParameterType> DynamicKernel::parameters() const {
  const ir::Function& function = detail::Access::state(untyped_).function();
  std::vector<ParameterType> types;
  for (const ir::Value* parameter : function.parameters()) {
    const ir::Element element = parameter->type.element();
    types.push_back({element.dtype, element.is_pointer, element.is_const,
                     function.facts[types.size()].is_restrict});
  }
  return types;
}

absl::Status DynamicKernel::convert(const Arguments& arguments, Converted& raw) const {
  const driver::KernelState& state = detail::Access::state(untyped_);
  KILN_RETURN_IF_ERROR(state.status());
  const ir::Values& parameters = state.function().parameters();
  if (arguments.size() != parameters.size()) {
    return state.signature().error("it takes ", parameters.size(), " arguments, not ",
                                   arguments.size());
  }
  for (const DynamicArgument& argument : arguments) {
    const ir::Element wanted = parameters[raw.size()]->type.element();
    detail::RawArgument& made = raw.emplace_back(argument.raw_);
    if (argument.suits_any_) {
      if (!wanted.is_pointer) made.bits = ir::truncate_bits(wanted.dtype, made.bits);
      continue;
    }
    const ParameterType type = argument.type_.value_or(ParameterType{wanted.dtype, true});
    const ir::Element given{type.dtype, type.is_pointer, type.is_const};
    std::optional<uint64_t> bits = converted(given, made.bits, wanted);
    if (!bits && is_signless_) bits = converted(given, made.bits, as_unsigned(wanted));
    if (!bits) {
      return state.signature().error("argument ", raw.size() - 1, " is a ", given.text(),
                                     " that cannot stand for a ", wanted.text());
    }
    made.bits = *bits;
  }
  return absl::OkStatus();
}

absl::Status DynamicKernel::launch(const Stream& stream, const Grid& grid,
                                   const Arguments& arguments,
                                   const ArrayFinder& find_array) const {
  Converted raw;
  KILN_RETURN_IF_ERROR(convert(arguments, raw));
  return untyped_.launch(stream, grid, raw, find_array);
}

absl::Status DynamicKernel::preload(const Stream& stream, const Arguments& arguments) const {
  Converted raw;
  KILN_RETURN_IF_ERROR(convert(arguments, raw));
  return untyped_.preload(stream, raw);
}

}  // namespace kiln
