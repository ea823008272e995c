// Tests of tile operations, written as a kernel's body with each expectation beside its tile:
//
//   run_probe([&](Probe& probe) {
//     const Tile x = probe.input({1, 2, 3}, tl::float16);
//     probe.expect(tl::cumsum(x), {1, 3, 6});
//   });
//
// The kernel has an input and an output pointer of every dtype, so a dtype is a value and not a
// template argument. Inputs come from memory, where the compiler cannot fold them, and one
// compilation serves many expectations.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "harness.h"

namespace kiln::e2e {

class Probe {
 public:
  // A part of an output buffer, and the line of the test that says what it should hold.
  struct Expectation {
    DType dtype;
    int start;
    Array values;
    Tolerance tolerance;
    tl::SourceLine line;
  };
  // What the body asked for, which outlives its trace.
  struct Plan {
    std::map<DType, Array> inputs;
    std::map<DType, Array> outputs;  // before the launch
    std::vector<int> arguments;
    std::vector<Expectation> expectations;
  };

  Probe(Plan& plan, std::vector<Tile> inputs, std::vector<Tile> outputs,
        std::vector<Tile> arguments);

  // A pointer to a copy of `values`, aligned to 64 elements. What lies after it is not zero.
  Tile pointer_to(const Array& values, DType dtype);
  Tile input(const Array& values, DType dtype);
  // An int32 parameter of the kernel. There are four.
  Tile argument(int value);

  // A pointer to sentinels, which the kernel must turn into `expected` and not write past.
  Tile output(const Array& expected, DType dtype, Tolerance tolerance = {},
              tl::SourceLine line = tl::SourceLine::current());
  void expect(const Tile& tile, const Array& expected, Tolerance tolerance = {},
              tl::SourceLine line = tl::SourceLine::current());

 private:
  Plan& plan_;
  std::vector<Tile> inputs_;   // by dtype
  std::vector<Tile> outputs_;  // by dtype
  std::vector<Tile> arguments_;
};

using ProbeBody = std::function<void(Probe&)>;

// Traces, launches and checks. If the kernel needs a math library that is missing, the test skips.
void run_probe(const KernelOptions& options, const Grid& grid, const ProbeBody& body);
inline void run_probe(const KernelOptions& options, const ProbeBody& body) {
  run_probe(options, 1, body);
}
inline void run_probe(const ProbeBody& body) { run_probe({}, body); }

}  // namespace kiln::e2e
