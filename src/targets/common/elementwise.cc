// Lowers elementwise ops, once for each distinct set of operands.
//
// The slots of an index tile differ only by constants. Those are kept outermost, as `base +
// constant`, so that a thread computes one base and the constants end up as the offsets of its
// accesses. Where index analysis knows how neighbours' results differ, only the first is computed.
#include <cmath>
#include <map>
#include <numbers>

#include <llvm/ADT/SetVector.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include "ir/ops/math.h"
#include "targets/common/division.h"
#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using ir::MathFunction;
using ir::OpKind;
using llvm::CmpInst;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

struct Affine {
  Value* base;  // null for a constant
  llvm::APInt constant;
  bool never_wraps = false;
};

Affine split_constant(Value* value) {
  using namespace llvm::PatternMatch;
  const llvm::APInt* constant = nullptr;
  Value* base = nullptr;
  if (match(value, m_APInt(constant))) return {nullptr, *constant, true};
  if (match(value, m_Add(m_Value(base), m_APInt(constant))) ||
      match(value, m_PtrAdd(m_Value(base), m_APInt(constant)))) {
    const bool never_wraps = match(value, m_NSWAdd(m_Value(), m_Value()));
    // Without a negative constant, the rest of an offset near 2^31 could wrap.
    const bool must_stay = constant->getBitWidth() == 32 && constant->isNegative() && !never_wraps;
    if (!must_stay) return {base, *constant, never_wraps};
  }
  const unsigned bits =
      value->getType()->isPointerTy() ? 64 : value->getType()->getIntegerBitWidth();
  return {value, llvm::APInt(bits, 0), true};
}

CmpInst::Predicate predicate_for(ir::Predicate predicate, DType dtype) {
  // In the order of ir::Predicate. Only `!=` holds for NaN.
  constexpr std::array kFloat = {CmpInst::FCMP_OEQ, CmpInst::FCMP_UNE, CmpInst::FCMP_OLT,
                                 CmpInst::FCMP_OLE, CmpInst::FCMP_OGT, CmpInst::FCMP_OGE};
  constexpr std::array kSigned = {CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,  CmpInst::ICMP_SLT,
                                  CmpInst::ICMP_SLE, CmpInst::ICMP_SGT, CmpInst::ICMP_SGE};
  constexpr std::array kUnsigned = {CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,  CmpInst::ICMP_ULT,
                                    CmpInst::ICMP_ULE, CmpInst::ICMP_UGT, CmpInst::ICMP_UGE};
  const auto index = static_cast<size_t>(predicate);
  if (ir::is_float(dtype)) return kFloat[index];
  return ir::is_signed(dtype) ? kSigned[index] : kUnsigned[index];
}

class ElementLowering {
 public:
  ElementLowering(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter), op_(op), dtype_(op.source()->type.dtype()) {}

  Value* operator()(const Slots& operands) {
    Value*& result = results_[operands];
    if (!result) result = compute(operands);
    return result;
  }

  // Gives the later calls their results, if these slots have one divisor that is no constant.
  void share_long_division(llvm::ArrayRef<int> slots) {
    Value* divisor = emitter_.slots(op_.right())[slots.front()];
    llvm::SetVector<Value*> dividends;
    for (const int slot : slots) {
      if (emitter_.slots(op_.right())[slot] != divisor) return;
      dividends.insert(emitter_.slots(op_.left())[slot]);
    }
    if (dividends.size() == 1 || llvm::isa<llvm::Constant>(divisor)) return;
    const Slots results =
        divide_together(emitter_, op_, Slots(dividends.begin(), dividends.end()), divisor);
    for (const auto& [dividend, result] : llvm::zip(dividends, results))
      results_[{dividend, divisor}] = result;
  }

