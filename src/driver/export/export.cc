// Turns a list of variants into one package for each kernel, an object file and a header.
#include <kiln/export.h>

#include <algorithm>
#include <bit>
#include <map>

#include <absl/strings/ascii.h>
#include <llvm/Support/ThreadPool.h>

#include "driver/compile.h"
#include "driver/export/c_header.h"
#include "driver/launching/kernel_state.h"
#include "driver/launching/read_function.h"
#include "ir/core/builder.h"
#include "ir/text/text.h"
#include "runtime/access.h"
#include "runtime/export/compatibility.h"
#include "runtime/export/formats.h"
#include "status_macros.h"
#include "targets/host_object.h"

namespace kiln {
namespace {

using Function = std::shared_ptr<const ir::Function>;
// One kernel's for one target, the most specialised first.
using Variants = std::vector<Function>;
using VariantsByTarget = std::map<const ir::Target*, Variants>;

bool is_c_identifier(const std::string& name) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, is_allowed);
}

absl::StatusOr<runtime::Facts> facts_of(const ir::Function& function) {
  runtime::Facts facts;
  const runtime::Signature signature = driver::signature_of(function);
  for (const ir::ArgumentFacts& known : function.facts) {
    using Kind = runtime::Parameter::Kind;
    const Kind kind = signature.parameters[facts.size()].kind;
    if (known.divisor > (kind == Kind::other ? 1 : runtime::kMaxDivisor) ||
        (known.is_one && kind != Kind::integer)) {
      return signature.error("a launch cannot check the facts of parameter ", facts.size(),
                             ": it knows of divisors up to ", int{runtime::kMaxDivisor},
                             " and of integers that are 1");
    }
    facts.push_back(known.is_one ? runtime::kEqualsOne : known.divisor);
  }
  return facts;
}

// A variant that assumes all that another does, and more, has a greater one.
int specialisation(const Function& function) {
  int total = 0;
  for (const ir::ArgumentFacts& known : function->facts) {
    total += std::bit_width(unsigned(known.is_one ? 2 * runtime::kMaxDivisor : known.divisor));
  }
  return total;
}

std::string text_without_facts(const ir::Function& function) {
  const std::unique_ptr<ir::Function> copy = ir::clone(function);
  for (ir::ArgumentFacts& facts : copy->facts) facts = {.is_restrict = facts.is_restrict};
  copy->attr.signs_unproved = false;
  return ir::print(*copy, {.locations = false});
}

absl::Status insert_variant(Variants& variants, const Function& function) {
  const std::string& name = function->name;
  if (!is_c_identifier(name) || name == "preload") {
    return ir::error_at(function->location, "kernel `", name, "` cannot name a C function: ",
                        "use letters, digits and _, and not `preload`");
  }
  if (!variants.empty() && text_without_facts(*variants[0]) != text_without_facts(*function)) {
    return ir::error_at(function->location, "another kernel, from ", variants[0]->location.text(),
                        ", is also named `", name, "`: give each its own name");
  }
  KILN_ASSIGN_OR_RETURN(const runtime::Facts facts, facts_of(*function));
  for (const Function& other : variants) {
    if (*facts_of(*other) == facts) return absl::OkStatus();
  }
  const auto place =
      std::ranges::upper_bound(variants, specialisation(function), std::greater(), specialisation);
  variants.insert(place, function);
  return absl::OkStatus();
}

using PackagedVariants = std::vector<runtime::PackagedVariant>;

// The variant, and if it has tensor maps, its twin for the tensors that a map cannot describe. An
// author's own maps have no twin.
absl::StatusOr<PackagedVariants> compile_variant(const ir::Function& traced,
                                                 runtime::Variant variant,
                                                 const ir::Target& target) {
  variant.facts = *facts_of(traced);
  const Function function = driver::specialise(traced, variant);
  const bool needs_engine = !ir::find_ops(function->body(), ir::OpKind::tensor_map).empty();
  PackagedVariants packaged;
  for (const bool use_copy_engine : {true, false}) {
    variant.use_copy_engine = use_copy_engine;
    KILN_ASSIGN_OR_RETURN(const driver::Compilation compilation,
                          driver::compile(function, target, {.use_copy_engine = use_copy_engine}));
    KILN_ASSIGN_OR_RETURN(runtime::KernelImage image,
                          driver::make_image(compilation, {.target = target.name}));
    packaged.push_back({target.name, variant, image});
    // For the chips that cannot run the cubin.
    if (runtime::has_portable_ptx(target.name) && image.code != compilation.assembly) {
      image.code = compilation.assembly;
      packaged.push_back({target.name, variant, std::move(image)});
    }
    if (compilation.recipe.maps.empty() || needs_engine) break;
  }
  return packaged;
}

