// Lets the chip set a kernel up while the stream's previous one is still ending, which takes about
// a microsecond off the gap between them.
//
//   kernel: body        =>        kernel <launch_pdl>: gdc_wait; body
//
// Legal because the body then starts only when all earlier work is done and visible, as it did. The
// kernel lets no later one start early, so those see no difference either.
#include <algorithm>

#include "ir/core/builder.h"
#include "ir/nvshmem.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

absl::Status start_early(Function& function, const Target& target) {
  FunctionAttr& attr = function.attr;
  if (!target.overlaps_launches || !attr.warps_are_hint || attr.launch_pdl) return absl::OkStatus();
  // Those are launched in another way.
  if (attr.is_cooperative || !nvshmem::find_calls(function).empty()) return absl::OkStatus();
  // An assembler is free to move such a load above the wait.
  const auto is_read_only = [](const Op* load) {
    return load->attr<AccessAttr>().policy.is_read_only;
  };
  if (std::ranges::any_of(find_ops(function.body(), OpKind::load), is_read_only))
    return absl::OkStatus();
  attr.launch_pdl = true;
  Builder builder = Builder::before(function, function.body().first);
  builder.location = function.location;
  builder.effect(OpKind::gdc_wait, {});
  return absl::OkStatus();
}

}  // namespace kiln::passes