 private:
  Value* compute(const Slots& operands) {
    Value* x = operands.front();
    Value* y = operands.back();
    switch (op_.kind) {
      case OpKind::select: return emitter_.CreateSelect(x, operands[1], y);
      case OpKind::compare:
        return emitter_.CreateCmp(predicate_for(op_.attr<ir::CompareAttr>().predicate, dtype_), x,
                                  y);
      case OpKind::bitcast: return reinterpret(x, emitter_.type_of(op_.result()->type.element()));
      case OpKind::cast: return widen_index(x);
      case OpKind::offset: return offset(x, y);
      default: return ir::is_float(dtype_) ? compute_float(operands) : compute_integer(x, y);
    }
  }

  Value* reinterpret(Value* value, llvm::Type* type) {
    if (value->getType()->isPointerTy() == type->isPointerTy())
      return emitter_.CreateBitCast(value, type);
    Value* bits = emitter_.CreateBitOrPointerCast(value, emitter_.getInt64Ty());
    return emitter_.CreateBitOrPointerCast(bits, type);
  }

  // Makes each operation on bases once.
  template <class Make>
  Value* shared(Value* x, Value* y, Make make) {
    Value*& result = bases_[{x, y}];
    if (!result) result = make();
    return result;
  }

  Value* plus(Value* base, const llvm::APInt& constant, bool never_wraps = false) {
    if (!base) return emitter_.getInt(constant);
    if (constant.isZero()) return base;
    return emitter_.CreateAdd(base, emitter_.getInt(constant), "", false, never_wraps);
  }

  Value* add(Value* x, Value* y) {
    const Affine left = split_constant(x);
    const Affine right = split_constant(y);
    Value* base = left.base ? left.base : right.base;
    if (left.base && right.base) {
      base =
          shared(left.base, right.base, [&] { return emitter_.CreateAdd(left.base, right.base); });
    }
    return plus(base, left.constant + right.constant);
  }

  Value* multiply(Value* x, Value* y) {
    if (llvm::isa<llvm::ConstantInt>(x)) std::swap(x, y);
    const auto* factor = llvm::dyn_cast<llvm::ConstantInt>(y);
    const Affine left = split_constant(x);
    if (!factor || factor->isNegative() || !left.base) return emitter_.CreateMul(x, y);
    return plus(shared(left.base, y, [&] { return emitter_.CreateMul(left.base, y); }),
                left.constant * factor->getValue());
  }

  Value* widen_index(Value* x) {
    const Affine index = split_constant(x);
    llvm::Type* wide = emitter_.getInt64Ty();
    if (!index.base || !index.never_wraps) return emitter_.CreateSExt(x, wide);
    return plus(shared(index.base, nullptr, [&] { return emitter_.CreateSExt(index.base, wide); }),
                index.constant.sext(64));
  }

  // An int32 offset that feeds an address has not wrapped, so its constant can be added in 64 bits.
  Value* offset(Value* pointer, Value* count) {
    const DType count_dtype = op_.right()->type.dtype();
    if (count_dtype != DType::int32) {
      count = emitter_.CreateIntCast(count, emitter_.getInt64Ty(), ir::is_signed(count_dtype));
    }
    const Affine address = split_constant(pointer);
    Affine index = split_constant(count);
    // With a large constant, it may be the base alone that wraps.
    if (index.base && index.constant.getSignificantBits() > 24) index = {count, llvm::APInt(64, 0)};
    const int bytes = ir::byte_width(dtype_);
    Value* base = !index.base ? address.base : shared(address.base, index.base, [&] {
      return emitter_.CreateGEP(emitter_.getIntNTy(bytes * 8), address.base,
                                emitter_.CreateSExt(index.base, emitter_.getInt64Ty()));
    });
    return emitter_.advance(base,
                            (address.constant + index.constant.sext(64) * bytes).getSExtValue());
  }

