// The OCP microscaling formats, decoded by ordinary ops.
#pragma once

#include "ir/core/builder.h"

namespace kiln::ir {

// Each group of this many elements along K is scaled by 2^(byte - kScaleBias).
inline constexpr int kScaleGroup = 32;
inline constexpr int kScaleBias = 127;
// NVFP4 has e4m3 scales in place of those, for groups half as long.
inline int scale_group(DType scale) {
  return scale == DType::uint8 ? kScaleGroup : kScaleGroup / 2;
}

// The values, as 16-bit floats, of bytes that each hold two e2m1 neighbours along `dim`.
Value* unpack_e2m1(Builder& builder, Value* bytes, int dim, DType dtype = DType::bfloat16);

// A plain dot that gives the result of a dot_scaled. Its operands are bfloat16, unless one was
// float16. That lacks the scales' range and bfloat16 its digits, but tf32 has both.
Value* decode_scaled_dot(Builder& builder, const Op& op, DType beside_float16 = DType::float32);

}  // namespace kiln::ir
