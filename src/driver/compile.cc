// Joins the passes, the targets and the runtime's formats.
#include "driver/compile.h"

#include <chrono>
#include <functional>
#include <utility>

#include "driver/dump.h"
#include "driver/economy.h"
#include "driver/launching/signature.h"
#include "driver/recipe.h"
#include "ir/core/builder.h"
#include "ir/nvshmem.h"
#include "ir/text/text.h"
#include "status_macros.h"

namespace kiln::driver {
namespace {

// If an assembler rejects a kernel that has the user's own assembly, that is the likely cause.
absl::Status blame_assembly(const ir::Function& source, const absl::Status& status) {
  const std::vector<ir::Op*> pieces = ir::find_ops(source.body(), ir::OpKind::assembly);
  if (!absl::IsInternal(status) || pieces.empty()) return status;
  return ir::error_at(
      pieces[0]->location,
      "the kernel's inline assembly, here or later, was rejected: ", status.message());
}

class StageKeeper {
 public:
  explicit StageKeeper(Compilation& compilation) : compilation_(compilation) {}

  // Forgets any earlier attempt.
  void start(const ir::Function& source) {
    compilation_.stages.clear();
    compilation_.steps.clear();
    keep_tile_ir("traced", source, 0);
  }

  void keep_tile_ir(const std::string& name, const ir::Function& function, double seconds) {
    Compilation::Step step{seconds};
    ir::walk(function.body(), [&](const ir::Op* op) { ++step.op_counts[op->info().name]; });
    keep(name, ir::print(function), std::move(step));
  }

  // Its time runs from the stage before, and so includes that of printing it.
  void keep_code(const std::string& name, const std::string& text) {
    keep(name, text, {std::chrono::duration<double>(Clock::now() - last_kept_).count()});
  }

 private:
  using Clock = std::chrono::steady_clock;

  void keep(const std::string& name, std::string text, Compilation::Step step) {
    compilation_.stages.push_back({name, std::move(text)});
    compilation_.steps.push_back(std::move(step));
    last_kept_ = Clock::now();
  }

  Compilation& compilation_;
  Clock::time_point last_kept_;
};

// Buffers are chosen before their sum is known, so a kernel that they make too large is compiled
// again: with the pointers that its author wrote, and then with its loads kept in registers.
absl::StatusOr<std::shared_ptr<ir::Function>> run_passes(const ir::Function& source,
                                                         const ir::Target& target,
                                                         passes::RunOptions options) {
  std::shared_ptr<ir::Function> function = ir::clone(source);
  absl::Status status = passes::run_pipeline(*function, target, options);
  const auto retry_with_less = [&](const char* loss, bool stages_loads) {
    function = ir::clone(source);
    function->stages_loads = stages_loads;
    function->remarks.start_pass("plan");
    function->remarks.declined(source.location, loss,
                               {absl::StrCat("with their buffers, ", status.message())});
    return passes::run_pipeline(*function, target, options);
  };
  if (absl::IsResourceExhausted(status) && target.copy_engine) {
    options.skip.emplace_back("promote-pointers");
    status = retry_with_less("no pointers go to the copy engine", true);
  }
  if (absl::IsResourceExhausted(status) && retry_with_less("loads stay in registers", false).ok()) {
    return function;
  }
  KILN_RETURN_IF_ERROR(status);
  return function;
}

struct Attempt {
  std::shared_ptr<ir::Function> function;
  targets::Code code;
  std::optional<targets::Binary> binary;

  int spilled_bytes() const { return binary ? binary->spilled_bytes : 0; }
};

// Compiles one kernel for one target, as often as it takes.
struct Attempts {
  const ir::Function& source;
  const ir::Target& target;
  const CompileOptions& options;

  // `keeper` may be null.
  absl::StatusOr<Attempt> make(const Economy& economy, StageKeeper* keeper) const {
    passes::RunOptions run_options = options.passes;
    targets::CodeOptions code_options{.keep_bitcode = options.keep_bitcode,
                                      .orders_by_demand = economy.orders_by_demand};
    if (keeper) {
      keeper->start(source);
      run_options.verify_each = true;
      run_options.observe = std::bind_front(&StageKeeper::keep_tile_ir, keeper);
      code_options.observe = std::bind_front(&StageKeeper::keep_code, keeper);
    }
    ir::Target features = target;
    if (!options.use_copy_engine) features.copy_engine.reset();
    const std::unique_ptr<ir::Function> frugal = economy.apply(source, run_options);
    Attempt attempt;
    KILN_ASSIGN_OR_RETURN(attempt.function, run_passes(*frugal, features, run_options));
    KILN_ASSIGN_OR_RETURN(attempt.code,
                          targets::generate_code(*attempt.function, target, code_options));
    if (attempt.code.assembly.empty() || !may_gain_by_economy(*attempt.function, target))
      return attempt;
    // If this fails, so will the assembly that a launch asks for, and that reports it.
    auto binary = targets::assemble(attempt.code.assembly, target, target.name);
    if (binary.ok()) attempt.binary = *std::move(binary);
    return attempt;
  }

