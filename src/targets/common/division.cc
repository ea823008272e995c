// A long division is slow, and kernels mostly make one of indices that they have widened to be
// safe. So it is done in 32 bits wherever the ranges, or else the values, allow that.
#include "targets/common/division.h"

#include <algorithm>

namespace kiln::targets {
namespace {

using llvm::Value;

// LLVM takes a division by zero, or of the lowest number by -1, as leave to delete the code
// around it. Padding and masked loads give zeros, and it would conclude that their masks are
// never false. It can only act on the other case where it sees the constant.
Value* divide_in_full(Emitter& emitter, const ir::Op& op, Value* x, Value* y, bool is_signed) {
  const bool is_remainder = op.kind == ir::OpKind::rem;
  Value* zero = llvm::Constant::getNullValue(x->getType());
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(y);
  if (is_signed && constant && constant->isMinusOne())
    return is_remainder ? zero : emitter.CreateNeg(x);
  Value* is_zero = emitter.CreateIsNull(y);
  y = emitter.CreateSelect(is_zero, llvm::ConstantInt::get(y->getType(), 1), y);
  if (is_remainder) return is_signed ? emitter.CreateSRem(x, y) : emitter.CreateURem(x, y);
  Value* quotient = is_signed ? emitter.CreateSDiv(x, y) : emitter.CreateUDiv(x, y);
  return constant && !constant->isZero() ? quotient : emitter.CreateSelect(is_zero, zero, quotient);
}

Value* divide_low_words(Emitter& emitter, const ir::Op& op, Value* x, Value* y) {
  llvm::Type* word = emitter.getInt32Ty();
  Value* result = divide_in_full(emitter, op, emitter.CreateTrunc(x, word),
                                 emitter.CreateTrunc(y, word), /*is_signed=*/false);
  return emitter.CreateZExt(result, x->getType());
}

bool has_operands_from_zero_to(const Emitter& emitter, const ir::Op& op, int64_t most) {
  return std::ranges::all_of(op.operands(), [&](const ir::Value* operand) {
    const analysis::IndexFacts* facts = emitter.indices.find(operand);
    return facts && facts->range.low >= 0 && facts->range.high <= most;
  });
}

}  // namespace

Value* divide(Emitter& emitter, const ir::Op& op, Value* dividend, Value* divisor) {
  const DType dtype = op.result()->type.dtype();
  if (dtype == DType::int64 && !is_long_division(emitter, op))
    return divide_low_words(emitter, op, dividend, divisor);
  const bool is_signed = ir::is_signed(dtype) && !has_operands_from_zero_to(emitter, op, INT64_MAX);
  return divide_in_full(emitter, op, dividend, divisor, is_signed);
}

bool is_long_division(const Emitter& emitter, const ir::Op& op) {
  const ir::Type type = op.result()->type;
  return (op.kind == ir::OpKind::div || op.kind == ir::OpKind::rem) && type.is_integer() &&
         ir::bit_width(type.dtype()) == 64 && !has_operands_from_zero_to(emitter, op, UINT32_MAX);
}

// A back end tests each element for high bits, and so gives each a branch and a reciprocal. Here
// they share both, and one copy of the long division.
Slots divide_together(Emitter& emitter, const ir::Op& op, const Slots& dividends, Value* divisor) {
  Value* all_bits = divisor;
  Slots short_results;
  for (Value* dividend : dividends) {
    all_bits = emitter.CreateOr(all_bits, dividend);
    short_results.push_back(divide_low_words(emitter, op, dividend, divisor));
  }
  const auto divide_each = [&] {
    return emitter.map_in_a_loop(emitter.getTrue(), dividends, [&](Value* dividend) {
      return divide(emitter, op, dividend, divisor);
    });
  };
  return emitter.choose_slots(emitter.CreateICmpUGT(all_bits, emitter.getInt64(UINT32_MAX)),
                              divide_each, short_results);
}

}  // namespace kiln::targets
