// Chooses the reader by how the text starts, and applies the caller's options.
#include "driver/launching/read_function.h"

#include <algorithm>

#include "frontend/triton/reader.h"
#include "ir/core/limits.h"
#include "ir/rules/verifier.h"
#include "ir/text/text.h"
#include "status_macros.h"

namespace kiln::driver {

absl::StatusOr<std::unique_ptr<ir::Function>> read_function(absl::string_view text,
                                                            absl::string_view file,
                                                            const ReadOptions& options) {
  namespace triton = frontend::triton;
  const bool is_triton = triton::is_triton_ir(text);
  KILN_ASSIGN_OR_RETURN(auto function,
                        is_triton ? triton::read(text, file, options) : ir::parse(text, file));
  if (is_triton) {
    function->attr.warps_are_hint = true;
    function->attr.is_cooperative = options.is_cooperative;
  }
  if (!options.kernel) return function;
  const KernelOptions& kernel = *options.kernel;
  function->attr.num_warps = kernel.num_warps;
  // Triton takes any number, and 0 for none.
  function->attr.num_stages =
      is_triton ? std::clamp(kernel.num_stages, 1, ir::kMaxStages) : kernel.num_stages;
  function->attr.num_ctas = kernel.num_ctas;
  function->attr.schedule_rank = kernel.schedule_rank;
  function->attr.is_cooperative |= kernel.is_cooperative;
  function->attr.launch_pdl = kernel.launch_pdl;
  function->attr.warps_are_hint = is_triton || kernel.are_hints;
  KILN_RETURN_IF_ERROR(ir::verify(*function));
  return function;
}

}  // namespace kiln::driver
