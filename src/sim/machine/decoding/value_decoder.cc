// Flattens LLVM's values into scalar registers. Instructions that only regroup scalars emit
// nothing: their results are other names for their operands' registers.
#include "sim/machine/decoding/value_decoder.h"

#include <cstring>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/DataLayout.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>

#include "sim/machine/arithmetic.h"
#include "sim/machine/memory.h"
#include "status_macros.h"

namespace kiln::sim {
namespace {

constexpr int kRegisterBits = 64;

template <class Printable>
std::string text_of(const Printable& printable) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  printable.print(stream);
  return text;
}

// NVPTX and AMDGPU number these address spaces alike.
Space space_of(unsigned address_space) {
  switch (address_space) {
    case 0: return Space::generic;
    case 3: return Space::shared;
    case 5: return Space::local;
    default: return Space::global;
  }
}

const char* name_of(Space space) {
  static constexpr const char* kNames[] = {"generic", "global", "shared", "local"};
  return kNames[static_cast<int>(space)];
}

bool is_wide_integer(const llvm::Type* type) {
  return type->isIntOrIntVectorTy() && type->getScalarSizeInBits() > kRegisterBits;
}

}  // namespace

void emit_trap(Builder& builder, const std::string& message) {
  builder.emit({}, {}, [message](Step& step) { step.fail(Finding::trap, step.mask, message); });
}

ValueDecoder::ValueDecoder(const llvm::DataLayout& layout, Builder& builder)
    : layout_(layout), builder_(builder), shared_base_(builder.fresh()) {
  builder.emit({shared_base_}, {}, [](Step& step) {
    const uint64_t base = map_to_rank(step.grid.chip.shared_base, step.block.rank);
    for (int lane : step.lanes()) step.output(0)[lane] = base;
  });
}

absl::StatusOr<ScalarType> ValueDecoder::scalar_type(llvm::Type* type) const {
  type = type->getScalarType();
  if (type->isHalfTy()) return ScalarType{16, &kHalf};
  if (type->isBFloatTy()) return ScalarType{16, &kBfloat};
  if (type->isFloatTy()) return ScalarType{32, &kFloat};
  if (type->isDoubleTy()) return ScalarType{64, &kDouble};
  if (type->isIntOrPtrTy()) {
    const int bits = static_cast<int>(layout_.getTypeSizeInBits(type));
    const Space space =
        type->isPointerTy() ? space_of(type->getPointerAddressSpace()) : Space::generic;
    if (bits <= kRegisterBits || bits % kRegisterBits == 0) {
      return ScalarType{.bits = std::min(bits, kRegisterBits), .space = space};
    }
  }
  return not_modelled("a value of type " + text_of(*type));
}

size_t ValueDecoder::register_count(llvm::Type* type) const {
  if (type->isStructTy()) {
    size_t count = 0;
    for (llvm::Type* member : type->subtypes()) count += register_count(member);
    return count;
  }
  if (type->isArrayTy()) {
    return type->getArrayNumElements() * register_count(type->getArrayElementType());
  }
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type)) {
    return vector->getNumElements() * register_count(vector->getElementType());
  }
  if (!type->isIntOrPtrTy()) return 1;
  return llvm::divideCeil(layout_.getTypeSizeInBits(type).getFixedValue(), kRegisterBits);
}

absl::Status ValueDecoder::add_parameter(const llvm::Argument& parameter) {
  const bool in_memory = parameter.hasByValAttr() || parameter.hasByRefAttr();
  llvm::Type* type = in_memory ? parameter.getPointeeInMemoryValueType() : parameter.getType();
  if (!in_memory && (!scalar_type(type).ok() || register_count(type) != 1)) {
    return not_modelled("a parameter of type " + text_of(*type));
  }
  const int bytes = static_cast<int>(layout_.getTypeStoreSize(type));
  registers_[&parameter] = {builder_.add_parameter(bytes, in_memory)};
  return absl::OkStatus();
}

