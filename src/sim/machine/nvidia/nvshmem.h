// Models of NVSHMEM's routines, which stand in for its device bitcode.
#pragma once

#include "sim/machine/nvidia/families.h"

namespace kiln::sim::nvidia {

Decoded decode_nvshmem_call(Builder& builder, const Call& call);

}  // namespace kiln::sim::nvidia
