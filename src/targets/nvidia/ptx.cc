// Constraints and calls for inline PTX.
#include "targets/nvidia/ptx.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "targets/common/llvm/order_by_demand.h"

namespace kiln::targets::nvidia {
namespace {

std::string constraint_for(llvm::Type* type) {
  if (type->isFloatTy()) return "f";
  if (type->isDoubleTy()) return "d";
  if (type->isPointerTy() || type->isIntegerTy(64)) return "l";
  if (type->isIntegerTy(1)) return "b";
  return type->isIntegerTy(16) ? "h" : "r";
}

template <class Values, class Spell>
std::string braced(const Values& values, Spell spell) {
  std::vector<std::string> names;
  for (const auto& value : values) names.push_back(spell(value));
  return absl::StrCat("{", absl::StrJoin(names, ", "), "}");
}

}  // namespace

std::string Ptx::output(llvm::Type* type) {
  outputs_.push_back(type);
  initial_.push_back(nullptr);
  return absl::StrCat("$", outputs_.size() - 1);
}

std::string Ptx::outputs(llvm::Type* type, int count) {
  return braced(llvm::seq(count), [&](int /*index*/) { return output(type); });
}

std::string Ptx::updates(llvm::ArrayRef<llvm::Value*> values) {
  return braced(values, [&](llvm::Value* value) {
    std::string name = output(value->getType());
    initial_.back() = value;
    return name;
  });
}

std::string Ptx::input(llvm::Value* value) {
  if (value->getType() == emitter_.getPtrTy(kSharedSpace)) {
    value = emitter_.CreatePtrToInt(value, emitter_.getInt32Ty());
  }
  inputs_.push_back(value);
  return absl::StrCat("$", outputs_.size() + inputs_.size() - 1);
}

std::string Ptx::inputs(llvm::ArrayRef<llvm::Value*> values) {
  return braced(values, [&](llvm::Value* value) { return input(value); });
}

std::string Ptx::when(llvm::Value* predicate) {
  return Emitter::is_true(predicate) ? "" : absl::StrCat("@", input(predicate), " ");
}

Slots Ptx::call(const std::string& text, Effects effects) {
  const bool has_effects = effects != Effects::none;
  std::vector<std::string> constraints;
  std::vector<llvm::Value*> arguments = inputs_;
  for (llvm::Type* type : outputs_) constraints.push_back("=" + constraint_for(type));
  for (llvm::Value* value : inputs_) constraints.push_back(constraint_for(value->getType()));
  for (size_t index = 0; index < initial_.size(); ++index) {
    if (!initial_[index]) continue;
    constraints.push_back(absl::StrCat(index));
    arguments.push_back(initial_[index]);
  }
  if (has_effects) constraints.emplace_back("~{memory}");

  std::vector<llvm::Type*> parameters;
  for (llvm::Value* argument : arguments) parameters.push_back(argument->getType());
  llvm::Type* result = outputs_.empty() ? emitter_.getVoidTy() : outputs_[0];
  if (outputs_.size() > 1) result = llvm::StructType::get(emitter_.getContext(), outputs_);
  llvm::CallInst* call =
      emitter_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, parameters, false),
                                               text, absl::StrJoin(constraints, ","), has_effects),
                          arguments);
  call->setConvergent();
  call->setDoesNotThrow();
  if (effects == Effects::plain_load) mark_as_plain_load(*call);
  if (!has_effects) {
    call->setDoesNotAccessMemory();
    call->addFnAttr(llvm::Attribute::WillReturn);
  }
  return outputs_.empty() ? Slots() : emitter_.unpack(call);
}

llvm::Value* l2_policy(Emitter& emitter, ir::Eviction eviction) {
  Ptx ptx(emitter);
  ptx.output(emitter.getInt64Ty());
  return ptx.compute(
      absl::StrFormat("createpolicy.fractional.L2::%s.b64 $0, 1.0;", ir::spelling(eviction)))[0];
}

void pin(Emitter& emitter, Slots& values, const std::string& instruction) {
  Slots live;
  llvm::copy_if(values, std::back_inserter(live), [](llvm::Value* value) { return value; });
  Ptx ptx(emitter);
  ptx.updates(live);
  const Slots pinned = ptx.run(instruction);
  const auto* next = pinned.begin();
  for (llvm::Value*& value : values) {
    if (value) value = *next++;
  }
}

void hide_from_ptxas(Emitter& emitter, Slots& words) {
  llvm::Value* all_lanes = emitter.CreateIntrinsic(llvm::Intrinsic::nvvm_vote_ballot_sync,
                                                   {emitter.getInt32(-1), emitter.getTrue()});
  llvm::Value* zero = emitter.CreateNot(all_lanes);
  for (llvm::Value*& word : words) word = emitter.CreateXor(word, zero);
}

}  // namespace kiln::targets::nvidia
