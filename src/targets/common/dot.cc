// Lowers dots on registers: tile by tile on a matrix instruction, or by scalar arithmetic.
#include <bit>
#include <map>

#include "analysis/resources.h"
#include "ir/hardware/hardware.h"
#include "targets/common/llvm/sink_reads.h"
#include "targets/common/lower.h"
#include "targets/common/memory/shared_access.h"

namespace kiln::targets {
namespace {

using ir::Layout;
using llvm::Value;

// The slots of one instruction's operand, whose corner is at `coordinates`.
llvm::SmallVector<int, 16> fragment_slots(const Layout& fragment, const Layout& whole,
                                          const ir::Dims& coordinates) {
  const ir::Cover cover = whole.cover();
  llvm::SmallVector<int, 16> slots;
  for (int slot = 0; slot < fragment.slots(); ++slot) {
    const uint32_t within = ir::fragment_position(fragment, slot, cover, std::ssize(coordinates));
    slots.push_back(whole.slot_of(cover.position(coordinates) | within));
  }
  return slots;
}

Slots gather(const Slots& values, llvm::ArrayRef<int> slots) {
  Slots gathered;
  for (int slot : slots) gathered.push_back(values[slot]);
  return gathered;
}

// What one instruction takes of a (side 0) or of b, for the `step`-th part of k and the part of the
// result at `corner`. Its scales, if any, come last.
Slots gather_side(const Emitter& emitter, const ir::Op& op,
                  const ir::MatrixInstruction& instruction, int side, ir::Dims corner, int step) {
  const auto gather_at = [&](const Layout& fragment, const ir::Value* tile) {
    return gather(emitter.slots(tile), fragment_slots(fragment, *tile->type.layout(), corner));
  };
  const int rows = std::ssize(corner) - 2;
  const int outer = corner[rows + side];
  const Layout& fragment = side == 0 ? instruction.a : instruction.b;
  corner[rows + 1 - side] = step * fragment.shape[1 - side];
  Slots values = gather_at(fragment, op.operand(side));
  if (!instruction.scales) return values;
  corner[rows] = outer;
  const Layout& scales = (*instruction.scales)[side];
  corner.back() = step * scales.shape[1];
  values.append(gather_at(scales, op.operand(3 + side)));
  return values;
}

// How many neighbours along `dim` lie together in a buffer, wherever an aligned group starts.
int contiguous_elements(const Buffer& buffer, int dim) {
  const ir::Cover cover(buffer.shape);
  const auto lie_together = [&](int width) {
    const uint32_t within = cover.position(dim, width - 1);
    for (int bit = 0; bit < cover.bits(); ++bit) {
      const ir::Dims step = cover.coordinates(1U << bit);
      const int offset = buffer.layout.offset(step);
      if ((within >> bit & 1) != 0 ? offset != step[dim] : offset % width != 0) return false;
    }
    return true;
  };
  int width =
      std::min<int>(ir::kWidestAccess / buffer.place_bytes, ir::lowest_bit(buffer.shape[dim]));
  while (width > 1 && !lie_together(width)) width /= 2;
  return width;
}

// The elements of one operand for a few steps along k. It reads each once, in vectors along k or
// along the thread's own rows or columns, whichever the buffer allows.
class OperandReader {
 public:
  OperandReader(Emitter& emitter, const ir::Op& dot, int side, Value* first_k, int steps)
      : emitter_(emitter),
        buffer_(Buffer::of(emitter, dot.operand(side))),
        result_(*dot.result()->type.layout()),
        dtype_(dot.operand(side)->type.dtype()),
        sum_type_(emitter.type_of(dot.result()->type.element())),
        k_dim_(dot.result()->type.rank() - 1 - side),
        first_k_(first_k) {
    for (int dim = 0; dim < std::ssize(result_.shape); ++dim) {
      const int held = dim == k_dim_ ? steps : result_.run_length(dim);
      const int width = std::min(contiguous_elements(buffer_, dim), held);
      if (width > width_) std::tie(vector_dim_, width_) = std::pair(dim, width);
    }
  }

  // What the result's element at `position` is multiplied from, at this step.
  Value* read(uint32_t position, int step) {
    ir::Dims own = result_.cover().coordinates(position);
    own[k_dim_] = step;
    const int index = own[vector_dim_] % width_;
    own[vector_dim_] -= index;
    Slots& vector = vectors_[own];
    if (vector.empty()) vector = load(own);
    return vector[index];
  }

 private:
  Value* coordinate(int dim, int own) {
    if (dim == k_dim_) return emitter_.CreateOr(first_k_, emitter_.getInt32(own));
    Value* whole =
        emitter_.CreateAdd(emitter_.thread_coordinate(result_, dim), emitter_.getInt32(own));
    // Padding repeats the last rows or columns, which are in the buffer and harm nothing.
    const int last = result_.shape[dim] - (dim == vector_dim_ ? width_ : 1);
    return emitter_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, whole, emitter_.getInt32(last));
  }

