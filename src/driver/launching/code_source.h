// Where launches get their code from. In libkiln.so that is the compiler (driver/cache/images.cc
// and driver/describe_chip.cc). The library for programs that ship without one has only what was
// saved (driver/ahead_of_time/).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "runtime/backend.h"

namespace kiln::driver {

// Those that a kernel which asks for its target is traced for.
std::vector<const ir::Target*> known_targets();
// The device's own chip, unless KILN_TARGET names an older one for a GPU.
absl::StatusOr<const ir::Target*> target_for(const runtime::DeviceInfo& device);

// For a variant that was not saved. `text` is the source's, and so holds its options and its
// arguments' facts.
absl::StatusOr<runtime::KernelImage> obtain_image(const std::shared_ptr<const ir::Function>& source,
                                                  const std::string& text, bool use_copy_engine,
                                                  const runtime::DeviceInfo& device);

}  // namespace kiln::driver
