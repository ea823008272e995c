// NVIDIA's tools and libraries, which are found at run time.
#pragma once

#include <string>
#include <vector>

#include "targets/common/chip.h"

namespace kiln::targets::nvidia {

extern const Toolchain kToolchain;

inline constexpr const char* kLibdevice = "nvvm/libdevice/libdevice.10.bc";

// Where a file of the CUDA toolkit may be, in the order of preference.
std::vector<std::string> toolkit_paths(const std::string& relative_path);

std::unique_ptr<Vendor> make_vendor(Emitter& emitter);
std::string avoid_ptxas_faults(const std::string& ptx);
// The registers and spills, from what ptxas says.
std::optional<Usage> read_usage(const std::string& report);
absl::StatusOr<Usage> measure_usage(const std::string& assembly, const Chip& chip,
                                    const Block& block);

// As the matrix instructions spell a dtype.
const char* matrix_type_name(DType dtype, bool is_accumulator);

void select_instructions(llvm::Module& module);

}  // namespace kiln::targets::nvidia
