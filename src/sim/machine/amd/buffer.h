// Addressing through a buffer resource, which checks each access against the buffer's size.
#pragma once

#include <cstdint>

#include "sim/machine/memory.h"

namespace kiln::sim::amd {

// The inputs with which every buffer instruction begins.
enum BufferInput : uint8_t { kBase, kSize, kLaneOffset, kScalarOffset, kBufferInputs };

// `resource` is an argument of the call, and the two offsets are the arguments from `offsets` on.
Registers buffer_inputs(const Call& call, int resource, int offsets);

// The leading part of a lane's access of `bytes` that is inside the buffer. The rest reads as zero
// and is not written. `immediate` adds to the lane's offset.
Range buffer_range(Step& step, int lane, uint64_t immediate, uint64_t bytes);

}  // namespace kiln::sim::amd
