// What a launch must know of a kernel, and what the compiler learns from a launch.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/core/ir.h"
#include "runtime/launch_recipe.h"
#include "runtime/signature.h"

namespace kiln::driver {

// It has no footprints.
runtime::Signature signature_of(const ir::Function& function);

// Of a kernel that is one of these functions, depending on its target.
runtime::Footprints footprints_of(std::span<const ir::Function* const> functions);
runtime::SignProof signs_of(std::span<const ir::Function* const> functions);

// Of a function that no pass has changed.
std::vector<runtime::ReportSite> report_sites(const ir::Function& function);

// A copy of the function that has the variant's facts.
std::shared_ptr<const ir::Function> specialise(const ir::Function& traced,
                                               const runtime::Variant& variant);

}  // namespace kiln::driver
