// Runs ptxas, if possible as a process that was started before there was any PTX for it.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

namespace kiln::targets::nvidia {

struct PtxasCommand {
  std::string program;
  std::string architecture;
  std::string option = "-O3";

  bool operator==(const PtxasCommand&) const = default;
};

struct PtxasOutcome {
  bool succeeded;
  std::string cubin;
  std::string log;
};

// While the result lives, this thread's next run of the command finds a process that is ready.
std::shared_ptr<void> start_ptxas(const PtxasCommand& command);
absl::StatusOr<PtxasOutcome> run_ptxas(const PtxasCommand& command, const std::string& ptx);

}  // namespace kiln::targets::nvidia
