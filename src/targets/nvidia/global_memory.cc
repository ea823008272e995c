// Predicated accesses to global memory, and cp.async. A predicate keeps a tile's accesses in one
// block, where ptxas can issue them all before the first is needed.
#include <absl/strings/str_format.h>

#include "targets/common/lower.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"
#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

using llvm::Value;

int bits_of(const Value* value) {
  return static_cast<int>(value->getType()->getPrimitiveSizeInBits());
}

// PTX has no 8-bit registers, but moves bytes through wider ones.
Slots to_registers(Emitter& emitter, Value* value) {
  if (bits_of(value) >= 32) return emitter.to_words(value);
  return {emitter.CreateZExt(emitter.CreateBitCast(value, emitter.getIntNTy(bits_of(value))),
                             emitter.getInt16Ty())};
}

std::string access_type(const Value* value) {
  const int bits = bits_of(value);
  return bits > 32 ? absl::StrFormat("v%d.b32", bits / 32) : absl::StrFormat("b%d", bits);
}

// The modifiers that follow the opcode, and the operand that follows the others (PTX ISA 9.7.9.8).
struct CacheHints {
  std::string modifiers = ".global";
  std::string operand;
};

// A volatile access takes no hints, and a cache operator leaves only L2 to take an eviction policy,
// which it does from sm80 on.
CacheHints cache_hints(Emitter& emitter, Ptx& access, const ir::CachePolicy& policy) {
  if (policy.is_volatile) return {".volatile.global"};
  CacheHints hints;
  if (policy.modifier != ir::CacheModifier::none)
    absl::StrAppend(&hints.modifiers, ".", ir::spelling(policy.modifier));
  if (policy.is_read_only) absl::StrAppend(&hints.modifiers, ".nc");
  if (policy.eviction == ir::Eviction::none) return hints;
  if (policy.modifier == ir::CacheModifier::none)
    absl::StrAppend(&hints.modifiers, ".L1::", ir::spelling(policy.eviction));
  if (emitter.chip.version < 80) return hints;
  return {hints.modifiers + ".L2::cache_hint",
          ", " + access.input(l2_policy(emitter, policy.eviction))};
}

std::string atomic_operation(ir::AtomicKind kind, DType dtype) {
  const int bits = ir::bit_width(dtype);
  switch (kind) {
    case ir::AtomicKind::add:
      if (dtype == DType::bfloat16) return "add.noftz.bf16";
      if (dtype == DType::float16) return "add.noftz.f16";
      return absl::StrFormat("add.%c%d", ir::is_float(dtype) ? 'f' : 'u', bits);
    case ir::AtomicKind::min:
    case ir::AtomicKind::max:
      return absl::StrFormat("%s.%c%d", ir::spelling(kind), ir::is_signed(dtype) ? 's' : 'u', bits);
    case ir::AtomicKind::exchange: return absl::StrFormat("exch.b%d", bits);
    default: return absl::StrFormat("%s.b%d", ir::spelling(kind), bits);
  }
}

// Before Hopper there is no atomic bf16 addition, and LLVM makes a loop of compare-and-swap.
Value* add_bfloat16_by_loop(Emitter& emitter, const ir::AtomicAttr& attr, Value* address,
                            Value* mask, Value* value) {
  const auto add = [&] {
    if (ir::releases(attr.ordering)) emitter.vendor->fence(ir::Ordering::release, attr.scope);
    Value* old = emitter.CreateAtomicRMW(llvm::AtomicRMWInst::FAdd, address, value, llvm::Align(2),
                                         llvm::AtomicOrdering::Monotonic);
    if (ir::acquires(attr.ordering)) emitter.vendor->fence(ir::Ordering::acquire, attr.scope);
    return old;
  };
  return emitter.choose(mask, add, emitter.zero({DType::bfloat16}));
}

