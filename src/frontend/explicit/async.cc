// Asynchronous copies and dots that a whole partition starts and waits for.
#include <kiln/lang/control.h>
#include <kiln/ptx.h>

#include "frontend/explicit/access.h"

namespace kiln {
namespace {

using namespace frontend;
using detail::BufferAccess;
using ir::OpKind;
using ir::Value;
using lang::debug_barrier;

Tile start_dot(absl::FunctionRef<Value*(Trace&)> left, const SharedBuffer& b, const Operand& acc,
               const AsyncDotOptions& options) {
  return traced("dot_async", line_of(acc), [&](Trace& trace) -> Value* {
    const ir::Values operands = {left(trace), BufferAccess::value(trace, b), value_of(trace, acc),
                                 truth_of(trace, options.use_acc)};
    if (!operands[0] || !operands[1]) return nullptr;
    return trace.builder().value(OpKind::dot_async, operands, operands[2]->type);
  });
}

}  // namespace

void async_copy(const SharedBuffer& destination, const Operand& pointer, const Operand& mask) {
  traced("async_copy", line_of(pointer), [&](Trace& trace) -> Value* {
    Value* buffer = BufferAccess::value(trace, destination);
    if (!buffer) return nullptr;
    const ir::Dims& shape = buffer->type.shape();
    trace.builder().effect(OpKind::copy_in,
                           {broadcast_to(trace, value_of(trace, pointer), shape),
                            broadcast_to(trace, truth_of(trace, mask), shape), buffer});
    return nullptr;
  });
}

void commit_group(SourceLine line) {
  const Call call("commit_group", line);
  per_thread([] { ptx::cp_async_commit_group(); });
}

void wait_group(int pending, SourceLine line) {
  const Call call("wait_group", line);
  per_thread([&] { ptx::cp_async_wait_group(pending); });
  debug_barrier();
}

void fence_async_shared(SourceLine line) {
  const Call call("fence_async_shared", line);
  per_thread([] { ptx::fence_proxy_async(ptx::Space::shared_cta); });
  debug_barrier();
}

Tile dot_async(const SharedBuffer& a, const SharedBuffer& b, const Operand& acc,
               const AsyncDotOptions& options) {
  return start_dot([&](Trace& trace) { return BufferAccess::value(trace, a); }, b, acc, options);
}

Tile dot_async(const Operand& a, const SharedBuffer& b, const Operand& acc,
               const AsyncDotOptions& options) {
  return start_dot([&](Trace& trace) { return value_of(trace, a); }, b, acc, options);
}

Tile dot_wait(const Operand& acc, int pending) {
  return traced("dot_wait", line_of(acc), [&](Trace& trace) {
    constexpr int kMostPending = 7;
    if (pending < 0 || pending > kMostPending)
      return trace.fail("`pending` must be 0 to ", kMostPending);
    return trace.builder().value(OpKind::dot_wait, {value_of(trace, acc)}, ir::WaitAttr{pending});
  });
}

}  // namespace kiln
