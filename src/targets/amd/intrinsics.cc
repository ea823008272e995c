// The instructions that the explicit level names on AMD's chips.
#include <llvm/IR/IntrinsicsAMDGPU.h>

#include "ir/nvshmem.h"
#include "ir/queries.h"
#include "targets/amd/families.h"

namespace kiln::targets::amd {
namespace {

using llvm::Value;

// An mbarrier has its count less one in each half, and its phase at the top of the lower. The phase
// changes when that count goes below zero.
constexpr int kPhaseShift = 29;
constexpr int kReloadShift = 32;
constexpr int kMostOutstanding = 63;
constexpr int kGetRealtime = 0x83;

Value* mbarrier_of(Emitter& emitter, const ir::Op& op) {
  return emitter.CreateIntToPtr(emitter.scalar(op.operand(0)), emitter.getPtrTy(kSharedSpace));
}

void initialize_mbarrier(Emitter& emitter, const ir::Op& op) {
  const int64_t count = ir::constant_integer(op.operand(1)).value_or(0) - 1;
  if (count < 0 || count >> kPhaseShift != 0)
    return emitter.fail("an mbarrier needs 1 to 2^29 arrivals");
  emitter.CreateStore(emitter.getInt64(count << kReloadShift | count), mbarrier_of(emitter, op));
}

void wait_for_mbarrier(Emitter& emitter, const ir::Op& op) {
  Value* mbarrier = mbarrier_of(emitter, op);
  llvm::BasicBlock* again = emitter.new_block();
  llvm::BasicBlock* done = emitter.new_block();
  emitter.CreateBr(again);
  emitter.SetInsertPoint(again);
  emitter.CreateIntrinsic(llvm::Intrinsic::amdgcn_s_sleep, {emitter.getInt32(1)});
  llvm::LoadInst* state = emitter.CreateAlignedLoad(emitter.getInt64Ty(), mbarrier, llvm::Align(8));
  state->setAtomic(llvm::AtomicOrdering::Acquire,
                   emitter.getContext().getOrInsertSyncScopeID("workgroup"));
  Value* phase = emitter.CreateTrunc(emitter.CreateLShr(state, kPhaseShift), emitter.getInt32Ty());
  Value* differs = emitter.CreateXor(phase, emitter.scalar(op.operand(1)));
  emitter.CreateCondBr(emitter.CreateTrunc(differs, emitter.getInt1Ty()), done, again);
  emitter.SetInsertPoint(done);
}

void wait_for_copies(Emitter& emitter, const ir::Op& op) {
  const int64_t outstanding = ir::constant_integer(op.operand(0)).value_or(-1);
  if (outstanding < 0 || outstanding > kMostOutstanding) {
    return emitter.fail(
        absl::StrCat("async_wait leaves 0 to ", kMostOutstanding, " copies outstanding"));
  }
  wait_for(emitter, Counter::tensor, static_cast<int>(outstanding));
}

// Each takes 32-bit integers and gives nothing.
struct Intrinsic {
  const char* name;
  int operands;
  void (*lower)(Emitter& emitter, const ir::Op& op);
};

constexpr Intrinsic kMoverIntrinsics[] = {{"tdm_mbarrier_init", 2, initialize_mbarrier},
                                          {"tdm_mbarrier_wait", 2, wait_for_mbarrier},
                                          {"tdm_async_wait", 1, wait_for_copies}};

}  // namespace

void lower_intrinsic(Emitter& emitter, const Architecture& architecture, const ir::Op& op) {
  if (ir::nvshmem::is_call(op)) {
    return emitter.fail(
        absl::StrCat(emitter.chip.name, " has no NVSHMEM, which is for NVIDIA's GPUs only"));
  }
  const std::string& name = op.attr<ir::IntrinsicAttr>().name;
  const auto is_word = [&](const ir::Value* value) {
    return emitter.scalar(value)->getType()->isIntegerTy(32);
  };
  for (const Intrinsic& row : kMoverIntrinsics) {
    if (architecture.has_tensor_mover && row.name == name && op.results.empty() &&
        std::ssize(op.operands()) == row.operands && llvm::all_of(op.operands(), is_word)) {
      return row.lower(emitter, op);
    }
  }
  emitter.fail(absl::StrCat(emitter.chip.name, " has no ", name));
}

Value* read_realtime(Emitter& emitter) {
  using namespace llvm::Intrinsic;
  constexpr int kFirstWithMessages = 0x1100;
  if (emitter.chip.version < kFirstWithMessages)
    return emitter.call(amdgcn_s_memrealtime, emitter.getInt64Ty());
  return emitter.call(amdgcn_s_sendmsg_rtn, emitter.getInt64Ty(), {emitter.getInt32(kGetRealtime)});
}

}  // namespace kiln::targets::amd
