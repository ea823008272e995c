// The explicit level: a kernel's author takes over layouts, shared memory, copies or warps, and
// leaves the rest to the compiler. docs/explicit.md is the guide. <kiln/kiln.h> does not include
// it.
#pragma once

#include <kiln/explicit/async.h>
#include <kiln/explicit/layouts.h>
#include <kiln/explicit/shared.h>
#include <kiln/explicit/tensor_memory.h>
#include <kiln/explicit/threads.h>
#include <kiln/kiln.h>
