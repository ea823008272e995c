// Builds inline PTX, for the instructions that LLVM lacks or cannot predicate.
#pragma once

#include <string>
#include <vector>

#include "targets/common/emitter.h"

namespace kiln::targets::nvidia {

// Each method that adds an operand gives its spelling in the text. Outputs come first.
class Ptx {
 public:
  explicit Ptx(Emitter& emitter) : emitter_(emitter) {}

  std::string output(llvm::Type* type);
  // "{$0, $1}"
  std::string outputs(llvm::Type* type, int count);
  // Outputs that start as `values`.
  std::string updates(llvm::ArrayRef<llvm::Value*> values);
  // A shared address becomes a 32-bit register.
  std::string input(llvm::Value* value);
  std::string inputs(llvm::ArrayRef<llvm::Value*> values);
  // "[$2]"
  std::string address(llvm::Value* pointer) { return "[" + input(pointer) + "]"; }
  // "@$3 ", or nothing if `predicate` is true.
  std::string when(llvm::Value* predicate);

  // These give the outputs. The first keeps its place among all other effects. So does the second,
  // unless the kernel is ordered by demand.
  Slots run(const std::string& text) { return call(text, Effects::any); }
  Slots load(const std::string& text) { return call(text, Effects::plain_load); }
  Slots compute(const std::string& text) { return call(text, Effects::none); }

 private:
  enum class Effects : uint8_t { none, plain_load, any };

  Slots call(const std::string& text, Effects effects);

  Emitter& emitter_;
  std::vector<llvm::Type*> outputs_;
  std::vector<llvm::Value*> initial_;  // of each output, or null
  std::vector<llvm::Value*> inputs_;
};

// The operand of `.L2::cache_hint`, for an eviction other than none.
llvm::Value* l2_policy(Emitter& emitter, ir::Eviction eviction);

// Passes registers through `instruction`, so that LLVM computes them before it and uses them after.
void pin(Emitter& emitter, Slots& values, const std::string& instruction = "");

// Copies words so that ptxas neither knows their values nor hoists the copies out of a loop. All of
// the warp must call it. It costs an instruction for each word.
void hide_from_ptxas(Emitter& emitter, Slots& words);

}  // namespace kiln::targets::nvidia
