// A kernel's variants: each comes from the device's memory, else a saved set, else
// code_source.h.
#include <kiln/kernel.h>

#include "driver/launching/code_source.h"
#include "driver/launching/kernel_state.h"
#include "driver/launching/saved_kernels.h"
#include "driver/launching/warm_up.h"
#include "ir/text/text.h"
#include "runtime/access.h"
#include "runtime/public/memory.h"
#include "status_macros.h"

namespace kiln::driver {
namespace {

using Traces = std::map<const ir::Target*, frontend::Traced>;
using GivenArrays = absl::InlinedVector<runtime::Allocation, runtime::kInlineArguments>;

Traces trace_for_each_target(const frontend::Definition& definition) {
  Traces traces;
  traces[nullptr] = frontend::trace_kernel(definition, std::nullopt);
  if (traces[nullptr].depends_on_target) {
    for (const ir::Target* target : known_targets()) {
      const char* backend = target->name.starts_with("gfx") ? "hip" : "cuda";
      traces[target] =
          frontend::trace_kernel(definition, {{backend, target->name, target->wave_size}});
    }
  }
  for (auto& [target, traced] : traces) {
    for (size_t position = 0; position < definition.parameters.size(); ++position) {
      traced.function->facts[position].is_restrict = definition.parameters[position].is_restrict;
      traced.function->facts[position].is_final = definition.parameters[position].is_general;
    }
  }
  return traces;
}

Traces as_only_trace(std::unique_ptr<ir::Function> function) {
  Traces traces;
  traces[nullptr].function = std::move(function);
  return traces;
}

runtime::Signature signature_of_all(const Traces& traces) {
  std::vector<const ir::Function*> functions;
  for (const auto& [target, traced] : traces) {
    if (traced.status.ok()) functions.push_back(traced.function.get());
  }
  runtime::Signature signature = signature_of(*traces.at(nullptr).function);
  signature.footprints = footprints_of(functions);
  signature.signs = signs_of(functions);
  return signature;
}

// Empty if all are raw pointers.
GivenArrays arrays_of(std::span<const detail::RawArgument> arguments) {
  GivenArrays arrays;
  for (size_t position = 0; position < arguments.size(); ++position) {
    if (arguments[position].end == 0) continue;
    arrays.resize(arguments.size());
    arrays[position] = {arguments[position].begin, arguments[position].end};
  }
  return arrays;
}

}  // namespace

KernelState::KernelState(const frontend::Definition& definition)
    : KernelState(trace_for_each_target(definition)) {}

KernelState::KernelState(std::unique_ptr<ir::Function> function)
    : KernelState(as_only_trace(std::move(function))) {}

KernelState::KernelState(Traces traces)
    : Launcher(signature_of_all(traces)), traces_(std::move(traces)) {
  if (traces_.size() > 1) return;
  status_ = traces_.at(nullptr).status;
  if (status_.ok()) short_loops_ = ShortLoops(function());
}

absl::StatusOr<const ir::Function*> KernelState::function_for(const ir::Target* target) const {
  const auto found = traces_.find(traces_.at(nullptr).depends_on_target ? target : nullptr);
  if (found == traces_.end()) return signature().error("it was made before kiln::load_kernels");
  const frontend::Traced& traced = found->second;
  KILN_RETURN_IF_ERROR(traced.status);
  return traced.function.get();
}

absl::StatusOr<const ir::Function*> KernelState::function_for(
    const runtime::DeviceInfo& device) const {
  if (device.code_kind == runtime::CodeKind::tile_ir) return function_for(nullptr);
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
  return function_for(target);
}

absl::StatusOr<const ir::Function*> KernelState::only_function() const {
  if (traces_.size() == 1) return function_for(nullptr);
  return signature().error(
      "it asks tl::target_info, so it has IR for each target: take the first of the stages that "
      "`compile` gives");
}

absl::StatusOr<std::shared_ptr<const ir::Function>> KernelState::specialise_for(
    const ir::Function& traced, std::span<const detail::RawArgument> arguments,
    std::string_view target) const {
  runtime::Arguments values;
  for (const detail::RawArgument& argument : arguments) values.push_back(argument.bits);
  KILN_ASSIGN_OR_RETURN(const runtime::Variant variant,
                        variant_without_device(target, values, arrays_of(arguments)));
  return specialise(traced, variant);
}

absl::Status KernelState::unpack(const runtime::Backend& backend,
                                 std::span<const detail::RawArgument> arguments,
                                 runtime::Arguments& values) const {
  KILN_RETURN_IF_ERROR(status());
  for (const detail::RawArgument& argument : arguments) {
    const runtime::Backend* owner = argument.owner;
    if (owner && owner != &backend && owner->info().name != backend.info().name) {
      return signature().error("argument ", values.size(), " is a buffer of ", owner->info().name,
                               ", but the launch is on ", backend.info().name);
    }
    values.push_back(argument.bits);
  }
  return absl::OkStatus();
}

absl::StatusOr<KernelState::Source> KernelState::source_for(const runtime::DeviceInfo& device,
                                                            const runtime::Variant& variant) const {
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, function_for(device));
  const std::shared_ptr<const ir::Function> function = specialise(*traced, variant);
  return Source{function, ir::print(*function), variant.use_copy_engine};
}

