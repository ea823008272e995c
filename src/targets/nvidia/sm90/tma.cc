// The tensor memory accelerator (PTX ISA 9.7.9.25), and mbarriers as the signals of its channels.
//
// Each slot has two. The full one expects the producer and the slot's bytes; the empty one expects
// a lane of each consumer warp, and with multicast of those of every block in the cluster. Where a
// producer's threads copy for themselves, the full one expects each of them, once its copies land.
#include <algorithm>

#include <absl/strings/str_format.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "ir/hardware/hardware.h"
#include "ir/layout/warp_boxes.h"
#include "ir/queries.h"
#include "targets/common/lower.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"

namespace kiln::targets::nvidia {
namespace {

using ir::OpKind;
using llvm::Value;

constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;

TensorMapRequest map_for(const ir::Op& op, const ir::Dims& shape, const ir::SharedLayout& layout,
                         const ir::Dims& whole) {
  const ir::TensorOperands tensor(op);
  const int bytes = ir::byte_width(tensor.base->type.dtype());
  const ir::Panels panels = *layout.as_panels(whole, bytes);
  return {tensor.base,
          {tensor.extents.begin(), tensor.extents.end()},
          {tensor.strides.begin(), tensor.strides.end()},
          tensor.by_rows() ? ir::Dims{1, panels.row_bytes / bytes}
                           : *ir::engine_box(shape, bytes, panels),
          panels.swizzled ? panels.row_bytes : 0};
}

TensorMapRequest authored_map(const ir::Op& op) {
  const ir::TensorOperands tensor(op);
  const auto& [box, swizzle_bytes] = op.attr<ir::TensorMapAttr>();
  return {tensor.base,
          {tensor.extents.begin(), tensor.extents.end()},
          {tensor.strides.begin(), tensor.strides.end()},
          box,
          swizzle_bytes};
}

bool is_multicast(const ir::Value* view) {
  const ir::Op* channel = ir::channel_of(view);
  return channel && (channel->attr<ir::ChannelAttr>().multicast >> view->index() & 1) != 0;
}

// The part of a buffer that this block's copy moves.
ir::Dims copied_shape(const ir::Value* view, int blocks) {
  const ir::Type type = view->type;
  if (!is_multicast(view)) return type.shape();
  const int bytes = type.element().bytes();
  return *ir::multicast_share(type.shape(), bytes,
                              *type.shared_layout()->as_panels(type.shape(), bytes), blocks);
}

// The blocks that take part in a channel.
int blocks_of(const ir::Op& channel, const ir::Function& function) {
  return channel.attr<ir::ChannelAttr>().spans_blocks() ? function.attr.num_ctas : 1;
}

// How many arrivals fill a slot. A producer that copies has as many warps as the consumers.
int count_commits(const ir::Op& channel, const Emitter& emitter) {
  const bool by_threads = channel.attr<ir::ChannelAttr>().transport == ir::Transport::producer_copy;
  return by_threads ? emitter.function.attr.num_warps * emitter.chip.wave_size : 1;
}

// How many arrivals free a slot.
int count_releases(const ir::Op& channel, const ir::Function& function) {
  const auto& attr = channel.attr<ir::ChannelAttr>();
  if (!attr.released_by_unit) return function.attr.num_warps * blocks_of(channel, function);
  return attr.is_paired ? 1 : blocks_of(channel, function);
}

}  // namespace

Tma::Tma(Emitter& emitter) : emitter_(emitter), built_(emitter) {
  ir::walk(emitter.function.body(), [&](const ir::Op* op) {
    const auto request = [&](const ir::Dims& shape, ir::Type buffer) {
      TensorMapRequest map = map_for(*op, shape, *buffer.shared_layout(), buffer.shape());
      if (!ir::is_described_at_launch(*op)) return built_.add(std::move(map));
      if (!llvm::is_contained(maps_, map)) maps_.push_back(std::move(map));
    };
    if (op->kind == OpKind::tensor_copy_in || op->kind == OpKind::tensor_copy_out) {
      request(copied_shape(op->block(), emitter.function.attr.num_ctas), op->block()->type);
    } else if (op->kind == OpKind::warp_copy_out) {
      for (const ir::WarpBox& box : ir::plan_warp_boxes(op->block_of_warps()->type)) {
        request(box.buffer.shape(), box.buffer);
      }
    } else if (op->kind == OpKind::tensor_map && !llvm::is_contained(maps_, authored_map(*op))) {
      maps_.push_back(authored_map(*op));
    }
  });
}

Value* Tma::address_of_map(const ir::Op& op) {
  Value* map = map_parameters_[std::ranges::find(maps_, authored_map(op)) - maps_.begin()];
  return emitter_.CreatePtrToInt(map, emitter_.getInt64Ty());
}

void Tma::begin_kernel(llvm::Function& kernel) {
  llvm::LLVMContext& context = kernel.getContext();
  for (llvm::Argument& map : llvm::drop_begin(kernel.args(), kernel.arg_size() - maps_.size())) {
    map.addAttr(llvm::Attribute::getWithByValType(
        context, llvm::ArrayType::get(emitter_.getInt8Ty(), kTensorMapBytes)));
    map.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(kTensorMapAlignment)));
    map.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
    map_parameters_.push_back(&map);
  }

  std::vector<ir::Op*> channels = ir::find_ops(emitter_.function.body(), OpKind::channel);
  std::erase_if(channels, [](const ir::Op* channel) {
    return !is_signalled(channel->attr<ir::ChannelAttr>().transport);
  });
  if (channels.empty()) return;
  const ir::Function& function = emitter_.function;
  const bool is_shared_by_blocks = std::ranges::any_of(
      channels, [&](const ir::Op* channel) { return blocks_of(*channel, function) > 1; });
  emitter_.in_one_thread([&] {
    for (Value* map : map_parameters_) {
      Ptx ptx(emitter_);
      ptx.run(absl::StrFormat("prefetch.tensormap %s;", ptx.address(map)));
    }
    for (const ir::Op* channel : channels) {
      const int commits = count_commits(*channel, emitter_);
      const int releases = count_releases(*channel, function);
      for (int slot = 0; slot < ir::channel_depth(channel); ++slot) {
        for (Signal which : {Signal::full, Signal::empty}) {
          Ptx ptx(emitter_);
          ptx.run(absl::StrFormat("mbarrier.init.shared::cta.b64 %s, %d;",
                                  ptx.address(signal(*channel, which, emitter_.getInt32(slot))),
                                  which == Signal::full ? commits : releases));
        }
      }
    }
    Ptx(emitter_).run(is_shared_by_blocks ? "fence.mbarrier_init.release.cluster;"
                                          : "fence.proxy.async.shared::cta;");
  });
  if (is_shared_by_blocks) return cluster_barrier(emitter_, true);
  emitter_.vendor->barrier();
}

