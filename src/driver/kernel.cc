// A kernel's variants: each comes from the device's memory, else the disk, else the compiler.
#include <kiln/kernel.h>

#include <algorithm>

#include "driver/build_id.h"
#include "driver/cache.h"
#include "driver/compile.h"
#include "driver/dump.h"
#include "driver/kernel_state.h"
#include "driver/recipe.h"
#include "ir/nvshmem.h"
#include "ir/text.h"
#include "runtime/access.h"
#include "runtime/formats.h"
#include "status_macros.h"
#include "targets/nvidia/nvshmem.h"

namespace kiln::driver {
namespace {

// `text` is the source's, and so holds its options and its arguments' facts.
absl::StatusOr<runtime::KernelImage> cached_image(const std::shared_ptr<const ir::Function>& source,
                                                  const std::string& text, bool use_copy_engine,
                                                  const runtime::DeviceInfo& device) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
  KILN_ASSIGN_OR_RETURN(const DiskCache cache, DiskCache::from_environment());
  const CompileOptions options{.use_copy_engine = use_copy_engine,
                               .keep_bitcode = device.code_kind == runtime::CodeKind::llvm_bitcode};
  CacheKey key = {"image",       build_id(),
                  text,          target->name,
                  device.target, absl::StrCat(options.use_copy_engine, options.keep_bitcode)};
  for (const std::string& path : targets::toolchain_files(*target)) {
    if (std::string identity = file_identity(path); !identity.empty()) key.push_back(identity);
  }
  for (const ir::Op* call : ir::find_ops(source->body(), ir::OpKind::call)) {
    key.push_back(file_identity(call->attr<ir::CallAttr>().library));
  }
  if (!ir::nvshmem::find_calls(*source).empty()) {
    key.push_back(file_identity(targets::nvidia::nvshmem_bitcode_path()));
  }
  // Whoever asks for a dump wants the compilation to happen.
  if (const auto stored = dump_folder_from_environment().empty() ? cache.read(key) : std::nullopt) {
    if (auto image = runtime::decode_image(*stored); image.ok()) return image;
  }
  KILN_ASSIGN_OR_RETURN(const Compilation compilation, compile(source, *target, options));
  KILN_ASSIGN_OR_RETURN(runtime::KernelImage image, make_image(compilation, device));
  // Without a build id, another compiler's code could not be told from this one's.
  if (!build_id().empty()) cache.write(key, runtime::encode(image));
  return image;
}

std::shared_ptr<const ir::Function> specialise(const ir::Function& traced,
                                               const runtime::Facts& facts) {
  std::unique_ptr<ir::Function> copy = ir::clone(traced);
  for (size_t index = 0; index < facts.size(); ++index) {
    copy->facts[index] = {.divisor = std::max<int>(facts[index], 1),
                          .is_one = facts[index] == runtime::kEqualsOne};
  }
  return copy;
}

}  // namespace

runtime::Signature signature_of(const ir::Function& function) {
  using Kind = runtime::Parameter::Kind;
  runtime::Signature signature{
      .label = absl::StrCat(function.location.text(), ": kernel `", function.name, "`")};
  for (const ir::Value* value : function.parameters()) {
    const ir::Type type = value->type;
    runtime::Parameter parameter{.type = type.text()};
    if (type.is_pointer()) {
      parameter.kind = Kind::pointer;
      parameter.pointee_bytes = ir::byte_width(type.dtype());
    } else if (type.is_integer() && !type.is_boolean()) {
      parameter.kind = Kind::integer;
    }
    signature.parameters.push_back(parameter);
  }
  return signature;
}

KernelState::KernelState(frontend::Definition definition)
    : KernelState(definition, frontend::trace_kernel(definition, std::nullopt)) {}

KernelState::KernelState(frontend::Definition& definition, frontend::Traced traced)
    : Launcher(signature_of(*traced.function)), traced_(std::move(traced)) {
  if (traced_.depends_on_target) {
    definition_ = std::move(definition);
  } else {
    status_ = traced_.status;
  }
}