absl::StatusOr<Register> ValueDecoder::place_global(const llvm::GlobalVariable& global) {
  const uint64_t bytes = layout_.getTypeAllocSize(global.getValueType());
  if (space_of(global.getAddressSpace()) == Space::shared) {
    if (bytes == 0) return shared_base_;
    return not_modelled("statically sized shared memory: @" + global.getName().str());
  }
  if (!global.hasInitializer()) return not_modelled("the external @" + global.getName().str());
  if (!global.isConstant() && global.getInitializer()->isNullValue()) {
    const uint64_t alignment = global.getAlign().valueOrOne().value();
    const uint64_t room = builder_.reserve_constant_memory(bytes + alignment);
    return builder_.constant(kVariableWindow + llvm::alignTo(room, alignment));
  }
  // libdevice's tables are not marked constant. A store to one is out of bounds here.
  const uint64_t offset = builder_.reserve_constant_memory(bytes);
  auto* initializer = const_cast<llvm::Constant*>(global.getInitializer());
  for (uint64_t index = 0; index < bytes; ++index) {
    const llvm::Constant* byte = llvm::ConstantFoldLoadFromConst(
        initializer, llvm::Type::getInt8Ty(global.getContext()), llvm::APInt(64, index), layout_);
    if (const auto* value = llvm::dyn_cast_or_null<llvm::ConstantInt>(byte)) {
      builder_.program().constant_memory[offset + index] = value->getZExtValue();
    } else if (!llvm::isa_and_nonnull<llvm::UndefValue>(byte)) {
      return not_modelled("the initializer of @" + global.getName().str());
    }
  }
  return builder_.constant(kConstantWindow + offset);
}

absl::StatusOr<Registers> ValueDecoder::constant_registers(const llvm::Constant& constant) {
  llvm::Type* type = constant.getType();
  if (llvm::isa<llvm::UndefValue>(constant) || constant.isNullValue()) {
    return Registers(register_count(type), builder_.constant(0));
  }
  if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(&constant)) {
    KILN_ASSIGN_OR_RETURN(const Register address, place_global(*global));
    return Registers{address};
  }
  Registers registers;
  if (type->isAggregateType() || type->isVectorTy()) {
    for (unsigned index = 0; registers.size() < register_count(type); ++index) {
      const llvm::Constant* element = constant.getAggregateElement(index);
      if (element == nullptr) return not_modelled("the constant " + text_of(constant));
      KILN_ASSIGN_OR_RETURN(const Registers part, registers_of(*element));
      registers.insert(registers.end(), part.begin(), part.end());
    }
    return registers;
  }
  llvm::APInt bits;
  if (const auto* integer = llvm::dyn_cast<llvm::ConstantInt>(&constant)) {
    bits = integer->getValue();
  } else if (const auto* real = llvm::dyn_cast<llvm::ConstantFP>(&constant)) {
    bits = real->getValue().bitcastToAPInt();
  } else {
    return not_modelled("the constant " + text_of(constant));
  }
  for (unsigned word = 0; word < bits.getNumWords(); ++word) {
    registers.push_back(builder_.constant(bits.getRawData()[word]));
  }
  return registers;
}

absl::StatusOr<Registers> ValueDecoder::registers_of(const llvm::Value& value) {
  if (const auto entry = registers_.find(&value); entry != registers_.end()) return entry->second;
  Registers registers;
  if (const auto* constant = llvm::dyn_cast<llvm::Constant>(&value)) {
    KILN_ASSIGN_OR_RETURN(registers, constant_registers(*constant));
  } else {
    registers = builder_.fresh(register_count(value.getType()));
  }
  registers_[&value] = registers;
  return registers;
}

absl::StatusOr<Value> ValueDecoder::value_of(const llvm::Value& value) {
  KILN_ASSIGN_OR_RETURN(const ScalarType type, scalar_type(value.getType()));
  KILN_ASSIGN_OR_RETURN(Registers registers, registers_of(value));
  return Value{std::move(registers), type};
}

absl::StatusOr<Call> ValueDecoder::make_call(const llvm::Instruction& instruction, std::string name,
                                             unsigned arguments) {
  Call call{.name = std::move(name)};
  for (unsigned index = 0; index < arguments; ++index) {
    KILN_ASSIGN_OR_RETURN(Value argument, value_of(*instruction.getOperand(index)));
    call.arguments.push_back(std::move(argument));
  }
  llvm::Type* type = instruction.getType();
  if (type->isVoidTy()) return call;
  KILN_ASSIGN_OR_RETURN(const Registers registers, registers_of(instruction));
  const Register* next = registers.data();
  for (llvm::Type* member : type->isStructTy() ? type->subtypes() : llvm::ArrayRef(type)) {
    KILN_ASSIGN_OR_RETURN(const ScalarType scalar, scalar_type(member));
    call.results.push_back({Registers(next, next + register_count(member)), scalar});
    next += register_count(member);
  }
  return call;
}

