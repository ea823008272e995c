// Traces per-thread regions, the fragments that cross their border, partitions and intrinsics.
#include <kiln/lang/arithmetic.h>
#include <kiln/ptx.h>

#include "frontend/branches.h"
#include "frontend/explicit/access.h"
#include "ir/explicit.h"

namespace kiln {
namespace {

using namespace frontend;
using ir::OpKind;
using ir::Type;
using ir::Value;

void trace_body(Trace& trace, Body::Kind kind, const std::function<void()>& body) {
  Body scope(trace, kind);
  if (body) body();
  scope.close();
}

void trace_threads(const char* name, SourceLine line, bool one, const std::function<void()>& body) {
  Trace* trace = Trace::current();
  if (!trace) return;
  ir::Op* op = nullptr;
  {
    const Call call(name, line);
    op = trace->builder().effect(OpKind::per_thread, {}, ir::ThreadsAttr{one});
  }
  trace->open(op->regions[0]);
  trace_body(*trace, Body::Kind::function, body);

  const Call call(name, line);
  // Each from_fragment stands after the region, and so far names the values inside it.
  ir::Values yielded;
  for (ir::Op* tile = op->next; tile; tile = tile->next) {
    for (int index = 0; index < std::ssize(tile->operands()); ++index) {
      yielded.push_back(tile->operand(index));
      tile->set_operand(index, trace->function().add_result(op, yielded.back()->type));
    }
  }
  trace->builder().effect(OpKind::yield, yielded);
  trace->close();
  trace->check(op);
}

// Runs `build`, which gives an op or null, as a call of the user's, and gives the op's results.
Fragment traced_results(const char* name, SourceLine line,
                        absl::FunctionRef<const ir::Op*(Trace&)> build) {
  Fragment results;
  traced(name, line, [&](Trace& trace) {
    if (const ir::Op* op = build(trace)) {
      for (Value* result : op->results) results.push_back(trace.tile(result));
    }
    return nullptr;
  });
  return results;
}

}  // namespace

void per_thread(const std::function<void()>& body, SourceLine line) {
  trace_threads("per_thread", line, false, body);
}

void one_thread(const std::function<void()>& body, SourceLine line) {
  trace_threads("one_thread", line, true, body);
}

Tile thread_index(SourceLine line) {
  return traced("thread_index", line,
                [](Trace& trace) { return trace.builder().value(OpKind::thread_index, {}); });
}

Fragment to_fragment(const Operand& tile, const RegisterLayout& layout) {
  return traced_results("to_fragment", line_of(tile), [&](Trace& trace) -> const ir::Op* {
    Value* value = value_of(trace, tile);
    ir::Op* threads = ir::enclosing(trace.builder().region(), OpKind::per_thread);
    if (!threads) trace.fail("it is per-thread code: put it inside kiln::per_thread");
    const std::optional<ir::Layout> built = register_layout(trace, layout, value->type.shape());
    if (!threads || !built) return nullptr;
    ir::Builder before(trace.function(), threads->parent, threads, trace.builder().location);
    return before.op(OpKind::to_fragment, {value},
                     ir::Types(built->live_slots(), value->type.scalar()),
                     ir::layout_attribute(*built));
  });
}

Tile from_fragment(const Fragment& values, const lang::Shape& shape, const RegisterLayout& layout,
                   SourceLine line) {
  return traced("from_fragment", line, [&](Trace& trace) -> Value* {
    const ir::Op* threads = trace.builder().region()->parent;
    if (!threads || threads->kind != OpKind::per_thread) {
      return trace.fail("call it directly inside kiln::per_thread, outside any loop or branch");
    }
    if (values.size() == 0) return trace.fail("the fragment is empty");
    ir::Values operands;
    for (const Tile& value : values) operands.push_back(value_of(trace, value));
    const ir::Dims dims = checked_shape(trace, shape);
    const std::optional<ir::Layout> built = register_layout(trace, layout, dims);
    if (!built) return nullptr;
    ir::Builder after(trace.function(), threads->parent, nullptr, trace.builder().location);
    Value* tile = after.value(OpKind::from_fragment, operands, operands[0]->type.with_shape(dims),
                              ir::layout_attribute(*built));
    trace.check(tile->op);
    return tile;
  });
}

void warp_specialize(const std::vector<WarpPartition>& partitions, SourceLine line) {
  Trace* trace = Trace::current();
  if (!trace) return;
  ir::PartitionAttr attribute;
  for (const WarpPartition& partition : partitions) {
    attribute.warps.push_back(partition.warps);
    attribute.registers.push_back(partition.registers);
  }
  ir::Op* op = nullptr;
  {
    const Call call("warp_specialize", line);
    op = trace->builder().effect(OpKind::partitions, {}, attribute);
  }
  // Each partition starts from the same variables, and nothing that it assigns outlives it.
  std::vector<std::pair<uint64_t, detail::Handle>> before;
  for (uint64_t variable : trace->variables())
    before.emplace_back(variable, *trace->binding(variable));
  for (const WarpPartition& partition : partitions) {
    trace->open(trace->function().add_region(op));
    trace_body(*trace, Body::Kind::kernel, partition.body);
    const Call call("warp_specialize", line);
    trace->builder().effect(OpKind::yield, {});
    trace->close();
    for (const auto& [variable, handle] : before) {
      if (detail::Handle* binding = trace->binding(variable)) *binding = handle;
    }
  }
}

void set_cluster_size(int blocks, SourceLine line) {
  traced("set_cluster_size", line, [&](Trace& trace) -> Value* {
    if (blocks < 1) return trace.fail("a cluster cannot have ", blocks, " blocks");
    if (!ir::find_ops(trace.function().body(), OpKind::per_thread).empty()) {
      return trace.fail("it must come before any mbarrier, channel or per-thread code");
    }
    trace.function().attr.cluster_size = blocks;
    return nullptr;
  });
}

Tile cluster_rank(SourceLine line) {
  return traced("cluster_rank", line, [](Trace& trace) {
    if (trace.function().attr.cluster_size == 1) return trace.builder().int32(0);
    return trace.builder().value(OpKind::block_rank, {}, Type::tile(DType::int32));
  });
}

void cluster_barrier(SourceLine line) {
  const Call call("cluster_barrier", line);
  per_thread([] {
    ptx::barrier_cluster_arrive();
    ptx::barrier_cluster_wait();
  });
}

namespace frontend {

void fail(const char* name, SourceLine line, const std::string& message) {
  traced(name, line, [&](Trace& trace) { return trace.fail(message); });
}

Fragment invoke(const Invocation& invocation) {
  return traced_results(invocation.name, invocation.line, [&](Trace& trace) {
    ir::Values operands;
    for (const Operand& operand : invocation.operands) {
      if (is_given(operand)) operands.push_back(value_of(trace, operand));
    }
    ir::Types results;
    for (DType dtype : invocation.results) results.push_back(Type::tile(dtype));
    return trace.builder().op(
        OpKind::intrinsic, operands, results,
        ir::IntrinsicAttr{invocation.name, invocation.opcode, invocation.text});
  });
}

Operand typed(const Operand& operand, DType dtype) {
  using Kind = detail::TraceAccess::Kind;
  const Kind kind = detail::TraceAccess::kind(operand);
  if (kind == Kind::tile || kind == Kind::absent) return operand;
  return {lang::cast(operand, dtype), line_of(operand)};
}

ir::Element element_of(const Operand& operand) {
  const Tile tile(operand);
  const Value* value = detail::TraceAccess::handle(tile).value;
  return value ? value->type.element() : ir::Element();
}

Fragment pack_words(const Fragment& elements) {
  const int bits = elements.size() == 0 ? 32 : ir::bit_width(elements[0].dtype());
  if (bits >= 32) return elements;
  Fragment words;
  for (int index = 0; index < elements.size(); ++index) {
    const int shift = index * bits % 32;
    const Tile part = bitcast(elements[index], ir::integer_dtype(bits, false)).to(DType::uint32)
                      << shift;
    if (shift == 0) {
      words.push_back(part);
    } else {
      words[words.size() - 1] |= part;
    }
  }
  return words;
}

Fragment unpack_words(const Fragment& words, DType dtype) {
  const int bits = ir::bit_width(dtype);
  if (bits >= 32) return words;
  Fragment elements;
  for (const Tile& word : words) {
    for (int shift = 0; shift < 32; shift += bits) {
      const Tile part = bitcast(word, DType::uint32) >> shift;
      elements.push_back(bitcast(part.to(ir::integer_dtype(bits, false)), dtype));
    }
  }
  return elements;
}

}  // namespace frontend
}  // namespace kiln
