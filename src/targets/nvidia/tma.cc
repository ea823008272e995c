// The tensor memory accelerator (PTX ISA 9.7.9.25), and mbarriers as the signals of its channels.
//
// Each slot has two. The full one expects the producer and the slot's bytes; the empty one expects
// a lane of each consumer warp.
#include <algorithm>

#include <absl/strings/str_format.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "ir/queries.h"
#include "targets/common/lower.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"

namespace kiln::targets::nvidia {
namespace {

using ir::OpKind;
using llvm::Value;

constexpr int kMbarrierBytes = 8;
constexpr int kTensorMapBytes = 128;
constexpr int kTensorMapAlignment = 64;

bool is_tensor_copy(const ir::Op* op) {
  return op->kind == OpKind::tensor_copy_in || op->kind == OpKind::tensor_copy_out;
}

TensorMapRequest map_for(const ir::Op& op) {
  const ir::TensorOperands tensor(op);
  const ir::Type block = op.operand(-1)->type;
  const int bytes = block.element().bytes();
  const ir::Panels panels = *block.shared_layout()->as_panels(block.shape(), bytes);
  return {tensor.base,
          {tensor.extents.begin(), tensor.extents.end()},
          {tensor.strides.begin(), tensor.strides.end()},
          *ir::engine_box(block.shape(), bytes, panels),
          panels.swizzled ? panels.row_bytes : 0};
}

}  // namespace

Tma::Tma(Emitter& emitter) : emitter_(emitter) {
  ir::walk(emitter.function.body(), [&](const ir::Op* op) {
    if (is_tensor_copy(op) && !llvm::is_contained(maps_, map_for(*op)))
      maps_.push_back(map_for(*op));
  });
}

void Tma::begin_kernel(llvm::Function& kernel) {
  llvm::LLVMContext& context = kernel.getContext();
  for (llvm::Argument& map :
       llvm::drop_begin(kernel.args(), emitter_.function.parameters().size())) {
    map.addAttr(llvm::Attribute::getWithByValType(
        context, llvm::ArrayType::get(emitter_.getInt8Ty(), kTensorMapBytes)));
    map.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(kTensorMapAlignment)));
    map.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
    map_parameters_.push_back(&map);
  }

  std::vector<ir::Op*> channels = ir::find_ops(emitter_.function.body(), OpKind::channel);
  std::erase_if(channels, [](const ir::Op* channel) {
    return channel->attr<ir::ChannelAttr>().transport != ir::Transport::engine;
  });
  if (channels.empty()) return;
  emitter_.in_one_thread([&] {
    for (Value* map : map_parameters_) {
      Ptx ptx(emitter_);
      ptx.run(absl::StrFormat("prefetch.tensormap %s;", ptx.address(map)));
    }
    for (const ir::Op* channel : channels) {
      for (int slot = 0; slot < ir::channel_depth(channel); ++slot) {
        for (Signal which : {Signal::full, Signal::empty}) {
          Ptx ptx(emitter_);
          ptx.run(absl::StrFormat("mbarrier.init.shared::cta.b64 %s, %d;",
                                  ptx.address(signal(*channel, which, emitter_.getInt32(slot))),
                                  which == Signal::full ? 1 : emitter_.function.attr.num_warps));
        }
      }
    }
    Ptx(emitter_).run("fence.proxy.async.shared::cta;");
  });
  emitter_.vendor->barrier();
}

Value* Tma::signal(const ir::Op& channel, Signal which, Value* slot) {
  const int first = channel.attr<ir::ChannelAttr>().signals +
                    (which == Signal::empty ? ir::channel_depth(&channel) * kMbarrierBytes : 0);
  return emitter_.CreatePtrAdd(emitter_.shared_address(first),
                               emitter_.CreateMul(slot, emitter_.getInt32(kMbarrierBytes)));
}

void Tma::wait_for_phase(Value* mbarrier, Value* parity) {
  Ptx ptx(emitter_);
  const std::string address = ptx.address(mbarrier);
  ptx.run(
      absl::StrFormat("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, "
                      "%s, %s; @!done bra again; }",
                      address, ptx.input(parity)));
}