// extractvalue and insertvalue.
absl::StatusOr<Registers> ValueDecoder::rename_members(const llvm::Instruction& instruction) {
  const auto* insert = llvm::dyn_cast<llvm::InsertValueInst>(&instruction);
  llvm::Type* type = instruction.getOperand(0)->getType();
  size_t first = 0;
  for (unsigned index : insert != nullptr
                            ? insert->getIndices()
                            : llvm::cast<llvm::ExtractValueInst>(instruction).getIndices()) {
    for (unsigned before = 0; before < index; ++before) {
      first += register_count(llvm::ExtractValueInst::getIndexedType(type, before));
    }
    type = llvm::ExtractValueInst::getIndexedType(type, index);
  }
  KILN_ASSIGN_OR_RETURN(Registers whole, registers_of(*instruction.getOperand(0)));
  if (insert == nullptr) {
    return Registers(whole.begin() + first, whole.begin() + first + register_count(type));
  }
  KILN_ASSIGN_OR_RETURN(const Registers member, registers_of(*instruction.getOperand(1)));
  std::ranges::copy(member, whole.begin() + first);
  return whole;
}

// extractelement, insertelement and shufflevector.
absl::StatusOr<Registers> ValueDecoder::rename_elements(const llvm::Instruction& instruction) {
  if (register_count(instruction.getType()->getScalarType()) != 1) {
    return not_modelled("a vector of " + text_of(*instruction.getType()->getScalarType()));
  }
  KILN_ASSIGN_OR_RETURN(Registers elements, registers_of(*instruction.getOperand(0)));
  KILN_ASSIGN_OR_RETURN(const Registers second, registers_of(*instruction.getOperand(1)));
  if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&instruction)) {
    elements.insert(elements.end(), second.begin(), second.end());
    Registers shuffled;
    for (int index : shuffle->getShuffleMask()) {
      shuffled.push_back(index < 0 ? builder_.constant(0) : elements[index]);
    }
    return shuffled;
  }

  const bool inserts = llvm::isa<llvm::InsertElementInst>(instruction);
  KILN_ASSIGN_OR_RETURN(const Value index, value_of(*instruction.getOperand(inserts ? 2 : 1)));
  const auto choose = [&](uint64_t position, Register chosen, Register otherwise) {
    if (const std::optional<uint64_t> known = builder_.constant_value(index.scalar())) {
      return *known == position ? chosen : otherwise;
    }
    const Register result = builder_.fresh();
    emit_lanewise(
        builder_, result, {index.scalar(), chosen, otherwise},
        [position](uint64_t at, uint64_t a, uint64_t b) { return at == position ? a : b; });
    return result;
  };
  Register extracted = builder_.constant(0);
  for (size_t position = 0; position < elements.size(); ++position) {
    if (inserts) {
      elements[position] = choose(position, second[0], elements[position]);
    } else {
      extracted = choose(position, elements[position], extracted);
    }
  }
  return inserts ? elements : Registers{extracted};
}

absl::StatusOr<Registers> ValueDecoder::rename_bits(const llvm::Instruction& instruction) {
  KILN_ASSIGN_OR_RETURN(const Value from, value_of(*instruction.getOperand(0)));
  KILN_ASSIGN_OR_RETURN(const ScalarType to, scalar_type(instruction.getType()));
  return builder_.repacked(from, to.bits);
}

absl::StatusOr<Registers> ValueDecoder::place_local(const llvm::AllocaInst& local) {
  const std::optional<llvm::TypeSize> bytes = local.getAllocationSize(layout_);
  if (!bytes) return not_modelled("an alloca of variable size");
  uint64_t& total = builder_.program().local_bytes;
  const uint64_t offset = llvm::alignTo(total, local.getAlign());
  total = offset + *bytes;
  const Space space = space_of(local.getAddressSpace());
  return Registers{builder_.constant(from_generic(space, kLocalWindow + offset))};
}