Value* Tma::signal(const ir::Op& channel, Signal which, Value* slot) {
  const int first = channel.attr<ir::ChannelAttr>().signals +
                    (which == Signal::empty ? ir::channel_depth(&channel) * ir::kMbarrierBytes : 0);
  return emitter_.CreatePtrAdd(emitter_.shared_address(first),
                               emitter_.CreateMul(slot, emitter_.getInt32(ir::kMbarrierBytes)));
}

void wait_for_phase(Emitter& emitter, Value* mbarrier, Value* parity) {
  Ptx ptx(emitter);
  const std::string address = ptx.address(mbarrier);
  ptx.run(
      absl::StrFormat("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, "
                      "%s, %s; @!done bra again; }",
                      address, ptx.input(parity)));
}

void Tma::step_channel(const ir::Op& op, const Cursor& cursor) {
  const ir::Op& channel = *op.channel();
  const auto& attr = channel.attr<ir::ChannelAttr>();
  const bool is_computed = attr.transport == ir::Transport::matrix_unit;
  const bool by_threads = attr.transport == ir::Transport::producer_copy;
  if (op.kind == OpKind::acquire && (is_computed || by_threads)) {
    // Any warp may store to the slot.
    wait_for_phase(emitter_, signal(channel, Signal::empty, cursor.slot),
                   emitter_.CreateXor(cursor.phase, 1));
  } else if (op.kind == OpKind::commit && by_threads) {
    Ptx ptx(emitter_);
    ptx.run(absl::StrFormat("cp.async.mbarrier.arrive.noinc.shared::cta.b64 %s;",
                            ptx.address(signal(channel, Signal::full, cursor.slot))));
  } else if (op.kind == OpKind::commit && is_computed) {
    arrive_after_products(emitter_, signal(channel, Signal::full, cursor.slot),
                          blocks_of(channel, emitter_.function));
  } else if (op.kind == OpKind::wait && attr.released_by_unit) {
    // Other warps do not hold up the ring, so they might miss a phase.
    emitter_.when(emitter_.CreateIsNull(emitter_.warp()), [&] {
      wait_for_phase(emitter_, signal(channel, Signal::full, cursor.slot), cursor.phase);
    });
  } else if (op.kind == OpKind::release && attr.released_by_unit) {
    arrive_after_products(emitter_, signal(channel, Signal::empty, cursor.slot),
                          blocks_of(channel, emitter_.function));
  } else if (op.kind == OpKind::acquire) {
    filling_[&channel] = signal(channel, Signal::full, cursor.slot);
    // The first time round, this asks for the phase before the first, which counts as complete.
    // The whole warp waits, so that it stays converged.
    emitter_.when(emitter_.partition.is_one_thread ? emitter_.getTrue()
                                                   : emitter_.CreateIsNull(emitter_.warp()),
                  [&] {
                    wait_for_phase(emitter_, signal(channel, Signal::empty, cursor.slot),
                                   emitter_.CreateXor(cursor.phase, 1));
                  });
  } else if (op.kind == OpKind::commit) {
    emitter_.in_one_thread([&] {
      Ptx ptx(emitter_);
      const std::string full = ptx.address(signal(channel, Signal::full, cursor.slot));
      ptx.run(absl::StrFormat("%smbarrier.arrive.shared::cta.b64 _, %s;",
                              ptx.when(emitter_.scalar(op.is_acquired())), full));
    });
  } else if (op.kind == OpKind::wait) {
    wait_for_phase(emitter_, signal(channel, Signal::full, cursor.slot), cursor.phase);
  } else if (op.kind == OpKind::release) {
    // A fence stands before the release if lanes read the slot themselves, and one speaks for all.
    if (is_computed || by_threads || (op.previous && op.previous->kind == OpKind::proxy_fence)) {
      emitter_.call(llvm::Intrinsic::nvvm_bar_warp_sync, emitter_.getVoidTy(),
                    {emitter_.getInt32(-1)});
    }
    // One lane tells each block that fills the slot.
    const int blocks = attr.is_paired ? 1 : blocks_of(channel, emitter_.function);
    Value* empty = signal(channel, Signal::empty, cursor.slot);
    if (attr.spans_blocks()) {
      empty = address_in_block(emitter_, empty, emitter_.CreateAnd(emitter_.lane(), blocks - 1));
    }
    Ptx ptx(emitter_);
    const std::string address = ptx.address(empty);
    ptx.run(absl::StrFormat(
        "%smbarrier.arrive.shared::%s.b64 _, %s;",
        ptx.when(emitter_.CreateICmpULT(emitter_.lane(), emitter_.getInt32(blocks))),
        attr.spans_blocks() ? "cluster" : "cta", address));
  }
}

