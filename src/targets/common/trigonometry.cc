// Lowers sin and cos of float32, within 2 units in the last place.
//
// The vendors' functions branch, for each element, to a long reduction of huge angles. That keeps
// the elements from overlapping, and is most of a kernel's code. Here all of a thread's elements
// take straight code, and then share one branch and one copy of the vendor's function.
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
// Adding this rounds to an integer, which is then the sum's low bits.
constexpr float kRounder = 0x1.8p23F;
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

Value* is_huge(Emitter& emitter, Value* x) {
  return emitter.CreateFCmpOGE(emitter.CreateUnaryIntrinsic(Intrinsic::fabs, x),
                               number(emitter, kHugeAngle));
}

Value* of_usual_angle(Emitter& emitter, bool is_cosine, Value* angle) {
  Value* rounded =
      fma(emitter, angle, number(emitter, 2 * std::numbers::inv_pi), number(emitter, kRounder));
  Value* quarters = emitter.CreateFSub(rounded, number(emitter, kRounder));
  Value* rest = angle;
  for (const float part : kQuarterTurn) rest = fma(emitter, quarters, number(emitter, -part), rest);

  Value* square = emitter.CreateFMul(rest, rest);
  // Adding zero here leaves -0 its own sine.
  Value* cube = fma(emitter, rest, square, number(emitter, 0));
  Value* sine = fma(emitter, polynomial(emitter, kSineTerms, square), cube, rest);
  Value* cosine = polynomial(emitter, kCosineTerms, square);

  Value* quadrant = emitter.CreateAdd(emitter.CreateBitCast(rounded, emitter.getInt32Ty()),
                                      emitter.getInt32(is_cosine ? 1 : 0));
  Value* is_even = emitter.CreateIsNull(emitter.CreateAnd(quadrant, 1));
  Value* bits =
      emitter.CreateBitCast(emitter.CreateSelect(is_even, sine, cosine), emitter.getInt32Ty());
  Value* sign = emitter.CreateShl(emitter.CreateAnd(quadrant, 2), 30);
  return emitter.CreateBitCast(emitter.CreateXor(bits, sign), angle->getType());
}

// Each iteration finishes the first value and moves it to the end, since registers have no index.
Slots finish_huge_angles(Emitter& emitter, ir::MathFunction function, Value* has_any,
                         const Slots& values) {
  const llvm::FunctionCallee vendors = emitter.module().getOrInsertFunction(
      emitter.vendor->library_symbol(ir::info(function).library_name, DType::float32),
      emitter.getFloatTy(), emitter.getFloatTy());
  const auto finish_first = [&](Value* /*index*/, const Slots& carried) {
    Slots next(carried.begin() + 1, carried.end());
    Value* first = carried.front();
    next.push_back(
        emitter.CreateSelect(is_huge(emitter, first), emitter.CreateCall(vendors, {first}), first));
    return next;
  };
  Value* count =
      emitter.CreateSelect(has_any, emitter.getInt32(values.size()), emitter.getInt32(0));
  return emitter.repeat(count, values, finish_first,
                        emitter.loop_property("llvm.loop.unroll.disable"));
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
    Value* is_left = is_huge(emitter, angle);
    Value* usual = of_usual_angle(emitter, function == ir::MathFunction::cos, angle);
    values.push_back(emitter.CreateSelect(is_left, angle, usual));
    has_huge = emitter.CreateOr(is_left, has_huge);
  }
  values = finish_huge_angles(emitter, function, has_huge, values);
  for (Value*& slot : slots) {
    if (slot) slot = values[places[slot]];
  }
  emitter.bind(op.result(), std::move(slots));
}

}  // namespace kiln::targets