absl::StatusOr<Registers> ValueDecoder::compute_address(const llvm::GetElementPtrInst& address) {
  if (register_count(address.getType()) != 1) return not_modelled("this getelementptr");
  KILN_ASSIGN_OR_RETURN(const Value base, value_of(*address.getPointerOperand()));
  Register sum = base.scalar();
  for (auto level = llvm::gep_type_begin(address); level != llvm::gep_type_end(address); ++level) {
    KILN_ASSIGN_OR_RETURN(Value index, value_of(*level.getOperand()));
    uint64_t stride = 0;
    if (llvm::StructType* structure = level.getStructTypeOrNull()) {
      const uint64_t member = llvm::cast<llvm::ConstantInt>(level.getOperand())->getZExtValue();
      stride = layout_.getStructLayout(structure)->getElementOffset(member);
      index.registers = {builder_.constant(1)};
    } else {
      stride = level.getSequentialElementStride(layout_);
    }
    const Register next = builder_.fresh();
    emit_lanewise(builder_, next, {sum, index.scalar()},
                  [stride, bits = index.type.bits, mask = low_bits(base.type.bits)](
                      uint64_t pointer, uint64_t count, uint64_t) {
                    return (pointer + sign_extend(count, bits) * stride) & mask;
                  });
    sum = next;
  }
  return Registers{sum};
}

absl::Status ValueDecoder::decode_memory(const llvm::Instruction& instruction) {
  KILN_ASSIGN_OR_RETURN(const Call call, make_call(instruction, instruction.getOpcodeName(),
                                                   instruction.getNumOperands()));
  const bool is_store = llvm::isa<llvm::StoreInst>(instruction);
  const Value& pointer = call.arguments[is_store ? 1 : 0];
  const Value& data = is_store ? call.arguments[0] : call.results[0];
  // A vector of narrower elements lies packed in its bytes.
  const bool is_packed = data.registers.size() > 1 && data.type.bits % 8 != 0;
  const bool loads_whole_bytes = llvm::isa<llvm::LoadInst>(instruction) && data.bits() % 8 == 0;
  if (pointer.registers.size() != 1 || (is_packed && !loads_whole_bytes) ||
      (llvm::isa<llvm::LoadInst>(instruction) && instruction.getType()->isStructTy())) {
    return not_modelled(text_of(instruction));
  }
  builder_.set_mnemonic(
      absl::StrCat(call.name, ".", name_of(pointer.type.space), ".b", data.bits()));
  Transfer transfer{.space = pointer.type.space,
                    .address = pointer.scalar(),
                    .element_bits = data.type.bits,
                    .alignment = std::bit_ceil<uint64_t>((data.bits() + 7) / 8),
                    .is_atomic = instruction.isAtomic() || instruction.isVolatile()};
  if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) {
    transfer.alignment = llvm::getLoadStoreAlignment(&instruction).value();
    if (is_packed) {
      const Value bytes{builder_.fresh(data.bits() / 8), {.bits = 8}};
      transfer.element_bits = bytes.type.bits;
      emit_load(builder_, transfer, bytes.registers);
      builder_.emit_repack(data, bytes);
      return absl::OkStatus();
    }
    (is_store ? emit_store : emit_load)(builder_, transfer, data.registers);
    return absl::OkStatus();
  }

  const auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction);
  const std::string operation =
      update != nullptr ? llvm::AtomicRMWInst::getOperationName(update->getOperation()).str()
                        : call.name;
  AtomicFunction function = find_atomic_function(operation, data.type);
  if (!function) return not_modelled("atomicrmw " + operation);
  emit_atomic(builder_, transfer, data.registers, call.arguments[1].registers,
              call.arguments.back().scalar(), std::move(function));
  if (update == nullptr) {
    emit_integer(builder_, call.results[1].scalar(), {data.scalar(), call.argument(1)},
                 data.type.bits, find_integer_function("icmp.eq"));
  }
  return absl::OkStatus();
}

