// Runs the body of a kernel, written in LLVM IR, on a simulated chip.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <gtest/gtest.h>

#include "sim/devices.h"
#include "sim/machine/simulator.h"

namespace kiln::sim {

struct RunOptions {
  int threads = 32;
  int shared_bytes = 1024;
  uint32_t blocks = 1;
  int cluster_size = 1;
  std::string declarations;  // that go before the kernel
};

// A body sees its buffers as %p0, %p1, ... and its tensor maps as %map0, ...; and it has
//   %tid, %block   its thread's and its block's numbers
//   %smem          the address of shared memory as an i32, and @shared as a pointer
// A finding names line n of the body as "body:n", counting from the first that is not empty.
class Machine {
 public:
  explicit Machine(const std::string& target = "sm90", const DeviceOptions& options = {});
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  // Adds a buffer parameter. The host can read it in place.
  template <class T>
  std::span<T> buffer(const std::vector<T>& values) {
    void* data = add_buffer(values.size() * sizeof(T));
    std::memcpy(data, values.data(), values.size() * sizeof(T));
    return {static_cast<T*>(data), values.size()};
  }
  template <class T>
  std::span<T> zeros(size_t count) {
    return buffer(std::vector<T>(count));
  }
  absl::Status tensor_map(const runtime::TensorMapSpec& spec);

  absl::Status run(const std::string& body, const RunOptions& options = {});
  const Statistics& statistics() const { return statistics_; }

 private:
  void* add_buffer(size_t bytes);
  std::string module_text(const std::string& body, const RunOptions& options) const;

  std::shared_ptr<runtime::Backend> backend_;
  std::vector<void*> buffers_;
  std::vector<runtime::TensorMap> maps_;
  Statistics statistics_;
};

// A line that calls inline PTX with no results.
std::string ptx(const std::string& text, const std::string& constraints = "",
                const std::string& arguments = "");
// `text` with every `from` replaced. There must be one.
std::string replaced(const std::string& text, const std::string& from, const std::string& to);

// 0, 1, 2, ...
template <class T>
std::vector<T> counting(size_t count) {
  std::vector<T> values(count);
  for (size_t index = 0; index < count; ++index) values[index] = static_cast<T>(index);
  return values;
}

testing::AssertionResult succeeds(const absl::Status& status);
// Whether `status` is an error whose message has all of `parts`.
testing::AssertionResult reports(const absl::Status& status, const std::vector<std::string>& parts);

}  // namespace kiln::sim