  absl::StatusOr<Attempt> spilling_least(StageKeeper* keeper) const {
    KILN_ASSIGN_OR_RETURN(Attempt best, make({}, keeper));
    const int at_first = best.spilled_bytes();
    std::optional<Economy> chosen;
    for (const Economy& economy : economies_for(source, *best.function, target)) {
      if (best.spilled_bytes() <= economy.tolerable_spill) break;
      absl::StatusOr<Attempt> other = make(economy, nullptr);
      // Each gives up more than the one before, which a slight gain is not worth.
      if (!other.ok() || 4 * other->spilled_bytes() > 3 * best.spilled_bytes()) continue;
      best = *std::move(other);
      chosen = economy;
    }
    if (!chosen) return best;
    if (keeper) {
      KILN_ASSIGN_OR_RETURN(best, make(*chosen, keeper));
    }
    best.function->remarks.start_pass("plan");
    best.function->remarks.declined(
        source.location, chosen->text(),
        {absl::StrCat("each thread would spill ", at_first, " bytes"), "use smaller tiles"});
    return best;
  }
};

runtime::NvshmemUse nvshmem_use(const ir::Function& source) {
  const std::vector<ir::Op*> calls = ir::nvshmem::find_calls(source);
  for (const ir::Op* call : calls) {
    if (ir::nvshmem::routine_of(*call)->role == ir::nvshmem::Role::wait) {
      return runtime::NvshmemUse::waits;
    }
  }
  return calls.empty() ? runtime::NvshmemUse::none : runtime::NvshmemUse::calls;
}

}  // namespace

absl::StatusOr<Compilation> compile(std::shared_ptr<const ir::Function> source,
                                    const ir::Target& target, CompileOptions options) {
  Compilation result{.source = std::move(source), .target = &target};
  const std::string dump_folder = dump_folder_from_environment();
  const bool keeps_stages = options.keep_stages || !dump_folder.empty();
  StageKeeper keeper(result);

  const auto run = [&]() -> absl::Status {
    const Attempts attempts{*result.source, target, options};
    KILN_ASSIGN_OR_RETURN(Attempt best, attempts.spilling_least(keeps_stages ? &keeper : nullptr));
    auto& [function, code, binary] = best;
    result.binary = std::move(binary);
    for (const ir::Remark& remark : function->remarks.all()) {
      if (!remark.objection) continue;
      result.remarks.push_back(absl::StrCat(remark.location.text(), ": ", remark.text()));
    }
    result.entry = std::move(code.entry);
    result.assembly = std::move(code.assembly);
    result.bitcode = std::move(code.bitcode);
    result.threads = code.threads;
    result.programs_per_block = function->attr.programs_per_block;
    result.is_persistent = function->attr.is_persistent;
    result.launch_pdl = function->attr.launch_pdl && target.overlaps_launches;
    result.shared_bytes = function->attr.shared_bytes * result.programs_per_block;
    result.cluster_size = function->attr.blocks_per_program();
    result.recipe = make_recipe(*function, code.tensor_maps);
    result.recipe.reports = report_sites(*result.source);
    if (keeps_stages || options.keep_lowered) result.lowered = function;
    return absl::OkStatus();
  };
  absl::Status status = blame_assembly(*result.source, run());
  // The stages that came before a failure are the ones most worth reading.
  if (!dump_folder.empty()) status.Update(write_dump(dump_folder, result));
  KILN_RETURN_IF_ERROR(status);
  return result;
}

absl::StatusOr<targets::Binary> assemble_for(const std::string& chip,
                                             const Compilation& compilation) {
  if (compilation.binary && chip == compilation.target->name) return *compilation.binary;
  if (compilation.assembly.empty()) return absl::NotFoundError("there is only bitcode");
  return targets::assemble(compilation.assembly, *compilation.target, chip);
}

absl::StatusOr<runtime::KernelImage> make_image(const Compilation& compilation,
                                                const runtime::DeviceInfo& device,
                                                std::string* report) {
  runtime::KernelImage image{.entry = compilation.entry,
                             .threads = compilation.threads,
                             .shared_bytes = compilation.shared_bytes,
                             .cluster_size = compilation.cluster_size,
                             .recipe = compilation.recipe,
                             .launch_pdl = compilation.launch_pdl,
                             .nvshmem = nvshmem_use(*compilation.source),
                             .is_cooperative = compilation.source->attr.is_cooperative,
                             .programs_per_block = compilation.programs_per_block,
                             .is_persistent = compilation.is_persistent};
  // A simulated kernel is assembled too, so that code which only simulates does not pass.
  const absl::StatusOr<targets::Binary> binary = assemble_for(device.target, compilation);
  if (!absl::IsNotFound(binary.status()))
    KILN_RETURN_IF_ERROR(blame_assembly(*compilation.source, binary.status()));
  if (report && binary.ok()) *report = binary->report;
  if (device.code_kind == runtime::CodeKind::llvm_bitcode) {
    image.code = compilation.bitcode;
  } else {
    // With no ptxas, the driver assembles the PTX.
    image.code = binary.ok() ? binary->bytes : compilation.assembly;
  }
  return image;
}

}  // namespace kiln::driver

namespace kiln {

const std::string& CompiledKernel::assembly() const { return compilation_->assembly; }
std::vector<std::string> CompiledKernel::remarks() const { return compilation_->remarks; }
int CompiledKernel::threads() const { return compilation_->threads; }
int CompiledKernel::shared_bytes() const { return compilation_->shared_bytes; }

absl::StatusOr<CompiledKernel::Binary> CompiledKernel::assemble() const {
  absl::StatusOr<targets::Binary> binary =
      driver::assemble_for(compilation_->target->name, *compilation_);
  KILN_RETURN_IF_ERROR(driver::blame_assembly(*compilation_->source, binary.status()));
  return Binary{std::move(binary->bytes), std::move(binary->report)};
}

absl::StatusOr<std::vector<CompiledKernel::Stage>> CompiledKernel::stages() const {
  // Printing every stage costs more than compiling, so it is done only on request.
  KILN_ASSIGN_OR_RETURN(
      driver::Compilation again,
      driver::compile(compilation_->source, *compilation_->target, {.keep_stages = true}));
  return std::move(again.stages);
}

}  // namespace kiln
