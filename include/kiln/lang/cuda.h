// Operations of NVIDIA's chips. On other devices, those that run in the kernel are an error.
#pragma once

#include <kiln/lang/tile.h>

namespace kiln::cuda {

// Nanoseconds, as int64. Each thread reads its own, so do not branch on it.
KILN_API lang::Tile globaltimer(lang::SourceLine line = lang::SourceLine::current());
// The multiprocessor that runs the program, as int32.
KILN_API lang::Tile smid(lang::SourceLine line = lang::SourceLine::current());

// The kernel's option, and that many warps of 32 threads.
KILN_API int num_warps();
KILN_API int num_threads();

// Programmatic dependent launch; see KernelOptions::launch_pdl. Before sm90 these do nothing.
// Waits until the stream's previous kernel has finished, and its stores can be seen.
KILN_API void gdc_wait(lang::SourceLine line = lang::SourceLine::current());
// Once every program has called this or ended, the stream's next kernel may start.
KILN_API void gdc_launch_dependents(lang::SourceLine line = lang::SourceLine::current());

}  // namespace kiln::cuda
