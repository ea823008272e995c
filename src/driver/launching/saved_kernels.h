// The sets of variants that kiln::load_kernels has read, which last as long as the process.
#pragma once

#include <kiln/chip.h>

#include <string>
#include <vector>

#include "ir/hardware/target.h"
#include "runtime/export/formats.h"

namespace kiln::driver {

struct SavedSet {
  runtime::SavedKernels kernels;
  ir::Target target;  // only its name and wave size

  bool suits(const runtime::DeviceInfo& device) const {
    return kernels.chip == device.target && kernels.code_kind == device.code_kind;
  }
  ChipFeatures features() const;
};

std::vector<int> numbers_of(const ChipFeatures& features);

// The earliest first.
std::vector<const SavedSet*> saved_sets();
// Null if there is none.
const runtime::KernelImage* find_saved_image(const runtime::DeviceInfo& device,
                                             const std::string& target, const std::string& key);

}  // namespace kiln::driver
