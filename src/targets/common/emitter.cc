// Types, thread coordinates and structured control flow in LLVM IR.
#include "targets/common/emitter.h"

#include <algorithm>
#include <bit>

#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

namespace kiln::targets {
namespace {

// The word whose halves two 16-bit floats are, if they are. LLVM simplifies each half on its own
// before it could see that.
llvm::Value* word_split_into(llvm::Value* low, llvm::Value* high) {
  using namespace llvm::PatternMatch;
  llvm::Value* word = nullptr;
  const bool are_halves =
      match(high, m_BitCast(m_Trunc(m_Shr(m_Value(word), m_SpecificInt(16))))) &&
      match(low,
            m_BitCast(m_Trunc(m_CombineOr(m_Specific(word), m_Shr(m_Specific(word), m_Zero())))));
  return are_halves && word->getType()->isIntegerTy(32) && low->getType()->is16bitFPTy() ? word
                                                                                         : nullptr;
}

}  // namespace

Emitter::Emitter(llvm::Module& module, const ir::Function& function, const Chip& chip)
    : IRBuilder(module.getContext()),
      function(function),
      chip(chip),
      indices(function, analysis::IndexAnalysis::Hints::checked),
      pointers(function),
      partition{.warps = function.attr.num_warps},
      module_(module),
      values_(function.value_count()),
      location_(function.location) {
  vendor = chip.toolchain->make_vendor(*this);
}

void Emitter::fail(const std::string& message) {
  status_.Update(absl::FailedPreconditionError(absl::StrCat(location_.text(), ": ", message)));
}

ir::Layout Emitter::layout(const ir::Value* tile) const {
  return ir::layout_or_scalar(tile->type, chip.wave_size, partition.warps);
}

Slots Emitter::make_slots(const ir::Layout& layout, llvm::function_ref<llvm::Value*(int)> make) {
  const ir::Cover cover = layout.cover();
  Slots slots(layout.slots(), nullptr);
  for (int slot = 0; slot < layout.slots(); ++slot) {
    if (cover.contains(layout.registers.apply(slot))) slots[slot] = make(slot);
  }
  return slots;
}

llvm::Type* Emitter::type_of(ir::Element element) {
  if (element.is_pointer) return getPtrTy(kGlobalSpace);
  switch (element.dtype) {
    case DType::float16: return getHalfTy();
    case DType::bfloat16: return getBFloatTy();
    case DType::float32: return getFloatTy();
    case DType::float64: return getDoubleTy();
    default: return getIntNTy(ir::bit_width(element.dtype));
  }
}

llvm::Type* Emitter::memory_type_of(ir::Element element) {
  llvm::Type* type = type_of(element);
  return type->isFloatingPointTy() ? type : getIntNTy(element.bytes() * 8);
}

llvm::Value* Emitter::to_memory(llvm::Value* value) {
  if (value->getType()->isPointerTy()) return CreatePtrToInt(value, getInt64Ty());
  return value->getType()->isIntegerTy(1) ? CreateZExt(value, getInt8Ty()) : value;
}

llvm::Value* Emitter::from_memory(llvm::Value* stored, ir::Element element) {
  if (element.is_pointer) return CreateIntToPtr(stored, type_of(element));
  return element.dtype == DType::int1 ? CreateIsNotNull(stored) : stored;
}

llvm::Value* Emitter::pack(llvm::ArrayRef<llvm::Value*> values) {
  if (values.size() == 1) return values[0];
  llvm::Type* type = llvm::FixedVectorType::get(values[0]->getType(), values.size());
  if (llvm::Value* word = values.size() == 2 ? word_split_into(values[0], values[1]) : nullptr) {
    return CreateBitCast(word, type);
  }
  llvm::Value* vector = llvm::PoisonValue::get(type);
  for (size_t index = 0; index < values.size(); ++index) {
    vector = CreateInsertElement(vector, values[index], index);
  }
  return vector;
}

Slots Emitter::unpack(llvm::Value* packed) {
  Slots values;
  if (auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(packed->getType())) {
    for (unsigned index = 0; index < vector->getNumElements(); ++index) {
      values.push_back(CreateExtractElement(packed, index));
    }
  } else if (auto* fields = llvm::dyn_cast<llvm::StructType>(packed->getType())) {
    for (unsigned index = 0; index < fields->getNumElements(); ++index) {
      values.push_back(CreateExtractValue(packed, index));
    }
  } else {
    values.push_back(packed);
  }
  return values;
}

Slots Emitter::to_words(llvm::Value* value) {
  if (value->getType()->isPointerTy()) value = to_memory(value);
  const unsigned bits = value->getType()->getPrimitiveSizeInBits();
  if (bits <= 32) return {CreateZExt(CreateBitCast(value, getIntNTy(bits)), getInt32Ty())};
  return unpack(CreateBitCast(value, llvm::FixedVectorType::get(getInt32Ty(), bits / 32)));
}

llvm::Value* Emitter::from_words(llvm::ArrayRef<llvm::Value*> words, llvm::Type* type) {
  if (type->isPointerTy()) return CreateIntToPtr(from_words(words, getInt64Ty()), type);
  const unsigned bits = type->getPrimitiveSizeInBits();
  return CreateBitCast(bits < 32 ? CreateTrunc(words[0], getIntNTy(bits)) : pack(words), type);
}

void Emitter::read_thread_id() {
  thread_id_ = vendor->thread_id();
  warp_id_ = CreateLShr(thread_id_, ir::ceil_log2(chip.wave_size));
  if (function.attr.programs_per_block > 1) {
    place_in_block_ = std::exchange(warp_id_, getInt32(0));
    own_shared_bytes_ = CreateMul(place_in_block_, getInt32(function.attr.shared_bytes));
    thread_id_ = lane();
    return;
  }
  // Only what is issued once for a warp needs this, and the shuffle is never removed if unused.
  bool needs_uniform = false;
  ir::walk(function.body(), [&](const ir::Op* op) {
    needs_uniform |= std::ranges::any_of(op->info().effects.accesses, &ir::Effect::asynchronous) &&
                     op->kind != ir::OpKind::copy_in;
  });
  if (needs_uniform) warp_id_ = vendor->uniform(warp_id_);
}

llvm::Value* Emitter::thread() {
  if (partition.teams > 1)
    return CreateURem(thread_id_, getInt32(partition.warps * chip.wave_size));
  if (partition.first_warp == 0) return thread_id_;
  return CreateSub(thread_id_, getInt32(partition.first_warp * chip.wave_size));
}

llvm::Value* Emitter::team() {
  return partition.teams > 1 ? CreateUDiv(warp_id_, getInt32(partition.warps)) : getInt32(0);
}

llvm::Value* Emitter::warp() {
  if (partition.teams > 1) return CreateURem(warp_id_, getInt32(partition.warps));
  return partition.first_warp == 0 ? warp_id_ : CreateSub(warp_id_, getInt32(partition.first_warp));
}

llvm::Value* Emitter::apply(const ir::LinearMap& map, llvm::Value* input) {
  // Each diagonal of the matrix is one mask and one shift.
  std::map<int, uint32_t> diagonals;
  for (int bit = 0; bit < map.bits(); ++bit) {
    for (uint32_t output : ir::deposit_map(map.bases[bit]).bases) {
      diagonals[std::countr_zero(output) - bit] |= output;
    }
  }
  llvm::Value* result = nullptr;
  uint32_t covered = 0;
  for (const auto& [shift, outputs] : diagonals) {
    llvm::Value* moved = input;
    if (shift != 0) moved = shift > 0 ? CreateShl(input, shift) : CreateLShr(input, -shift);
    llvm::Value* part = CreateAnd(moved, outputs);
    if (result)
      part = (covered & outputs) == 0 ? CreateOr(result, part, "", true) : CreateXor(result, part);
    result = part;
    covered |= outputs;
  }
  return result ? result : getInt32(0);
}

llvm::Value* Emitter::thread_coordinate(const ir::Layout& layout, int dim) {
  const ir::Cover cover = layout.cover();
  return apply(
      layout.threads().then([&](uint32_t position) { return cover.coordinate(position, dim); }),
      thread());
}

llvm::Value* Emitter::is_within(const ir::Layout& layout, uint32_t position, const ir::Dims& low,
                                const ir::Dims& high) {
  const ir::Cover cover = layout.cover();
  llvm::Value* within = getTrue();
  for (int dim = 0; dim < std::ssize(layout.shape); ++dim) {
    const int least = cover.coordinate(position, dim);
    const int most = cover.coordinate(position | layout.thread_mask(), dim);
    if (least >= high[dim] || most < low[dim]) return getFalse();
    if (least >= low[dim] && most < high[dim]) continue;
    llvm::Value* own = thread_coordinate(layout, dim);
    if (least < low[dim]) within = both(within, CreateICmpUGE(own, getInt32(low[dim] - least)));
    if (most >= high[dim]) within = both(within, CreateICmpULT(own, getInt32(high[dim] - least)));
  }
  return within;
}

llvm::Value* Emitter::is_present(const ir::Layout& layout, uint32_t position) {
  return is_within(layout, position, ir::Dims(layout.shape.size(), 0), layout.shape);
}

llvm::Value* Emitter::is_owner(const ir::Layout& layout) {
  const uint32_t duplicates = layout.threads().duplicate_mask();
  return duplicates == 0 ? getTrue() : CreateIsNull(CreateAnd(thread(), duplicates));
}

bool Emitter::is_true(const llvm::Value* condition) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(condition);
  return constant && constant->isOne();
}

