// Two passes that account for shared memory: one makes scratch explicit, and one places everything.
#include <algorithm>

#include "ir/builder.h"
#include "ir/exchange.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/shared_memory.h"

namespace kiln::passes {
namespace {

using namespace ir;

// The trips through shared memory that an op makes, one after another.
std::vector<Exchange> exchanges_of(const Op& op, const Target& target, int warp_count) {
  if (op.kind == OpKind::atomic) {
    // One thread does each atomic, and its duplicates need the result.
    const Layout layout = layout_or_scalar(op.result()->type, target.wave_size, warp_count);
    if (op.result()->uses.empty() || layout.warps.duplicate_mask() == 0) return {};
    return {{layout, layout}};
  }
  std::vector<Exchange> exchanges;
  if (op.kind == OpKind::convert_layout) {
    const Type type = op.result()->type;
    const Exchange exchange{*op.operand(0)->type.layout(), *type.layout()};
    const Conversion conversion =
        plan_conversion(exchange.from, exchange.to, type.element().bytes());
    if (conversion.kind == ConversionKind::shared_memory) exchanges.push_back(exchange);
  } else if (op.kind == OpKind::reduce) {
    auto exchange = plan_reduction(*op.operand(0)->type.layout(), op.attr<AxisAttr>().axis);
    if (exchange) exchanges.push_back(*exchange);
  } else if (op.kind == OpKind::scan) {
    for (const ScanStep& step : plan_scan(*op.result()->type.layout(), op.attr<ScanAttr>().axis)) {
      if (step.exchange) exchanges.push_back(*step.exchange);
    }
  }
  return exchanges;
}

absl::Status allocate_tensor_memory(Function& function, const Target& target) {
  const Placement placement = place_buffers(function, Memory::tensor);
  if (placement.entries.empty()) return absl::OkStatus();
  if (placement.total_bytes > target.tensor_memory_columns) {
    return absl::ResourceExhaustedError(
        absl::StrCat(placement.entries.front().op->location.text(), ": kernel `", function.name,
                     "` needs ", placement.total_bytes, " columns of tensor memory, but ",
                     target.name, " has ", target.tensor_memory_columns, ": use smaller tiles"));
  }
  for (const auto& [op, offset, columns] : placement.entries)
    op->attr<AllocAttr>().offset = static_cast<int>(offset);
  // The warps that load the results are the last to use it.
  const std::vector<Op*> partitions = find_ops(function.body(), OpKind::partitions);
  const Region* last_user = partitions.empty() ? &function.body() : partitions[0]->regions[0];
  Builder::before(function, last_user->last).effect(OpKind::tmem_free, {});
  return absl::OkStatus();
}

}  // namespace

absl::Status make_scratch(Function& function, const Target& target) {
  walk(function.body(), [&](Op* op) {
    if (op->scratch()) return;
    int bytes = 0;
    for (const Exchange& exchange : exchanges_of(*op, target, warp_count(function, op->parent))) {
      const int each = plan_buffer(exchange, widest_result_bytes(*op), target.banks).bytes;
      bytes = std::max(bytes, each * static_cast<int>(op->results.size()));
    }
    if (op->kind == OpKind::reduce_blocks) {
      // Two inboxes, each with a signal, and a double word for each position of each block's
      // inputs.
      const int places = std::ssize(op->results) << Cover(op->result()->type.shape()).bits();
      bytes = 2 * 8 * (1 + function.attr.num_ctas * places);
    }
    if (bytes == 0) return;
    // Counted in words, which keeps the largest within the limit on a shape.
    const Dims shape = {bytes / 8};
    const Type type = Type::shared({DType::uint64}, shape, SharedLayout::dense(shape));
    op->add_operand(Builder::before(function, op).value(OpKind::shared_alloc, {}, type));
  });
  return absl::OkStatus();
}

absl::Status allocate_shared(Function& function, const Target& target) {
  if (absl::Status status = allocate_tensor_memory(function, target); !status.ok()) return status;
  const Placement placement = place_buffers(function);
  if (placement.total_bytes > target.shared_bytes) {
    const Placement::Entry& largest = placement.entries.front();
    return absl::ResourceExhaustedError(absl::StrCat(
        largest.op->location.text(), ": kernel `", function.name, "` needs ", placement.total_bytes,
        " bytes of shared memory, but ", target.name, " has ", target.shared_bytes,
        "; the largest buffer, here, takes ", largest.bytes, ": use smaller tiles"));
  }
  for (const auto& [op, offset, bytes] : placement.entries) {
    int& place = op->kind == OpKind::channel ? op->attr<ChannelAttr>().signals
                                             : op->attr<AllocAttr>().offset;
    place = static_cast<int>(offset);
  }
  function.attr.shared_bytes = static_cast<int>(placement.total_bytes);
  function.attr.level = Level::allocated;
  return absl::OkStatus();
}

}  // namespace kiln::passes
