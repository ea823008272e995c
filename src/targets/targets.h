// The chips that Kiln compiles for, and the way from allocated tile IR to their code.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"

namespace kiln::targets {

// Takes "sm90" and "gfx942", and spellings such as "sm_90a" and "gfx942:sramecc+:xnack-".
absl::StatusOr<const ir::Target*> find_target(const std::string& name);
std::vector<const ir::Target*> all_targets();
// An error unless code for `target` runs on `chip`.
absl::Status check_runs_on(const ir::Target& target, const std::string& chip);

// A tensor map that the kernel takes as a hidden parameter. Dimension 0 is the outermost.
struct TensorMapRequest {
  ir::Value* base;
  ir::Values extents;
  ir::Values strides;
  ir::Dims box;
  int swizzle_bytes;

  bool operator==(const TensorMapRequest&) const = default;
};

struct Code {
  std::string entry;
  std::string assembly;
  std::string bitcode;  // the optimised LLVM module, if it was asked for
  int threads = 0;
  std::vector<TensorMapRequest> tensor_maps;
};

struct CodeOptions {
  bool keep_bitcode = false;
  bool orders_by_demand = false;  // for the fewest registers, and not for speed
  std::function<void(const std::string& stage, const std::string& text)> observe;
};

absl::StatusOr<Code> generate_code(const ir::Function& function, const ir::Target& target,
                                   const CodeOptions& options);

// Each place where an assembler or a library that shapes the target's code is looked for.
std::vector<std::string> toolchain_files(const ir::Target& target);

struct Binary {
  std::string bytes;
  std::string report;
  int spilled_bytes = 0;  // of each thread
};

// Lets the assembler start up while this thread compiles a kernel. The result must outlive that.
[[nodiscard]] std::shared_ptr<void> start_assembler(const ir::Target& target);
// Assembles code for `target` to run on `chip`. NotFound means that the assembler is missing.
absl::StatusOr<Binary> assemble(const std::string& assembly, const ir::Target& target,
                                const std::string& chip);

// One block of a compiled kernel.
struct Block {
  int threads;
  int shared_bytes;
};

struct Usage {
  struct Limit {
    const char* resource;
    int blocks;  // that it lets one multiprocessor hold
  };
  int registers;      // of each thread
  int spilled_bytes;  // of each thread
  std::vector<Limit> limits;
};

// What the code takes of a multiprocessor. It needs the assembler.
absl::StatusOr<Usage> measure_usage(const std::string& assembly, const ir::Target& target,
                                    const Block& block);

// A source file's name as the line tables have it.
std::string name_in_line_table(ir::Location location);

}  // namespace kiln::targets
