// Finds the CUDA toolkit, and a ptxas that assembles the kernel well.
#include "targets/nvidia/toolchain.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <regex>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include "status_macros.h"
#include "targets/nvidia/ptxas_process.h"

namespace kiln::targets::nvidia {
namespace {

namespace fs = llvm::sys::fs;

constexpr const char* kPtxas = "bin/ptxas";

// Each names a file that lies outside any toolkit, as those in Triton's package do.
constexpr std::pair<const char*, const char*> kFileVariables[] = {{kPtxas, "KILN_PTXAS"},
                                                                  {kLibdevice, "KILN_LIBDEVICE"}};

// What a ptxas says of a version of PTX, or a chip, that came after it.
bool says_it_is_too_old(const std::string& log) {
  return absl::StrContains(log, "Unsupported .version") ||
         absl::StrContains(log, "is not defined for option 'gpu-name'");
}

// Hopper has all that sm120's code uses but the scaled products and the arithmetic below, so it can
// test and time that code.
bool stands_in_for(const Chip& chip, const std::string& present) {
  return present == "sm90" && chip.llvm_cpu.starts_with("sm_12");
}

// LLVM folds the widening of a 16-bit float into arithmetic, where the chip has that.
std::string widen_mixed_operands(const std::string& ptx) {
  static const std::regex kFused(R"(\tfma\.rn\.f32\.(b?f16)\s+(%\w+), (%\w+), (%\w+), )");
  static const std::regex kSum(R"(\t(add|sub)((?:\.rn)?)\.f32\.(b?f16)\s+(%\w+), (%\w+), )");
  const std::string fused = std::regex_replace(
      ptx, kFused, "\tcvt.f32.$1 wide0, $3; cvt.f32.$1 wide1, $4; fma.rn.f32 $2, wide0, wide1, ");
  return absl::StrReplaceAll(
      std::regex_replace(fused, kSum, "\tcvt.f32.$3 wide0, $5; $1$2.f32 $4, wide0, "),
      {{"\n{\n", "\n{\n\t.reg .f32 wide<2>;\n"}});
}

// Each ptxas is given the kernel until one is new enough. Asking for versions first would cost
// every compilation a second process, whereas an old one gives up at the first line.
absl::StatusOr<Binary> make_cubin(const std::string& ptx, const Chip& chip,
                                  const std::string& present, const char* option = "-O3") {
  const std::string architecture = present == chip.name ? chip.llvm_cpu : "sm_" + present.substr(2);
  std::string too_old;
  for (const std::string& ptxas : toolkit_paths(kPtxas)) {
    if (!fs::can_execute(ptxas)) continue;
    KILN_ASSIGN_OR_RETURN(PtxasOutcome outcome, run_ptxas({ptxas, architecture, option}, ptx));
    if (outcome.succeeded) {
      const int spilled_bytes = read_usage(outcome.log).value_or(Usage{}).spilled_bytes;
      return Binary{std::move(outcome.cubin), std::move(outcome.log), spilled_bytes};
    }
    if (!says_it_is_too_old(outcome.log))
      return absl::InternalError(absl::StrCat(ptxas, " failed: ", outcome.log));
    absl::StrAppend(&too_old, ptxas, " is too old for ", present, ", and ");
  }
  return absl::NotFoundError(
      absl::StrCat(too_old, too_old.empty() ? "ptxas was not found" : "no newer one was found",
                   ": install the CUDA toolkit, or set KILN_CUDA_HOME"));
}

// ptxas picks a number of registers for the sake of occupancy, and keeps to it even if that means
// spilling kilobytes. Told that one resident block is enough, it takes all that it needs.
std::string for_one_block(const std::string& ptx) {
  if (absl::StrContains(ptx, "\n.maxnreg")) return ptx;
  return absl::StrReplaceAll(
      ptx, {{"\n.minnctapersm 2", ""}, {"\n.reqntid", "\n.minnctapersm 1\n.reqntid"}});
}

// A spill of a few words is an accident of its heuristics, which other settings often avoid.
Binary without_stray_spills(Binary binary, const std::string& ptx, const Chip& chip,
                            const std::string& present) {
  constexpr int kStrayBytes = 16;
  for (const char* option : {"--register-usage-level=10", "--register-usage-level=3"}) {
    if (binary.spilled_bytes == 0 || binary.spilled_bytes > kStrayBytes) break;
    absl::StatusOr<Binary> other = make_cubin(ptx, chip, present, option);
    if (other.ok() && other->spilled_bytes == 0) return *std::move(other);
  }
  return binary;
}

bool has_matrix_instructions(const std::string& ptx) {
  const auto has = [&](const char* opcode) { return absl::StrContains(ptx, opcode); };
  return std::ranges::any_of(std::array{"\tmma.", "\twgmma.", "\ttcgen05."}, has);
}

// ptxas may take a few registers too many for a second block of eight warps, and one alone covers
// few waits. A kernel without dots is then held to the registers of two, if that spills nothing.
Binary with_second_block(Binary binary, int registers, const std::string& ptx, const Chip& chip,
                         const std::string& present) {
  constexpr int kThreads = 256;
  // Of its registers. With fewer it would spill, and the attempt would only take time.
  constexpr double kLeastKept = 0.75;
  const int for_two = chip.registers_at_launch(2 * kThreads);
  const std::string threads = absl::StrCat("\n.reqntid ", kThreads, "\n");
  const bool misses_narrowly = registers > for_two && kLeastKept * registers <= for_two;
  if (!misses_narrowly || !absl::StrContains(ptx, threads) || has_matrix_instructions(ptx) ||
      absl::StrContains(ptx, "\n.maxnreg")) {
    return binary;
  }
  const std::string held = absl::StrReplaceAll(ptx, {{threads, "\n.minnctapersm 2" + threads}});
  absl::StatusOr<Binary> other = make_cubin(held, chip, present);
  return other.ok() && other->spilled_bytes == 0 ? *std::move(other) : std::move(binary);
}

// ptxas may move a cast of a dot's result above the wait for it, and then runs each `wgmma` of the
// kernel to its end on account of that read. It moves nothing across a profiling event. Gives the
// text that `binary` is then made of.
std::string keep_dots_overlapping(Binary& binary, const std::string& ptx, const Chip& chip,
                                  const std::string& present) {
  constexpr const char* kComplaint = "serialized due to non wgmma instructions";
  if (!absl::StrContains(binary.report, kComplaint)) return ptx;
  std::string fenced =
      absl::StrReplaceAll(ptx, {{"\twgmma.wait_group", "\tpmevent.mask 1;\n\twgmma.wait_group"}});
  absl::StatusOr<Binary> other = make_cubin(fenced, chip, present);
  if (!other.ok() || absl::StrContains(other->report, kComplaint)) return ptx;
  binary = *std::move(other);
  return fenced;
}

absl::StatusOr<Binary> assemble_ptx(const std::string& ptx, const Chip& chip,
                                    const std::string& present) {
  if (stands_in_for(chip, present)) {
    Chip hopper = chip;
    hopper.name = present;
    hopper.llvm_cpu = "sm_90a";
    const std::string retargeted =
        absl::StrReplaceAll(ptx, {{"\n.target " + chip.llvm_cpu, "\n.target " + hopper.llvm_cpu}});
    return assemble_ptx(widen_mixed_operands(retargeted), hopper, present);
  }
  // A second block that the passes counted on is worth more than this.
  const int tolerable_spill = absl::StrContains(ptx, "\n.minnctapersm 2") ? 64 : 0;
  absl::StatusOr<Binary> first = make_cubin(ptx, chip, present);
  // Its scheduler can leave a kernel that has to spill with no allocation at all.
  if (absl::StrContains(first.status().message(), "Register allocation failed"))
    return make_cubin(ptx, chip, present, "-O1");
  // The optimiser of 13.0 crashes on some kernels with emulated products of 8-bit floats.
  if (absl::StrContains(first.status().message(), strsignal(SIGSEGV)))
    return make_cubin(ptx, chip, present, "-O0");
  KILN_RETURN_IF_ERROR(first.status());
  const std::string text = keep_dots_overlapping(*first, ptx, chip, present);
  const std::optional<Usage> usage = read_usage(first->report);
  if (!usage) return first;
  if (usage->spilled_bytes <= tolerable_spill)
    return with_second_block(*std::move(first), usage->registers, text, chip, present);
  const std::string alone =
      usage->registers < chip.registers_per_thread ? for_one_block(text) : text;
  if (alone != text) first = make_cubin(alone, chip, present);
  KILN_RETURN_IF_ERROR(first.status());
  return without_stray_spills(*std::move(first), alone, chip, present);
}

std::shared_ptr<void> start_assembler(const Chip& chip) {
  for (const std::string& ptxas : toolkit_paths(kPtxas)) {
    if (fs::can_execute(ptxas)) return start_ptxas({ptxas, chip.llvm_cpu});
  }
  return nullptr;
}

// PTX runs on any later chip, unless it uses the instructions of an "a" target.
bool runs_on(const Chip& chip, const std::string& present) {
  if (stands_in_for(chip, present)) return true;
  absl::string_view digits = present;
  int version = 0;
  if (!absl::ConsumePrefix(&digits, "sm") || !absl::SimpleAtoi(digits, &version)) return false;
  return chip.llvm_cpu.ends_with('a') ? version == chip.version : version >= chip.version;
}

std::vector<std::string> toolkit_homes() {
  std::vector<std::string> homes;
  for (const char* variable : {"KILN_CUDA_HOME", "CUDA_HOME"}) {
    const char* home = std::getenv(variable);
    if (home && *home != '\0') homes.emplace_back(home);
  }
  const char* path = std::getenv("PATH");
  for (const absl::string_view folder : absl::StrSplit(path ? path : "", ':', absl::SkipEmpty())) {
    llvm::SmallString<128> ptxas;
    if (fs::real_path(absl::StrCat(folder, "/ptxas"), ptxas)) continue;
    homes.emplace_back(llvm::sys::path::parent_path(llvm::sys::path::parent_path(ptxas)));
  }
  homes.insert(homes.end(), {"/usr/local/cuda", "/usr/lib/cuda"});
  return homes;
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
                              .schedules_within_registers = true,
                              .make_vendor = make_vendor,
                              .select_instructions = select_instructions,
                              .amend = avoid_ptxas_faults,
                              .start_assembler = start_assembler,
                              .assemble = assemble_ptx,
                              .measure_usage = measure_usage,
                              .runs_on = runs_on,
                              .files = toolkit_files};

std::vector<std::string> toolkit_paths(const std::string& relative_path) {
  std::vector<std::string> paths;
  for (const auto& [relative, variable] : kFileVariables) {
    const char* file = relative_path == relative ? std::getenv(variable) : nullptr;
    if (file && *file != '\0') paths.emplace_back(file);
  }
  for (const std::string& home : toolkit_homes()) {
    std::string path = absl::StrCat(home, "/", relative_path);
    if (!llvm::is_contained(paths, path)) paths.push_back(std::move(path));
  }
  return paths;
}

}  // namespace kiln::targets::nvidia