absl::StatusOr<runtime::Package> make_package(const ir::Function& kernel,
                                              const VariantsByTarget& all) {
  std::vector<const ir::Function*> functions;
  for (const auto& [target, variants] : all) functions.push_back(variants.front().get());
  runtime::Package package{.signature = driver::signature_of(kernel)};
  package.signature.footprints = driver::footprints_of(functions);
  package.signature.signs = driver::signs_of(functions);
  // Each variant is there for a launch that proves all it can, and then for one that proves
  // nothing.
  const runtime::Variant unproved{.overlapping = package.signature.footprints.worst_overlap(),
                                  .signs_unproved = !package.signature.signs.values.empty()};
  std::vector<runtime::Variant> proofs(1);
  if (unproved != proofs[0]) proofs.push_back(unproved);

  llvm::DefaultThreadPool pool;
  std::vector<std::shared_future<absl::StatusOr<PackagedVariants>>> jobs;
  for (const auto& [target, variants] : all) {
    for (const Function& function : variants) {
      for (const runtime::Variant& proof : proofs) {
        jobs.push_back(
            pool.async(compile_variant, std::cref(*function), proof, std::cref(*target)));
      }
    }
  }
  for (const auto& job : jobs) {
    KILN_ASSIGN_OR_RETURN(const auto packaged, job.get());
    package.variants.insert(package.variants.end(), packaged.begin(), packaged.end());
  }
  return package;
}

}  // namespace

// A kernel's lambda may ask for its target, and so be another function on each.
struct Export::Source {
  std::function<absl::StatusOr<Function>(const ir::Target*)> function_for;
};

void Export::add_variant(const detail::UntypedKernel& kernel, std::optional<Examples> examples) {
  const auto function_for = [=](const ir::Target* target) -> absl::StatusOr<Function> {
    const driver::KernelState& state = detail::Access::state(kernel);
    KILN_ASSIGN_OR_RETURN(const ir::Function* traced, state.function_for(target));
    return examples ? state.specialise_for(*traced, *examples) : Function(ir::clone(*traced));
  };
  sources_.push_back(std::make_shared<Source>(Source{function_for}));
}

void Export::add_ir(const absl::StatusOr<std::string>& text, std::string_view file) {
  absl::StatusOr<Function> function =
      text.ok() ? driver::read_function(*text, std::string(file)) : text.status();
  sources_.push_back(std::make_shared<Source>(Source{[=](const ir::Target*) { return function; }}));
}

absl::StatusOr<ExportedFiles> Export::build(const ExportOptions& options) const {
  if (!is_c_identifier(options.name) || options.name == "kiln") {
    return absl::InvalidArgumentError(absl::StrCat(
        "`", options.name, "` cannot name an export: use letters, digits and _, and not `kiln`"));
  }
  if (options.targets.empty()) return absl::InvalidArgumentError("an export needs a target");
  if (sources_.empty()) return absl::InvalidArgumentError("an export needs a kernel");

  std::vector<const ir::Target*> targets;
  std::vector<std::string> target_names;
  for (const std::string& spelling : options.targets) {
    KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(spelling));
    if (std::ranges::count(targets, target) != 0) continue;
    targets.push_back(target);
    target_names.push_back(target->name);
  }

  std::map<std::string, VariantsByTarget> kernels;
  for (const ir::Target* target : targets) {
    for (const auto& source : sources_) {
      KILN_ASSIGN_OR_RETURN(const Function function, source->function_for(target));
      KILN_RETURN_IF_ERROR(insert_variant(kernels[function->name][target], function));
    }
  }

  std::vector<const ir::Function*> functions;
  std::vector<targets::HostSymbol> symbols;
  for (const auto& [name, variants] : kernels) {
    const ir::Function& kernel = *variants.begin()->second.front();
    KILN_ASSIGN_OR_RETURN(const runtime::Package package, make_package(kernel, variants));
    functions.push_back(&kernel);
    symbols.push_back({driver::exported_symbol(options.name, kernel), encode(package)});
  }
  KILN_ASSIGN_OR_RETURN(std::string object, targets::make_host_object(symbols));
  return ExportedFiles{std::move(object), driver::c_header(options.name, target_names, functions)};
}

}  // namespace kiln