void Tma::for_each_box(const ir::Op& op, const Buffer& buffer, const Slots& offsets,
                       llvm::function_ref<void(Value*, const Slots&, Value*)> issue) {
  const ir::Dims& whole =
      op.kind == OpKind::warp_copy_out ? buffer.shape : op.block()->type.shape();
  const TensorMapRequest request = map_for(op, buffer.shape, buffer.layout, whole);
  Value* map = built_.has(request)
                   ? built_.use(request)
                   : map_parameters_[std::ranges::find(maps_, request) - maps_.begin()];
  const int rank = std::ssize(offsets);
  for (int box = 0; box < ir::element_count(buffer.shape) / ir::element_count(request.box); ++box) {
    ir::Dims corner(rank);
    Slots coordinates;
    int rest = box;
    for (int dim : ir::row_major_order(rank)) {
      const int count = buffer.shape[dim] / request.box[dim];
      corner[dim] = rest % count * request.box[dim];
      rest /= count;
      coordinates.push_back(emitter_.CreateAdd(offsets[dim], emitter_.getInt32(corner[dim])));
    }
    issue(map, coordinates,
          emitter_.advance(buffer.address, buffer.layout.offset(corner) * buffer.place_bytes));
  }
}

Value* Tma::map_of_rows(const ir::Op& op) {
  const ir::Type type = op.block()->type;
  const TensorMapRequest request = map_for(op, type.shape(), *type.shared_layout(), type.shape());
  return map_parameters_[std::ranges::find(maps_, request) - maps_.begin()];
}

