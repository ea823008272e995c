// NVIDIA's instruction families, one to a file.
#pragma once

#include <vector>

#include "targets/common/memory/shared_access.h"

namespace kiln::targets::nvidia {

// global_memory.cc: predicated ld, st and atom, and cp.async.
llvm::Value* load_global(Emitter& emitter, llvm::Value* address, llvm::Value* mask,
                         llvm::Value* other, const ir::CachePolicy& policy);
void store_global(Emitter& emitter, llvm::Value* address, llvm::Value* mask, llvm::Value* value,
                  const ir::CachePolicy& policy);
llvm::Value* atomic(Emitter& emitter, const ir::AtomicAttr& attr, DType dtype, llvm::Value* address,
                    llvm::Value* mask, llvm::Value* value, llvm::Value* expected);
void reduce_vector(Emitter& emitter, const ir::AtomicAttr& attr, DType dtype, llvm::Value* address,
                   llvm::Value* mask, llvm::Value* value);
void lower_copy_in(Emitter& emitter, const ir::Op& op);
void step_async_copy_channel(Emitter& emitter, const ir::Op& op);

// mma_sync.cc: mma.sync, ldmatrix and stmatrix.
Slots multiply(Emitter& emitter, const ir::MatrixInstruction& instruction, const Slots& a,
               const Slots& b, const Slots& c);
bool load_matrices(Emitter& emitter, SharedAccess& access, Slots& values);
bool store_matrices(Emitter& emitter, SharedAccess& access, const Slots& values);

// intrinsics.cc, and device_calls.cc for the two that call functions.
void lower_intrinsic(Emitter& emitter, const ir::Op& op);
void lower_printf(Emitter& emitter, const ir::Op& op);
void lower_function_call(Emitter& emitter, const ir::Op& op);

// wgmma.cc
void lower_mma_async(Emitter& emitter, const ir::Op& op);
void lower_mma_wait(Emitter& emitter, const ir::Op& op);
void lower_turn(Emitter& emitter, const ir::Op& op);

// tcgen05_mma.cc. One thread issues a tmem_mma for `blocks` blocks.
void issue_product(Emitter& emitter, const ir::Op& op, int blocks);

// tcgen05.cc
class TensorMemory {
 public:
  explicit TensorMemory(Emitter& emitter) : emitter_(emitter) {}

  // At the start of the kernel, if it has any buffers there.
  void allocate();
  void emit(const ir::Op& op);

 private:
  void load(const ir::Op& op);
  void store(const ir::Op& op);

  Emitter& emitter_;
  llvm::Value* base_ = nullptr;
};
// Has the matrix unit arrive, at this place in each of `blocks` blocks, when its products are done.
void arrive_after_products(Emitter& emitter, llvm::Value* mbarrier, int blocks);

// cluster.cc
void cluster_barrier(Emitter& emitter, bool relaxed);
void prepare_inboxes(Emitter& emitter);
void lower_reduce_blocks(Emitter& emitter, const ir::Op& op);
llvm::Value* block_rank(Emitter& emitter);
// The 32-bit address, in the cluster's window, of the same place in another block's shared memory.
llvm::Value* address_in_block(Emitter& emitter, llvm::Value* address, llvm::Value* rank);

// built_maps.cc: the tensor maps that depend on more than the kernel's arguments.
class BuiltMaps {
 public:
  explicit BuiltMaps(Emitter& emitter) : emitter_(emitter) {}

  void add(TensorMapRequest request);
  bool has(const TensorMapRequest& request) const;
  // Whether a map can describe the op's tensor as it is now.
  llvm::Value* can_describe(const ir::Op& op);
  // Brings this thread's map up to date, and gives its generic address.
  llvm::Value* use(const TensorMapRequest& request);
  void end_kernel(llvm::Function& kernel);

 private:
  struct Map {
    TensorMapRequest request;
    std::vector<llvm::AllocaInst*> written;  // the values that it was last built from
  };
  llvm::Value* claim_room();
  llvm::Value* lock_of(llvm::Value* room);
  int room_count() const;

  Emitter& emitter_;
  std::vector<Map> maps_;
  llvm::AllocaInst* room_ = nullptr;  // counts from 1
  llvm::GlobalVariable* pool_ = nullptr;
};

// tma.cc
void wait_for_phase(Emitter& emitter, llvm::Value* mbarrier, llvm::Value* parity);

// Tensor maps, bulk copies and the mbarriers of the channels that they fill. tma_store.cc has the
// copies out.
// tma_rows.cc: a tensor_copy_in or a tensor_copy_out whose first offset is a vector.
void gather_rows(Emitter& emitter, const ir::Op& op, llvm::Value* map, llvm::Value* mbarrier);
void scatter_rows(Emitter& emitter, const ir::Op& op, llvm::Value* map);

class Tma {
 public:
  explicit Tma(Emitter& emitter);

  const std::vector<TensorMapRequest>& maps() const { return maps_; }
  void begin_kernel(llvm::Function& kernel);
  void end_kernel(llvm::Function& kernel) { built_.end_kernel(kernel); }
  void step_channel(const ir::Op& op, const Cursor& cursor);
  // Of a tensor_map op, as an integer.
  llvm::Value* address_of_map(const ir::Op& op);
  void copy_in(const ir::Op& op);
  void copy_out(const ir::Op& op);
  void copy_out_by_warps(const ir::Op& op);
  void wait_for_copies_out(const ir::Op& op);

 private:
  enum class Signal : uint8_t { full, empty };
  llvm::Value* signal(const ir::Op& channel, Signal which, llvm::Value* slot);
  llvm::Value* map_of_rows(const ir::Op& op);
  // Calls issue(the map, the box's coordinates from the innermost, its place in shared memory) for
  // the boxes of a buffer whose first element is at `offsets` in the op's tensor.
  void for_each_box(const ir::Op& op, const Buffer& buffer, const Slots& offsets,
                    llvm::function_ref<void(llvm::Value*, const Slots&, llvm::Value*)> issue);
  // Each runs in one thread. The second ends the thread's group of copies.
  void load_boxes(const ir::Op& op);
  void store_boxes(const ir::Op& op, const Buffer& buffer, const Slots& offsets);

  Emitter& emitter_;
  BuiltMaps built_;
  std::vector<TensorMapRequest> maps_;
  std::vector<llvm::Value*> map_parameters_;
  // The full mbarrier of the slot that each channel's producer has acquired.
  std::map<const ir::Op*, llvm::Value*> filling_;
};

}  // namespace kiln::targets::nvidia
