// Writes a compilation's stages to files, for KILN_DUMP.
#pragma once

#include <string>

#include "driver/compile.h"

namespace kiln::driver {

// Empty if nothing is to be dumped.
std::string dump_folder_from_environment();

// Writes one numbered file for each stage, and the report, under FOLDER/KERNEL-TARGET-HASH.
absl::Status write_dump(const std::string& folder, const Compilation& compilation);

}  // namespace kiln::driver