absl::StatusOr<const ir::Function*> KernelState::function_for(const ir::Target* target) const {
  const frontend::Traced* traced = &traced_;
  if (definition_ && target) {
    const std::lock_guard lock(traces_mutex_);
    if (!traces_.contains(target)) {
      const char* backend = target->name.starts_with("gfx") ? "hip" : "cuda";
      traces_[target] =
          frontend::trace_kernel(*definition_, {{backend, target->name, target->wave_size}});
    }
    traced = &traces_[target];
  }
  KILN_RETURN_IF_ERROR(traced->status);
  return traced->function.get();
}

absl::StatusOr<const ir::Function*> KernelState::function_for(
    const runtime::DeviceInfo& device) const {
  if (device.code_kind == runtime::CodeKind::tile_ir) return function_for(nullptr);
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
  return function_for(target);
}

absl::StatusOr<const ir::Function*> KernelState::only_function() const {
  if (!definition_) return function_for(nullptr);
  return signature().error(
      "it asks tl::target_info, so it has IR for each target: take the first of the stages that "
      "`compile` gives");
}

absl::StatusOr<std::shared_ptr<const ir::Function>> KernelState::specialise_for(
    const ir::Function& traced, std::span<const detail::RawArgument> arguments) const {
  runtime::Arguments values;
  for (const detail::RawArgument& argument : arguments) values.push_back(argument.bits);
  KILN_ASSIGN_OR_RETURN(const runtime::Facts facts, signature().facts_of(values));
  return specialise(traced, facts);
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

absl::StatusOr<const runtime::Program*> KernelState::load(runtime::Backend& backend,
                                                          const runtime::Variant& variant) const {
  const runtime::DeviceInfo& device = backend.info();
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, function_for(device));
  const std::shared_ptr<const ir::Function> source = specialise(*traced, variant.facts);
  const std::string text = ir::print(*source);
  const auto build = [&]() -> absl::StatusOr<runtime::KernelImage> {
    if (device.code_kind == runtime::CodeKind::tile_ir) {
      return runtime::KernelImage{
          .entry = source->name, .code = text, .recipe = {.reports = report_sites(*source)}};
    }
    return cached_image(source, text, variant.use_copy_engine, device);
  };
  // Another Kernel object with the same IR may have had this loaded already.
  return backend.load_once(absl::StrCat(variant.use_copy_engine, text), build);
}

}  // namespace kiln::driver

namespace kiln::detail {

UntypedKernel::UntypedKernel(std::string_view name, const KernelOptions& options,
                             const std::vector<ParameterType>& parameters, const Body& body,
                             lang::SourceLine line)
    : state_(std::make_shared<driver::KernelState>(
          frontend::Definition{std::string(name), options, parameters, body, line})) {}

absl::Status UntypedKernel::launch(const Stream& stream, const Grid& grid,
                                   std::span<const RawArgument> arguments) const {
  runtime::Backend& backend = Access::backend(stream);
  runtime::Arguments values;
  KILN_RETURN_IF_ERROR(state_->unpack(backend, arguments, values));
  return state_->launch(backend, stream.native_handle(), grid.extents, values);
}

absl::Status UntypedKernel::preload(const Stream& stream,
                                    std::span<const RawArgument> arguments) const {
  runtime::Backend& backend = Access::backend(stream);
  runtime::Arguments values;
  KILN_RETURN_IF_ERROR(state_->unpack(backend, arguments, values));
  return state_->preload(backend, values);
}

absl::StatusOr<CompiledKernel> UntypedKernel::compile(
    std::string_view target_name, std::span<const RawArgument> arguments) const {
  KILN_RETURN_IF_ERROR(state_->status());
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(std::string(target_name)));
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, state_->function_for(target));
  KILN_ASSIGN_OR_RETURN(const auto source, state_->specialise_for(*traced, arguments));
  KILN_ASSIGN_OR_RETURN(driver::Compilation compilation, driver::compile(source, *target));
  return Access::wrap(std::make_shared<driver::Compilation>(std::move(compilation)));
}

absl::StatusOr<std::string> UntypedKernel::ir() const {
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, state_->only_function());
  return ir::print(*traced);
}

}  // namespace kiln::detail