std::string KernelState::Source::key() const { return absl::StrCat(use_copy_engine, text); }

absl::StatusOr<runtime::KernelImage> KernelState::Source::image_for(
    const runtime::DeviceInfo& device) const {
  if (device.code_kind == runtime::CodeKind::tile_ir) {
    return runtime::KernelImage{
        .entry = function->name, .code = text, .recipe = {.reports = report_sites(*function)}};
  }
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
  if (const runtime::KernelImage* saved = find_saved_image(device, target->name, key()))
    return *saved;
  return obtain_image(function, text, use_copy_engine, device);
}

absl::StatusOr<const runtime::Program*> KernelState::load(runtime::Backend& backend,
                                                          const runtime::Variant& variant) const {
  KILN_ASSIGN_OR_RETURN(const Source source, source_for(backend.info(), variant));
  // Another Kernel object with the same IR may have had this loaded already.
  return backend.load_once(source.key(), [&] { return source.image_for(backend.info()); });
}

}  // namespace kiln::driver

namespace kiln::detail {

UntypedKernel::UntypedKernel(std::string_view name, const KernelOptions& options,
                             const std::vector<ParameterType>& parameters, const Body& body,
                             lang::SourceLine line)
    : state_(std::make_shared<driver::KernelState>(
          frontend::Definition{std::string(name), options, parameters, body, line})) {}

absl::Status UntypedKernel::launch(const Stream& stream, const Grid& grid,
                                   std::span<const RawArgument> arguments,
                                   const ArrayFinder& find_array) const {
  runtime::Backend& backend = Access::backend(stream);
  runtime::Arguments values;
  KILN_RETURN_IF_ERROR(state_->unpack(backend, arguments, values));
  const auto ask_caller = [&](int position) -> std::optional<runtime::Allocation> {
    const std::span<const std::byte> array =
        find_array ? find_array(position) : std::span<const std::byte>();
    if (array.empty()) return std::nullopt;
    const auto begin = reinterpret_cast<uintptr_t>(array.data());
    return runtime::Allocation{begin, begin + array.size()};
  };
  const auto find = [&](int position, uint64_t address) {
    const std::optional<runtime::Allocation> array = ask_caller(position);
    return array ? array : backend.find_reservation(address);
  };
  const driver::GivenArrays given = driver::arrays_of(arguments);
  const runtime::Arrays arrays{given, find, ask_caller};
  if (runtime::is_rehearsing) return note_launch(state_, stream, grid.extents, values, arrays);
  runtime::Capture::keep(backend, stream.native_handle(), values);
  return state_->launch(backend, stream.native_handle(), grid.extents, values, arrays);
}

absl::Status UntypedKernel::preload(const Stream& stream,
                                    std::span<const RawArgument> arguments) const {
  runtime::Backend& backend = Access::backend(stream);
  runtime::Arguments values;
  KILN_RETURN_IF_ERROR(state_->unpack(backend, arguments, values));
  return state_->preload(backend, values, driver::arrays_of(arguments));
}

absl::StatusOr<std::string> UntypedKernel::ir() const {
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, state_->only_function());
  return ir::print(*traced);
}

}  // namespace kiln::detail
