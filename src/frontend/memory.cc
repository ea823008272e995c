// Traces loads, stores, atomics and tensor descriptors.
#include <kiln/lang/memory.h>

#include <algorithm>

#include "frontend/operands.h"

namespace kiln::lang {
namespace {

using namespace frontend;
using ir::AtomicKind;
using ir::OpKind;
using ir::Value;

// (pointer, mask, values), in one shape. A mask may broadcast the pointer, but a value may not.
ir::Values access_operands(Trace& trace, const Operand& pointer, const Operand& mask,
                           std::initializer_list<Operand> values) {
  ir::Values operands = {value_of(trace, pointer),
                         is_given(mask) ? value_of(trace, mask) : trace.builder().boolean(true)};
  if (!operands[0]->type.is_pointer()) {
    trace.fail("it needs a pointer, not ", operands[0]->type.text());
  }
  if (!operands[1]->type.is_boolean()) {
    trace.fail("the mask is ", operands[1]->type.text(), ", not boolean: compare it with 0");
  }
  broadcast_together(trace, operands);
  const ir::Type type = operands[0]->type;
  for (const Operand& value : values) {
    operands.push_back(broadcast_to(trace, value_as(trace, value, type.dtype()), type.shape()));
  }
  return operands;
}

Tile atomic(const char* name, AtomicKind kind, const Operand& pointer,
            std::initializer_list<Operand> values, const AtomicOptions& options) {
  return traced(name, line_of(pointer), [&](Trace& trace) {
    // The language's enums list their values in the IR's order.
    const ir::AtomicAttr attribute{kind, static_cast<ir::Ordering>(options.sem),
                                   static_cast<ir::Scope>(options.scope)};
    return trace.builder().value(OpKind::atomic,
                                 access_operands(trace, pointer, options.mask, values), attribute);
  });
}

Tile scalar_integer(const char* what, const Operand& operand, DType dtype) {
  return traced(what, line_of(operand), [&](Trace& trace) {
    const ir::Type type = value_of(trace, operand)->type;
    if (!type.is_scalar() || !type.is_integer()) {
      return trace.fail(what, " is ", type.text(), ", not one integer");
    }
    return value_as(trace, operand, dtype);
  });
}

// (base, extents, strides, offsets)
ir::Values tensor_operands(Trace& trace, const Tile& base, std::span<const Tile> extents,
                           std::span<const Tile> strides, const std::vector<Operand>& offsets) {
  if (offsets.size() != extents.size()) {
    trace.fail("the descriptor has ", extents.size(), " dimensions, but there are ", offsets.size(),
               " offsets");
  }
  ir::Values operands = {value_of(trace, base)};
  for (const Tile& extent : extents) operands.push_back(value_of(trace, extent));
  for (const Tile& stride : strides) operands.push_back(value_of(trace, stride));
  for (const Operand& offset : offsets) {
    operands.push_back(value_of(trace, scalar_integer("an offset", offset, int32)));
  }
  return operands;
}

}  // namespace

Tile load(const Operand& pointer, const LoadOptions& options) {
  return traced("load", line_of(pointer), [&](Trace& trace) {
    const Operand other = is_given(options.other) ? options.other : Operand(0);
    return trace.builder().value(OpKind::load,
                                 access_operands(trace, pointer, options.mask, {other}));
  });
}

void store(const Operand& pointer, const Operand& value, const StoreOptions& options) {
  traced("store", line_of(pointer), [&](Trace& trace) {
    trace.builder().effect(OpKind::store, access_operands(trace, pointer, options.mask, {value}));
    return nullptr;
  });
}

TensorDescriptor make_tensor_descriptor(const Operand& base, const std::vector<Operand>& shape,
                                        const std::vector<Operand>& strides,
                                        const Shape& block_shape) {
  std::vector<Tile> extents;
  std::vector<Tile> steps;
  const Tile pointer = traced("make_tensor_descriptor", line_of(base), [&](Trace& trace) {
    Value* value = value_of(trace, base);
    const size_t rank = block_shape.size();
    if (!value->type.is_pointer() || !value->type.is_scalar()) {
      return trace.fail("the base is ", value->type.text(), ", not one pointer");
    }
    if (rank < 1 || rank > 5 || shape.size() != rank || strides.size() != rank) {
      return trace.fail(
          "the shape, the strides and the block need one length, from 1 to 5, but have ",
          shape.size(), ", ", strides.size(), " and ", rank);
    }
    checked_shape(trace, block_shape);
    for (const Operand& extent : shape)
      extents.push_back(scalar_integer("an extent", extent, int32));
    for (const Operand& stride : strides)
      steps.push_back(scalar_integer("a stride", stride, int64));
    return value;
  });
  return detail::TraceAccess::descriptor(pointer, extents, steps,
                                         extents.empty() ? Shape() : block_shape);
}

Tile TensorDescriptor::load(const std::vector<Operand>& offsets, SourceLine line) const {
  return traced("load", line, [&](Trace& trace) {
    const size_t rank = block_shape_.size();
    return trace.builder().value(
        OpKind::tensor_load,
        tensor_operands(trace, base_, {extents_, rank}, {strides_, rank}, offsets),
        ir::Type::tile(dtype(), checked_shape(trace, block_shape_)));
  });
}

void TensorDescriptor::store(const std::vector<Operand>& offsets, const Operand& value) const {
  traced("store", line_of(value), [&](Trace& trace) {
    const size_t rank = block_shape_.size();
    ir::Values operands =
        tensor_operands(trace, base_, {extents_, rank}, {strides_, rank}, offsets);
    operands.push_back(frontend::broadcast_to(trace, value_as(trace, value, dtype()),
                                              checked_shape(trace, block_shape_)));
    trace.builder().effect(OpKind::tensor_store, operands);
    return nullptr;
  });
}

Tile atomic_add(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_add", AtomicKind::add, pointer, {value}, options);
}

Tile atomic_max(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_max", AtomicKind::max, pointer, {value}, options);
}

Tile atomic_min(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_min", AtomicKind::min, pointer, {value}, options);
}

Tile atomic_and(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_and", AtomicKind::bit_and, pointer, {value}, options);
}

Tile atomic_or(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_or", AtomicKind::bit_or, pointer, {value}, options);
}

Tile atomic_xor(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_xor", AtomicKind::bit_xor, pointer, {value}, options);
}

Tile atomic_xchg(const Operand& pointer, const Operand& value, const AtomicOptions& options) {
  return atomic("atomic_xchg", AtomicKind::exchange, pointer, {value}, options);
}

Tile atomic_cas(const Operand& pointer, const Operand& expected, const Operand& value,
                CompareSwapOptions options) {
  return atomic("atomic_cas", AtomicKind::compare_swap, pointer, {value, expected},
                {.sem = options.sem, .scope = options.scope});
}

void debug_barrier(SourceLine line) {
  traced("debug_barrier", line, [](Trace& trace) {
    trace.builder().effect(OpKind::barrier, {});
    return nullptr;
  });
}

}  // namespace kiln::lang

namespace kiln::detail {

lang::TensorDescriptor TraceAccess::descriptor(const lang::Tile& base,
                                               const std::vector<lang::Tile>& extents,
                                               const std::vector<lang::Tile>& strides,
                                               const lang::Shape& block_shape) {
  lang::TensorDescriptor result;
  result.base_ = base;
  std::ranges::copy(extents, result.extents_);
  std::ranges::copy(strides, result.strides_);
  result.block_shape_ = block_shape;
  return result;
}

}  // namespace kiln::detail
