// Lowers loads, stores and atomics. Padding is masked, and of duplicate threads only one writes.
#include <map>
#include <vector>

#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using llvm::Value;

Value* mask_of(Emitter& emitter, const ir::Op& op, const ir::Layout& layout, int slot) {
  return emitter.both(emitter.is_present(layout, layout.registers.apply(slot)),
                      emitter.slots(op.mask())[slot]);
}

Value* pack_for_memory(Emitter& emitter, const Slots& values, llvm::ArrayRef<int> slots) {
  Slots stored;
  for (int slot : slots) stored.push_back(emitter.to_memory(values[slot]));
  return emitter.pack(stored);
}

// Floats order as signed integers where they are positive, and in reverse as unsigned ones where
// they are negative. Going by the sign bit gets -0.0 right too.
Value* atomic_float_extreme(Emitter& emitter, ir::AtomicAttr attr, Value* address, Value* mask,
                            Value* value) {
  const unsigned bits = value->getType()->getPrimitiveSizeInBits();
  Value* integer = emitter.CreateBitCast(value, emitter.getIntNTy(bits));
  Value* is_negative = emitter.CreateIsNeg(integer);
  Value* if_positive =
      emitter.vendor->atomic(attr, ir::integer_dtype(bits, true), address,
                             emitter.both(mask, emitter.CreateNot(is_negative)), integer, nullptr);
  attr.kind = attr.kind == ir::AtomicKind::max ? ir::AtomicKind::min : ir::AtomicKind::max;
  Value* if_negative = emitter.vendor->atomic(attr, ir::integer_dtype(bits, false), address,
                                              emitter.both(mask, is_negative), integer, nullptr);
  return emitter.CreateBitCast(emitter.CreateOr(if_positive, if_negative), value->getType());
}

// No chip has the same for 16 bits, so it guesses the old value until a compare-and-swap agrees.
Value* atomic_half_extreme(Emitter& emitter, ir::AtomicAttr attr, Value* address, Value* mask,
                           Value* value) {
  const bool is_min = std::exchange(attr.kind, ir::AtomicKind::compare_swap) == ir::AtomicKind::min;
  llvm::Type* integer = emitter.getInt16Ty();
  const auto key = [&](Value* bits) {
    return emitter.CreateSelect(emitter.CreateIsNeg(bits), emitter.CreateXor(bits, 0x7FFF), bits);
  };
  Value* offered = emitter.CreateBitCast(value, integer);
  Value* zero = llvm::Constant::getNullValue(integer);
  const auto retry = [&] {
    llvm::BasicBlock* before = emitter.GetInsertBlock();
    llvm::BasicBlock* top = emitter.new_block();
    emitter.CreateBr(top);
    emitter.SetInsertPoint(top);
    const Slots guess = emitter.make_phis({zero}, before);
    Value* wins = is_min ? emitter.CreateICmpSLT(key(offered), key(guess[0]))
                         : emitter.CreateICmpSGT(key(offered), key(guess[0]));
    Value* old = emitter.vendor->atomic(attr, DType::uint16, address, emitter.getTrue(),
                                        emitter.CreateSelect(wins, offered, guess[0]), guess[0]);
    Emitter::finish_phis(guess, {old}, emitter.GetInsertBlock());
    llvm::BasicBlock* done = emitter.new_block();
    emitter.CreateCondBr(emitter.CreateICmpEQ(old, guess[0]), done, top);
    emitter.SetInsertPoint(done);
    return old;
  };
  return emitter.CreateBitCast(emitter.choose(mask, retry, zero), value->getType());
}

Value* update_vector(Emitter& emitter, const ir::Op& op, const ir::AtomicAttr& attr, Value* mask,
                     llvm::ArrayRef<int> slots) {
  const DType dtype = op.result()->type.dtype();
  Value* address = emitter.slots(op.pointer())[slots[0]];
  Value* value = pack_for_memory(emitter, emitter.slots(op.stored_value()), slots);
  const bool is_extreme = attr.kind == ir::AtomicKind::min || attr.kind == ir::AtomicKind::max;
  if (ir::is_float(dtype) && is_extreme) {
    const auto update = ir::bit_width(dtype) == 16 ? atomic_half_extreme : atomic_float_extreme;
    return update(emitter, attr, address, mask, value);
  }
  // A fence acquires nothing through an update that gives no result.
  if (slots.size() > 1 && op.result()->uses.empty() &&
      !ir::acquires(op.attr<ir::AtomicAttr>().ordering)) {
    emitter.vendor->add_without_result(attr, dtype, address, mask, value);
    return llvm::Constant::getNullValue(value->getType());
  }
  const bool compares = attr.kind == ir::AtomicKind::compare_swap;
  Value* expected = compares ? emitter.slots(op.expected())[slots[0]] : nullptr;
  return emitter.vendor->atomic(attr, dtype, address, mask, value, expected);
}

}  // namespace

