// The public Stream, Event and Graph, on top of a backend's queues.
#include <kiln/device.h>

#include <array>
#include <bit>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "runtime/access.h"
#include "runtime/public/memory.h"
#include "runtime/reports/reports.h"
#include "status_macros.h"

namespace kiln {
namespace {

using runtime::Backend;
using runtime::Capture;

absl::Status check_same_device(const char* what, const Backend* owner, const Backend& device) {
  if (!owner || owner->info().name == device.info().name) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(what, " belongs to ", owner->info().name,
                                                 ", but the stream to ", device.info().name));
}

uint64_t address_of(const detail::Bytes& bytes) { return std::bit_cast<uint64_t>(bytes.data); }

// Unlike memory, the events and graphs of `cpu` or a simulator mean nothing to a second one.
absl::Status check_same_queues(const char* what, const Backend& owner, const Backend& device) {
  if (&owner == &device || device.info().code_kind == runtime::CodeKind::machine) {
    return check_same_device(what, &owner, device);
  }
  return absl::InvalidArgumentError(absl::StrCat(what, " belongs to another Device"));
}

}  // namespace

absl::Status Event::synchronize() const {
  KILN_RETURN_IF_ERROR(backend_->queues().synchronize_event(handle_.get()));
  return runtime::take_failed_assertions(*backend_);
}

absl::StatusOr<bool> Event::has_happened() const {
  return backend_->queues().has_happened(handle_.get());
}

absl::StatusOr<double> Event::seconds_since(const Event& start) const {
  KILN_RETURN_IF_ERROR(check_same_queues("the start", *start.backend_, *backend_));
  KILN_RETURN_IF_ERROR(start.synchronize());
  KILN_RETURN_IF_ERROR(synchronize());
  return backend_->queues().seconds_between(start.handle_.get(), handle_.get());
}

// In the order in which they can be made.
struct Graph::State {
  std::shared_ptr<Backend> backend;
  std::vector<std::shared_ptr<runtime::Memory>> memories;
  runtime::Owned handle;

  // Memory from a stream's pool goes back in that stream's order, which a graph's need not be.
  ~State() {
    if (Capture::refuse_to_wait(*backend, "").ok()) backend->synchronize().IgnoreError();
  }
};

absl::Status Graph::launch(const Stream& stream) const {
  Backend& backend = detail::Access::backend(stream);
  KILN_RETURN_IF_ERROR(check_same_queues("the graph", *state_->backend, backend));
  if (backend.is_capturing(stream.native_handle())) {
    return absl::FailedPreconditionError("a graph cannot be launched into another");
  }
  if (runtime::is_rehearsing) return absl::OkStatus();
  return backend.queues().launch_graph(state_->handle.get(), stream.native_handle());
}

Device Stream::device() const { return Device(backend_); }

absl::Status Stream::synchronize() const {
  if (backend_->capture_id(handle_.get()) != 0) {
    return absl::FailedPreconditionError("cannot wait for a stream while it is captured");
  }
  KILN_RETURN_IF_ERROR(backend_->synchronize_stream(handle_.get()));
  return runtime::take_failed_assertions(*backend_, handle_.get());
}

absl::StatusOr<detail::Bytes> Stream::allocate_bytes(size_t count, size_t element_bytes) const {
  KILN_ASSIGN_OR_RETURN(const size_t bytes, bytes_for(*backend_, count, element_bytes));
  if (bytes == 0) return runtime::Memory::make(backend_, nullptr, 0, {});
  if (Capture* capture = Capture::of(*backend_, handle_.get())) {
    return capture->take_workspace(backend_, handle_.get(), bytes);
  }
  KILN_ASSIGN_OR_RETURN(void* data, backend_->allocate_on_stream(bytes, handle_.get()));
  const auto release = [backend = backend_.get(), stream = handle_, data] {
    backend->release_on_stream(data, stream.get());
  };
  return runtime::Memory::make(backend_, data, bytes, release, backend_->capture_id(handle_.get()));
}

absl::Status Stream::copy_bytes(const detail::Bytes& to, const detail::Bytes& from) const {
  if (to.size != from.size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot copy ", from.size, " bytes to a buffer of ", to.size, ": take a view"));
  }
  if (address_of(to) < address_of(from) + from.size &&
      address_of(from) < address_of(to) + to.size) {
    return absl::InvalidArgumentError("the two sides of a copy overlap");
  }
  KILN_RETURN_IF_ERROR(check_same_device("the destination", to.backend, *backend_));
  KILN_RETURN_IF_ERROR(check_same_device("the source", from.backend, *backend_));
  if (to.size == 0 || runtime::is_rehearsing) return absl::OkStatus();
  Capture::keep(*backend_, handle_.get(), std::array{address_of(to), address_of(from)});
  return backend_->queues().copy(to.data, from.data, to.size, handle_.get());
}

absl::Status Stream::fill_bytes(const detail::Bytes& bytes, uint64_t bits,
                                size_t element_bytes) const {
  KILN_RETURN_IF_ERROR(check_same_device("the buffer", bytes.backend, *backend_));
  if (runtime::is_rehearsing) return absl::OkStatus();
  Capture::keep(*backend_, handle_.get(), std::array{address_of(bytes)});
  return backend_->queues().fill(bytes.data, bits, element_bytes, bytes.size / element_bytes,
                                 handle_.get());
}

absl::StatusOr<Event> Stream::record() const {
  KILN_ASSIGN_OR_RETURN(runtime::Owned event, backend_->queues().record_event(handle_.get()));
  return Event(backend_, std::move(event));
}

absl::Status Stream::wait(const Event& event) const {
  KILN_RETURN_IF_ERROR(check_same_queues("the event", *event.backend_, *backend_));
  return backend_->queues().wait_for_event(event.handle_.get(), handle_.get());
}

absl::StatusOr<Graph> Stream::capture(const std::function<absl::Status()>& queue_work) const {
  void* const stream = handle_.get();
  if (backend_->capture_id(stream) != 0) {
    return absl::FailedPreconditionError("the stream is being captured already");
  }
  runtime::Queues& queues = backend_->queues();
  KILN_RETURN_IF_ERROR(queues.begin_capture(stream));
  Capture capture(*backend_, backend_->capture_id(stream));
  // The caller's code may throw, and the stream must then be usable again.
  absl::Cleanup abandon = [&] { queues.end_capture(stream).IgnoreError(); };
  KILN_RETURN_IF_ERROR(queue_work());
  if (capture.has_live_workspace()) {
    return absl::FailedPreconditionError(
        "a buffer that is taken from a captured stream belongs to the graph, and must be dropped "
        "before the capture ends: take it before the capture begins");
  }
  std::move(abandon).Cancel();
  KILN_ASSIGN_OR_RETURN(runtime::Owned handle, queues.end_capture(stream));
  return Graph(std::shared_ptr<const Graph::State>(
      new Graph::State{backend_, capture.take_memories(), std::move(handle)}));
}

}  // namespace kiln
