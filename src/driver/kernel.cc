// A kernel's variants: chooses one for a launch's arguments, and compiles it on first use.
#include <kiln/kernel.h>

#include <algorithm>
#include <mutex>
#include <tuple>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "driver/compile.h"
#include "frontend/trace.h"
#include "ir/text.h"
#include "runtime/access.h"
#include "status_macros.h"

namespace kiln::driver {
namespace {

// No access or copy needs more than 16 bytes' alignment, so no larger divisor is worth a variant.
constexpr int kMaxDivisor = 16;
constexpr std::array<int64_t, 3> kMaxGrid = {INT32_MAX, 65535, 65535};

// For each argument its divisor, or 0 if it equals 1.
using Facts = absl::InlinedVector<uint8_t, 24>;
using Arguments = std::span<const detail::RawArgument>;

}  // namespace

class KernelState {
 public:
  explicit KernelState(absl::StatusOr<std::unique_ptr<ir::Function>> traced)
      : traced_(std::move(traced)) {}

  const absl::Status& status() const { return traced_.status(); }
  const ir::Function& function() const { return **traced_; }

  template <class... Pieces>
  absl::Status error(const Pieces&... pieces) const {
    return ir::error_at(function().location, "kernel `", function().name, "`: ", pieces...);
  }

  absl::StatusOr<Facts> facts_of(Arguments arguments) const {
    Facts facts;
    for (const ir::Value* parameter : function().parameters()) {
      const uint64_t bits = arguments[facts.size()].bits;
      const ir::Type type = parameter->type;
      const int divisor =
          static_cast<int>(ir::lowest_bit(static_cast<int64_t>(bits | kMaxDivisor)));
      if (type.is_pointer() && divisor < ir::byte_width(type.dtype())) {
        return error("argument ", facts.size(), " is not aligned for ", type.text());
      }
      if (type.is_float() || type.is_boolean()) {
        facts.push_back(1);
      } else {
        facts.push_back(type.is_integer() && bits == 1 ? 0 : divisor);
      }
    }
    return facts;
  }

  std::shared_ptr<const ir::Function> specialise(const Facts& facts) const {
    std::unique_ptr<ir::Function> copy = ir::clone(function());
    for (size_t index = 0; index < facts.size(); ++index) {
      copy->facts[index] = {.divisor = std::max<int>(facts[index], 1), .is_one = facts[index] == 0};
    }
    return copy;
  }

  absl::StatusOr<const runtime::Program*> variant(runtime::Backend& backend, const Facts& facts,
                                                  bool use_copy_engine) {
    std::lock_guard lock(mutex_);
    const Key key{backend.id(), facts, use_copy_engine};
    if (auto found = variants_.find(key); found != variants_.end()) return found->second;
    KILN_ASSIGN_OR_RETURN(const runtime::Program* program, load(backend, facts, use_copy_engine));
    return variants_[key] = program;
  }

 private:
  using Key = std::tuple<uint64_t, Facts, bool>;

  absl::StatusOr<const runtime::Program*> load(runtime::Backend& backend, const Facts& facts,
                                               bool use_copy_engine) const;

  absl::StatusOr<std::unique_ptr<ir::Function>> traced_;
  std::mutex mutex_;
  absl::flat_hash_map<Key, const runtime::Program*> variants_;
};

absl::StatusOr<const runtime::Program*> KernelState::load(runtime::Backend& backend,
                                                          const Facts& facts,
                                                          bool use_copy_engine) const {
  const runtime::DeviceInfo& device = backend.info();
  const std::shared_ptr<const ir::Function> source = specialise(facts);
  const std::string text = ir::print(*source);
  const auto build = [&]() -> absl::StatusOr<runtime::KernelImage> {
    if (device.code_kind == runtime::CodeKind::tile_ir) {
      return runtime::KernelImage{.entry = source->name, .code = text};
    }
    KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
    const CompileOptions options{
        .use_copy_engine = use_copy_engine,
        .keep_bitcode = device.code_kind == runtime::CodeKind::llvm_bitcode};
    KILN_ASSIGN_OR_RETURN(const Compilation compilation, compile(source, *target, options));
    return make_image(compilation, device);
  };
  // Another Kernel object with the same IR may have had this compiled already.
  return backend.load_once(absl::StrCat(use_copy_engine, text), build);
}

}  // namespace kiln::driver

