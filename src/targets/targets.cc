// The list of chips.
#include "targets/targets.h"

namespace kiln::targets {

absl::StatusOr<const ir::Target*> find_target(const std::string& name) {
  return absl::InvalidArgumentError("unknown target `" + name + "`");
}
absl::Status check_runs_on(const ir::Target&, const std::string& chip) {
  return find_target(chip).status();
}
absl::StatusOr<Code> generate_code(const ir::Function&, const ir::Target& target,
                                   const CodeOptions&) {
  return find_target(target.name).status();
}
absl::StatusOr<Binary> assemble(const std::string&, const ir::Target& target, const std::string&) {
  return find_target(target.name).status();
}

}  // namespace kiln::targets