void for_each_vector(const ir::Layout& layout, const ir::AccessAttr& access,
                     llvm::function_ref<void(llvm::ArrayRef<int>)> visit) {
  if (layout.shape.empty()) return visit({0});
  const ir::Cover cover = layout.cover();
  const int width = std::min(access.vector, layout.run_length(access.axis));
  for (int slot = 0; slot < layout.slots(); ++slot) {
    const uint32_t position = layout.registers.apply(slot);
    if (cover.coordinate(position, access.axis) % width != 0 || !cover.contains(position)) continue;
    llvm::SmallVector<int, 16> slots;
    for (int index = 0; index < width; ++index) {
      slots.push_back(layout.slot_of(position | cover.position(access.axis, index)));
    }
    visit(slots);
  }
}

GlobalAccess global_access_of(const Emitter& emitter, const ir::Op& op) {
  GlobalAccess access{op.attr<ir::AccessAttr>().policy};
  const analysis::Roots roots = emitter.pointers.roots(op.pointer());
  std::vector<const ir::Value*> sources;
  for (const ir::Value* parameter : emitter.function.parameters()) {
    if ((emitter.pointers.roots(parameter) & roots) != 0) sources.push_back(parameter);
  }
  if (roots != analysis::kAnyRoot && sources.size() == 1 &&
      emitter.function.facts[sources[0]->index()].is_near) {
    access.near = emitter.scalar(sources[0]);
  }
  return access;
}

void lower_load(Emitter& emitter, const ir::Op& op) {
  const ir::Layout layout = emitter.layout(op.result());
  Slots results(layout.slots(), nullptr);
  const GlobalAccess access = global_access_of(emitter, op);
  // By address, mask and `other`: a thread reads what a tile repeats only once.
  std::map<Slots, Slots> vectors;
  for_each_vector(layout, op.attr<ir::AccessAttr>(), [&](llvm::ArrayRef<int> slots) {
    Value* address = emitter.slots(op.pointer())[slots[0]];
    Value* mask = mask_of(emitter, op, layout, slots[0]);
    Slots key = {address, mask};
    for (int slot : slots) key.push_back(emitter.slots(op.other())[slot]);
    Slots& loaded = vectors[key];
    if (loaded.empty()) {
      Value* other = pack_for_memory(emitter, emitter.slots(op.other()), slots);
      loaded = emitter.unpack(emitter.vendor->load_global(address, mask, other, access));
      for (Value*& value : loaded) value = emitter.from_memory(value, op.result()->type.element());
    }
    for (size_t index = 0; index < slots.size(); ++index) results[slots[index]] = loaded[index];
  });
  emitter.bind(op.result(), std::move(results));
}

void lower_store(Emitter& emitter, const ir::Op& op) {
  const ir::Layout layout = emitter.layout(op.pointer());
  const GlobalAccess access = global_access_of(emitter, op);
  Value* is_owner = emitter.is_owner(layout);
  for_each_vector(layout, op.attr<ir::AccessAttr>(), [&](llvm::ArrayRef<int> slots) {
    Value* mask = emitter.both(is_owner, mask_of(emitter, op, layout, slots[0]));
    emitter.vendor->store_global(emitter.slots(op.pointer())[slots[0]], mask,
                                 pack_for_memory(emitter, emitter.slots(op.stored_value()), slots),
                                 access);
  });
}

void lower_atomic(Emitter& emitter, const ir::Op& op) {
  const auto& attr = op.attr<ir::AtomicAttr>();
  const ir::Layout layout = emitter.layout(op.result());
  std::vector<llvm::SmallVector<int, 8>> vectors;
  for_each_vector(layout, {attr.axis, attr.vector},
                  [&](llvm::ArrayRef<int> slots) { vectors.emplace_back(slots); });

  // An ordering costs a fence or two, which all of a thread's updates can share.
  const bool shares_fences = vectors.size() > 1;
  ir::AtomicAttr each = attr;
  if (shares_fences) each.ordering = ir::Ordering::relaxed;
  if (shares_fences && ir::releases(attr.ordering)) {
    emitter.vendor->fence(ir::Ordering::release, attr.scope);
  }
  Value* is_owner = emitter.is_owner(layout);
  Slots results(layout.slots(), nullptr);
  for (const llvm::ArrayRef<int> slots : vectors) {
    Value* mask = emitter.both(is_owner, mask_of(emitter, op, layout, slots[0]));
    const Slots old = emitter.unpack(update_vector(emitter, op, each, mask, slots));
    for (size_t index = 0; index < slots.size(); ++index) results[slots[index]] = old[index];
  }
  if (shares_fences && ir::acquires(attr.ordering)) {
    emitter.vendor->fence(ir::Ordering::acquire, attr.scope);
  }

  const uint32_t duplicate_lanes = layout.lanes.duplicate_mask();
  if (op.scratch()) {
    exchange_through_scratch(emitter, op, {layout, layout}, {&results, 1});
  } else if (duplicate_lanes != 0 && !op.result()->uses.empty()) {
    Value* owner = emitter.CreateAnd(emitter.lane(), ~duplicate_lanes);
    for (Value*& result : results) {
      if (result) result = emitter.shuffle_from(result, owner);
    }
  }
  emitter.bind(op.result(), std::move(results));
}

}  // namespace kiln::targets
