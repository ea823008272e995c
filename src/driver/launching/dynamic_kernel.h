// The arguments of a DynamicKernel, once they have been checked.
#pragma once

#include <kiln/dynamic_kernel.h>

#include <absl/container/inlined_vector.h>

#include "runtime/launcher.h"

namespace kiln {

struct DynamicKernel::Converted
    : absl::InlinedVector<detail::RawArgument, runtime::kInlineArguments> {};

}  // namespace kiln
