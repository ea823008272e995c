// The arithmetic on extents is only such as a launch can evaluate.
#include "ir/wide_indices.h"

namespace kiln::ir {
namespace {

bool is_wide(const Value* value) { return value->type.dtype() == DType::int64; }

Value* at_least(Builder& builder, Value* value, int64_t low) {
  return builder.value(OpKind::max, {value, builder.integer(value->type, low)});
}

Value* at_most(Builder& builder, Value* value, int64_t high) {
  return builder.value(OpKind::min, {value, builder.integer(value->type, high)});
}

}  // namespace

Value* signed_index(Builder& builder, Value* index) {
  const DType dtype = index->type.dtype();
  if (dtype == DType::uint64) index = at_most(builder, index, int64_t{1} << 62);
  const bool fits_int32 = dtype == DType::int32 || bit_width(dtype) < 32;
  return builder.cast(index, fits_int32 ? DType::int32 : DType::int64);
}

Value* narrow_offset(Builder& builder, Value* offset) {
  if (!is_wide(offset)) return offset;
  Value* narrow = builder.cast(offset, DType::int32);
  Value* fits = builder.compare(Predicate::eq, builder.cast(narrow, DType::int64), offset);
  return builder.value(OpKind::select, {fits, narrow, builder.integer(narrow->type, INT32_MIN)});
}

Value* saturate_offset(Builder& builder, Value* offset) {
  return builder.cast(at_most(builder, at_least(builder, offset, INT32_MIN), INT32_MAX),
                      DType::int32);
}

Value* narrow_extent_at_launch(Builder& builder, Value* extent) {
  if (!is_wide(extent)) return extent;
  constexpr int64_t kWrapsToLowest = int64_t{1} << 31;
  return builder.cast(at_most(builder, at_least(builder, extent, 0), kWrapsToLowest), DType::int32);
}

void narrow_by_moving_base(Builder& builder, Values& operands, int rank) {
  // Longer than any block, which is all that the extent then has to cover.
  constexpr int64_t kLongEnough = int64_t{1} << 30;
  Value*& base = operands[0];
  for (int dim = 0; dim < rank; ++dim) {
    Value*& extent = operands[1 + dim];
    Value* stride = operands[1 + rank + dim];
    Value*& offset = operands[1 + 2 * rank + dim];
    if (is_wide(extent) || is_wide(offset)) {
      extent = builder.cast(extent, DType::int64);
      offset = builder.cast(offset, DType::int64);
      Value* skipped = at_least(builder, offset, 0);
      base = builder.value(OpKind::offset, {base, builder.value(OpKind::mul, {skipped, stride})});
      Value* rest = builder.value(OpKind::sub, {at_least(builder, extent, 0), skipped});
      extent =
          builder.cast(at_most(builder, at_least(builder, rest, 0), kLongEnough), DType::int32);
      offset = narrow_offset(builder, at_most(builder, offset, 0));
    }
  }
}

}  // namespace kiln::ir
