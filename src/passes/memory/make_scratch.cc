// Gives a buffer of shared memory to each op that passes values between warps or blocks.
#include <algorithm>

#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/layout/exchange.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

// The iterations through shared memory that an op makes, one after another.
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
    const Exchange exchange{*op.source()->type.layout(), *type.layout()};
    const Conversion conversion =
        plan_conversion(exchange.from, exchange.to, type.element().bytes());
    if (conversion.kind == ConversionKind::shared_memory) exchanges.push_back(exchange);
  } else if (op.kind == OpKind::reduce) {
    auto exchange = plan_reduction(*op.source()->type.layout(), op.attr<AxisAttr>().axis);
    if (exchange) exchanges.push_back(*exchange);
  } else if (op.kind == OpKind::scan) {
    for (const ScanStep& step : plan_scan(*op.result()->type.layout(), op.attr<ScanAttr>().axis)) {
      if (step.exchange) exchanges.push_back(*step.exchange);
    }
  }
  return exchanges;
}

}  // namespace

absl::Status make_scratch(Function& function, const Target& target) {
  walk(function.body(), [&](Op* op) {
    if (op->scratch()) return;
    int bytes = 0;
    for (const Exchange& exchange : exchanges_of(*op, target, warp_count(function, op->parent))) {
      const int each = plan_buffer(exchange, widest_result_bytes(*op), target).bytes;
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

}  // namespace kiln::passes
