// The table of passes, and the runner.
#include "passes/pipeline.h"

namespace kiln::passes {

absl::Status run_pipeline(ir::Function& /*function*/, const ir::Target& target,
                          const RunOptions& /*options*/) {
  return absl::UnimplementedError("there are no passes for " + target.name);
}

absl::Status run_pass(const std::string& name, ir::Function& /*function*/,
                      const ir::Target& /*target*/) {
  return absl::NotFoundError("there is no pass " + name);
}

}  // namespace kiln::passes
