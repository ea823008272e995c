// The device's memory as the programs of one launch see it. Every access is checked.
#pragma once

#include <cstdint>
#include <map>

#include <absl/status/status.h>

#include "ir/ir.h"
#include "sim/host_backend.h"
#include "sim/interpreter/frame.h"

namespace kiln::sim::interpreter {

class GlobalMemory {
 public:
  explicit GlobalMemory(const HostBackend& device) : device_(device) {}

  // The allocation that holds `address` or ends at it, or null. It lives as long as this object.
  const Allocation* allocation_at(uint64_t address);

  // Runs a load, store, atomic, tensor_load or tensor_store, up to its first bad element. An error
  // gives that element and the cause, and leaves the op's place to the caller.
  absl::Status run(const ir::Op& op, Frame& frame);

  // Grows whenever a write changes a byte.
  uint64_t version() const { return version_; }

 private:
  absl::Status run_pointer_access(const ir::Op& op, Frame& frame);
  absl::Status run_tensor_access(const ir::Op& op, Frame& frame);

  bool may_access(const Cell& pointer, int bytes);
  absl::Status describe_fault(const Cell& pointer, int bytes, const ir::Dims& element);
  void write(uint64_t address, int bytes, uint64_t bits);

  const HostBackend& device_;
  std::map<uint64_t, Allocation> allocations_;  // those met so far, by first address
  uint64_t version_ = 0;
};

}  // namespace kiln::sim::interpreter
