// Lowers casts. Each rounds once, also where the hardware has to go by way of fp32.
#include <bit>
#include <cmath>

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/PatternMatch.h>

#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using llvm::Value;

constexpr int kFloat32Mantissa = 23;
constexpr int kFloat32Bias = 127;

class Caster {
 public:
  explicit Caster(Emitter& emitter) : emitter_(emitter) {}

  // Neither type is an 8-bit float.
  Value* cast(Value* value, DType from, DType to) {
    llvm::Type* type = emitter_.type_of({to});
    if (from == to) return value;
    if (to == DType::int1) {
      Value* zero = emitter_.zero({from});
      return ir::is_float(from) ? emitter_.CreateFCmpUNE(value, zero)
                                : emitter_.CreateICmpNE(value, zero);
    }
    if (ir::is_integer(from) && ir::is_integer(to)) {
      return emitter_.CreateIntCast(value, type, ir::is_signed(from));
    }
    if (ir::is_integer(to)) {
      if (ir::bit_width(from) < 32) value = emitter_.CreateFPExt(value, emitter_.getFloatTy());
      return to_integer(value, to);
    }
    if (ir::bit_width(to) < 32)
      return emitter_.CreateFPTrunc(to_float32_for(value, from, to), type);
    if (ir::is_float(from)) {
      if (ir::bit_width(from) < 32) value = emitter_.CreateFPExt(value, emitter_.getFloatTy());
      return emitter_.CreateFPCast(value, type);
    }
    return ir::is_signed(from) ? emitter_.CreateSIToFP(value, type)
                               : emitter_.CreateUIToFP(value, type);
  }

  // An fp32 that rounds to the narrower `to` as `value` itself would.
  Value* to_float32_for(Value* value, DType from, DType to) {
    if (from == DType::float64) return round_to_odd(value);
    // Only bf16 has room for the integers that fp32 must round.
    if (to != DType::bfloat16 || ir::is_float(from) || ir::bit_width(from) < 32) {
      return cast(value, from, DType::float32);
    }
    const DType holder = ir::bit_width(from) == 64 ? DType::float64 : DType::float32;
    Value* exact = cast(fit_to(holder, value, ir::is_signed(from)), from, holder);
    return holder == DType::float64 ? round_to_odd(exact) : exact;
  }

  Value* decode_float8(Value* byte, DType dtype) {
    // The only one with infinities is the upper byte of a float16.
    if (dtype == DType::float8e5) {
      Value* half = emitter_.CreateShl(emitter_.CreateZExt(byte, emitter_.getInt16Ty()), 8);
      return cast(emitter_.CreateBitCast(half, emitter_.getHalfTy()), DType::float16,
                  DType::float32);
    }
    const ir::DTypeInfo& format = ir::info(dtype);
    Value* bits = emitter_.CreateZExt(byte, emitter_.getInt32Ty());
    Value* magnitude = emitter_.CreateAnd(bits, 0x7F);
    // In the low bits of an fp32's fields it is the right number but for the bias, subnormal or
    // not.
    Value* unscaled =
        as_float(emitter_.CreateShl(magnitude, kFloat32Mantissa - format.mantissa_bits));
    Value* size = emitter_.CreateFMul(unscaled, number(std::ldexp(1, kFloat32Bias - format.bias)));
    const auto largest = static_cast<int>(ir::largest_finite_bits(dtype));
    Value* is_nan = emitter_.CreateICmpUGT(magnitude, emitter_.getInt32(largest));
    if (format.specials == ir::Specials::nan_for_minus_zero) {
      is_nan = emitter_.CreateICmpEQ(bits, emitter_.getInt32(ir::nan_bits(dtype)));
    }
    size = emitter_.CreateSelect(is_nan, number(NAN), size);
    return as_float(
        emitter_.CreateOr(as_bits(size), emitter_.CreateShl(emitter_.CreateAnd(bits, 0x80), 24)));
  }

  Value* encode_float8(Value* value, DType dtype) {
    const ir::DTypeInfo& format = ir::info(dtype);
    const int dropped = kFloat32Mantissa - format.mantissa_bits;
    Value* size = emitter_.CreateMinNum(emitter_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value),
                                        number(ir::decode_float(dtype, ir::saturated_bits(dtype))));
    // With its last bit set, a tie is just past halfway, and so rounds away from zero.
    if (format.specials == ir::Specials::none) size = as_float(emitter_.CreateOr(as_bits(size), 1));
    // Added to a number whose last place is the smallest subnormal, it rounds to a count of those.
    Value* magic = number(std::ldexp(1, dropped + 1 - format.bias));
    Value* subnormal =
        emitter_.CreateSub(as_bits(emitter_.CreateFAdd(size, magic)), as_bits(magic));
    Value* is_odd = emitter_.CreateAnd(emitter_.CreateLShr(as_bits(size), dropped), 1);
    const int rebias = (kFloat32Bias - format.bias) << kFloat32Mantissa;
    Value* nudge = emitter_.CreateAdd(is_odd, emitter_.getInt32((1 << (dropped - 1)) - 1 - rebias));
    Value* normal = emitter_.CreateLShr(emitter_.CreateAdd(as_bits(size), nudge), dropped);
    Value* magnitude = emitter_.CreateSelect(
        emitter_.CreateFCmpOLT(size, number(std::ldexp(1, 1 - format.bias))), subnormal, normal);

