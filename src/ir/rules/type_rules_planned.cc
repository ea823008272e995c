// The type rules of the ops that passes make: buffers, channels, copies and partitions.
#include <algorithm>

#include "ir/hardware/tensor_memory.h"
#include "ir/layout/warp_boxes.h"
#include "ir/queries.h"
#include "ir/rules/type_checks.h"
#include "ir/rules/type_rules.h"

namespace kiln::ir::type_rules {
namespace {

constexpr int kMaxSlots = 512;

}  // namespace

std::string convert_layout(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_distributed(), "it cannot take ", type_of(op, 0).text());
  return expect_result(op, type_of(op, 0));
}

std::string shared_alloc(const Op& op) {
  const int slots = op.attr<AllocAttr>().slots;
  KILN_REQUIRE(op.result()->type.is_shared(), "the result is a buffer");
  KILN_REQUIRE(!op.attr<AllocAttr>().is_authored || op.result()->type.shared_layout(),
               "an author's buffer has a layout");
  KILN_REQUIRE(slots >= 1 && slots <= kMaxSlots, "it has 1 to ", kMaxSlots, " slots");
  return "";
}

std::string shared_load(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_shared(), "it reads a buffer");
  KILN_PASS_ON(origin_fits(op, type_of(op, 0), op.result()->type));
  return expect_result(op, shaped(op.result()->type, type_of(op, 0).element()));
}

std::string shared_store(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_shared(), "it writes a buffer");
  KILN_PASS_ON(origin_fits(op, type_of(op, 0), type_of(op, 1)));
  return expect("the value", type_of(op, 1), shaped(type_of(op, 1), type_of(op, 0).element()));
}

std::string channel(const Op& op) {
  KILN_REQUIRE(!op.operands().empty(), "it has at least one buffer");
  for (const Value* buffer : op.operands()) {
    KILN_REQUIRE(buffer->defined_by(OpKind::shared_alloc) || buffer->defined_by(OpKind::tmem_alloc),
                 "its operands are allocations");
    KILN_REQUIRE(buffer->op->attr<AllocAttr>().slots == channel_depth(&op),
                 "its buffers have equally many slots");
  }
  return expect_result(op, Type::channel());
}

std::string channel_step(const Op& op) {
  KILN_REQUIRE(op.operand(0)->defined_by(OpKind::channel), "it takes a channel");
  if (op.kind == OpKind::skip) return expect("the count", type_of(op, 1), Type::tile(DType::int32));
  if (op.kind != OpKind::commit) return "";
  return expect("the second operand", type_of(op, 1), Type::tile(DType::int1));
}

std::string channel_slot(const Op& op) {
  KILN_PASS_ON(channel_step(op));
  const auto type = [](const Value* value) { return value->type; };
  KILN_REQUIRE(std::ranges::equal(op.results, op.channel()->operands(), {}, type, type),
               "its results have the types of the channel's buffers");
  return "";
}

std::string copy_in(const Op& op) {
  KILN_PASS_ON(masked_pointer(op));
  const Type pointer = type_of(op, 0);
  return expect("the buffer", type_of(op, 2), Type::shared({pointer.dtype()}, pointer.shape()));
}

std::string tensor_copy(const Op& op) {
  KILN_REQUIRE(!op.operands().empty() && type_of(op, -1).is_shared(), "it takes a buffer");
  KILN_REQUIRE(op.kind == OpKind::tensor_copy_out || channel_of(op.block()),
               "it fills a channel's slot");
  return tensor_access(op, type_of(op, -1), 1);
}

std::string warp_copy_out(const Op& op) {
  KILN_REQUIRE(op.operands().size() > 2 && type_of(op, -2).layout() && type_of(op, -1).is_shared(),
               "it takes a tile with a layout, and a buffer");
  const std::vector<WarpBox> boxes = plan_warp_boxes(type_of(op, -2));
  KILN_REQUIRE(!boxes.empty() && boxes[0].buffer == type_of(op, -1),
               "the buffer is not the largest box of a warp's part of the tile");
  return tensor_access(op, type_of(op, -2), 2);
}

std::string tmem_access(const Op& op) {
  const Value* buffer = op.kind == OpKind::tmem_alloc ? op.result() : op.buffer();
  const Type type = buffer->type;
  KILN_REQUIRE(
      is_in_tensor_memory(buffer) && type.rank() == 2 && type.shape()[0] % kTensorLanes == 0,
      "it takes a matrix in tensor memory, with a multiple of 128 rows");
  if (op.kind == OpKind::tmem_alloc) return shared_alloc(op);
  return expect("the tile", op.results.empty() ? type_of(op, 1) : op.result()->type,
                shaped(type, type.element()));
}

std::string tmem_mma(const Op& op) {
  const int count = std::ssize(op.operands());
  KILN_REQUIRE(count == 4 || count == 7, "it takes 4 operands, or 7 with scales");
  for (int index = 0; index < count; ++index) {
    KILN_REQUIRE(index == 3 || (type_of(op, index).is_shared() && type_of(op, index).rank() == 2),
                 "it takes matrices in buffers");
  }
  KILN_REQUIRE(is_in_tensor_memory(op.accumulator()) && channel_of(op.accumulator()),
               "the accumulator is a slot in tensor memory");
  const Dims& sum = type_of(op, 2).shape();
  const int depth = type_of(op, 0).shape()[1];
  const int blocks = channel_of(op.accumulator())->attr<ChannelAttr>().is_paired ? 2 : 1;
  KILN_REQUIRE(type_of(op, 0).shape()[0] == sum[0] &&
                   type_of(op, 1).shape() == Dims({depth, sum[1] / blocks}),
               "the shapes do not agree");
  return expect("the last operand", type_of(op, 3), Type::tile(DType::int1));
}

std::string undefined(const Op& op) {
  KILN_REQUIRE(op.result()->type.is_tile(), "the result is a tile");
  return "";
}

std::string block_rank(const Op& op) { return expect_result(op, Type::tile(DType::int32)); }

std::string nth_program(const Op& op) {
  KILN_REQUIRE(op.source()->type == Type::tile(DType::int32), "it takes an int32");
  KILN_REQUIRE(op.attr<AxisAttr>().axis >= 0 && op.attr<AxisAttr>().axis < 3,
               "the grid has three axes");
  return block_rank(op);
}

std::string mma_wait(const Op& op) { return convert_layout(op); }

std::string partitions(const Op& op) {
  const auto& attr = op.attr<PartitionAttr>();
  KILN_REQUIRE(attr.warps.size() == op.regions.size() && attr.registers.size() == op.regions.size(),
               "each region has a count of warps and of registers");
  KILN_REQUIRE(attr.teams == 1 || attr.teams == 2, "it has one team or two");
  KILN_REQUIRE(!op.parent_op() && op.next == op.parent->last, "it must end the kernel");
  for (const Region* region : op.regions) {
    KILN_REQUIRE(region->arguments.empty() && region->last->operands().empty(),
                 "its regions take and yield nothing");
  }
  return "";
}

}  // namespace kiln::ir::type_rules