  Value* compute_integer(Value* x, Value* y) {
    const bool is_signed = ir::is_signed(dtype_);
    switch (op_.kind) {
      case OpKind::add: return add(x, y);
      case OpKind::sub: return emitter_.CreateSub(x, y);
      case OpKind::mul: return multiply(x, y);
      case OpKind::div:
      case OpKind::rem: return divide(emitter_, op_, x, y);
      case OpKind::min:
        return emitter_.CreateBinaryIntrinsic(is_signed ? Intrinsic::smin : Intrinsic::umin, x, y);
      case OpKind::max:
        return emitter_.CreateBinaryIntrinsic(is_signed ? Intrinsic::smax : Intrinsic::umax, x, y);
      case OpKind::neg: return emitter_.CreateNeg(x);
      case OpKind::abs:
        return is_signed ? emitter_.CreateBinaryIntrinsic(Intrinsic::abs, x, emitter_.getFalse())
                         : x;
      case OpKind::bit_and: return emitter_.CreateAnd(x, y);
      case OpKind::bit_or: return emitter_.CreateOr(x, y);
      case OpKind::bit_xor: return emitter_.CreateXor(x, y);
      case OpKind::popcount: return emitter_.CreateUnaryIntrinsic(Intrinsic::ctpop, x);
      case OpKind::leading_zeros:
        return emitter_.CreateBinaryIntrinsic(Intrinsic::ctlz, x, emitter_.getFalse());
      case OpKind::reverse_bits: return emitter_.CreateUnaryIntrinsic(Intrinsic::bitreverse, x);
      default: return shift(x, y, is_signed);
    }
  }

  // A shift by the width or more, which is poison to LLVM, moves every bit out.
  Value* shift(Value* x, Value* amount, bool is_signed) {
    Value* most = llvm::ConstantInt::get(x->getType(), ir::bit_width(dtype_) - 1);
    Value* is_short = emitter_.CreateICmpULE(amount, most);
    if (op_.kind == OpKind::shr && is_signed) {
      return emitter_.CreateAShr(x, emitter_.CreateSelect(is_short, amount, most));
    }
    Value* shifted =
        op_.kind == OpKind::shl ? emitter_.CreateShl(x, amount) : emitter_.CreateLShr(x, amount);
    return emitter_.CreateSelect(is_short, shifted, emitter_.zero({dtype_}));
  }

  Value* compute_float(const Slots& operands) {
    Value* x = operands.front();
    Value* y = operands.back();
    // As in Triton, a multiplication and an addition may fuse.
    llvm::FastMathFlags fusing;
    fusing.setAllowContract();
    switch (op_.kind) {
      case OpKind::add: return emitter_.CreateFAddFMF(x, y, fusing);
      case OpKind::sub: return emitter_.CreateFSubFMF(x, y, fusing);
      case OpKind::mul: return emitter_.CreateFMulFMF(x, y, fusing);
      case OpKind::div:
        return dtype_ == DType::float32 ? emitter_.vendor->divide(x, y) : emitter_.CreateFDiv(x, y);
      case OpKind::rem: return call_library("fmod", operands);
      case OpKind::neg: return emitter_.CreateFNeg(x);
      case OpKind::abs: return emitter_.CreateUnaryIntrinsic(Intrinsic::fabs, x);
      case OpKind::fma: return emitter_.call(Intrinsic::fma, x->getType(), operands);
      case OpKind::math: return math(op_.attr<ir::MathAttr>().function, operands);
      default: break;
    }
    const bool is_min = op_.kind == OpKind::min;
    if (op_.attr<ir::MinMaxAttr>().propagate_nan) {
      return is_min ? emitter_.CreateMinimum(x, y) : emitter_.CreateMaximum(x, y);
    }
    return is_min ? emitter_.CreateMinNum(x, y) : emitter_.CreateMaxNum(x, y);
  }

