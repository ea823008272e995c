// A launch has only addresses, so the process has one table from those to their allocations.
#include "runtime/public/memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>

#include <absl/strings/str_cat.h>

#include "runtime/reports/reports.h"
#include "status_macros.h"

namespace kiln {
namespace runtime {
namespace {

struct Entry {
  uint64_t end;
  const Memory* memory;
  std::weak_ptr<Memory> owner;
};

struct Tables {
  std::mutex mutex;
  std::multimap<uint64_t, Entry> memories;  // by first address; adopted ones may share it
  std::vector<Capture*> captures;
  std::atomic<bool> has_captures = false;
};

// It is never destroyed, since a buffer in a static variable may outlive it.
Tables& tables() {
  static auto* const one = new Tables;
  return *one;
}

bool share_a_gpu(const Backend& one, const Backend& other) {
  const bool is_gpu = one.info().code_kind == CodeKind::machine;
  return &one == &other || (is_gpu && one.info().name == other.info().name);
}

}  // namespace

detail::Bytes Memory::make(std::shared_ptr<Backend> backend, void* data, size_t bytes,
                           std::function<void()> release, uint64_t capture) {
  std::shared_ptr<Memory> memory(new Memory());
  memory->backend_ = std::move(backend);
  memory->address_ = std::bit_cast<uint64_t>(data);
  memory->release_ = std::move(release);
  memory->capture_ = capture;
  const std::lock_guard lock(tables().mutex);
  tables().memories.insert({memory->address_, {memory->address_ + bytes, memory.get(), memory}});
  return {memory, memory->backend_.get(), data, bytes};
}

Memory::~Memory() {
  std::unique_lock lock(tables().mutex);
  auto entry = tables().memories.lower_bound(address_);
  while (entry->second.memory != this) ++entry;
  tables().memories.erase(entry);
  if (!release_) return;
  for (Capture* capture : tables().captures) {
    if (capture_ != 0 || !share_a_gpu(capture->backend_, *backend_)) continue;
    capture->postponed_.emplace_back(
        [backend = backend_, release = std::move(release_)] { release(); });
    return;
  }
  lock.unlock();
  release_();
}

absl::StatusOr<size_t> bytes_for(const Backend& backend, size_t count, size_t element_bytes) {
  if (count <= SIZE_MAX / element_bytes) return count * element_bytes;
  return absl::ResourceExhaustedError(
      absl::StrCat(backend.info().name, " is out of memory: cannot allocate ", count, " elements"));
}

Capture::Capture(const Backend& backend, uint64_t id) : backend_(backend), id_(id) {
  const std::lock_guard lock(tables().mutex);
  tables().captures.push_back(this);
  tables().has_captures = true;
}

Capture::~Capture() {
  std::unique_lock lock(tables().mutex);
  std::erase(tables().captures, this);
  tables().has_captures = !tables().captures.empty();
  for (Capture* other : tables().captures) {
    if (!share_a_gpu(other->backend_, backend_)) continue;
    std::ranges::move(postponed_, std::back_inserter(other->postponed_));
    return;
  }
  lock.unlock();
  for (const auto& release : postponed_) release();
}

Capture* Capture::of(const Backend& backend, void* stream) {
  if (!tables().has_captures) return nullptr;
  const uint64_t id = backend.capture_id(stream);
  const std::lock_guard lock(tables().mutex);
  const auto found = std::ranges::find(tables().captures, id, &Capture::id_);
  return found == tables().captures.end() ? nullptr : *found;
}

absl::StatusOr<detail::Bytes> Capture::take_workspace(const std::shared_ptr<Backend>& backend,
                                                      void* stream, size_t bytes) {
  const std::lock_guard lock(workspaces_mutex_);
  Workspace* best = nullptr;
  for (Workspace& spare : workspaces_) {
    if (spare.stream != stream || !spare.user.expired() || spare.bytes.size < bytes) continue;
    if (!best || spare.bytes.size < best->bytes.size) best = &spare;
  }
  if (!best) {
    KILN_ASSIGN_OR_RETURN(void* data, backend->allocate(bytes));
    const auto release = [owner = backend.get(), data] { owner->release(data); };
    best = &workspaces_.emplace_back(stream, Memory::make(backend, data, bytes, release));
  }
  const auto hold = [whole = best->bytes] {};
  const detail::Bytes taken = Memory::make(backend, best->bytes.data, bytes, hold, id_);
  best->user = taken.memory;
  return taken;
}

std::vector<std::shared_ptr<Memory>> Capture::take_memories() {
  const std::scoped_lock lock(workspaces_mutex_, tables().mutex);
  for (const Workspace& workspace : workspaces_) kept_.push_back(workspace.bytes.memory);
  return std::move(kept_);
}

bool Capture::has_live_workspace() const {
  const std::lock_guard lock(tables().mutex);
  return std::ranges::any_of(
      tables().memories, [&](const auto& entry) { return entry.second.memory->capture() == id_; });
}

void Capture::keep(const Backend& backend, void* stream, std::span<const uint64_t> addresses) {
  Capture* const capture = of(backend, stream);
  if (!capture) return;
  const std::lock_guard lock(tables().mutex);
  for (uint64_t address : addresses) {
    const auto after = tables().memories.upper_bound(address);
    if (after == tables().memories.begin()) continue;
    const Entry& entry = std::prev(after)->second;
    if (address >= entry.end || entry.memory->capture() != 0) continue;
    std::vector<std::shared_ptr<Memory>>& kept = capture->kept_;
    const auto is_it = [&](const std::shared_ptr<Memory>& held) {
      return held.get() == entry.memory;
    };
    if (std::ranges::none_of(kept, is_it)) kept.push_back(entry.owner.lock());
  }
}

absl::Status Capture::refuse_to_wait(const Backend& backend, const char* action) {
  if (!tables().has_captures) return absl::OkStatus();
  const std::lock_guard lock(tables().mutex);
  const auto is_here = [&](const Capture* capture) {
    return share_a_gpu(capture->backend_, backend);
  };
  if (std::ranges::none_of(tables().captures, is_here)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot ", action, " while a stream of ", backend.info().name,
      " is captured, since that waits for all streams: do it before, or queue a copy"));
}

}  // namespace runtime