    Value* bits = emitter_.CreateOr(
        magnitude, emitter_.CreateAnd(emitter_.CreateLShr(as_bits(value), 24), 0x80));
    if (format.specials == ir::Specials::nan_for_minus_zero) {
      bits = emitter_.CreateSelect(emitter_.CreateIsNull(magnitude), magnitude, bits);
    }
    bits = emitter_.CreateSelect(emitter_.CreateFCmpUNO(value, value),
                                 emitter_.getInt32(ir::nan_bits(dtype)), bits);
    return emitter_.CreateTrunc(bits, emitter_.getInt8Ty());
  }

 private:
  Value* number(double value) { return llvm::ConstantFP::get(emitter_.getFloatTy(), value); }
  Value* as_bits(Value* value) { return emitter_.CreateBitCast(value, emitter_.getInt32Ty()); }
  Value* as_float(Value* bits) { return emitter_.CreateBitCast(bits, emitter_.getFloatTy()); }

  Value* to_integer(Value* value, DType to) {
    using namespace llvm::Intrinsic;
    const bool is_float32 = value->getType()->isFloatTy();
    if (Value* integer = is_float32 ? emitter_.vendor->to_integer(value, to) : nullptr)
      return integer;
    return emitter_.CreateIntrinsic(emitter_.type_of({to}),
                                    ir::is_signed(to) ? fptosi_sat : fptoui_sat, {value});
  }

  // Of an inexact double's two fp32 neighbours, the odd one: it is never a tie for a second
  // rounding.
  Value* round_to_odd(Value* wide) {
    Value* nearest = emitter_.CreateFPTrunc(wide, emitter_.getFloatTy());
    Value* back = emitter_.CreateFPExt(nearest, wide->getType());
    const auto size = [&](Value* x) {
      return emitter_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    };
    const auto one_if = [&](Value* truth) {
      return emitter_.CreateZExt(truth, emitter_.getInt32Ty());
    };
    Value* towards_zero = emitter_.CreateSub(
        as_bits(nearest), one_if(emitter_.CreateFCmpOGT(size(back), size(wide))));
    return as_float(emitter_.CreateOr(towards_zero, one_if(emitter_.CreateFCmpONE(back, wide))));
  }

  // If an integer is too long for the float of its width, rounds it to odd at that many digits.
  Value* fit_to(DType holder, Value* integer, bool is_signed) {
    const int digits = ir::info(holder).mantissa_bits + 1;
    llvm::Value* low_bits =
        llvm::ConstantInt::get(integer->getType(), (1 << (ir::bit_width(holder) - digits)) - 1);
    Value* sticky = emitter_.CreateAdd(emitter_.CreateAnd(integer, low_bits), low_bits);
    Value* odd =
        emitter_.CreateAnd(emitter_.CreateOr(integer, sticky), emitter_.CreateNot(low_bits));
    Value* size = is_signed ? emitter_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, integer,
                                                             emitter_.getFalse())
                            : integer;
    return emitter_.CreateSelect(emitter_.CreateIsNull(emitter_.CreateLShr(size, digits)), integer,
                                 odd);
  }

  Emitter& emitter_;
};

// The bits, with a sign's if any, that hold all values of an integer tile.
struct Field {
  int bits;
  bool is_signed;
};

std::optional<Field> field_that_fits(const Emitter& emitter, const ir::Value* integers, DType to) {
  const analysis::IndexFacts* facts = emitter.indices.find(integers);
  if (!facts || !integers->type.is_integer() || integers->type.is_boolean() ||
      !integers->type.is_distributed() || !emitter.vendor->subtracts_pairs(to)) {
    return std::nullopt;
  }
  const auto [low, high] = facts->range;
  const int magnitude = std::bit_width(static_cast<uint64_t>(std::max(high, ~low)));
  // In bfloat16, a sign just above the mantissa can double a number that is subtracted.
  const int room = ir::info(to).mantissa_bits - (low < 0 && to == DType::float16 ? 1 : 0);
  if (magnitude > room) return std::nullopt;
  return Field{magnitude + (low < 0 ? 1 : 0), low < 0};
}