bool Emitter::is_false(const llvm::Value* condition) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(condition);
  return constant && constant->isZero();
}

llvm::Value* Emitter::both(llvm::Value* first, llvm::Value* second) {
  if (is_true(first) || is_false(second)) return second;
  return is_true(second) || is_false(first) ? first : CreateAnd(first, second);
}

llvm::Value* Emitter::shuffle_xor(llvm::Value* value, int lane_mask) {
  Slots words = to_words(value);
  for (llvm::Value*& word : words) word = vendor->shuffle_xor(word, lane_mask);
  return from_words(words, value->getType());
}

llvm::Value* Emitter::shuffle_from(llvm::Value* value, llvm::Value* lane) {
  Slots words = to_words(value);
  for (llvm::Value*& word : words) word = vendor->shuffle_from(word, lane);
  return from_words(words, value->getType());
}

llvm::BasicBlock* Emitter::new_block() {
  return llvm::BasicBlock::Create(getContext(), "", GetInsertBlock()->getParent());
}

void Emitter::when(llvm::Value* condition, llvm::function_ref<void()> body) {
  if (is_false(condition)) return;
  if (is_true(condition)) return body();
  llvm::BasicBlock* then = new_block();
  llvm::BasicBlock* done = new_block();
  CreateCondBr(condition, then, done);
  SetInsertPoint(then);
  body();
  CreateBr(done);
  done->moveAfter(GetInsertBlock());
  SetInsertPoint(done);
}