namespace detail {

absl::Status Bytes::write(const void* source, size_t bytes) const {
  if (!memory) {
    return absl::FailedPreconditionError("this buffer has no memory: get one from a Device");
  }
  if (bytes > size) {
    return absl::OutOfRangeError(
        absl::StrCat("cannot upload ", bytes, " bytes to a buffer of ", size));
  }
  KILN_RETURN_IF_ERROR(runtime::Capture::refuse_to_wait(*backend, "upload"));
  return bytes == 0 ? absl::OkStatus() : memory->backend().copy_to_device(data, source, bytes);
}

absl::Status Bytes::read(void* destination) const {
  if (!memory) return absl::OkStatus();
  KILN_RETURN_IF_ERROR(runtime::Capture::refuse_to_wait(*backend, "download"));
  if (size != 0) KILN_RETURN_IF_ERROR(memory->backend().copy_to_host(destination, data, size));
  return runtime::take_failed_assertions(memory->backend());
}

absl::StatusOr<Bytes> Bytes::view(size_t first, size_t count, size_t element_bytes) const {
  const size_t elements = size / element_bytes;
  if (first > elements || count > elements - first) {
    return absl::OutOfRangeError(absl::StrCat("cannot view ", count, " elements from ", first,
                                              " in a buffer of ", elements));
  }
  return Bytes{memory, backend, static_cast<char*>(data) + first * element_bytes,
               count * element_bytes};
}

}  // namespace detail
}  // namespace kiln
