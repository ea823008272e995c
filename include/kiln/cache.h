// The disk cache of compiled kernels, for programs that compile in one process and launch in
// another.
#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <string>
#include <string_view>

namespace kiln {

// Assembles the kernel and leaves it where a launch with the same kind of arguments finds it, on a
// GPU whose Device::target is `chip`. It needs no GPU.
KILN_API absl::StatusOr<CompiledKernel::Binary> add_to_cache(const CompiledKernel& kernel,
                                                             std::string_view chip);

// ptxas takes some 20 ms to start. This lets it do so while the calling thread prepares the next
// kernel that it assembles for `chip`, as long as the result lives. A launch does that by itself.
[[nodiscard]] KILN_API std::shared_ptr<void> start_assembler(std::string_view chip);

// Differs between any two builds of the compiler, and so belongs in the keys of other caches.
KILN_API std::string compiler_identity();

}  // namespace kiln
