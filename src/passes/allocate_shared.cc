// The three passes that account for shared memory: one makes scratch explicit, one gives the rings
// what is left, and one places everything.
#include <algorithm>

#include "ir/builder.h"
#include "ir/exchange.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/shared_memory.h"
#include "passes/stages.h"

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

void set_depth(Op* channel, int depth) {
  for (Value* buffer : channel->operands()) buffer->op->attr<AllocAttr>().slots = depth;
}

}  // namespace

absl::Status make_scratch(Function& function, const Target& target) {
  walk(function.body(), [&](Op* op) {
    if (op->scratch()) return;
    int bytes = 0;
    for (const Exchange& exchange : exchanges_of(*op, target, function.attr.num_warps)) {
      const int each = plan_buffer(exchange, widest_result_bytes(*op), target.banks).bytes;
      bytes = std::max(bytes, each * static_cast<int>(op->results.size()));
    }
    if (bytes == 0) return;
    // Counted in words, which keeps the largest within the limit on a shape.
    const Dims shape = {bytes / 8};
    const Type type = Type::shared({DType::uint64}, shape, SharedLayout::dense(shape));
    op->add_operand(Builder::before(function, op).value(OpKind::shared_alloc, {}, type));
  });
  return absl::OkStatus();
}

absl::Status size_rings(Function& function, const Target& target) {
  const AliasAnalysis aliases(function);
  std::vector<std::pair<Op*, int>> wishes;
  int limit = 1;
  for (Op* channel : find_ops(function.body(), OpKind::channel)) {
    const Stages stages = find_stages(channel);
    if (!stages.loop) continue;
    const int own = stages.loop->attr<LoopAttr>().num_stages;
    int depth = own > 0 ? own : function.attr.num_stages;
    // A load that passes through registers is only one trip ahead, which takes two slots.
    if (stages.transport == Transport::registers) depth = std::min(depth, 2);
    if (depth > 1 && !stages.is_specialized) {
      if (const char* objection = pipelining_objection(stages, aliases)) {
        function.remarks.push_back({channel->location, absl::StrCat("not pipelined: ", objection)});
        continue;
      }
    }
    wishes.emplace_back(channel, depth);
    limit = std::max(limit, depth);
  }
  for (;; --limit) {
    for (const auto& [channel, depth] : wishes) set_depth(channel, std::min(depth, limit));
    if (limit == 1 || place_buffers(function).total_bytes <= target.shared_bytes) break;
  }
  for (const auto& [channel, depth] : wishes) {
    if (depth <= limit) continue;
    function.remarks.push_back(
        {channel->location, absl::StrCat(limit, " stages in place of ", depth,
                                         ": no more fit the shared memory of ", target.name)});
  }
  return absl::OkStatus();
}

absl::Status allocate_shared(Function& function, const Target& target) {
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