void Tma::copy_in(const ir::Op& op) {
  if (ir::TensorOperands(op).by_rows()) {
    return gather_rows(emitter_, op, map_of_rows(op), filling_[ir::channel_of(op.block())]);
  }
  emitter_.in_one_thread([&] {
    const Slots offsets = block_offsets(emitter_, op);
    Value* is_plain = ir::is_described_at_launch(op) ? emitter_.getTrue() : built_.can_describe(op);
    for (const auto& [dim, offset] : llvm::enumerate(offsets)) {
      if ((op.attr<ir::TensorAttr>().open >> dim & 1) == 0) continue;
      is_plain = emitter_.both(is_plain, emitter_.CreateIsNotNeg(offset));
    }
    emitter_.when(is_plain, [&] { load_boxes(op); });
    // The engine has no map for this tensor, or would give zeros where the pointers reached below
    // its start.
    emitter_.when(emitter_.CreateNot(is_plain), [&] {
      copy_block_by_elements(emitter_, op, Buffer::of(emitter_, op.block()), offsets,
                             emitter_.getInt32(0), 1);
      Ptx(emitter_).run("fence.proxy.async.shared::cta;");
    });
  });
}

void Tma::load_boxes(const ir::Op& op) {
  const ir::Value* view = op.block();
  const int blocks = emitter_.function.attr.num_ctas;
  Value* full = filling_[ir::channel_of(view)];
  // A pair's copies all signal the first block.
  const bool is_paired = ir::channel_of(view)->attr<ir::ChannelAttr>().is_paired;
  const int64_t bytes = ir::element_count(view->type.shape()) * view->type.element().bytes();
  Ptx expect(emitter_);
  const std::string own = expect.address(full);
  expect.run(absl::StrFormat(
      "%smbarrier.expect_tx.shared::cta.b64 %s, %d;",
      expect.when(is_paired ? emitter_.CreateIsNull(block_rank(emitter_)) : emitter_.getTrue()),
      own, is_paired ? 2 * bytes : bytes));
  if (is_paired) full = address_in_block(emitter_, full, emitter_.getInt32(0));
  Buffer share = Buffer::of(emitter_, view);
  Slots offsets = block_offsets(emitter_, op);
  share.shape = copied_shape(view, blocks);
  for (int dim = 0; dim < std::ssize(offsets); ++dim) {
    if (share.shape[dim] == view->type.shape()[dim]) continue;
    ir::Dims next(offsets.size(), 0);
    next[dim] = share.shape[dim];
    const auto times_rank = [&](int step) {
      return emitter_.CreateMul(block_rank(emitter_), emitter_.getInt32(step));
    };
    offsets[dim] = emitter_.CreateAdd(offsets[dim], times_rank(next[dim]));
    share.address = emitter_.CreatePtrAdd(
        share.address, times_rank(share.layout.offset(next) * share.place_bytes));
  }
  // On sm120, ptxas makes a call to the driver of any copy that may reach another block.
  const char* space = emitter_.chip.cluster_blocks > 1 ? "cluster" : "cta";
  for_each_box(op, share, offsets, [&](Value* map, const Slots& coordinates, Value* place) {
    Ptx ptx(emitter_);
    const std::array operands = {ptx.address(place), ptx.input(map), ptx.inputs(coordinates),
                                 ptx.address(full)};
    std::string modifiers = is_paired ? ".cta_group::2" : "";
    std::string last_operands;
    if (is_multicast(view)) {
      modifiers = ".multicast::cluster";
      last_operands = ", " + ptx.input(emitter_.getInt16((1 << blocks) - 1));
    }
    if (const ir::Eviction eviction = op.attr<ir::TensorAttr>().eviction;
        eviction != ir::Eviction::none) {
      modifiers += ".L2::cache_hint";
      last_operands += ", " + ptx.input(l2_policy(emitter_, eviction));
    }
    ptx.run(
        absl::StrFormat("cp.async.bulk.tensor.%dd.shared::%s.global.mbarrier::complete_tx::bytes%s "
                        "%s, [%s, %s], %s%s;",
                        coordinates.size(), space, modifiers, operands[0], operands[1], operands[2],
                        operands[3], last_operands));
  });
}

}  // namespace kiln::targets::nvidia
