// Facts of the hardware that several rooms need, and that are the same on all chips that have them.
#pragma once

namespace kiln::ir {

inline constexpr int kRegisterBytes = 4;
// The most bytes that one thread loads or stores at once.
inline constexpr int kWidestAccess = 16;
// The most columns of one instruction of an asynchronous matrix unit.
inline constexpr int kWidestDot = 256;

// NVIDIA's. A thread gets its registers in steps.
inline constexpr int kWarpLanes = 32;
inline constexpr int kRegisterStep = 8;
inline constexpr int kMbarrierBytes = 8;

}  // namespace kiln::ir
