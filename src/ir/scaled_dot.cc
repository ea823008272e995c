// Widens microscaled operands to a float format that holds them and their scales' range.
#include "ir/scaled_dot.h"

#include <cmath>

#include "ir/queries.h"

namespace kiln::ir {
namespace {

constexpr int kBFloat16Mantissa = 7;
constexpr int kNanScale = 0xFF;

Value* with_number(Builder& builder, OpKind kind, Value* value, int64_t number) {
  return builder.value(kind, {value, builder.integer(value->type, number)});
}

Value* as_bfloat16(Builder& builder, Value* bits) {
  return builder.value(OpKind::bitcast, {bits}, bits->type.with_dtype(DType::bfloat16));
}

// An e8m0 scale is a bfloat16's exponent field, but for 0, which is subnormal there, and for NaN.
Value* decode_scales(Builder& builder, Value* bytes, bool fast_math) {
  if (bytes->type.dtype() != DType::uint8) {
    return builder.value(OpKind::abs, {builder.cast(bytes, DType::bfloat16)});
  }
  Value* exponent = builder.cast(bytes, DType::uint16);
  Value* bits = with_number(builder, OpKind::shl, exponent, kBFloat16Mantissa);
  bits = with_number(builder, OpKind::max, bits, 1 << (kBFloat16Mantissa - 1));
  if (fast_math) return as_bfloat16(builder, bits);
  Value* is_nan =
      builder.compare(Predicate::eq, exponent, builder.integer(exponent->type, kNanScale));
  Value* nan = builder.constant(bits->type, nan_bits(DType::bfloat16));
  return as_bfloat16(builder, builder.value(OpKind::select, {is_nan, nan, bits}));
}

Value* decode_operand(Builder& builder, const Op& op, int side, DType dtype) {
  Value* values = op.operand(side);
  const int rank = values->type.rank();
  const int k_dim = rank - 1 - side;
  if (values->type.dtype() == DType::uint8) {
    values = unpack_e2m1(builder, values, k_dim, dtype == DType::float16 ? dtype : DType::bfloat16);
  }
  values = builder.cast(values, dtype);
  const DType scale = op.operand(3 + side)->type.dtype();
  if (scale == DType::uint8 && constant_bits(op.operand(3 + side)) == kScaleBias) return values;

  Value* scales = builder.cast(
      decode_scales(builder, op.operand(3 + side), op.attr<ScaledDotAttr>().fast_math), dtype);
  if (side == 1) {
    scales =
        builder.value(OpKind::permute, {scales}, OrderAttr{rank == 2 ? Dims{1, 0} : Dims{0, 2, 1}});
  }
  return builder.value(OpKind::mul, {values, builder.repeat(scales, k_dim, scale_group(scale))});
}

}  // namespace

// Both values of a byte are decoded at once, in the halves of a word.
Value* unpack_e2m1(Builder& builder, Value* bytes, int dim, DType dtype) {
  constexpr int64_t kNibblesApart = 0x1001, kBothHalves = 0x1'0001;
  const DTypeInfo& format = info(dtype);
  Value* words = builder.cast(bytes, DType::uint32);
  const auto field = [&](int64_t mask, int shift) {
    Value* moved = with_number(builder, OpKind::mul, words, kNibblesApart << shift);
    return with_number(builder, OpKind::bit_and, moved, (mask << shift) * kBothHalves);
  };
  // In the low bits of a wider float's fields it is the right number but for the bias, which is 1.
  Value* pairs = builder.value(OpKind::bit_or, {field(7, format.mantissa_bits - 1), field(8, 12)});
  pairs = builder.repeat(pairs, dim, 2);
  const Dims& shape = pairs->type.shape();
  Value* is_odd = with_number(builder, OpKind::bit_and, builder.coordinates(shape, dim), 1);
  Value* shifts = builder.cast(with_number(builder, OpKind::mul, is_odd, 16), DType::uint32);
  Value* halves = builder.value(OpKind::shr, {pairs, builder.broadcast(shifts, shape)});
  const Type type = Type::tile(dtype, shape);
  Value* unscaled = builder.value(OpKind::bitcast, {builder.cast(halves, DType::uint16)}, type);
  Value* rebias = builder.constant(type, encode_float(dtype, std::ldexp(1, format.bias - 1)));
  return builder.value(OpKind::mul, {unscaled, rebias});
}

Value* decode_scaled_dot(Builder& builder, const Op& op, DType beside_float16) {
  const bool has_halves =
      op.left()->type.dtype() == DType::float16 || op.right()->type.dtype() == DType::float16;
  const DType dtype = has_halves ? beside_float16 : DType::bfloat16;
  return builder.value(OpKind::dot, {decode_operand(builder, op, 0, dtype),
                                     decode_operand(builder, op, 1, dtype), op.accumulator()});
}

}  // namespace kiln::ir