llvm::Value* Emitter::choose(llvm::Value* condition, llvm::function_ref<llvm::Value*()> if_true,
                             llvm::Value* if_false) {
  return choose_slots(condition, [&] { return Slots{if_true()}; }, {if_false})[0];
}

Slots Emitter::choose_slots(llvm::Value* condition, llvm::function_ref<Slots()> if_true,
                            const Slots& if_false) {
  if (is_false(condition)) return if_false;
  if (is_true(condition)) return if_true();
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* then = nullptr;
  Slots chosen;
  when(condition, [&] {
    chosen = if_true();
    then = GetInsertBlock();
  });
  Slots phis = make_phis(if_false, before);
  finish_phis(phis, chosen, then);
  return phis;
}

void Emitter::in_one_thread(llvm::function_ref<void()> body) {
  if (partition.is_one_thread) return body();
  when(CreateIsNull(warp()), [&] { when(vendor->elect_lane(), body); });
}

Slots Emitter::make_phis(const Slots& values, llvm::BasicBlock* from) {
  Slots phis;
  for (llvm::Value* value : values) {
    llvm::PHINode* phi = value ? CreatePHI(value->getType(), 2) : nullptr;
    phis.push_back(phi);
    if (!phi) continue;
    phi->addIncoming(value, from);
    // Until a loop is closed, LLVM's analyses would otherwise take its first iteration for all of
    // them.
    phi->addIncoming(llvm::UndefValue::get(value->getType()), from);
  }
  return phis;
}

