// What the compiler made of a kernel, and why.
#pragma once

#include <kiln/kernel.h>

#include <string>

namespace kiln {

// Both are for people to read, and their contents may change in any release.
struct Report {
  // One page that needs no other file. It has the kernel's source files in it, if they can be read.
  std::string html;
  // The page's summary: resources, pipeline, memory, conversions, remarks and passes.
  std::string text;
};

KILN_API absl::StatusOr<Report> make_report(const CompiledKernel& kernel);

}  // namespace kiln
