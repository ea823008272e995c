// ptxas builds its tables for about 20 ms before it opens its input, which is longer than it takes
// over most kernels. An early process does that while the kernel is being compiled, and a lease on
// the input file (fcntl(2)) then holds it in open() until the PTX is written.
//
// A pipe would not do: ptxas copies standard input before it builds the tables, and reads a named
// input twice. A lease also ends with its holder, so no process is left waiting.
#include "targets/nvidia/ptxas_process.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <utility>
#include <vector>

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Program.h>

#include "status_macros.h"
#include "targets/common/llvm/scratch_folder.h"

namespace kiln::targets::nvidia {
namespace {

constexpr const char* kInput = "kernel.ptx";
constexpr const char* kOutput = "kernel.cubin";
constexpr const char* kLog = "log";

// Its heap then lies in huge pages. With small ones, a short run spends a third of its time on
// page faults.
constexpr llvm::StringLiteral kHugePages =
    "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000";

std::string contents_of(const std::string& path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

class Process {
 public:
  explicit Process(PtxasCommand command) : command_(std::move(command)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (is_running()) {
      kill(child_.Pid, SIGKILL);
      llvm::sys::Wait(child_, std::nullopt);
    }
    if (leased_input_ >= 0) close(leased_input_);
  }

  absl::StatusOr<PtxasOutcome> run(const std::string& ptx) {
    KILN_RETURN_IF_ERROR(folder_.write(kInput, ptx).status());
    start();
    return finish();
  }

  // Does nothing on a file system without leases.
  void start_early() {
    const absl::StatusOr<std::string> input = folder_.write(kInput, "");
    if (!input.ok()) return;
    leased_input_ = open(input->c_str(), O_WRONLY | O_CLOEXEC);
    // With no owner, nobody gets a signal when ptxas comes to wait.
    if (fcntl(leased_input_, F_SETLEASE, F_WRLCK) == 0 && fcntl(leased_input_, F_SETOWN, 0) == 0)
      start();
  }

  bool waits_to_run(const PtxasCommand& command) const {
    return is_running() && command == command_;
  }

  PtxasOutcome resume(const std::string& ptx) {
    // Linux ends a lease that has held a reader for long. The first byte comes last, so that such
    // a reader finds either all of the PTX or a syntax error.
    const bool is_written = write_at(1, std::string_view(ptx).substr(1)) &&
                            write_at(0, std::string_view(ptx).substr(0, 1));
    if (!is_written) return {.succeeded = false};
    fcntl(leased_input_, F_SETLEASE, F_UNLCK);
    return finish();
  }

 private:
  // A fork's copy of this object has no process.
  bool is_running() const { return child_.Pid != 0 && parent_ == getpid(); }

  bool write_at(off_t offset, std::string_view text) const {
    return pwrite(leased_input_, text.data(), text.size(), offset) == std::ssize(text);
  }

  void start() {
    const std::string input = folder_.path_of(kInput);
    const std::string output = folder_.path_of(kOutput);
    const std::string log = folder_.path_of(kLog);
    // First, since a later setting of the user's own overrides it.
    std::vector<llvm::StringRef> variables = {kHugePages};
    for (char** variable = environ; *variable; ++variable) variables.emplace_back(*variable);
    child_ = llvm::sys::ExecuteNoWait(
        command_.program,
        {command_.program, "--gpu-name", command_.architecture, command_.option, "--verbose",
         "--generate-line-info", input, "-o", output},
        variables, {llvm::StringRef(), llvm::StringRef(log), llvm::StringRef(log)}, 0, &failure_);
  }

  PtxasOutcome finish() {
    const bool succeeded =
        is_running() &&
        llvm::sys::Wait(std::exchange(child_, {}), std::nullopt, &failure_).ReturnCode == 0;
    return {succeeded, contents_of(folder_.path_of(kOutput)),
            failure_ + contents_of(folder_.path_of(kLog))};
  }

  PtxasCommand command_;
  ScratchFolder folder_;
  int leased_input_ = -1;
  pid_t parent_ = getpid();
  llvm::sys::ProcessInfo child_;
  std::string failure_;
};

thread_local std::weak_ptr<Process> early_process;

}  // namespace

std::shared_ptr<void> start_ptxas(const PtxasCommand& command) {
  const auto process = std::make_shared<Process>(command);
  process->start_early();
  early_process = process;
  return process;
}

absl::StatusOr<PtxasOutcome> run_ptxas(const PtxasCommand& command, const std::string& ptx) {
  const std::shared_ptr<Process> early = early_process.lock();
  if (early && early->waits_to_run(command)) {
    // A failure may be that of the lease, so only an ordinary run's is believed.
    if (PtxasOutcome outcome = early->resume(ptx); outcome.succeeded) return outcome;
  }
  return Process(command).run(ptx);
}

}  // namespace kiln::targets::nvidia
