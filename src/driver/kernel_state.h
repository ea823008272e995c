// What the copies of a Kernel share: its traced function, whose variants it compiles on first use.
#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <span>

#include "ir/ir.h"
#include "runtime/launcher.h"

namespace kiln::driver {

runtime::Signature signature_of(const ir::Function& function);

class KernelState : public runtime::Launcher {
 public:
  explicit KernelState(absl::StatusOr<std::unique_ptr<ir::Function>> traced);

  // The trace's first mistake. The other functions need there to be none.
  const absl::Status& status() const { return traced_.status(); }
  const ir::Function& function() const { return **traced_; }

  // The function with these arguments' facts.
  absl::StatusOr<std::shared_ptr<const ir::Function>> specialise_for(
      std::span<const detail::RawArgument> arguments) const;

  // Checks the trace, and that no argument is another device's buffer.
  absl::Status unpack(const runtime::Backend& backend,
                      std::span<const detail::RawArgument> arguments,
                      runtime::Arguments& values) const;

 private:
  absl::StatusOr<const runtime::Program*> load(runtime::Backend& backend,
                                               const runtime::Variant& variant) const override;
  std::shared_ptr<const ir::Function> specialise(const runtime::Facts& facts) const;

  absl::StatusOr<std::unique_ptr<ir::Function>> traced_;
};

}  // namespace kiln::driver
