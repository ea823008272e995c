// Brings a tensor's 64-bit extents and offsets down to the int32 that copy engines count in,
// without changing which elements a block covers.
#pragma once

#include "ir/core/builder.h"

namespace kiln::ir {

// Any integers as int32 if their dtype is no wider, and otherwise as int64. A uint64 stops at 2^62,
// which is past the end of any memory.
Value* signed_index(Builder& builder, Value* index);

// The rest take what `signed_index` gives, and keep every power of two that divides it.

// For a tensor whose extent fits int32. An offset that does not becomes one that is also outside.
Value* narrow_offset(Builder& builder, Value* offset);

// For an offset that a launch will prove to fit. One that does not has an end of int32 in its
// range.
Value* saturate_offset(Builder& builder, Value* offset);

// For a tensor map that the launch encodes. An extent that does not fit becomes negative, and the
// launch then has no map for the tensor.
Value* narrow_extent_at_launch(Builder& builder, Value* extent);

// For a descriptor that is made anew for each copy: moves the base of an op on a tensor up to its
// block, along each dimension whose extent or offset is int64. It takes no gather or scatter.
void narrow_by_moving_base(Builder& builder, Values& operands, int rank);

}  // namespace kiln::ir