// A word with one byte at the bottom of each half, if both were loaded in one word. Otherwise null.
Value* spread_bytes(Emitter& emitter, Value* low, Value* high) {
  using namespace llvm::PatternMatch;
  constexpr unsigned kWordBytes = 4;
  Value* bytes = nullptr;
  uint64_t first = 0, second = 0;
  if (!low->getType()->isIntegerTy(8) ||
      !match(low, m_ExtractElt(m_Value(bytes), m_ConstantInt(first))) ||
      !match(high, m_ExtractElt(m_Specific(bytes), m_ConstantInt(second))) ||
      first / kWordBytes != second / kWordBytes) {
    return nullptr;
  }
  const unsigned bits = bytes->getType()->getPrimitiveSizeInBits();
  Value* word = bits < 32
                    ? emitter.CreateZExt(emitter.CreateBitCast(bytes, emitter.getIntNTy(bits)),
                                         emitter.getInt32Ty())
                    : emitter.to_words(bytes)[first / kWordBytes];
  return emitter.vendor->spread_bytes(word, first % kWordBytes, second % kWordBytes);
}

// Two at a time, and with no conversion: in the mantissa of a power of two whose last place is 1,
// an integer is added to that power.
void convert_small_integers(Emitter& emitter, Slots& values, Field field, DType to) {
  using namespace llvm::PatternMatch;
  const int mantissa = ir::info(to).mantissa_bits;
  const uint32_t power = ir::encode_float(to, 1 << mantissa);
  const uint32_t mask = (1 << field.bits) - 1;
  const uint32_t sign = field.is_signed ? 1 << (field.bits - 1) : 0;
  const auto twice = [&](uint32_t half) { return emitter.getInt32(half * 0x1'0001); };
  const auto as_pair = [&](Value* word) {
    return emitter.CreateBitCast(word, llvm::FixedVectorType::get(emitter.type_of({to}), 2));
  };
  const auto low_half = [&](Value* integer) {
    // The pair is masked as one.
    Value* unmasked = nullptr;
    if (match(integer, m_And(m_Value(unmasked), m_SpecificInt(mask)))) integer = unmasked;
    return emitter.CreateZExtOrTrunc(integer, emitter.getInt16Ty());
  };
  for (size_t first = 0; first < values.size(); first += 2) {
    const size_t second = std::min(first + 1, values.size() - 1);
    Value* word = spread_bytes(emitter, values[first], values[second]);
    if (!word) {
      word = emitter.CreateBitCast(
          emitter.pack({low_half(values[first]), low_half(values[second])}), emitter.getInt32Ty());
    }
    const auto part = [&](uint32_t bits, uint32_t flipped) {
      return as_pair(emitter.CreateXor(emitter.CreateAnd(word, twice(bits)), twice(flipped)));
    };
    const Slots pair = emitter.unpack(
        field.bits <= mantissa
            ? emitter.CreateFSub(part(mask, power | sign), as_pair(twice(power | sign)))
            : emitter.CreateFSub(part(mask ^ sign, power), part(sign, power)));
    values[second] = pair[1];
    values[first] = pair[0];
  }
}

// Between fp32 and an 8-bit float, two at a time where the chip can.
void convert_float8(Emitter& emitter, Slots& values, DType from, DType to) {
  Caster caster(emitter);
  for (size_t first = 0; first < values.size(); first += 2) {
    const size_t second = std::min(first + 1, values.size() - 1);
    std::array pair = {values[first], values[second]};
    if (!emitter.vendor->convert_float8(from, to, pair)) {
      for (Value*& value : pair) {
        value =
            ir::is_float8(to) ? caster.encode_float8(value, to) : caster.decode_float8(value, from);
      }
    }
    values[second] = pair[1];
    values[first] = pair[0];
  }
}

void convert(Emitter& emitter, Slots& values, DType from, DType to) {
  Caster caster(emitter);
  if (ir::is_float8(from)) {
    convert_float8(emitter, values, from, DType::float32);
    from = DType::float32;
  }
  for (Value*& value : values) {
    value =
        ir::is_float8(to) ? caster.to_float32_for(value, from, to) : caster.cast(value, from, to);
  }
  if (ir::is_float8(to)) convert_float8(emitter, values, DType::float32, to);
}

}  // namespace

void lower_cast(Emitter& emitter, const ir::Op& op) {
  const DType to = op.result()->type.dtype();
  Slots results = emitter.slots(op.source());
  llvm::MapVector<Value*, size_t> distinct;
  Slots values;
  for (Value* value : results) {
    if (value && distinct.insert({value, values.size()}).second) values.push_back(value);
  }

  if (const std::optional<Field> field = field_that_fits(emitter, op.source(), to)) {
    convert_small_integers(emitter, values, *field, to);
  } else {
    convert(emitter, values, op.source()->type.dtype(), to);
  }

  for (Value*& result : results) {
    if (result) result = values[distinct[result]];
  }
  emitter.bind(op.result(), std::move(results));
}

}  // namespace kiln::targets