namespace kiln::detail {

UntypedKernel::UntypedKernel(std::string_view name, const KernelOptions& options,
                             const std::vector<ParameterType>& parameters, const Body& body,
                             lang::SourceLine line)
    : state_(std::make_shared<driver::KernelState>(
          frontend::trace_kernel(std::string(name), options, parameters, body, line))) {}

absl::Status UntypedKernel::launch(const Stream& stream, const Grid& grid,
                                   std::span<const RawArgument> arguments) const {
  KILN_RETURN_IF_ERROR(state_->status());
  runtime::Backend& backend = Access::backend(stream);
  runtime::Launch launch{.stream = stream.native_handle()};
  for (size_t axis = 0; axis < grid.extents.size(); ++axis) {
    if (grid.extents[axis] < 0 || grid.extents[axis] > driver::kMaxGrid[axis]) {
      return state_->error("axis ", axis, " of the grid is ", grid.extents[axis],
                           ", but must be 0 to ", driver::kMaxGrid[axis]);
    }
    launch.grid[axis] = static_cast<uint32_t>(grid.extents[axis]);
  }
  absl::InlinedVector<uint64_t, 24> values;
  for (const RawArgument& argument : arguments) {
    const runtime::Backend* owner = argument.owner;
    if (owner && owner != &backend && owner->info().name != backend.info().name) {
      return state_->error("argument ", values.size(), " is a buffer of ", owner->info().name,
                           ", but the launch is on ", backend.info().name);
    }
    values.push_back(argument.bits);
  }
  KILN_ASSIGN_OR_RETURN(const driver::Facts facts, state_->facts_of(arguments));
  if (std::ranges::count(launch.grid, 0U) != 0) return absl::OkStatus();

  KILN_ASSIGN_OR_RETURN(const runtime::Program* program, state_->variant(backend, facts, true));
  runtime::TensorMapSpecs specs;
  if (!program->recipe.evaluate(values, specs)) {
    specs.clear();
    KILN_ASSIGN_OR_RETURN(program, state_->variant(backend, facts, false));
  }

  // Every host that has a GPU driver is little-endian, so a value starts where its word does.
  absl::InlinedVector<void*, 32> parameters;
  for (uint64_t& value : values) parameters.push_back(&value);
  absl::InlinedVector<runtime::TensorMap, 4> maps(specs.size());
  for (size_t index = 0; index < specs.size(); ++index) {
    KILN_RETURN_IF_ERROR(backend.encode_tensor_map(specs[index], maps[index]));
    parameters.push_back(&maps[index]);
  }
  launch.parameters = parameters;
  return program->kernel->launch(launch);
}

absl::StatusOr<CompiledKernel> UntypedKernel::compile(
    std::string_view target_name, std::span<const RawArgument> arguments) const {
  KILN_RETURN_IF_ERROR(state_->status());
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(std::string(target_name)));
  KILN_ASSIGN_OR_RETURN(const driver::Facts facts, state_->facts_of(arguments));
  KILN_ASSIGN_OR_RETURN(driver::Compilation compilation,
                        driver::compile(state_->specialise(facts), *target));
  return Access::wrap(std::make_shared<driver::Compilation>(std::move(compilation)));
}

absl::StatusOr<std::string> UntypedKernel::ir() const {
  KILN_RETURN_IF_ERROR(state_->status());
  return ir::print(state_->function());
}

}  // namespace kiln::detail
