// Starts the PEs of a job on one host: a process for each on GPUs, a thread for each on simulators.
#pragma once

#include <kiln/nvshmem.h>

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <string>
#include <thread>

#include "../lesson.h"

namespace nvshmem = kiln::nvshmem;

using PeBody = std::function<void(const kiln::Device& device, const nvshmem::World& world)>;

inline std::string chosen_device() {
  const char* name = std::getenv("KILN_DEVICE");
  return name ? name : "";
}
inline bool is_simulated() { return chosen_device().starts_with("sim:"); }

inline void run_threads(int pes, const PeBody& body) {
  const nvshmem::UniqueId id = must(nvshmem::unique_id(must(kiln::Device::open())));
  std::vector<std::jthread> threads;
  for (int pe = 0; pe < pes; ++pe) {
    threads.emplace_back([&, pe] {
      const kiln::Device device = must(kiln::Device::open());
      body(device, must(nvshmem::World::start(device, id, pe, pes)));
    });
  }
}

inline void must_succeed(bool has_succeeded, const char* action) {
  if (!has_succeeded) must(absl::InternalError(std::string("cannot ") + action));
}

// PE 0 sends the id to the others through a pipe. The PEs take the GPUs in turn.
inline void run_process(int pe, int pes, const std::array<int, 2>& pipe, const PeBody& body) {
  const std::vector<std::string> names = kiln::Device::available();
  const size_t gpus = std::max<size_t>(names.size() - 1, 1);
  const kiln::Device device =
      must(kiln::Device::open(chosen_device().empty() ? names[pe % gpus] : chosen_device()));
  nvshmem::UniqueId id;
  if (pe == 0) {
    id = must(nvshmem::unique_id(device));
    for (int other = 1; other < pes; ++other) {
      must_succeed(write(pipe[1], id.data(), id.size()) == std::ssize(id), "send the id");
    }
  } else {
    must_succeed(read(pipe[0], id.data(), id.size()) == std::ssize(id), "receive the id");
  }
  body(device, must(nvshmem::World::start(device, id, pe, pes)));
}

// Call it before anything opens a GPU, because CUDA does not survive a fork.
inline void run_processes(int pes, const PeBody& body) {
  std::array<int, 2> ends{};
  must_succeed(pipe(ends.data()) == 0, "make a pipe");
  std::vector<pid_t> running;
  for (int pe = 0; pe < pes; ++pe) {
    running.push_back(fork());
    must_succeed(running.back() >= 0, "start a process");
    if (running.back() != 0) continue;
    run_process(pe, pes, ends, body);
    std::exit(EXIT_SUCCESS);
  }
  int status = 0;
  while (!running.empty() && status == 0) std::erase(running, wait(&status));
  // The others would wait for ever for a PE that has failed.
  for (pid_t process : running) kill(process, SIGKILL);
  must_succeed(status == 0, "finish: a PE has failed");
}

// The `main` of an example, whose one argument is the number of PEs.
inline int run_job(int argc, char** argv, const PeBody& body) {
  constexpr int kMostPes = 32;
  char* rest = nullptr;
  const long pes = argc == 2 ? std::strtol(argv[1], &rest, 10) : 0;
  if (pes < 1 || pes > kMostPes || *rest != '\0') {
    std::cerr << "usage: " << argv[0] << " PES, from 1 to " << kMostPes << "\n";
    return EXIT_FAILURE;
  }
  (is_simulated() ? run_threads : run_processes)(static_cast<int>(pes), body);
  return EXIT_SUCCESS;
}
