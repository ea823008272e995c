// Lowers a channel's steps to cursors in its ring. The vendor adds the waiting and the signalling.
#include "ir/hardware/tensor_memory.h"
#include "ir/queries.h"
#include "targets/common/lower.h"

namespace kiln::targets {
namespace {

using ir::OpKind;
using llvm::Value;

// The producer has one cursor, which a commit moves. The consumer has two, as it may hold many
// slots.
llvm::AllocaInst* cursor_variable(Emitter& emitter, const ir::Op* channel, OpKind step) {
  const OpKind mover = step == OpKind::acquire ? OpKind::commit : step;
  llvm::AllocaInst*& variable = emitter.cursors[{channel, mover}];
  if (!variable) variable = emitter.zeroed_variable(llvm::ArrayType::get(emitter.getInt32Ty(), 2));
  return variable;
}

}  // namespace

void lower_channel_step(Emitter& emitter, const ir::Op& op) {
  const ir::Op& channel = *op.channel();
  const int depth = ir::channel_depth(&channel);
  Value* slot_variable = cursor_variable(emitter, &channel, op.kind);
  Value* phase_variable = emitter.CreateConstGEP1_32(emitter.getInt32Ty(), slot_variable, 1);
  Cursor cursor{emitter.getInt32(0), emitter.CreateLoad(emitter.getInt32Ty(), phase_variable)};
  if (depth > 1) cursor.slot = emitter.CreateLoad(emitter.getInt32Ty(), slot_variable);

  emitter.vendor->step_channel(op, cursor);
  for (const ir::Value* view : op.results) {
    if (ir::is_in_tensor_memory(view)) {
      Value* columns =
          emitter.CreateMul(cursor.slot, emitter.getInt32(ir::tensor_columns(view->type)));
      emitter.bind(view,
                   {emitter.CreateAdd(emitter.scalar(channel.operand(view->index())), columns)});
      continue;
    }
    Value* offset = emitter.CreateMul(cursor.slot, emitter.getInt32(ir::slot_bytes(view->type)));
    emitter.bind(view,
                 {emitter.CreatePtrAdd(emitter.scalar(channel.operand(view->index())), offset)});
  }
  if (op.kind == OpKind::acquire) return;

  Value* moves = op.kind == OpKind::commit ? emitter.scalar(op.is_acquired()) : emitter.getTrue();
  Value* next = emitter.CreateAdd(cursor.slot, emitter.CreateZExt(moves, emitter.getInt32Ty()));
  Value* wraps = emitter.CreateICmpEQ(next, emitter.getInt32(depth));
  emitter.CreateStore(emitter.CreateSelect(wraps, emitter.getInt32(0), next), slot_variable);
  emitter.CreateStore(
      emitter.CreateXor(cursor.phase, emitter.CreateZExt(wraps, emitter.getInt32Ty())),
      phase_variable);
}

void lower_skip(Emitter& emitter, const ir::Op& op) {
  llvm::Type* word = emitter.getInt32Ty();
  Value* depth = emitter.getInt32(ir::channel_depth(op.channel()));
  for (const OpKind step : {OpKind::wait, OpKind::release}) {
    Value* slot_variable = cursor_variable(emitter, op.channel(), step);
    Value* phase_variable = emitter.CreateConstGEP1_32(word, slot_variable, 1);
    Value* next = emitter.CreateAdd(emitter.CreateLoad(word, slot_variable),
                                    emitter.scalar(op.skipped_slots()));
    Value* flips = emitter.CreateAnd(emitter.CreateUDiv(next, depth), 1);
    emitter.CreateStore(emitter.CreateURem(next, depth), slot_variable);
    emitter.CreateStore(emitter.CreateXor(emitter.CreateLoad(word, phase_variable), flips),
                        phase_variable);
  }
}

}  // namespace kiln::targets
