// Lowers sin and cos of float32, within 2 units in the last place.
//
// The vendors' functions branch, for each element, to a long reduction of huge angles. That keeps
// the elements from overlapping, and is most of a kernel's code. Here all of a thread's elements
// take straight code, and then share one branch. There a large angle is reduced in float64, and
// only a vast one goes to the vendor's function.
#include <limits>
#include <numbers>

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/Module.h>

#include "ir/ops/math.h"
#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

// Their sum is pi / 2 to 72 bits, which is enough below kHugeAngle (Cody and Waite's reduction).
constexpr float kQuarterTurn[] = {0x1.921fb4p0F, 0x1.4442dp-24F, 0x1.846988p-48F};
constexpr float kHugeAngle = 100'000;
// The same in float64, to 107 bits.
constexpr double kWideQuarterTurn[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54};
constexpr float kVastAngle = 0x1p40F;
// Minimax on a little over an eighth of a turn, in the angle's square, the highest power first.
constexpr float kSineTerms[] = {-0x1.992d1ap-13F, 0x1.1106f8p-7F, -0x1.555544p-3F};
constexpr float kCosineTerms[] = {0x1.99d6cap-16F, -0x1.6c0becp-10F, 0x1.55554ap-5F, -0.5F, 1};

Value* number(Emitter& emitter, double value) {
  return llvm::ConstantFP::get(emitter.getFloatTy(), value);
}

Value* fma(Emitter& emitter, Value* x, Value* y, Value* z) {
  return emitter.call(Intrinsic::fma, x->getType(), {x, y, z});
}

Value* polynomial(Emitter& emitter, std::span<const float> terms, Value* x) {
  Value* sum = number(emitter, terms.front());
  for (const float term : terms.subspan(1)) sum = fma(emitter, sum, x, number(emitter, term));
  return sum;
}

Value* reaches(Emitter& emitter, Value* angle, float size) {
  return emitter.CreateFCmpOGE(emitter.CreateUnaryIntrinsic(Intrinsic::fabs, angle),
                               number(emitter, size));
}

struct Reduced {
  Value* quarters;  // of a turn: the low bits of their number
  Value* rest;
};

template <class Float, size_t Count>
Reduced reduce(Emitter& emitter, Value* angle, const Float (&quarter_turn)[Count]) {
  // Adding this rounds to an integer, which is then the sum's low bits.
  constexpr double kRounder = 1.5 / std::numeric_limits<Float>::epsilon();
  llvm::Type* type = llvm::Type::getScalarTy<Float>(emitter.getContext());
  const auto constant = [&](double value) { return llvm::ConstantFP::get(type, value); };
  Value* rest = emitter.CreateFPCast(angle, type);
  Value* rounded = fma(emitter, rest, constant(2 * std::numbers::inv_pi), constant(kRounder));
  Value* quarters = emitter.CreateFSub(rounded, constant(kRounder));
  for (const Float part : quarter_turn) rest = fma(emitter, quarters, constant(-part), rest);
  Value* bits = emitter.CreateBitCast(rounded, emitter.getIntNTy(type->getScalarSizeInBits()));
  return {emitter.CreateTrunc(bits, emitter.getInt32Ty()),
          emitter.CreateFPCast(rest, angle->getType())};
}

Value* evaluate(Emitter& emitter, ir::MathFunction function, const Reduced& angle) {
  const auto [quarters, rest] = angle;
  Value* square = emitter.CreateFMul(rest, rest);
  // Adding zero here leaves -0 its own sine.
  Value* cube = fma(emitter, rest, square, number(emitter, 0));
  Value* sine = fma(emitter, polynomial(emitter, kSineTerms, square), cube, rest);
  Value* cosine = polynomial(emitter, kCosineTerms, square);

  Value* quadrant =
      emitter.CreateAdd(quarters, emitter.getInt32(function == ir::MathFunction::cos ? 1 : 0));
  Value* is_even = emitter.CreateIsNull(emitter.CreateAnd(quadrant, 1));
  Value* bits =
      emitter.CreateBitCast(emitter.CreateSelect(is_even, sine, cosine), emitter.getInt32Ty());
  Value* sign = emitter.CreateShl(emitter.CreateAnd(quadrant, 2), 30);
  return emitter.CreateBitCast(emitter.CreateXor(bits, sign), rest->getType());
}

// Leaves any other value as it is.
Value* finish_huge_angle(Emitter& emitter, ir::MathFunction function, Value* value) {
  const llvm::FunctionCallee vendors = emitter.module().getOrInsertFunction(
      emitter.vendor->library_symbol(ir::info(function).library_name, DType::float32),
      emitter.getFloatTy(), emitter.getFloatTy());
  Value* of_large_angle = evaluate(emitter, function, reduce(emitter, value, kWideQuarterTurn));
  Value* result = emitter.choose(
      reaches(emitter, value, kVastAngle), [&] { return emitter.CreateCall(vendors, {value}); },
      of_large_angle);
  return emitter.CreateSelect(reaches(emitter, value, kHugeAngle), result, value);
}

}  // namespace

void lower_sine_or_cosine(Emitter& emitter, const ir::Op& op) {
  const ir::MathFunction function = op.attr<ir::MathAttr>().function;
  Slots slots = emitter.slots(op.source());
  llvm::MapVector<Value*, size_t> places;
  for (Value* angle : slots) {
    if (angle) places.insert({angle, places.size()});
  }
  // A huge angle waits in its result's register, where it cannot be taken for a sine.
  Slots values;
  Value* has_huge = emitter.getFalse();
  for (Value* angle : llvm::make_first_range(places)) {
    Value* is_left = reaches(emitter, angle, kHugeAngle);
    Value* usual = evaluate(emitter, function, reduce(emitter, angle, kQuarterTurn));
    values.push_back(emitter.CreateSelect(is_left, angle, usual));
    has_huge = emitter.CreateOr(is_left, has_huge);
  }
  values = emitter.map_in_a_loop(
      has_huge, values, [&](Value* value) { return finish_huge_angle(emitter, function, value); });
  for (Value*& slot : slots) {
    if (slot) slot = values[places[slot]];
  }
  emitter.bind(op.result(), std::move(slots));
}

}  // namespace kiln::targets
