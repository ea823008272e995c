// The allocation behind a Buffer or a HostBuffer, and what keeps it alive for a graph.
#pragma once

#include <kiln/buffer.h>

#include <functional>
#include <memory>
#include <mutex>

#include "runtime/backend.h"

namespace kiln::runtime {

class Memory {
 public:
  // `release` runs when the last buffer or graph that refers to it has gone. `capture` is the
  // capture_id of the graph that it belongs to, if any.
  static detail::Bytes make(std::shared_ptr<Backend> backend, void* data, size_t bytes,
                            std::function<void()> release, uint64_t capture = 0);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  Backend& backend() const { return *backend_; }
  uint64_t capture() const { return capture_; }

 private:
  Memory() = default;

  std::shared_ptr<Backend> backend_;
  uint64_t address_ = 0;
  std::function<void()> release_;
  uint64_t capture_ = 0;
};

// The bytes of `count` elements, unless no memory could hold them.
absl::StatusOr<size_t> bytes_for(const Backend& backend, size_t count, size_t element_bytes);

// While one exists, a stream of this GPU is being captured by Stream::capture.
class Capture {
 public:
  Capture(const Backend& backend, uint64_t id);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  // Frees what was dropped meanwhile. That waits for the device, which would have ended the
  // capture.
  ~Capture();

  // The one that `stream` is in, if any.
  static Capture* of(const Backend& backend, void* stream);

  // The graph keeps it for good: the driver's nodes that take and return memory would stop the
  // kernels around them from overlapping.
  absl::StatusOr<detail::Bytes> take_workspace(const std::shared_ptr<Backend>& backend,
                                               void* stream, size_t bytes);
  // What its work points into.
  std::vector<std::shared_ptr<Memory>> take_memories();
  // Whether a buffer that was taken from one of its streams is still held.
  bool has_live_workspace() const;

  // For work that is being queued. It costs next to nothing while there is no capture.
  static void keep(const Backend& backend, void* stream, std::span<const uint64_t> addresses);
  // An error during a capture. `action` completes "cannot ...".
  static absl::Status refuse_to_wait(const Backend& backend, const char* action);

 private:
  friend class Memory;

  // What was dropped serves later work on the same stream.
  struct Workspace {
    void* stream;
    detail::Bytes bytes;
    std::weak_ptr<Memory> user;
  };

  const Backend& backend_;
  uint64_t id_;
  std::mutex workspaces_mutex_;
  std::vector<Workspace> workspaces_;
  std::vector<std::shared_ptr<Memory>> kept_;
  std::vector<std::function<void()>> postponed_;
};

// Whether this thread is in kiln::warm_up, so that its work is not to be queued.
inline thread_local bool is_rehearsing = false;

}  // namespace kiln::runtime
