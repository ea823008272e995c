// The children take tasks from a counter in shared memory, and leave their last words beside it.
#include "workers.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

namespace kiln::fuzz {
namespace {

constexpr int kNoTask = -1;

struct Slot {
  int task = kNoTask;
  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 2000> message{};
};

struct Unmap {
  template <class T>
  void operator()(T* object) const {
    munmap(object, sizeof(T));
  }
};
template <class T>
using Shared = std::unique_ptr<T, Unmap>;

template <class T>
Shared<T> share_with_children() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return Shared<T>(new (memory) T());
}

absl::Status last_words(const Slot& slot, int wait_status) {
  if (slot.code != absl::StatusCode::kOk) return {slot.code, slot.message.data()};
  if (!WIFSIGNALED(wait_status)) {
    return absl::AbortedError(absl::StrCat("crash: exit status ", WEXITSTATUS(wait_status)));
  }
  if (WTERMSIG(wait_status) == SIGALRM) return absl::DeadlineExceededError("hang");
  return absl::AbortedError(absl::StrCat("crash: ", strsignal(WTERMSIG(wait_status))));
}

}  // namespace

int run_in_workers(int count, const WorkerOptions& options,
                   const std::function<absl::Status(int)>& task,
                   const std::function<void(int, const absl::Status&)>& report) {
  const auto next = share_with_children<std::atomic<int>>();
  const auto work = [&](Slot& slot) {
    while (absl::Now() < options.deadline && (slot.task = (*next)++) < count) {
      alarm(options.patience_seconds);
      const absl::Status status = task(slot.task);
      if (status.ok()) continue;
      slot.code = status.code();
      status.message().copy(slot.message.data(), slot.message.size() - 1);
      return;
    }
    slot.task = kNoTask;
  };

  std::map<pid_t, Shared<Slot>> children;
  const auto start_child = [&] {
    Shared<Slot> slot = share_with_children<Slot>();
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child == 0) {
      work(*slot);
      _exit(0);
    }
    children[child] = std::move(slot);
  };

  for (int job = 0; job < std::min(options.jobs, count); ++job) start_child();
  while (!children.empty()) {
    int wait_status = 0;
    const auto ended = children.extract(wait(&wait_status));
    if (ended.empty() || ended.mapped()->task == kNoTask) continue;
    report(ended.mapped()->task, last_words(*ended.mapped(), wait_status));
    if (*next < count) start_child();
  }
  return std::min(next->load(), count);
}

}  // namespace kiln::fuzz