  Value* math(MathFunction function, const Slots& operands) {
    using enum MathFunction;
    Value* x = operands.front();
    const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    if (dtype_ == DType::float32) {
      if (function == exp) return math(exp2, {emitter_.CreateFMul(x, number(std::numbers::log2e))});
      if (Value* result = emitter_.vendor->approximate(function, x)) return result;
    }
    switch (function) {
      case floor: return emitter_.CreateUnaryIntrinsic(Intrinsic::floor, x);
      case ceil: return emitter_.CreateUnaryIntrinsic(Intrinsic::ceil, x);
      case trunc: return emitter_.CreateUnaryIntrinsic(Intrinsic::trunc, x);
      case rint: return emitter_.CreateUnaryIntrinsic(Intrinsic::roundeven, x);
      case sqrt:
      case sqrt_rn: return emitter_.CreateUnaryIntrinsic(Intrinsic::sqrt, x);
      case rsqrt: return emitter_.CreateFDiv(number(1), math(sqrt, operands));
      case add_rn: return emitter_.CreateFAdd(x, operands.back());
      case mul_rn: return emitter_.CreateFMul(x, operands.back());
      case div_rn: return emitter_.CreateFDiv(x, operands.back());
      default: return call_library(ir::info(function).library_name, operands);
    }
  }

  Value* call_library(const std::string& function, Slots operands) {
    const DType dtype = dtype_ == DType::float64 ? dtype_ : DType::float32;
    llvm::Type* type = emitter_.type_of({dtype});
    for (Value*& operand : operands) operand = emitter_.CreateFPExt(operand, type);
    const std::vector<llvm::Type*> parameters(operands.size(), type);
    const llvm::FunctionCallee callee =
        emitter_.module().getOrInsertFunction(emitter_.vendor->library_symbol(function, dtype),
                                              llvm::FunctionType::get(type, parameters, false));
    return emitter_.CreateFPTrunc(emitter_.CreateCall(callee, operands),
                                  emitter_.type_of({dtype_}));
  }

  Emitter& emitter_;
  const ir::Op& op_;
  DType dtype_;
  std::map<Slots, Value*> results_;
  llvm::DenseMap<std::pair<Value*, Value*>, Value*> bases_;
};

// A kernel that means to wrap computes in uint32, but LLVM's integers have no sign to show that.
bool may_have_wrapped(const ir::Op& op) {
  const ir::Type from = op.source()->type;
  return (op.kind == OpKind::cast || op.kind == OpKind::bitcast) && from.is_number() &&
         from.dtype() == DType::uint32 && op.result()->type.dtype() == DType::int32;
}

// Keeps an address from being taken apart into the terms of such arithmetic.
void hide_arithmetic(Emitter& emitter, const ir::Op& op) {
  Slots results = emitter.slots(op.source());
  llvm::DenseMap<Value*, Value*> hidden;
  for (Value*& value : results) {
    if (!llvm::isa_and_nonnull<llvm::OverflowingBinaryOperator>(value)) continue;
    Value*& frozen = hidden[value];
    if (!frozen) frozen = emitter.CreateFreeze(value);
    value = frozen;
  }
  emitter.bind(op.result(), std::move(results));
}

// The bits of a position, among a thread's own, that leave an index as it is, and those that only
// add their coordinate to it.
struct Neighbours {
  uint32_t equal = 0;
  uint32_t counting = 0;
};

Neighbours find_neighbours(const Emitter& emitter, const ir::Op& op) {
  const ir::Type type = op.result()->type;
  const analysis::IndexFacts* facts = emitter.indices.find(op.result());
  if (!facts || !type.layout() || type.is_float()) return {};
  const ir::Cover cover = type.layout()->cover();
  const uint32_t own = type.layout()->registers.output_mask();
  Neighbours neighbours;
  for (int dim = 0; dim < type.rank(); ++dim) {
    const analysis::AxisFacts& axis = facts->axes[dim];
    neighbours.equal |= cover.position(dim, axis.constancy - 1) & own;
    // Sums and products keep their constants outermost by themselves.
    if (op.kind == OpKind::rem)
      neighbours.counting |= cover.position(dim, axis.contiguity - 1) & own;
  }
  return neighbours;
}

