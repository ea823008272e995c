// Holds what a kernel's author has chosen to the target, and picks instructions for their dots.
#include <algorithm>
#include <bit>
#include <numeric>

#include <absl/container/flat_hash_set.h>

#include "analysis/index_analysis.h"
#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/plan.h"
#include "status_macros.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr int kCopyAlignment = 16;
constexpr int kFewestRegisters = 24;
// Each partition has a barrier of its own, and the block keeps one.
constexpr size_t kMaxPartitions = 15;

absl::Status check_registers(const Op& op, const Target& target, int total_warps) {
  const Dims& warps = op.attr<PartitionAttr>().warps;
  const Dims& registers = op.attr<PartitionAttr>().registers;
  if (std::ranges::count(registers, 0) == std::ssize(registers)) return absl::OkStatus();
  if (target.partition_warps == 0) {
    return error_at(op.location, "warps cannot trade registers on ", target.name);
  }
  for (size_t index = 0; index < warps.size(); ++index) {
    const int count = registers[index];
    if (count < kFewestRegisters || count > round_up(target.registers_per_thread, kRegisterStep) ||
        count % kRegisterStep != 0 || warps[index] % target.partition_warps != 0) {
      return error_at(op.location, "to trade registers, every partition needs a multiple of ",
                      target.partition_warps, " warps and of 8 registers, from 24 to 256");
    }
  }
  const int at_launch = target.registers_at_launch(op.attr<PartitionAttr>().resident * total_warps *
                                                   target.wave_size);
  const int wanted = std::inner_product(warps.begin(), warps.end(), registers.begin(), 0);
  if (wanted <= at_launch * total_warps) return absl::OkStatus();
  return error_at(op.location, "the partitions ask for ", wanted * target.wave_size,
                  " registers, but the block has ", at_launch * total_warps * target.wave_size);
}

absl::Status check_partitions(const Function& function, const Op& op, const Target& target) {
  const Dims& warps = op.attr<PartitionAttr>().warps;
  const auto is_valid = [](int count) {
    return count > 0 && count <= 32 && std::has_single_bit(unsigned(count));
  };
  if (warps.empty() || warps.size() > kMaxPartitions || !std::ranges::all_of(warps, is_valid)) {
    return error_at(op.location, "there may be 1 to ", kMaxPartitions,
                    " partitions, each of a power of two warps");
  }
  const int total = std::reduce(warps.begin(), warps.end());
  if (total * target.wave_size > target.max_threads) {
    return error_at(op.location, "the partitions have ", total, " warps, but ", target.name,
                    " runs at most ", target.max_threads / target.wave_size);
  }
  if (!target.has_named_barriers) {
    return error_at(op.location, target.name, " has no barriers for partitions of a block");
  }
  absl::Status status = check_registers(op, target, total);
  walk(function.body(), [&](const Op* inner) {
    const bool holds_tiles = std::ranges::any_of(
        inner->results, [](const Value* result) { return result->type.is_distributed(); });
    const bool writes = std::ranges::any_of(inner->info().effects.accesses, &Effect::writes);
    if (!partition_of(inner->parent) && (holds_tiles || writes)) {
      status.Update(error_at(inner->location, "tiles and stores belong inside a partition, since ",
                             "all of the partitions' warps run what comes before them"));
    } else if (inner->kind == OpKind::tensor_load || inner->kind == OpKind::tensor_store) {
      status.Update(error_at(inner->location, "in a partition, use tma::make_tensor_descriptor"));
    }
  });
  return status;
}

absl::Status check_layout(const Function& function, const Op& op, const Target& target) {
  const Layout layout = pinned_layout(op);
  const int warps = warp_count(function, op.parent);
  if (layout.lanes.inputs() == target.wave_size && layout.warps.inputs() == warps) {
    return absl::OkStatus();
  }
  return error_at(op.location, "the layout has ", layout.warps.inputs(), " warps of ",
                  layout.lanes.inputs(), " threads, but here there are ", warps, " of ",
                  target.wave_size);
}

