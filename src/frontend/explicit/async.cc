// Copies, dots, mbarriers and channels for a whole partition, built from per-thread intrinsics.
#include <kiln/blackwell.h>
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/control.h>

#include <algorithm>

#include "frontend/explicit/access.h"
#include "ir/queries.h"

namespace kiln {
namespace {

using namespace frontend;
using detail::BufferAccess;
using ir::OpKind;
using ir::Type;
using ir::Value;
using lang::debug_barrier;

constexpr int kWarpLanes = 32;

int cluster_size() {
  const Trace* trace = Trace::current();
  return trace ? trace->function().attr.cluster_size : 1;
}

int bytes_of(DType dtype, const lang::Shape& shape) {
  return static_cast<int>(ir::element_count({shape.begin(), shape.end()})) * ir::byte_width(dtype);
}

// Whether threads load from a buffer or a view of it, as far as the kernel has been traced.
bool is_loaded(const Value* buffer) {
  return std::ranges::any_of(buffer->uses, [](const ir::Use& use) {
    const OpKind kind = use.user->kind;
    const bool is_view = kind == OpKind::shared_view || kind == OpKind::shared_permute;
    return kind == OpKind::shared_load || (is_view && is_loaded(use.user->result()));
  });
}

Tile start_dot(absl::FunctionRef<Value*(Trace&)> left, const SharedBuffer& b, const Operand& acc,
               const AsyncDotOptions& options) {
  return traced("dot_async", line_of(acc), [&](Trace& trace) -> Value* {
    const ir::Values operands = {left(trace), BufferAccess::value(trace, b), value_of(trace, acc),
                                 truth_of(trace, options.use_acc)};
    if (!operands[0] || !operands[1]) return nullptr;
    return trace.builder().value(OpKind::dot_async, operands, operands[2]->type);
  });
}

// Calls issue(a box's coordinates from the innermost, its address in shared memory) in one thread.
void for_each_box(const tma::TensorDescriptor& tensor, const std::vector<Operand>& offsets,
                  const SharedBuffer& buffer,
                  absl::FunctionRef<void(const ptx::Coordinates&, const Tile&)> issue) {
  Trace* trace = Trace::current();
  if (!trace || !block_buffer(*trace, buffer, tensor.dtype(), tensor.block_shape(), tensor.layout(),
                              offsets)) {
    return;
  }
  const ir::Dims block(tensor.block_shape().begin(), tensor.block_shape().end());
  const ir::Dims box(tensor.box_shape().begin(), tensor.box_shape().end());
  one_thread([&] {
    for (int index = 0; index < ir::element_count(block) / ir::element_count(box); ++index) {
      std::vector<Operand> corner(block.size());
      ptx::Coordinates coordinates;
      int rest = index;
      for (int dim : ir::row_major_order(std::ssize(block))) {
        const int count = block[dim] / box[dim];
        corner[dim] = rest % count * box[dim];
        rest /= count;
        coordinates.emplace_back(
            trace->tile(scalar_as(*trace, "an offset", offsets[dim], DType::int32)) + corner[dim]);
      }
      issue(coordinates, buffer.address(corner));
    }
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

void Mbarrier::arrive(SourceLine line) const {
  const Call call("arrive", line);
  debug_barrier();
  one_thread([&] { ptx::mbarrier_arrive(address_); });
}

void Mbarrier::expect(const Operand& bytes) const {
  const Call call("expect", line_of(bytes));
  debug_barrier();
  one_thread([&] { ptx::mbarrier_arrive_expect_tx(address_, bytes); });
}

void Mbarrier::wait(const Operand& parity) const {
  const Call call("wait", line_of(parity));
  per_thread([&] { ptx::mbarrier_try_wait(address_, parity); });
}

Mbarriers::Mbarriers(int count, int arrivals, SourceLine line) {
  const Call call("Mbarriers", line);
  constexpr int kMostMbarriers = 1024;
  constexpr int kMostArrivals = (1 << 20) - 1;
  if (count < 1 || count > kMostMbarriers || arrivals < 1 || arrivals > kMostArrivals) {
    fail("Mbarriers", line,
         absl::StrCat("cannot make ", count, " mbarriers for ", arrivals, " arrivals"));
    return;
  }
  if (const Trace* trace = Trace::current(); trace && trace->builder().region()->parent) {
    fail("Mbarriers", line, "make it outside any loop, branch or partition");
    return;
  }
  words_ = allocate_shared_memory(DType::uint64, {count});
  one_thread([&] {
    for (int index = 0; index < count; ++index)
      ptx::mbarrier_init(words_.address({index}), arrivals);
    ptx::fence_mbarrier_init();
    ptx::fence_proxy_async(ptx::Space::shared_cta);
  });
  if (cluster_size() == 1) {
    debug_barrier();
    return;
  }
  per_thread([] {
    ptx::barrier_cluster_arrive({.sem = ptx::Semantic::relaxed});
    ptx::barrier_cluster_wait();
  });
}

Mbarrier Mbarriers::operator[](const Operand& position) const {
  return Mbarrier(words_.address({position}, line_of(position)));
}

Channel::Channel(const std::vector<ChannelBuffer>& buffers, const ChannelOptions& options,
                 SourceLine line)
    : options_(options),
      filled_(options.slots, 1, line),
      freed_(options.slots,
             std::clamp(options.consumer_warps, 0, kWarpLanes) *
                 (options.multicast ? cluster_size() : 1),
             line) {
  const Call call("Channel", line);
  for (const ChannelBuffer& buffer : buffers) {
    lang::Shape shape = buffer.shape;
    shape.insert(shape.begin(), options.slots);
    rings_.push_back(allocate_shared_memory(buffer.dtype, shape, buffer.layout));
  }
}

void Channel::Cursor::advance(int slots) {
  const Tile wraps = slot == slots - 1;
  slot = lang::where(wraps, 0, slot + 1);
  parity ^= wraps.to(DType::int32);
}

Channel::Slot Channel::slot_at(const Cursor& cursor) const {
  Slot slot{.filled = filled_[cursor.slot]};
  for (const SharedBuffer& ring : rings_) slot.buffers.push_back(ring.index(cursor.slot));
  return slot;
}

Channel::Slot Channel::acquire(SourceLine line) {
  const Call call("acquire", line);
  // The first time round, this asks for the phase before the first, which counts as ended.
  freed_[producing_.slot].wait(producing_.parity ^ 1);
  return slot_at(producing_);
}

void Channel::commit(SourceLine line) {
  const Call call("commit", line);
  const Slot slot = slot_at(producing_);
  if (options_.filled_by_copies) {
    int bytes = 0;
    for (const SharedBuffer& buffer : slot.buffers)
      bytes += bytes_of(buffer.dtype(), buffer.shape());
    slot.filled.expect(bytes);
  } else {
    per_thread([] { ptx::fence_proxy_async(ptx::Space::shared_cta); });
    slot.filled.arrive();
  }
  producing_.advance(options_.slots);
}

Channel::Slot Channel::wait(SourceLine line) {
  const Call call("wait", line);
  Slot slot = slot_at(waiting_);
  slot.filled.wait(waiting_.parity);
  waiting_.advance(options_.slots);
  return slot;
}

void Channel::release(SourceLine line) {
  const Call call("release", line);
  Trace* trace = Trace::current();
  const bool threads_read = trace && std::ranges::any_of(rings_, [&](const SharedBuffer& ring) {
                              const Value* value = BufferAccess::value(*trace, ring);
                              return value && is_loaded(value);
                            });
  const Tile freed = freed_[releasing_.slot].address();
  per_thread([&] {
    // One lane arrives for its warp, so it must come after the other lanes' loads.
    if (threads_read && options_.filled_by_copies) ptx::fence_proxy_async(ptx::Space::shared_cta);
    if (threads_read) cuda::warp_sync();
    const Tile lane = thread_index() & (kWarpLanes - 1);
    if (options_.multicast && cluster_size() > 1) {
      // Every block that copies into the slot must hear of it, each from one lane.
      ptx::mbarrier_arrive(freed, {.cta_id = lane, .pred = lane < cluster_size()});
    } else {
      ptx::mbarrier_arrive(freed, {.pred = lane == 0});
    }
  });
  releasing_.advance(options_.slots);
}

void Channel::commit_after_products(SourceLine line) {
  const Call call("commit_after_products", line);
  one_thread([&] { ptx::tcgen05_commit(filled_[producing_.slot].address()); });
  producing_.advance(options_.slots);
}

void Channel::release_after_products(SourceLine line) {
  const Call call("release_after_products", line);
  const bool to_all = options_.multicast && cluster_size() > 1;
  const Operand blocks = to_all ? Operand((1 << cluster_size()) - 1) : Operand();
  one_thread([&] { ptx::tcgen05_commit(freed_[releasing_.slot].address(), 1, blocks); });
  releasing_.advance(options_.slots);
}

tma::TensorDescriptor BufferAccess::descriptor(const Operand& base,
                                               const std::vector<Operand>& shape,
                                               const std::vector<Operand>& strides,
                                               const lang::Shape& block_shape,
                                               const NVMMASharedLayout& layout) {
  tma::TensorDescriptor tensor;
  tensor.map_ = traced("make_tensor_descriptor", line_of(base), [&](Trace& trace) -> Value* {
    ir::Values operands = tensor_values(trace, base, shape, strides, block_shape);
    if (operands.empty()) return nullptr;
    const int rank = std::ssize(block_shape);
    operands.resize(operands.size() + rank, trace.builder().int32(0));

    tensor.dtype_ = operands[0]->type.dtype();
    tensor.is_const_ = operands[0]->type.element().is_const;
    tensor.layout_ = {layout.swizzle_byte_width, rank};
    const ir::Dims block = checked_shape(trace, block_shape);
    const int bytes = ir::byte_width(tensor.dtype_);
    const std::optional<ir::SharedLayout> built =
        shared_layout(trace, tensor.layout_, tensor.dtype_, block);
    if (!built) return nullptr;
    const std::optional<ir::Panels> panels = built->as_panels(block, bytes);
    const std::optional<ir::Dims> box =
        panels ? ir::engine_box(block, bytes, *panels) : std::nullopt;
    if (!box || layout.transposed) {
      return trace.fail("the copy engine cannot fill a ", layout.transposed ? "transposed " : "",
                        ir::shape_text(block), " block with a few boxes of up to 256 a side");
    }
    tensor.block_shape_ = block_shape;
    tensor.box_shape_.assign(box->begin(), box->end());
    return trace.builder().value(OpKind::tensor_map, operands, Type::tile(DType::uint64),
                                 ir::TensorMapAttr{*box, panels->swizzled ? panels->row_bytes : 0});
  });
  return tensor;
}

namespace tma {

int TensorDescriptor::block_bytes() const { return bytes_of(dtype_, block_shape_); }

TensorDescriptor make_tensor_descriptor(const Operand& base, const std::vector<Operand>& shape,
                                        const std::vector<Operand>& strides,
                                        const lang::Shape& block_shape,
                                        const NVMMASharedLayout& layout) {
  return BufferAccess::descriptor(base, shape, strides, block_shape, layout);
}

void async_load(const TensorDescriptor& source, const std::vector<Operand>& offsets,
                const Mbarrier& mbarrier, const SharedBuffer& destination,
                const LoadOptions& options, SourceLine line) {
  const Call call("async_load", line);
  for_each_box(
      source, offsets, destination, [&](const ptx::Coordinates& coordinates, const Tile& place) {
        ptx::cp_async_bulk_tensor_global_to_cluster(place, mbarrier.address(), source.tensor_map(),
                                                    coordinates, {.cta_mask = options.multicast});
      });
}

void async_store(const TensorDescriptor& destination, const std::vector<Operand>& offsets,
                 const SharedBuffer& source, SourceLine line) {
  const Call call("async_store", line);
  if (BufferAccess::is_const(destination)) {
    return fail("async_store", line,
                "the tensor is const: drop the const from the kernel's parameter");
  }
  fence_async_shared();
  for_each_box(
      destination, offsets, source, [&](const ptx::Coordinates& coordinates, const Tile& place) {
        ptx::cp_async_bulk_tensor_shared_to_global(place, destination.tensor_map(), coordinates);
      });
  one_thread([] { ptx::cp_async_bulk_commit_group(); });
}

void store_wait(int pending, SourceLine line) {
  const Call call("store_wait", line);
  one_thread([&] { ptx::cp_async_bulk_wait_group(pending); });
  debug_barrier();
}

}  // namespace tma
}  // namespace kiln