  Slots load(const ir::Dims& own) {
    Slots coordinates;
    for (int dim = 0; dim < std::ssize(own); ++dim)
      coordinates.push_back(coordinate(dim, own[dim]));
    llvm::Type* type = emitter_.type_of({dtype_});
    if (width_ > 1) type = llvm::FixedVectorType::get(type, width_);
    Slots values =
        emitter_.unpack(emitter_.CreateAlignedLoad(type, buffer_.address_of(emitter_, coordinates),
                                                   llvm::Align(width_ * buffer_.place_bytes)));
    for (Value*& value : values) {
      value = ir::is_float(dtype_)
                  ? emitter_.CreateFPExt(value, sum_type_)
                  : emitter_.CreateIntCast(value, sum_type_, ir::is_signed(dtype_));
    }
    return values;
  }

  Emitter& emitter_;
  Buffer buffer_;
  const Layout& result_;
  DType dtype_;
  llvm::Type* sum_type_;
  int k_dim_;
  Value* first_k_;
  int vector_dim_ = 0;
  int width_ = 1;
  std::map<ir::Dims, Slots> vectors_;
};

// In straight code the assembler spreads the reads among the products, if it has the registers.
int most_unrolled_steps(Emitter& emitter, const ir::Op& dot) {
  constexpr int kFewestSteps = 4;
  constexpr int kMostProducts = 1024;
  constexpr int kRegistersToReadAhead = 80;
  if (!emitter.chip.toolchain->schedules_within_registers) return kFewestSteps;
  const int live = emitter.liveness().peak_within(&dot);
  if (live + kRegistersToReadAhead > analysis::available_registers(emitter.function, emitter.chip))
    return kFewestSteps;
  const int steps = kMostProducts / dot.result()->type.layout()->live_slots();
  return std::bit_floor(unsigned(std::max(steps, kFewestSteps)));
}

}  // namespace

void lower_mma(Emitter& emitter, const ir::Op& op) {
  const ir::MatrixInstruction& instruction =
      *emitter.chip.find_matrix_instruction(op.attr<ir::MmaAttr>().instruction);
  const Layout& c = *op.result()->type.layout();
  const int steps = op.left()->type.shape().back() / instruction.a.shape[1];
  Slots sums = emitter.slots(op.accumulator());
  // With k outermost, neighbouring instructions never wait for each other.
  for (int step = 0; step < steps; ++step) {
    // The layouts put an instruction's own registers first.
    for (int first = 0; first < c.slots(); first += instruction.c.slots()) {
      if (!sums[first]) continue;
      const ir::Dims corner = c.cover().coordinates(c.registers.apply(first));
      const auto c_slots = fragment_slots(instruction.c, c, corner);
      const Slots a = gather_side(emitter, op, instruction, 0, corner, step);
      const Slots b = gather_side(emitter, op, instruction, 1, corner, step);
      Slots product;
      mark_as(DotPart::product, emitter, [&] {
        product = emitter.vendor->multiply(instruction, a, b, gather(sums, c_slots));
      });
      for (size_t index = 0; index < c_slots.size(); ++index) sums[c_slots[index]] = product[index];
    }
  }
  emitter.bind(op.result(), std::move(sums));
}

void lower_fma_dot(Emitter& emitter, const ir::Op& op) {
  const Layout& layout = *op.result()->type.layout();
  const int depth = op.left()->type.shape().back();
  const int steps = std::min<int>(ir::lowest_bit(depth), most_unrolled_steps(emitter, op));
  const auto add_products = [&](Value* iteration, Slots sums) {
    Value* first_k = emitter.CreateMul(iteration, emitter.getInt32(steps));
    OperandReader a(emitter, op, 0, first_k, steps);
    OperandReader b(emitter, op, 1, first_k, steps);
    for (int step = 0; step < steps; ++step) {
      sums = Emitter::make_slots(layout, [&](int slot) {
        Value* x = a.read(layout.registers.apply(slot), step);
        Value* y = b.read(layout.registers.apply(slot), step);
        return op.result()->type.is_float()
                   ? emitter.call(llvm::Intrinsic::fma, x->getType(), {x, y, sums[slot]})
                   : emitter.CreateAdd(emitter.CreateMul(x, y), sums[slot]);
      });
    }
    return sums;
  };
  emitter.bind(op.result(), emitter.repeat(emitter.getInt32(depth / steps),
                                           emitter.slots(op.accumulator()), add_products));
}

}  // namespace kiln::targets
