// What a tensor copy does, one element at a time, for the rare blocks that an engine cannot take.
#include "ir/queries.h"
#include "targets/common/lower.h"
#include "targets/common/memory/shared_access.h"

namespace kiln::targets {

using llvm::Value;

Slots block_offsets(const Emitter& emitter, const ir::Op& op) {
  Slots offsets;
  for (const ir::Value* offset : ir::TensorOperands(op).offsets)
    offsets.push_back(emitter.scalar(offset));
  return offsets;
}

void copy_block_by_elements(Emitter& emitter, const ir::Op& op, const Buffer& buffer,
                            const Slots& offsets, Value* worker, int workers) {
  const ir::TensorOperands tensor(op);
  const auto& [merge, open, wrapping, unproven, eviction] = op.attr<ir::TensorAttr>();
  const DType dtype = tensor.base->type.dtype();
  llvm::Type* element = emitter.getIntNTy(buffer.place_bytes * 8);
  const auto copy_one = [&](Value* iteration, const Slots& /*carried*/) {
    Value* rest =
        emitter.CreateAdd(emitter.CreateMul(iteration, emitter.getInt32(workers)), worker);
    Slots coordinates(tensor.rank);
    Value* inside = emitter.getTrue();
    Value* address = emitter.scalar(tensor.base);
    for (int dim : ir::row_major_order(tensor.rank)) {
      coordinates[dim] = emitter.CreateURem(rest, emitter.getInt32(buffer.shape[dim]));
      rest = emitter.CreateUDiv(rest, emitter.getInt32(buffer.shape[dim]));
      Value* index = emitter.CreateAdd(offsets[dim], coordinates[dim]);
      Value* extent = emitter.scalar(tensor.extents[dim]);
      if ((wrapping >> dim & 1) != 0) index = emitter.CreateSRem(index, extent);
      if ((open >> dim & 1) == 0) inside = emitter.both(inside, emitter.CreateIsNotNeg(index));
      inside = emitter.both(inside, emitter.CreateICmpSLT(index, extent));
      Value* distance = emitter.CreateMul(emitter.CreateSExt(index, emitter.getInt64Ty()),
                                          emitter.scalar(tensor.strides[dim]));
      address = emitter.CreateGEP(element, address, distance);
    }
    Value* place = buffer.address_of(emitter, coordinates);
    // Something is left of the element's number only past the end of the block.
    emitter.when(emitter.CreateIsNull(rest), [&] {
      if (merge != ir::Merge::none) {
        Value* value = emitter.CreateLoad(emitter.type_of({dtype}), place);
        emitter.vendor->atomic({ir::atomic_kind(merge), ir::Ordering::relaxed}, dtype, address,
                               inside, value, nullptr);
        return;
      }
      if (op.kind != ir::OpKind::tensor_copy_in) {
        return emitter.when(
            inside, [&] { emitter.CreateStore(emitter.CreateLoad(element, place), address); });
      }
      const auto load = [&] { return emitter.CreateLoad(element, address); };
      emitter.CreateStore(emitter.choose(inside, load, llvm::Constant::getNullValue(element)),
                          place);
    });
    return Slots();
  };
  emitter.repeat(emitter.getInt32(ir::ceil_div(ir::element_count(buffer.shape), workers)), {},
                 copy_one, emitter.loop_property("llvm.loop.unroll.disable"));
}

}  // namespace kiln::targets
