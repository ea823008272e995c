// One compilation: from a specialised function to a target's assembly and a launch recipe.
#pragma once

#include <kiln/kernel.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "passes/pipeline.h"
#include "runtime/backend.h"
#include "runtime/launch_recipe.h"
#include "targets/targets.h"

namespace kiln::driver {

struct CompileOptions {
  bool use_copy_engine = true;
  bool keep_bitcode = false;
  bool keep_lowered = false;
  bool keep_stages = false;  // and the lowered function
  passes::RunOptions passes;
};

struct Compilation {
  // The work that made a stage.
  struct Step {
    double seconds = 0;
    std::map<std::string, int> op_counts;  // by name, if the stage is tile IR
  };

  std::shared_ptr<const ir::Function> source;
  const ir::Target* target = nullptr;
  std::string entry;
  std::string assembly;
  std::string bitcode;
  std::optional<targets::Binary> binary;  // for the target itself, if that was needed already
  int threads = 0;
  int cluster_size = 1;
  int programs_per_block = 1;
  bool is_persistent = false;
  bool launch_pdl = false;
  int shared_bytes = 0;
  runtime::LaunchRecipe recipe;
  std::vector<std::string> remarks;

  // Kept only on request.
  std::vector<CompiledKernel::Stage> stages;
  std::vector<Step> steps;                      // one for each stage
  std::shared_ptr<const ir::Function> lowered;  // as the last pass left it, if all went well
};

// Also writes the stages and a report to the folder that KILN_DUMP names.
absl::StatusOr<Compilation> compile(std::shared_ptr<const ir::Function> source,
                                    const ir::Target& target, CompileOptions options = {});

// `chip` is the target, or a later one that runs its code. NotFound means a missing assembler.
absl::StatusOr<targets::Binary> assemble_for(const std::string& chip,
                                             const Compilation& compilation);

// What a GPU or a simulator loads. `report` receives what the assembler said.
absl::StatusOr<runtime::KernelImage> make_image(const Compilation& compilation,
                                                const runtime::DeviceInfo& device,
                                                std::string* report = nullptr);

}  // namespace kiln::driver
