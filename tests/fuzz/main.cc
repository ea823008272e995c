// `kiln_fuzz`: compares devices with `cpu` on generated kernels. docs/fuzzing.md is its manual.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>

#include <CLI/CLI.hpp>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "generator.h"
#include "shrink.h"
#include "status_macros.h"

namespace kiln::fuzz {
namespace {

struct Request {
  std::vector<std::string> devices;
  uint64_t seed = 0;
  int count = 100;
  std::vector<std::string> files;
  WorkerOptions workers;

  const std::string& device_of(uint64_t number) const { return devices[number % devices.size()]; }
};

absl::StatusOr<Case> case_of(uint64_t seed, const Request& request) {
  Choices choices(seed);
  return generate(choices, request.device_of(seed));
}

absl::Status run_seeds(const Request& request) {
  struct Counts {
    int run = 0;
    int too_large = 0;
    int failed = 0;
  };
  std::map<std::string, Counts> counts;
  int failures = 0;
  const auto task = [&](int index) -> absl::Status {
    KILN_ASSIGN_OR_RETURN(const Case subject, case_of(request.seed + index, request));
    return check(subject);
  };
  const auto report = [&](int index, const absl::Status& status) {
    const std::string& device = request.device_of(request.seed + index);
    if (absl::IsResourceExhausted(status)) {
      ++counts[device].too_large;
      return;
    }
    ++counts[device].failed;
    ++failures;
    std::cout << "--device " << device << " --seed " << request.seed + index << ": "
              << status.message() << "\n";
  };
  const int started = run_in_workers(request.count, request.workers, task, report);
  for (int index = 0; index < started; ++index) {
    ++counts[request.device_of(request.seed + index)].run;
  }
  for (const auto& [device, count] : counts) {
    absl::PrintF("%-12s %5d passed, %d failed, %d too large for the chip\n", device,
                 count.run - count.failed - count.too_large, count.failed, count.too_large);
  }
  return failures == 0 ? absl::OkStatus() : absl::UnknownError("some kernels failed");
}

absl::Status replay(const Request& request) {
  const auto task = [&](int index) -> absl::Status {
    std::ostringstream text;
    text << std::ifstream(request.files[index]).rdbuf();
    KILN_ASSIGN_OR_RETURN(Case subject, Case::parse(text.str()));
    if (request.devices.empty()) return check(subject);
    for (const std::string& device : request.devices) {
      subject.device = device;
      KILN_RETURN_IF_ERROR(check(subject));
    }
    return absl::OkStatus();
  };
  absl::Status result;
  run_in_workers(static_cast<int>(request.files.size()), request.workers, task,
                 [&](int index, const absl::Status& status) {
                   std::cout << request.files[index] << ": " << status.message() << "\n";
                   result = absl::UnknownError("some kernels failed");
                 });
  return result;
}

absl::Status print(const absl::StatusOr<Case>& subject) {
  if (subject.ok()) std::cout << subject->text();
  return subject.status();
}

int run_command(int argc, char** argv) {
  CLI::App app("Compares devices with cpu on generated kernels", "kiln_fuzz");
  app.require_subcommand(1);
  Request request;
  CLI::App* run = app.add_subcommand("run", "Run the kernels of consecutive seeds");
  CLI::App* show = app.add_subcommand("print", "Print one seed's kernel");
  CLI::App* reduce = app.add_subcommand("shrink", "Print a small kernel that fails as one seed's");
  CLI::App* again = app.add_subcommand("replay", "Run printed kernels");
  for (CLI::App* command : {run, show, reduce, again}) {
    command->add_option("--device", request.devices, "Several share out the seeds")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->required(command != again);
    if (command != again) command->add_option("--seed", request.seed)->capture_default_str();
    if (command == show) continue;
    command->add_option("--patience", request.workers.patience_seconds, "Seconds until a hang")
        ->capture_default_str();
  }
  for (CLI::App* command : {run, reduce}) {
    command->add_option_function<int>(
        "--seconds",
        [&](int seconds) { request.workers.deadline = absl::Now() + absl::Seconds(seconds); },
        "Start no kernel after this long");
  }
  run->add_option("--count", request.count, "How many seeds")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  run->add_option("--jobs", request.workers.jobs, "How many at a time")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  again->add_option("files", request.files)->required()->check(CLI::ExistingFile);
  CLI11_PARSE(app, argc, argv);

  // These kernels would only push useful ones out of the cache.
  setenv("KILN_CACHE_BYTES", "0", 1);
  absl::Status status;
  if (*run) status = run_seeds(request);
  if (*show) status = print(case_of(request.seed, request));
  if (*reduce) {
    status = print(shrink(request.seed, request.device_of(request.seed), request.workers));
  }
  if (*again) status = replay(request);
  if (!status.ok()) std::cerr << "kiln_fuzz: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace kiln::fuzz

int main(int argc, char** argv) { return kiln::fuzz::run_command(argc, argv); }
