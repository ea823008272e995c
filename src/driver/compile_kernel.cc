// The calls on a kernel that always need the compiler.
#include <kiln/export.h>

#include "driver/compile.h"
#include "driver/launching/dynamic_kernel.h"
#include "driver/launching/kernel_state.h"
#include "runtime/access.h"
#include "status_macros.h"

namespace kiln {

absl::StatusOr<CompiledKernel> detail::UntypedKernel::compile(
    std::string_view target_name, std::span<const RawArgument> arguments) const {
  KILN_RETURN_IF_ERROR(state_->status());
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(std::string(target_name)));
  KILN_ASSIGN_OR_RETURN(const ir::Function* traced, state_->function_for(target));
  KILN_ASSIGN_OR_RETURN(const auto source,
                        state_->specialise_for(*traced, arguments, target->name));
  KILN_ASSIGN_OR_RETURN(driver::Compilation compilation, driver::compile(source, *target));
  return detail::Access::wrap(std::make_shared<driver::Compilation>(std::move(compilation)));
}

absl::StatusOr<CompiledKernel> DynamicKernel::compile(std::string_view target,
                                                      const Arguments& arguments) const {
  Converted raw;
  KILN_RETURN_IF_ERROR(convert(arguments, raw));
  return untyped_.compile(target, raw);
}

void Export::add(const DynamicKernel& kernel, const DynamicKernel::Arguments& arguments) {
  DynamicKernel::Converted raw;
  const absl::Status status = kernel.convert(arguments, raw);
  status.ok() ? add_variant(kernel.untyped_, {{raw.begin(), raw.end()}}) : add_ir(status);
}

}  // namespace kiln