void Tma::step_channel(const ir::Op& op, const Cursor& cursor) {
  const ir::Op& channel = *op.operand(0)->op;
  if (op.kind == OpKind::acquire) {
    Value* full = filling_[&channel] = signal(channel, Signal::full, cursor.slot);
    // The first time round, this asks for the phase before the first, which counts as complete.
    // The whole warp waits, so that it stays converged.
    emitter_.when(emitter_.partition.is_one_thread ? emitter_.getTrue()
                                                   : emitter_.CreateIsNull(emitter_.warp()),
                  [&] {
                    wait_for_phase(signal(channel, Signal::empty, cursor.slot),
                                   emitter_.CreateXor(cursor.phase, 1));
                  });
    int64_t bytes = 0;
    for (const ir::Value* slot : op.results) {
      bytes += ir::element_count(slot->type.shape()) * slot->type.element().bytes();
    }
    emitter_.in_one_thread([&] {
      Ptx ptx(emitter_);
      ptx.run(absl::StrFormat("mbarrier.arrive.expect_tx.shared::cta.b64 _, %s, %d;",
                              ptx.address(full), bytes));
    });
  } else if (op.kind == OpKind::wait) {
    wait_for_phase(signal(channel, Signal::full, cursor.slot), cursor.phase);
  } else if (op.kind == OpKind::release) {
    // A fence stands before the release if lanes read the slot themselves, and one speaks for all.
    if (op.previous && op.previous->kind == OpKind::proxy_fence) {
      emitter_.call(llvm::Intrinsic::nvvm_bar_warp_sync, emitter_.getVoidTy(),
                    {emitter_.getInt32(-1)});
    }
    Ptx ptx(emitter_);
    const std::string empty = ptx.address(signal(channel, Signal::empty, cursor.slot));
    ptx.run(absl::StrFormat("%smbarrier.arrive.shared::cta.b64 _, %s;",
                            ptx.when(emitter_.CreateIsNull(emitter_.lane())), empty));
  }
}

void Tma::for_each_box(const ir::Op& op,
                       llvm::function_ref<void(Value*, const Slots&, Value*)> issue) {
  const TensorMapRequest request = map_for(op);
  Value* map = map_parameters_[std::ranges::find(maps_, request) - maps_.begin()];
  const ir::TensorOperands tensor(op);
  const Buffer buffer = Buffer::of(emitter_, op.operand(-1));
  for (int box = 0; box < ir::element_count(buffer.shape) / ir::element_count(request.box); ++box) {
    ir::Dims corner(tensor.rank);
    Slots coordinates;
    int rest = box;
    for (int dim : ir::row_major_order(tensor.rank)) {
      const int count = buffer.shape[dim] / request.box[dim];
      corner[dim] = rest % count * request.box[dim];
      rest /= count;
      coordinates.push_back(
          emitter_.CreateAdd(emitter_.scalar(tensor.offsets[dim]), emitter_.getInt32(corner[dim])));
    }
    issue(map, coordinates,
          emitter_.advance(buffer.address, buffer.layout.offset(corner) * buffer.place_bytes));
  }
}

void Tma::copy_in(const ir::Op& op) {
  emitter_.in_one_thread([&] {
    for_each_box(op, [&](Value* map, const Slots& coordinates, Value* place) {
      Ptx ptx(emitter_);
      const std::array operands = {ptx.address(place), ptx.input(map), ptx.inputs(coordinates),
                                   ptx.address(filling_[ir::channel_of(op.operand(-1))])};
      ptx.run(
          absl::StrFormat("cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::"
                          "bytes %s, [%s, %s], %s;",
                          coordinates.size(), operands[0], operands[1], operands[2], operands[3]));
    });
  });
}

void Tma::copy_out(const ir::Op& op) {
  Value* signs = emitter_.getInt32(0);
  for (const ir::Value* offset : ir::TensorOperands(op).offsets) {
    signs = emitter_.CreateOr(signs, emitter_.scalar(offset));
  }
  emitter_.in_one_thread([&] {
    emitter_.when(emitter_.CreateIsNotNeg(signs), [&] {
      for_each_box(op, [&](Value* map, const Slots& coordinates, Value* place) {
        Ptx ptx(emitter_);
        const std::array operands = {ptx.input(map), ptx.inputs(coordinates), ptx.address(place)};
        ptx.run(
            absl::StrFormat("cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [%s, %s], %s;",
                            coordinates.size(), operands[0], operands[1], operands[2]));
      });
      Ptx(emitter_).run("cp.async.bulk.commit_group;");
    });
    emitter_.when(emitter_.CreateIsNeg(signs), [&] { copy_out_by_elements(op); });
  });
}

// The engine faults on a store that starts at a negative coordinate. That is rare enough for the
// smallest code to be the best: the issuing thread does it alone.
void Tma::copy_out_by_elements(const ir::Op& op) {
  copy_block_by_elements(emitter_, op, emitter_.getInt32(0), 1);
  // The barriers around this op were placed for a copy by the engine.
  Ptx(emitter_).run("fence.proxy.async;");
}

void Tma::wait_for_copies_out(ir::Space space) {
  emitter_.in_one_thread([&] {
    Ptx(emitter_).run(space == ir::Space::shared ? "cp.async.bulk.wait_group.read 0;"
                                                 : "cp.async.bulk.wait_group 0;");
  });
}

}  // namespace kiln::targets::nvidia
