// Times how long a new process takes to launch the library's matmul. It starts itself several
// times: the first run fills the disk cache if need be, and the others find the kernel there.
#include <kiln/kernels.h>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int kRuns = 6;
constexpr int kSize = 4096;

// The clock is the same in every process.
double milliseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

absl::Status run(double spawned) {
  const double started = milliseconds();
  const auto device = kiln::Device::open();
  if (!device.ok()) return device.status();
  const auto matrices = device->allocate<kiln::BFloat16>(size_t{2} * kSize * kSize);
  if (!matrices.ok()) return matrices.status();
  kiln::BFloat16* const a = matrices->data();
  const double opened = milliseconds();
  absl::Status status = kiln::kernels::matmul(*device, {a, kSize}, {a, kSize, true},
                                              {a + kSize * kSize, kSize}, kSize, kSize, kSize);
  std::printf("%13.2f %13.2f %13.2f\n", started - spawned, opened - started,
              milliseconds() - opened);
  return status;
}

bool run_to_its_end(const char* path, std::string argument) {
  std::string name = path;
  const std::array<char*, 3> arguments = {name.data(), argument.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, path, nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2) {
    const absl::Status status = run(std::strtod(argv[1], nullptr));
    if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
    return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (kiln::Device::available().size() == 1) {
    std::fputs("there is no GPU\n", stderr);
    return EXIT_FAILURE;
  }
  std::puts("ms: all of `true`    up to main  driver's start  first launch, with its module load");
  for (int index = 0; index < kRuns; ++index) {
    // What any program pays to start on this machine.
    const double start = milliseconds();
    if (!run_to_its_end("true", "")) return EXIT_FAILURE;
    std::printf("%17.2f ", milliseconds() - start);
    std::fflush(stdout);
    if (!run_to_its_end("/proc/self/exe", std::to_string(milliseconds()))) return EXIT_FAILURE;
  }
}
