// What the copies of a Kernel share: its traced function, whose variants it compiles on first use.
#pragma once

#include <kiln/kernel.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "frontend/trace.h"
#include "ir/ir.h"
#include "ir/target.h"
#include "runtime/launcher.h"

namespace kiln::driver {

runtime::Signature signature_of(const ir::Function& function);

class KernelState : public runtime::Launcher {
 public:
  explicit KernelState(frontend::Definition definition);

  // The trace's first mistake, unless that may depend on the target.
  const absl::Status& status() const { return status_; }
  // Its name and parameters are the same for every target.
  const ir::Function& function() const { return *traced_.function; }
  // The function as it is traced for a device, or for a target. A null target is `cpu`.
  absl::StatusOr<const ir::Function*> function_for(const runtime::DeviceInfo& device) const;
  absl::StatusOr<const ir::Function*> function_for(const ir::Target* target) const;
  // An error if there is more than one.
  absl::StatusOr<const ir::Function*> only_function() const;

  // The function with these arguments' facts.
  absl::StatusOr<std::shared_ptr<const ir::Function>> specialise_for(
      const ir::Function& traced, std::span<const detail::RawArgument> arguments) const;

  // Checks the trace, and that no argument is another device's buffer.
  absl::Status unpack(const runtime::Backend& backend,
                      std::span<const detail::RawArgument> arguments,
                      runtime::Arguments& values) const;

 private:
  absl::StatusOr<const runtime::Program*> load(runtime::Backend& backend,
                                               const runtime::Variant& variant) const override;
  KernelState(frontend::Definition& definition, frontend::Traced traced);

  frontend::Traced traced_;  // for no target
  absl::Status status_;
  // Kept only if the kernel's lambda asks for its target.
  std::optional<frontend::Definition> definition_;
  mutable std::mutex traces_mutex_;
  mutable std::map<const ir::Target*, frontend::Traced> traces_;
};

}  // namespace kiln::driver
