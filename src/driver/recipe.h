// Turns the scalars that a kernel's tensor maps depend on into a launch recipe.
#pragma once

#include <vector>

#include "runtime/launch_recipe.h"
#include "targets/targets.h"

namespace kiln::driver {

// Every value must satisfy ir::is_known_at_launch.
runtime::LaunchRecipe make_recipe(const ir::Function& function,
                                  const std::vector<targets::TensorMapRequest>& requests);

}  // namespace kiln::driver
