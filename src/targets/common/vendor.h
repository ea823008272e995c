// What a vendor supplies to the common lowering: a few primitives, and the ops that are its alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"
#include "targets/targets.h"

namespace llvm {
class Function;
class Module;
class Type;
class Value;
}  // namespace llvm

namespace kiln::targets {

class Emitter;
class SharedAccess;

// One value for each register slot of a tile's layout. A dead slot is null.
using Slots = llvm::SmallVector<llvm::Value*, 4>;

// Where a channel's producer or consumer stands in its ring.
struct Cursor {
  llvm::Value* slot;
  llvm::Value* phase;  // 0 or 1; it flips each time round
};

struct GlobalAccess {
  ir::CachePolicy policy;
  // An argument that the address is within kNearBytes of wherever the mask is true, if one is
  // known.
  llvm::Value* near = nullptr;
};

class Vendor {
 public:
  virtual ~Vendor() = default;

  // The kernel.
  virtual std::vector<TensorMapRequest> tensor_maps() const { return {}; }
  virtual void begin_kernel(llvm::Function& kernel, int threads) = 0;
  virtual void end_kernel(llvm::Function& /*kernel*/) {}
  // Supplies the math functions that the module calls.
  virtual absl::Status link_libraries(llvm::Module& module) = 0;

  // Threads. Values that cross lanes are 32-bit words.
  virtual llvm::Value* thread_id() = 0;
  virtual llvm::Value* program_id(int axis) = 0;
  virtual llvm::Value* num_programs(int axis) = 0;
  // This block's place among those that run its program.
  virtual llvm::Value* rank_in_program() = 0;
  // Nanoseconds, as 64 bits, on a clock that all blocks share.
  virtual llvm::Value* read_clock() = 0;
  // Tells the back end that all lanes hold the same word.
  virtual llvm::Value* uniform(llvm::Value* word) = 0;
  virtual llvm::Value* shuffle_xor(llvm::Value* word, int lane_mask) = 0;
  virtual llvm::Value* shuffle_from(llvm::Value* word, llvm::Value* lane) = 0;
  // Among the warps of the current partition.
  virtual void barrier() = 0;

  // Memory. `other` and `value` are vectors or scalars of up to 16 bytes.
  virtual llvm::Value* load_global(llvm::Value* address, llvm::Value* mask, llvm::Value* other,
                                   const GlobalAccess& access) = 0;
  virtual void store_global(llvm::Value* address, llvm::Value* mask, llvm::Value* value,
                            const GlobalAccess& access) = 0;
  // Gives the old value, or zero where masked. Float minima and maxima never get here, and vectors
  // only with Target::has_vector_atomics or has_paired_atomics.
  virtual llvm::Value* atomic(const ir::AtomicAttr& attr, DType dtype, llvm::Value* address,
                              llvm::Value* mask, llvm::Value* value, llvm::Value* expected) = 0;
  // The same for a vector whose old value is not wanted.
  virtual void add_without_result(const ir::AtomicAttr& attr, DType dtype, llvm::Value* address,
                                  llvm::Value* mask, llvm::Value* value) {
    atomic(attr, dtype, address, mask, value, nullptr);
  }
  // Makes the relaxed atomics after it release, or those before it acquire.
  virtual void fence(ir::Ordering ordering, ir::Scope scope) = 0;
  // Each gives false, having emitted nothing, if the vendor has no better way than plain accesses.
  virtual bool load_matrices(SharedAccess& /*access*/, Slots& /*values*/) { return false; }
  virtual bool store_matrices(SharedAccess& /*access*/, const Slots& /*values*/) { return false; }

  // Arithmetic on fp32. `approximate` gives null for a function that has no instruction.
  virtual llvm::Value* approximate(ir::MathFunction function, llvm::Value* x) = 0;
  virtual llvm::Value* divide(llvm::Value* x, llvm::Value* y) = 0;
  // Rounds towards zero, saturates, and takes NaN to 0. Null if LLVM's own way is as short.
  virtual llvm::Value* to_integer(llvm::Value* /*float32*/, DType /*dtype*/) { return nullptr; }
  virtual std::string library_symbol(const std::string& function, DType dtype) const = 0;
  // The type that a constraint of inline assembly gives a value of `bits`, or null if it has none.
  virtual llvm::Type* register_type(char constraint, int bits) = 0;
  // Whether one instruction subtracts two 16-bit floats of this dtype from two others.
  virtual bool subtracts_pairs(DType dtype) const { return dtype == DType::float16; }
  // Puts two of a word's bytes in its two halves, with anything above each, or gives null.
  virtual llvm::Value* spread_bytes(llvm::Value* /*word*/, unsigned /*low*/, unsigned /*high*/) {
    return nullptr;
  }
  // Converts two values between fp32 and an 8-bit float, or gives false.
  virtual bool convert_float8(DType /*from*/, DType /*to*/,
                              llvm::MutableArrayRef<llvm::Value*> /*pair*/) {
    return false;
  }

  // One matrix instruction on registers, each list in the instruction's order. The scales of a
  // and of b, if it takes any, follow their values.
  virtual Slots multiply(const ir::MatrixInstruction& instruction, const Slots& a, const Slots& b,
                         const Slots& c) = 0;

  // The hardware's side of an acquire, commit, wait or release.
  virtual void step_channel(const ir::Op& op, const Cursor& cursor) = 0;
  // Whether its copy_in heeds Emitter::copy_predicate.
  virtual bool predicates_copies() const { return false; }
  // Copies, fences and asynchronous products.
  virtual void emit(const ir::Op& op) = 0;

  // For vendors whose warps can specialize.
  virtual void end_partition(const ir::Region& /*partition*/) {}
  virtual void set_registers(int /*count*/, bool /*increases*/) {}
  // True in one lane of the warp, always the same.
  virtual llvm::Value* elect_lane() = 0;
};

}  // namespace kiln::targets
