// Device memory through which one kernel hands partial results to the next.
#pragma once

#include <kiln/device.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace kiln::kernels {

// One buffer for each stream, whose launches run in order and so can share it.
class Workspace {
 public:
  // Holds the workspace until its launches are queued, so that another thread's do not come
  // between.
  struct Lease {
    std::unique_lock<std::mutex> lock;
    float* data;
  };

  absl::StatusOr<Lease> lease(const Stream& stream, size_t count) {
    std::unique_lock lock(mutex_);
    const Device device = stream.device();
    auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
      return known.device == device && known.stream == stream.native_handle();
    });
    if (entry == entries_.end()) entry = entries_.insert(entry, {device, stream.native_handle()});
    Buffer<float>& buffer = entry->buffer;
    if (buffer.size() < count) {
      // Doubling keeps the outgrown ones together smaller than the last.
      absl::StatusOr<Buffer<float>> larger =
          device.allocate<float>(std::max(count, 2 * buffer.size()));
      if (!larger.ok()) return larger.status();
      entry->outgrown.push_back(std::exchange(buffer, *std::move(larger)));
    }
    return Lease{std::move(lock), buffer.data()};
  }

 private:
  struct Entry {
    Device device;
    void* stream;
    Buffer<float> buffer;
    std::vector<Buffer<float>> outgrown;  // a captured graph may still use them
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace kiln::kernels
