// The state of lowering one kernel to LLVM IR, and the helpers that every lowering uses.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/IRBuilder.h>

#include "analysis/index_analysis.h"
#include "analysis/pointer_roots.h"
#include "analysis/resources.h"
#include "ir/core/ir.h"
#include "targets/common/chip.h"
#include "targets/common/vendor.h"

namespace kiln::targets {

inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

// The warps that run the code being emitted.
struct Partition {
  int index = -1;  // -1 is the whole block
  int first_warp = 0;
  int warps = 0;
  int teams = 1;  // each has so many warps
  bool is_one_thread = false;
};

class Emitter : public llvm::IRBuilder<> {
 public:
  Emitter(llvm::Module& module, const ir::Function& function, const Chip& chip);

  const ir::Function& function;
  const Chip& chip;
  const analysis::IndexAnalysis indices;
  const analysis::PointerRoots pointers;
  std::unique_ptr<Vendor> vendor;
  Partition partition;
  llvm::Value* copy_predicate = getTrue();  // whether a copy_in happens at all
  // Lowers a region whose arguments are bound, and gives the slots of all that it yields.
  std::function<Slots(const ir::Region&)> lower_region;

  llvm::Module& module() const { return module_; }
  // Few kernels need it.
  const analysis::Liveness& liveness() {
    return liveness_ ? *liveness_ : liveness_.emplace(function);
  }
  // Records the first error, at the op being emitted. The module is then thrown away.
  void fail(const std::string& message);
  const absl::Status& status() const { return status_; }
  void set_location(ir::Location location) { location_ = location; }
  ir::Location location() const { return location_; }

  // A buffer's one slot holds its address, as a scalar's holds its value.
  const Slots& slots(const ir::Value* value) const { return values_[value->id]; }
  llvm::Value* scalar(const ir::Value* value) const { return slots(value)[0]; }
  void bind(const ir::Value* value, Slots slots) { values_[value->id] = std::move(slots); }
  ir::Layout layout(const ir::Value* tile) const;
  // Calls make(slot) for each slot that is not dead.
  static Slots make_slots(const ir::Layout& layout, llvm::function_ref<llvm::Value*(int)> make);

  llvm::Type* type_of(ir::Element element);
  llvm::Value* zero(ir::Element element) { return llvm::Constant::getNullValue(type_of(element)); }
  // Between a value and its form in memory, where a boolean is a byte.
  llvm::Type* memory_type_of(ir::Element element);
  llvm::Value* to_memory(llvm::Value* value);
  llvm::Value* from_memory(llvm::Value* stored, ir::Element element);
  // A vector of the values, or the value itself if there is one.
  llvm::Value* pack(llvm::ArrayRef<llvm::Value*> values);
  Slots unpack(llvm::Value* packed);
  // The bits of a scalar or vector as 32-bit words, zero-extended, and back.
  Slots to_words(llvm::Value* value);
  llvm::Value* from_words(llvm::ArrayRef<llvm::Value*> words, llvm::Type* type);

  // Within the current partition. `warp` is known to the back end to be uniform.
  llvm::Value* thread();
  llvm::Value* lane() { return CreateAnd(thread_id_, chip.wave_size - 1); }
  llvm::Value* warp();
  llvm::Value* team();
  void read_thread_id();
  // Which of its block's programs this warp runs, or null if the block has only one.
  llvm::Value* place_in_block() const { return place_in_block_; }
  llvm::Value* apply(const ir::LinearMap& map, llvm::Value* input);
  // The threads' part of a coordinate.
  llvm::Value* thread_coordinate(const ir::Layout& layout, int dim);
  // Whether this thread's element at `position`, a register's part, is within low and high.
  llvm::Value* is_within(const ir::Layout& layout, uint32_t position, const ir::Dims& low,
                         const ir::Dims& high);
  // Whether it is no padding.
  llvm::Value* is_present(const ir::Layout& layout, uint32_t position);
  // True in one of each set of threads that hold the same elements.
  llvm::Value* is_owner(const ir::Layout& layout);
  // `and` that folds when either side is a constant.
  llvm::Value* both(llvm::Value* first, llvm::Value* second);
  static bool is_true(const llvm::Value* condition);
  static bool is_false(const llvm::Value* condition);

  llvm::Value* shuffle_xor(llvm::Value* value, int lane_mask);
  llvm::Value* shuffle_from(llvm::Value* value, llvm::Value* lane);

  llvm::BasicBlock* new_block();
  void when(llvm::Value* condition, llvm::function_ref<void()> body);
  llvm::Value* choose(llvm::Value* condition, llvm::function_ref<llvm::Value*()> if_true,
                      llvm::Value* if_false);
  Slots choose_slots(llvm::Value* condition, llvm::function_ref<Slots()> if_true,
                     const Slots& if_false);
  // In one thread of the partition, always the same.
  void in_one_thread(llvm::function_ref<void()> body);
  // for (index = 0; index < count; ++index) carried = body(index, carried)
  using LoopBody = llvm::function_ref<Slots(llvm::Value* index, const Slots& carried)>;
  Slots repeat(llvm::Value* count, const Slots& initial, LoopBody body,
               llvm::MDNode* properties = nullptr);
  // Where the condition holds, applies `map` to each value, with one copy of its code.
  Slots map_in_a_loop(llvm::Value* condition, const Slots& values,
                      llvm::function_ref<llvm::Value*(llvm::Value*)> map);
  llvm::MDNode* loop_property(const char* name);
  // One phi for each live slot, with the first of its two sources. `finish_phis` gives the second.
  Slots make_phis(const Slots& values, llvm::BasicBlock* from);
  static void finish_phis(const Slots& phis, const Slots& values, llvm::BasicBlock* from);

  // The address of a byte of shared memory.
  llvm::Value* shared_address(int offset);
  llvm::Value* advance(llvm::Value* address, int64_t bytes);
  llvm::Value* call(llvm::Intrinsic::ID intrinsic, llvm::Type* result,
                    llvm::ArrayRef<llvm::Value*> arguments = {});

  // A thread's variable that starts as zero with the kernel. LLVM turns it into registers.
  llvm::AllocaInst* zeroed_variable(llvm::Type* type);

  // Each channel's cursors, by op, which channels.cc makes on first use.
  std::map<std::pair<const ir::Op*, ir::OpKind>, llvm::AllocaInst*> cursors;

 private:
  llvm::Module& module_;
  std::vector<Slots> values_;
  std::optional<analysis::Liveness> liveness_;
  llvm::Value* thread_id_ = nullptr;
  llvm::Value* warp_id_ = nullptr;
  llvm::Value* place_in_block_ = nullptr;
  llvm::Value* own_shared_bytes_ = nullptr;  // where that program's shared memory starts
  llvm::GlobalVariable* shared_memory_ = nullptr;
  ir::Location location_;
  absl::Status status_;
};

}  // namespace kiln::targets
