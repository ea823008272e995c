// Times spans of a kernel from inside, and turns what was recorded into a timeline.
//
// A span is made of the operations that are traced between its start and its end. It is recorded
// wherever the compiler puts them: around loads that move to a producer's warps, it shows there.
// Timers change none of the compiler's decisions, and without `init` they leave no trace.
#pragma once

#include <kiln/device.h>
#include <kiln/lang/tile.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::timer {

// In a kernel.

// Records the spans that start from here on. `events` is a parameter of type tl::Ptr<uint64_t>.
KILN_API void init(const lang::Operand& events);
// Spans nest: `end` names the one that started last.
KILN_API void start(std::string_view name, lang::SourceLine line = lang::SourceLine::current());
KILN_API void end(std::string_view name, lang::SourceLine line = lang::SourceLine::current());
// Records nothing from here on. The kernel's end does the same.
KILN_API void finalize();

// A span that ends with the C++ block.
class Scope {
 public:
  [[nodiscard]] explicit Scope(std::string_view name,
                               lang::SourceLine line = lang::SourceLine::current())
      : name_(name), line_(line) {
    start(name_, line_);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { end(name_, line_); }

 private:
  std::string name_;
  lang::SourceLine line_;
};

// On the host.

// The argument for `events`. A span takes up to two of them, and each partition of each block gets
// an equal share. Every launch overwrites the last.
KILN_API absl::StatusOr<Buffer<uint64_t>> allocate(const Device& device, int64_t events);

struct Span {
  std::string name;
  int64_t block;  // counted along the grid's first axis fastest
  int partition;  // of the block's warps
  int64_t start;  // nanoseconds since the launch's first event
  int64_t end;
};

struct Timeline {
  std::string kernel;
  // By block, partition and start. A span comes before those inside it.
  std::vector<Span> spans;
  // Events that found their share full. The spans that they would start or end are missing.
  int64_t dropped = 0;
};

// Waits for the device's work, and gives what the last launch recorded.
KILN_API absl::StatusOr<Timeline> read(const Buffer<uint64_t>& events);
// JSON that Perfetto opens, with a process for each block and a track for each partition.
KILN_API std::string to_perfetto(const Timeline& timeline);

}  // namespace kiln::timer
