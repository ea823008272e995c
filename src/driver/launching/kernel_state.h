// What the copies of a Kernel share: its traced function, whose variants it compiles on first use.
#pragma once

#include <kiln/kernel.h>

#include <map>
#include <memory>
#include <span>

#include "driver/launching/short_loops.h"
#include "driver/launching/signature.h"
#include "frontend/trace.h"
#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "runtime/launcher.h"

namespace kiln::driver {

class KernelState : public runtime::Launcher {
 public:
  // It keeps nothing of the definition, whose lambda may refer to variables that die.
  explicit KernelState(const frontend::Definition& definition);
  explicit KernelState(std::unique_ptr<ir::Function> function);

  // The trace's first mistake, unless that may depend on the target.
  const absl::Status& status() const { return status_; }
  // Its name and parameters are the same for every target.
  const ir::Function& function() const { return *traces_.at(nullptr).function; }
  // The function as it is traced for a device, or for a target. A null target is `cpu`.
  absl::StatusOr<const ir::Function*> function_for(const runtime::DeviceInfo& device) const;
  absl::StatusOr<const ir::Function*> function_for(const ir::Target* target) const;
  // An error if there is more than one.
  absl::StatusOr<const ir::Function*> only_function() const;

  // The function as a launch of one program with these arguments would have it. With no
  // target it assumes only what launches prove on every chip.
  absl::StatusOr<std::shared_ptr<const ir::Function>> specialise_for(
      const ir::Function& traced, std::span<const detail::RawArgument> arguments,
      std::string_view target = {}) const;

  // Checks the trace, and that no argument is another device's buffer.
  absl::Status unpack(const runtime::Backend& backend,
                      std::span<const detail::RawArgument> arguments,
                      runtime::Arguments& values) const;

  // All that a variant's code is made from.
  struct Source {
    std::shared_ptr<const ir::Function> function;
    std::string text;
    bool use_copy_engine;

    std::string key() const;
    absl::StatusOr<runtime::KernelImage> image_for(const runtime::DeviceInfo& device) const;
  };
  absl::StatusOr<Source> source_for(const runtime::DeviceInfo& device,
                                    const runtime::Variant& variant) const;

 private:
  // One for no target, and if the kernel's lambda asks for its target, one for each.
  using Traces = std::map<const ir::Target*, frontend::Traced>;

  explicit KernelState(Traces traces);
  absl::StatusOr<const runtime::Program*> load(runtime::Backend& backend,
                                               const runtime::Variant& variant) const override;
  runtime::LoopCounts count_loops(std::span<const uint64_t> arguments) const override {
    return short_loops_.count(arguments);
  }

  Traces traces_;
  absl::Status status_;
  ShortLoops short_loops_;
};

}  // namespace kiln::driver