// PTX ISA 9.7.13.5. Two 16-bit floats share a word.
std::string vector_addition(const ir::AtomicAttr& attr, DType dtype, size_t words) {
  const std::string length = words > 1 ? absl::StrFormat("v%d.", words) : "";
  const std::string type =
      dtype == DType::float32
          ? absl::StrFormat("%sf32", length)
          : absl::StrFormat("noftz.%s%sx2", length, matrix_type_name(dtype, false));
  return absl::StrFormat("%s.%s.global.add.%s", ir::spelling(attr.ordering),
                         ir::spelling(attr.scope), type);
}

Value* add_vector(Emitter& emitter, const ir::AtomicAttr& attr, DType dtype, Value* address,
                  Value* mask, Value* value) {
  const Slots words = emitter.to_words(value);
  Ptx ptx(emitter);
  std::string results = ptx.updates(Slots(words.size(), emitter.getInt32(0)));
  const std::string destination = ptx.address(address);
  const std::string addends = words.size() > 1 ? ptx.inputs(words) : ptx.input(words[0]);
  if (words.size() == 1) results = "$0";
  const Slots old = ptx.run(absl::StrFormat("%satom.%s %s, %s, %s;", ptx.when(mask),
                                            vector_addition(attr, dtype, words.size()), results,
                                            destination, addends));
  return emitter.from_words(old, value->getType());
}

Value* load_or_store_atomically(Emitter& emitter, const ir::AtomicAttr& attr, Value* address,
                                Value* mask, Value* value) {
  const int bits = bits_of(value);
  const std::string modifiers = absl::StrFormat("%s.%s.global.b%d", ir::spelling(attr.ordering),
                                                ir::spelling(attr.scope), bits);
  llvm::Type* integer = emitter.getIntNTy(bits);
  llvm::Type* word = emitter.getIntNTy(std::max(bits, 16));
  Ptx ptx(emitter);
  if (attr.kind == ir::AtomicKind::store) {
    const std::string destination = ptx.address(address);
    const std::string source =
        ptx.input(emitter.CreateZExt(emitter.CreateBitCast(value, integer), word));
    ptx.run(absl::StrFormat("%sst.%s %s, %s;", ptx.when(mask), modifiers, destination, source));
    return llvm::Constant::getNullValue(value->getType());
  }
  ptx.updates({llvm::Constant::getNullValue(word)});
  const std::string source = ptx.address(address);
  const Slots loaded =
      ptx.run(absl::StrFormat("%sld.%s $0, %s;", ptx.when(mask), modifiers, source));
  return emitter.CreateBitCast(emitter.CreateTrunc(loaded[0], integer), value->getType());
}

}  // namespace

Value* load_global(Emitter& emitter, Value* address, Value* mask, Value* other,
                   const ir::CachePolicy& policy) {
  if (Emitter::is_true(mask) && policy == ir::CachePolicy{.is_read_only = policy.is_read_only}) {
    llvm::LoadInst* load =
        emitter.CreateAlignedLoad(other->getType(), address, llvm::Align(bits_of(other) / 8));
    if (policy.is_read_only) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(emitter.getContext(), {}));
    }
    return load;
  }
  Ptx ptx(emitter);
  const std::string results = ptx.updates(to_registers(emitter, other));
  const std::string source = ptx.address(address);
  const CacheHints hints = cache_hints(emitter, ptx, policy);
  const std::string text = absl::StrFormat("%sld%s.%s %s, %s%s;", ptx.when(mask), hints.modifiers,
                                           access_type(other), results, source, hints.operand);
  return emitter.from_words(policy.is_volatile ? ptx.run(text) : ptx.load(text), other->getType());
}

void store_global(Emitter& emitter, Value* address, Value* mask, Value* value,
                  const ir::CachePolicy& policy) {
  if (Emitter::is_true(mask) && policy == ir::CachePolicy()) {
    emitter.CreateAlignedStore(value, address, llvm::Align(bits_of(value) / 8));
    return;
  }
  Ptx ptx(emitter);
  const std::string destination = ptx.address(address);
  const std::string values = ptx.inputs(to_registers(emitter, value));
  const CacheHints hints = cache_hints(emitter, ptx, policy);
  ptx.run(absl::StrFormat("%sst%s.%s %s, %s%s;", ptx.when(mask), hints.modifiers,
                          access_type(value), destination, values, hints.operand));
}

