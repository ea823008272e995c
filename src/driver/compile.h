// One compilation: from a specialised function to a target's assembly and a launch recipe.
#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <string>
#include <vector>

#include "ir/ir.h"
#include "ir/target.h"
#include "passes/pipeline.h"
#include "runtime/backend.h"
#include "runtime/launch_recipe.h"
#include "targets/targets.h"

namespace kiln::driver {

struct CompileOptions {
  bool use_copy_engine = true;
  bool keep_bitcode = false;
  bool keep_stages = false;
  passes::RunOptions passes;
};

struct Compilation {
  std::shared_ptr<const ir::Function> source;
  const ir::Target* target = nullptr;
  std::string entry;
  std::string assembly;
  std::string bitcode;
  int threads = 0;
  int cluster_size = 1;
  int shared_bytes = 0;
  runtime::LaunchRecipe recipe;
  std::vector<std::string> remarks;
  std::vector<CompiledKernel::Stage> stages;
  std::string pass_times;  // a table, kept with the stages
};

// Also writes the stages to the folder that KILN_DUMP names.
absl::StatusOr<Compilation> compile(std::shared_ptr<const ir::Function> source,
                                    const ir::Target& target, CompileOptions options = {});

// What a GPU or a simulator loads.
absl::StatusOr<runtime::KernelImage> make_image(const Compilation& compilation,
                                                const runtime::DeviceInfo& device);

// The device's own chip, unless KILN_TARGET names an older one for a GPU.
absl::StatusOr<const ir::Target*> target_for(const runtime::DeviceInfo& device);

}  // namespace kiln::driver