absl::Status ValueDecoder::decode_call(const llvm::CallInst& instruction) {
  if (const auto* assembly = llvm::dyn_cast<llvm::InlineAsm>(instruction.getCalledOperand())) {
    KILN_ASSIGN_OR_RETURN(Call call, make_call(instruction, "asm", instruction.arg_size()));
    call.text = assembly->getAsmString().str();
    call.constraints = assembly->getConstraintString().str();
    builder_.set_mnemonic("");
    return builder_.chip().decode(builder_, call);
  }
  const llvm::Intrinsic::ID id = instruction.getIntrinsicID();
  if (id == llvm::Intrinsic::not_intrinsic) {
    const llvm::StringRef symbol = instruction.getCalledOperand()->getName();
    if (!symbol.starts_with("nvshmem")) return not_modelled("a call to " + symbol.str());
    KILN_ASSIGN_OR_RETURN(const Call call,
                          make_call(instruction, symbol.str(), instruction.arg_size()));
    builder_.set_mnemonic("");
    return builder_.chip().decode(builder_, call);
  }
  if (instruction.getType()->isVoidTy() &&
      llvm::cast<llvm::IntrinsicInst>(instruction).isAssumeLikeIntrinsic()) {
    return absl::OkStatus();
  }
  const std::string name = llvm::Intrinsic::getBaseName(id).drop_front(std::strlen("llvm.")).str();
  KILN_ASSIGN_OR_RETURN(const Call call, make_call(instruction, name, instruction.arg_size()));
  builder_.set_mnemonic(name);
  if (llvm::Intrinsic::isTargetIntrinsic(id)) return builder_.chip().decode(builder_, call);
  if (name == "memcpy" || name == "memmove" || name == "memset") {
    emit_memory_intrinsic(builder_, call);
  } else if (name == "trap") {
    emit_trap(builder_, "the kernel trapped");
  } else if (is_wide_integer(instruction.getType())) {
    return not_modelled(text_of(instruction));
  } else {
    return decode_arithmetic(builder_, call);
  }
  return absl::OkStatus();
}

absl::Status ValueDecoder::decode_operator(const llvm::Instruction& instruction) {
  if (const auto* fence = llvm::dyn_cast<llvm::FenceInst>(&instruction)) {
    const Call call{
        .name = absl::StrCat("fence.", llvm::toIRString(fence->getOrdering())),
        .text = fence->getContext().getSyncScopeName(fence->getSyncScopeID()).value_or("").str()};
    return builder_.chip().decode(builder_, call);
  }
  const bool selects = llvm::isa<llvm::SelectInst>(instruction);
  if (instruction.getNumOperands() == 0 ||
      (!selects && (is_wide_integer(instruction.getType()) ||
                    is_wide_integer(instruction.getOperand(0)->getType())))) {
    return not_modelled(text_of(instruction));
  }
  KILN_ASSIGN_OR_RETURN(
      Call call, make_call(instruction, instruction.getOpcodeName(), instruction.getNumOperands()));
  if (const auto* compare = llvm::dyn_cast<llvm::ICmpInst>(&instruction)) {
    absl::StrAppend(&call.name, ".",
                    llvm::CmpInst::getPredicateName(compare->getPredicate()).str());
  } else if (const auto* float_compare = llvm::dyn_cast<llvm::FCmpInst>(&instruction)) {
    call.arguments.push_back({{builder_.constant(float_compare->getPredicate())}});
  }
  return decode_arithmetic(builder_, call);
}

absl::Status ValueDecoder::decode(const llvm::Instruction& instruction) {
  using Opcode = llvm::Instruction;
  absl::StatusOr<Registers> result;
  switch (instruction.getOpcode()) {
    case Opcode::ExtractValue:
    case Opcode::InsertValue: result = rename_members(instruction); break;
    case Opcode::ExtractElement:
    case Opcode::InsertElement:
    case Opcode::ShuffleVector: result = rename_elements(instruction); break;
    case Opcode::BitCast: result = rename_bits(instruction); break;
    case Opcode::Freeze: result = registers_of(*instruction.getOperand(0)); break;
    case Opcode::Alloca: result = place_local(llvm::cast<llvm::AllocaInst>(instruction)); break;
    case Opcode::GetElementPtr:
      result = compute_address(llvm::cast<llvm::GetElementPtrInst>(instruction));
      break;
    case Opcode::Load:
    case Opcode::Store:
    case Opcode::AtomicRMW:
    case Opcode::AtomicCmpXchg: return decode_memory(instruction);
    case Opcode::Call: return decode_call(llvm::cast<llvm::CallInst>(instruction));
    default: return decode_operator(instruction);
  }
  if (result.ok()) registers_[&instruction] = *result;
  return result.status();
}

}  // namespace kiln::sim