Value* atomic(Emitter& emitter, const ir::AtomicAttr& attr, DType dtype, Value* address,
              Value* mask, Value* value, Value* expected) {
  if (attr.kind == ir::AtomicKind::load || attr.kind == ir::AtomicKind::store) {
    return load_or_store_atomically(emitter, attr, address, mask, value);
  }
  if (value->getType()->isVectorTy()) return add_vector(emitter, attr, dtype, address, mask, value);
  if (dtype == DType::bfloat16 && attr.kind == ir::AtomicKind::add && emitter.chip.version < 90) {
    return add_bfloat16_by_loop(emitter, attr, address, mask, value);
  }
  llvm::Type* integer = emitter.getIntNTy(bits_of(value));
  Ptx ptx(emitter);
  ptx.updates({llvm::Constant::getNullValue(integer)});
  std::string operands = ptx.address(address);
  for (Value* operand : {expected, value}) {
    if (operand)
      absl::StrAppend(&operands, ", ", ptx.input(emitter.CreateBitCast(operand, integer)));
  }
  const Slots old = ptx.run(absl::StrFormat("%satom.%s.%s.global.%s $0, %s;", ptx.when(mask),
                                            ir::spelling(attr.ordering), ir::spelling(attr.scope),
                                            atomic_operation(attr.kind, dtype), operands));
  return emitter.CreateBitCast(old[0], value->getType());
}

// ptxas finds by itself that a scalar's old value need not come back, but not a vector's.
void reduce_vector(Emitter& emitter, const ir::AtomicAttr& attr, DType dtype, Value* address,
                   Value* mask, Value* value) {
  const Slots words = emitter.to_words(value);
  Ptx ptx(emitter);
  const std::string destination = ptx.address(address);
  const std::string addends = words.size() > 1 ? ptx.inputs(words) : ptx.input(words[0]);
  ptx.run(absl::StrFormat("%sred.%s %s, %s;", ptx.when(mask),
                          vector_addition(attr, dtype, words.size()), destination, addends));
}

void lower_copy_in(Emitter& emitter, const ir::Op& op) {
  const ir::Layout& layout = *op.pointer()->type.layout();
  const Buffer buffer = Buffer::of(emitter, op.block());
  SharedAddresses destinations(emitter, buffer, layout.cover(), layout.threads());
  Value* is_owner = emitter.both(emitter.is_owner(layout), emitter.copy_predicate);
  for_each_vector(layout, op.attr<ir::AccessAttr>(), [&](llvm::ArrayRef<int> slots) {
    const uint32_t position = layout.registers.apply(slots[0]);
    const int bytes = static_cast<int>(slots.size()) * buffer.place_bytes;
    Ptx ptx(emitter);
    std::string operands = ptx.address(destinations.at(position));
    absl::StrAppend(&operands, ", ", ptx.address(emitter.slots(op.pointer())[slots[0]]), ", ",
                    bytes);
    // Told to ignore its source, it fills with zeros.
    if (Value* mask = emitter.slots(op.mask())[slots[0]]; !Emitter::is_true(mask))
      absl::StrAppend(&operands, ", ", ptx.input(emitter.CreateNot(mask)));
    // Only the widest form can bypass L1, which has nothing to offer a tile that is read once.
    ptx.run(absl::StrFormat("%scp.async.%s.shared.global %s;",
                            ptx.when(emitter.both(is_owner, emitter.is_present(layout, position))),
                            bytes == 16 ? "cg" : "ca", operands));
  });
}

void step_async_copy_channel(Emitter& emitter, const ir::Op& op) {
  if (op.kind == ir::OpKind::commit) Ptx(emitter).run("cp.async.commit_group;");
  if (op.kind == ir::OpKind::wait) {
    Ptx(emitter).run(absl::StrFormat("cp.async.wait_group %d;", op.attr<ir::WaitAttr>().in_flight));
  }
}

}  // namespace kiln::targets::nvidia