absl::Status check_tensor_map(const Op& op, const IndexAnalysis& analysis, const Target& target) {
  if (!target.copy_engine || !target.copy_engine->takes_tensor_maps) {
    return error_at(
        op.location, "a tensor map needs sm90 or later, positive strides, extents ",
        "from 1 to 2^31 - 1, and for stores a last extent that is a multiple of 16 bytes");
  }
  const TensorOperands tensor(op);
  const auto is_aligned = [&](const Value* value) {
    return analysis[value].divisor * byte_width(tensor.base->type.dtype()) >= kCopyAlignment;
  };
  const auto fail = [&](const char* reason) {
    return error_at(op.location, "the copy engine cannot take this tensor: ", reason);
  };
  if (constant_integer(tensor.strides.back()) != 1) return fail("the last stride is not 1");
  if (!is_aligned(tensor.base) ||
      !std::ranges::all_of(tensor.strides.first(tensor.rank - 1), is_aligned)) {
    return fail("its base and its strides must be multiples of 16 bytes");
  }
  if (!std::ranges::all_of(op.operands(), is_known_at_launch)) {
    return fail("it depends on more than the kernel's arguments");
  }
  return absl::OkStatus();
}

// A copy cannot be split or transposed on its way, so its vectors must lie whole in the buffer.
absl::Status check_copy(const Op& op, const IndexAnalysis& analysis, const Target& target) {
  const AccessAttr access = analysis.widest_access(op);
  const Type buffer = op.block()->type;
  if (target.async_copy_bytes == 0 ||
      access.vector * buffer.element().bytes() < target.async_copy_bytes) {
    return error_at(op.location,
                    "async_copy needs aligned runs of at least 4 bytes under one mask");
  }
  const Cover cover(buffer.shape());
  for (uint32_t position : deposit_map((1U << cover.bits()) - 1).bases) {
    const int step = cover.coordinate(position, access.axis);
    const int offset = buffer.shared_layout()->offset(cover.coordinates(position));
    if (step != 0 && step < access.vector ? offset == step : offset % access.vector == 0) continue;
    return error_at(op.location, "async_copy moves runs of ", access.vector,
                    " elements along dimension ", access.axis,
                    ", which the buffer's layout splits");
  }
  return absl::OkStatus();
}

bool can_read(const MatrixInstruction& instruction, Type operand, int k_dim) {
  if (!operand.is_shared()) return true;
  const std::optional<Panels> panels =
      operand.shared_layout()->as_panels(operand.shape(), operand.element().bytes());
  return panels && panels->swizzled && (panels->inner_dim == k_dim || instruction.transposes);
}

absl::Status plan_product(const Function& function, Op& op, const Target& target) {
  const Type a = op.left()->type;
  const Type b = op.right()->type;
  const auto instruction =
      std::ranges::find_if(target.matrix_instructions, [&](const MatrixInstruction& row) {
        return row.asynchronous && target.tensor_memory_columns == 0 && row.a_dtype == a.dtype() &&
               row.b_dtype == b.dtype();
      });
  if (instruction == target.matrix_instructions.end()) {
    return error_at(op.location, target.name, " has no asynchronous dot of ", name_of(a.dtype()),
                    ": use tl::dot", target.tensor_memory_columns == 0 ? "" : " or tcgen05::mma");
  }
  const Dims& shape = op.result()->type.shape();
  if (a.rank() != 2 || shape[0] % instruction->m != 0 || shape[1] % instruction->n != 0 ||
      a.shape()[1] % instruction->k != 0) {
    return error_at(op.location, "dot_async takes matrices whose M, N and K are multiples of ",
                    instruction->m, ", ", instruction->n, " and ", instruction->k);
  }
  if (!can_read(*instruction, a, 1) || !can_read(*instruction, b, 0)) {
    return error_at(op.location, "dot_async reads buffers with a swizzled NVMMASharedLayout",
                    instruction->transposes ? "" : " whose inner dimension is K");
  }
  const int warps = warp_count(function, op.parent);
  int first_warp = 0;
  if (const Region* partition = partition_of(op.parent)) {
    for (const Region* earlier : partition->parent->regions) {
      if (earlier == partition) break;
      first_warp += warp_count(function, earlier);
    }
  }
  if (warps % instruction->warps() != 0 || first_warp % instruction->warps() != 0) {
    return error_at(op.location, "dot_async needs whole groups of ", instruction->warps(),
                    " warps, but has ", warps, " from warp ", first_warp);
  }
  op.attribute = MmaAttr{instruction->name,
                         share_among_warps(shape, *instruction, warps, /*rows_first=*/true)};
  return absl::OkStatus();
}

