// Cluster launch control: a running cluster takes over the work of one that has not started
// (sections 9.7.13.17 and 9.7.13.18).
#include <cstring>

#include "sim/machine/nvidia/families.h"
#include "sim/machine/nvidia/mbarrier.h"
#include "sim/machine/scheduler.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

// A response is opaque. The order of these fields is not the hardware's, so that a kernel cannot
// get by without the query.
struct Response {
  enum Verdict : uint32_t { kRefused = 0x6f6e'6f6e, kCanceled = 0x7365'7973 };

  uint32_t verdict = kRefused;
  std::array<uint32_t, 3> first_block{};
};

struct Requests : Unit {
  explicit Requests(Block& /*block*/) {}

  bool has_seen_refusal = false;
};

// The inputs are the addresses of the response and of the mbarrier.
void try_cancel(Step& step, bool multicasts) {
  for (int lane : step.lanes()) {
    if (step.block.unit<Requests>().has_seen_refusal) {
      step.fail(Finding::invalid_operand, lane_bit(lane),
                "a request to cancel a cluster after the block has seen one fail");
      return;
    }
    Response response;
    if (const auto first = step.block.unit<Launcher>().queue->take()) {
      response = {Response::kCanceled, *first};
    }
    const LaneMask ranks =
        multicasts ? low_bits(step.grid.cluster_size) : lane_bit(step.block.rank);
    for (int rank : Lanes(ranks)) {
      const BarrierAddress barrier{Space::cluster, map_to_rank(step.input(1)[lane], rank)};
      const std::optional<AgentId> agent =
          start_transaction(step, lane, barrier, sizeof(response), Proxy::generic);
      if (!agent) return;
      const Range range{Space::cluster, map_to_rank(step.input(0)[lane], rank), sizeof(response),
                        sizeof(response)};
      uint8_t* data = touch(
          step, range, access_by(step, lane_bit(lane), AccessKind::write, agent, Proxy::async));
      if (data == nullptr) return;
      std::memcpy(data, &response, sizeof(response));
    }
    step.block.ordering.tick();
  }
}

// The inputs are the halves of a response. Without an axis, the output is whether it succeeded;
// with one, the outputs are the coordinates from that axis on.
void query(Step& step, std::optional<int> first_axis) {
  for (int lane : step.lanes()) {
    const std::array halves = {step.input(0)[lane], step.input(1)[lane]};
    const auto response = std::bit_cast<Response>(halves);
    const bool canceled = response.verdict == Response::kCanceled;
    if (!canceled && (first_axis || response.verdict != Response::kRefused)) {
      step.fail(Finding::invalid_operand, lane_bit(lane),
                first_axis ? "a query for the block of a request that canceled no cluster"
                           : "a query of something that is not a response of try_cancel");
      return;
    }
    if (!first_axis) {
      step.output(0)[lane] = canceled;
      step.block.unit<Requests>().has_seen_refusal |= !canceled;
      continue;
    }
    const size_t count = std::min(step.output_count(), response.first_block.size());
    for (size_t index = 0; index < count; ++index) {
      step.output(index)[lane] = response.first_block[*first_axis + index];
    }
  }
}

}  // namespace

absl::Status decode_try_cancel(Builder& builder, Statement& statement) {
  if (!statement.take("async") || !statement.take("mbarrier::complete_tx::bytes") ||
      !statement.take("b128")) {
    return statement.malformed("needs .async, .mbarrier::complete_tx::bytes and .b128");
  }
  statement.take("shared::cta");
  KILN_RETURN_IF_ERROR(statement.expect({1, 1}));
  const bool multicasts = statement.take("multicast::cluster::all");
  builder.emit({}, {statement.address(builder, 0), statement.address(builder, 1)},
               [multicasts](Step& step) { try_cancel(step, multicasts); });
  return absl::OkStatus();
}

absl::Status decode_query_cancel(Builder& builder, Statement& statement) {
  std::optional<int> axis =
      statement.take_one_of({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  const bool takes_all = statement.take("get_first_ctaid") && statement.take("v4");
  if (takes_all) axis = 0;
  const bool is_typed =
      axis ? statement.take("b32") : statement.take("is_canceled") && statement.take("pred");
  if (!is_typed || !statement.take("b128")) return not_modelled(statement.opcode);
  KILN_RETURN_IF_ERROR(statement.expect({takes_all ? 4 : 1, 2}));
  builder.emit(statement.operands[0].registers, statement.operands[1].registers,
               [axis](Step& step) { query(step, axis); });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
