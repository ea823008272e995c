// AMD's code objects, which are assembled and linked in process, and its math library.
#pragma once

#include <memory>

#include "targets/common/chip.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace kiln::targets::amd {

extern const Toolchain kToolchain;

std::unique_ptr<Vendor> make_vendor(Emitter& emitter);
int spilled_bytes_of(const std::string& assembly);
absl::StatusOr<Usage> measure_usage(const std::string& assembly, const Chip& chip,
                                    const Block& block);

// Supplies the functions of ocml that the module calls.
absl::Status link_ocml(llvm::Module& module, const Chip& chip);

}  // namespace kiln::targets::amd