// A dot whose result reaches `accumulator` through nothing but carries, waits and pins.
const Op* find_product(const Value* accumulator) {
  absl::flat_hash_set<const Value*> seen;
  for (std::vector pending = {accumulator}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (value->defined_by(OpKind::dot_async)) return value->op;
    if (const std::optional<Carry> carry = carry_of(value)) {
      for (const Use& source : carry->sources()) pending.push_back(source.value());
    } else if (value->defined_by(OpKind::dot_wait) || value->defined_by(OpKind::pin_layout)) {
      pending.push_back(value->op->source());
    }
  }
  return nullptr;
}

// Registers that the matrix unit is writing must not be converted, so both sides keep its layout.
void pin_around(Function& function, Op* wait, const Target& target) {
  const Op* dot = find_product(wait->source());
  if (!dot) return;
  const auto& attr = dot->attr<MmaAttr>();
  const LayoutAttr layout = layout_attribute(tile_matrix_layouts(
      *target.find_matrix_instruction(attr.instruction), dot->left()->type.shape(),
      dot->result()->type.shape(), attr.warps, warp_count(function, wait->parent))[2]);
  wait->set_operand(
      0, Builder::before(function, wait).value(OpKind::pin_layout, {wait->source()}, layout));
  Value* after = Builder::after(function, wait).value(OpKind::pin_layout, {wait->result()}, layout);
  wait->result()->replace_uses_with(after);
  after->op->set_operand(Op::kSource, wait->result());
}

}  // namespace

absl::Status plan_explicit(Function& function, const Target& target) {
  std::vector<Op*> authored;
  walk(function.body(), [&](Op* op) {
    if (is_authored(*op)) authored.push_back(op);
  });
  if (function.attr.cluster_size > target.cluster_blocks) {
    return error_at(function.location, "a cluster of ", function.attr.cluster_size,
                    " blocks is more than the ", target.cluster_blocks, " of ", target.name);
  }
  if (authored.empty()) return absl::OkStatus();

  const IndexAnalysis analysis(function);
  for (Op* op : authored) {
    if (op->kind == OpKind::partitions) {
      KILN_RETURN_IF_ERROR(check_partitions(function, *op, target));
    } else if (op->kind == OpKind::tensor_map) {
      KILN_RETURN_IF_ERROR(check_tensor_map(*op, analysis, target));
    } else if (op->kind == OpKind::copy_in) {
      KILN_RETURN_IF_ERROR(check_copy(*op, analysis, target));
    } else if (op->kind == OpKind::dot_async) {
      KILN_RETURN_IF_ERROR(plan_product(function, *op, target));
    } else if (std::holds_alternative<LayoutAttr>(op->attribute)) {
      KILN_RETURN_IF_ERROR(check_layout(function, *op, target));
    }
  }
  for (Op* wait : find_ops(function.body(), OpKind::dot_wait)) pin_around(function, wait, target);
  return absl::OkStatus();
}

}  // namespace kiln::passes