void Emitter::finish_phis(const Slots& phis, const Slots& values, llvm::BasicBlock* from) {
  for (size_t index = 0; index < phis.size(); ++index) {
    auto* phi = llvm::cast_or_null<llvm::PHINode>(phis[index]);
    if (!phi) continue;
    phi->setIncomingValue(1, values[index]);
    phi->setIncomingBlock(1, from);
  }
}

// The test comes at the bottom, with a guard in front, which is the form that the back ends want.
Slots Emitter::repeat(llvm::Value* count, const Slots& initial, LoopBody body,
                      llvm::MDNode* properties) {
  llvm::Value* first = llvm::ConstantInt::get(count->getType(), 0);
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* top = new_block();
  llvm::BasicBlock* done = new_block();
  CreateCondBr(CreateICmpSGT(count, first), top, done);

  SetInsertPoint(top);
  const Slots index = make_phis({first}, before);
  const Slots carried = make_phis(initial, before);
  const Slots next = body(index[0], carried);
  llvm::Value* following =
      CreateAdd(index[0], llvm::ConstantInt::get(count->getType(), 1), "", true, true);
  llvm::BasicBlock* bottom = GetInsertBlock();
  finish_phis(index, {following}, bottom);
  finish_phis(carried, next, bottom);
  CreateCondBr(CreateICmpSLT(following, count), top, done)
      ->setMetadata(llvm::LLVMContext::MD_loop, properties);

  done->moveAfter(bottom);
  SetInsertPoint(done);
  Slots results = make_phis(initial, before);
  finish_phis(results, next, bottom);
  return results;
}

// Each iteration maps the first value and moves it to the end, since registers have no index.
Slots Emitter::map_in_a_loop(llvm::Value* condition, const Slots& values,
                             llvm::function_ref<llvm::Value*(llvm::Value*)> map) {
  const auto map_first = [&](llvm::Value* /*index*/, const Slots& carried) {
    Slots next(carried.begin() + 1, carried.end());
    next.push_back(map(carried.front()));
    return next;
  };
  llvm::Value* count = CreateSelect(condition, getInt32(values.size()), getInt32(0));
  return repeat(count, values, map_first, loop_property("llvm.loop.unroll.disable"));
}

llvm::MDNode* Emitter::loop_property(const char* name) {
  llvm::MDNode* property = llvm::MDNode::get(getContext(), llvm::MDString::get(getContext(), name));
  llvm::MDNode* loop = llvm::MDNode::getDistinct(getContext(), {nullptr, property});
  loop->replaceOperandWith(0, loop);
  return loop;
}

llvm::Value* Emitter::shared_address(int offset) {
  if (!shared_memory_) {
    shared_memory_ = new llvm::GlobalVariable(
        module_, llvm::ArrayType::get(getInt8Ty(), 0), false, llvm::GlobalValue::ExternalLinkage,
        nullptr, "shared_memory", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    shared_memory_->setAlignment(llvm::Align(1024));
  }
  llvm::Value* start = shared_memory_;
  if (own_shared_bytes_) start = CreatePtrAdd(start, own_shared_bytes_);
  return advance(start, offset);
}

llvm::Value* Emitter::advance(llvm::Value* address, int64_t bytes) {
  if (bytes == 0) return address;
  const bool is_shared = address->getType()->getPointerAddressSpace() == kSharedSpace;
  return CreatePtrAdd(address, llvm::ConstantInt::getSigned(getIntNTy(is_shared ? 32 : 64), bytes));
}

llvm::AllocaInst* Emitter::zeroed_variable(llvm::Type* type) {
  llvm::BasicBlock& entry = GetInsertBlock()->getParent()->getEntryBlock();
  llvm::IRBuilder<> start(&entry, entry.begin());
  llvm::AllocaInst* variable = start.CreateAlloca(type);
  start.CreateStore(llvm::Constant::getNullValue(type), variable);
  return variable;
}

llvm::Value* Emitter::call(llvm::Intrinsic::ID intrinsic, llvm::Type* result,
                           llvm::ArrayRef<llvm::Value*> arguments) {
  return CreateIntrinsic(result, intrinsic, arguments);
}

}  // namespace kiln::targets