// Those whose results do not follow from a neighbour's.
llvm::SmallVector<int> first_slots(const Emitter& emitter, const ir::Op& op,
                                   const Neighbours& neighbours) {
  const ir::Layout& layout = *op.result()->type.layout();
  llvm::SmallVector<int> slots;
  for (int slot = 0; slot < layout.slots(); ++slot) {
    const bool follows =
        (layout.registers.apply(slot) & (neighbours.equal | neighbours.counting)) != 0;
    if (!follows && emitter.slots(op.source())[slot]) slots.push_back(slot);
  }
  return slots;
}

// The result in `slot` from that of an earlier one, or null if it is the first of its neighbours.
Value* from_neighbour(Emitter& emitter, const ir::Op& op, const Neighbours& neighbours,
                      const Slots& results, int slot) {
  if ((neighbours.equal | neighbours.counting) == 0) return nullptr;
  const ir::Layout& layout = *op.result()->type.layout();
  const uint32_t position = layout.registers.apply(slot);
  const int first = layout.slot_of(position & ~(neighbours.equal | neighbours.counting));
  if (first == slot) return nullptr;
  int64_t distance = 0;
  for (const int step : layout.cover().coordinates(position & neighbours.counting))
    distance += step;
  if (distance == 0) return results[first];
  return emitter.CreateAdd(results[first],
                           llvm::ConstantInt::get(results[first]->getType(), distance));
}

}  // namespace

void lower_elementwise(Emitter& emitter, const ir::Op& op) {
  const ir::Type type = op.result()->type;
  if (op.kind == OpKind::constant) {
    Value* bits = emitter.getIntN(ir::bit_width(type.dtype()), op.attr<ir::ConstantAttr>().bits);
    return emitter.bind(op.result(),
                        {emitter.CreateBitCast(bits, emitter.type_of(type.element()))});
  }
  const bool widens_index =
      op.source()->type.dtype() == DType::int32 && type.dtype() == DType::int64;
  if (may_have_wrapped(op)) return hide_arithmetic(emitter, op);
  if (op.kind == OpKind::cast && !widens_index) return lower_cast(emitter, op);
  if (const auto* math = std::get_if<ir::MathAttr>(&op.attribute);
      math && type.dtype() == DType::float32 &&
      (math->function == MathFunction::sin || math->function == MathFunction::cos)) {
    return lower_sine_or_cosine(emitter, op);
  }
  if (op.kind == OpKind::compare && try_to_compare_runs(emitter, op)) return;

  ElementLowering lower(emitter, op);
  Slots results = emitter.slots(op.source());
  // Chips do this arithmetic on two 16-bit floats at once, and some on two 32-bit ones.
  const int bits = type.is_float() ? ir::bit_width(type.dtype()) : 0;
  const bool in_pairs = (bits == 16 || (bits == 32 && emitter.chip.has_float_pairs)) &&
                        (op.kind == OpKind::add || op.kind == OpKind::sub ||
                         op.kind == OpKind::mul || op.kind == OpKind::fma);
  const Neighbours neighbours = find_neighbours(emitter, op);
  if (type.layout() && is_long_division(emitter, op))
    lower.share_long_division(first_slots(emitter, op, neighbours));
  for (size_t slot = 0; slot < results.size(); ++slot) {
    if (!results[slot]) continue;
    if (Value* known = from_neighbour(emitter, op, neighbours, results, static_cast<int>(slot))) {
      results[slot] = known;
      continue;
    }
    const bool is_pair =
        in_pairs && slot % 2 == 0 && slot + 1 < results.size() && results[slot + 1];
    Slots operands;
    for (const ir::Value* operand : op.operands()) {
      operands.push_back(
          emitter.pack(llvm::ArrayRef(emitter.slots(operand)).slice(slot, is_pair ? 2 : 1)));
    }
    llvm::copy(emitter.unpack(lower(operands)), results.begin() + slot);
    if (is_pair) ++slot;
  }
  emitter.bind(op.result(), std::move(results));
}

}  // namespace kiln::targets
