// Finds the CUDA toolkit and runs ptxas.
#include "targets/nvidia/toolchain.h"

#include <cstdlib>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>

#include "status_macros.h"
#include "targets/common/scratch_folder.h"

namespace kiln::targets::nvidia {
namespace {

namespace fs = llvm::sys::fs;

constexpr const char* kPtxas = "bin/ptxas";

std::string contents_of(const std::string& path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

absl::StatusOr<Binary> run_ptxas(const std::string& ptx, const Chip& chip,
                                 const std::string& present) {
  const std::vector<std::string> candidates = toolkit_paths(kPtxas);
  const auto ptxas =
      llvm::find_if(candidates, [](const std::string& path) { return fs::can_execute(path); });
  if (ptxas == candidates.end()) {
    return absl::NotFoundError(
        "ptxas was not found: install the CUDA toolkit, or set KILN_CUDA_HOME");
  }
  const ScratchFolder folder;
  KILN_ASSIGN_OR_RETURN(const std::string input, folder.write("kernel.ptx", ptx));
  const std::string output = folder.path_of("kernel.cubin");
  const std::string log = folder.path_of("log");

  const std::string architecture = present == chip.name ? chip.llvm_cpu : "sm_" + present.substr(2);
  std::string failure;
  const int exit_code = llvm::sys::ExecuteAndWait(
      *ptxas,
      {*ptxas, "--gpu-name", architecture, "--verbose", "--generate-line-info", input, "-o",
       output},
      std::nullopt, {llvm::StringRef(), llvm::StringRef(log), llvm::StringRef(log)}, 0, 0,
      &failure);
  if (exit_code != 0)
    return absl::InternalError(absl::StrCat(*ptxas, " failed: ", failure, contents_of(log)));
  return Binary{contents_of(output), contents_of(log)};
}

// PTX runs on any later chip, unless it uses the instructions of an "a" target.
bool runs_on(const Chip& chip, const std::string& present) {
  absl::string_view digits = present;
  int version = 0;
  if (!absl::ConsumePrefix(&digits, "sm") || !absl::SimpleAtoi(digits, &version)) return false;
  return chip.llvm_cpu.ends_with('a') ? version == chip.version : version >= chip.version;
}

std::vector<std::string> toolkit_files() {
  std::vector<std::string> files = toolkit_paths(kPtxas);
  llvm::append_range(files, toolkit_paths(kLibdevice));
  return files;
}

}  // namespace

const Toolchain kToolchain = {.triple = "nvptx64-nvidia-cuda",
                              .assembly_stage = "ptx",
                              .library_passes = "nvvm-reflect,",
                              .make_vendor = make_vendor,
                              .amend = avoid_ptxas_faults,
                              .assemble = run_ptxas,
                              .measure_usage = measure_usage,
                              .runs_on = runs_on,
                              .files = toolkit_files};

std::vector<std::string> toolkit_paths(const std::string& relative_path) {
  std::vector<std::string> paths;
  for (const char* variable : {"KILN_CUDA_HOME", "CUDA_HOME"}) {
    const char* home = std::getenv(variable);
    if (home && *home != '\0') paths.emplace_back(home);
  }
  llvm::SmallString<128> real;
  if (const auto found = llvm::sys::findProgramByName("ptxas");
      found && !fs::real_path(*found, real)) {
    paths.emplace_back(llvm::sys::path::parent_path(llvm::sys::path::parent_path(real)));
  }
  paths.insert(paths.end(), {"/usr/local/cuda", "/usr/lib/cuda"});
  for (std::string& path : paths) absl::StrAppend(&path, "/", relative_path);
  return paths;
}

}  // namespace kiln::targets::nvidia
