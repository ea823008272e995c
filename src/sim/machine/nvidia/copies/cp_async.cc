// cp.async: each thread's own asynchronous copies from global to shared memory (9.7.9.25.3).
#include <cstring>

#include <absl/strings/str_cat.h>

#include "sim/machine/memory.h"
#include "sim/machine/nvidia/families.h"
#include "sim/machine/nvidia/mbarrier.h"
#include "sim/machine/races/async_queue.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

struct Copies : QueueUnit {
  explicit Copies(Block& block) : QueueUnit(block, "cp.async", /*per_lane=*/true) {}
};

AsyncQueue& queue_of(Step& step) { return step.block.unit<Copies>().queue(step); }

// The inputs are the destination, the source and how many bytes to read; the rest become zero.
// The third may instead be a predicate that says to read none.
void copy(Step& step, uint64_t bytes, bool has_predicate) {
  const AgentId agent = queue_of(step).issue(step);
  LaneAddresses destinations;
  for (int lane : step.lanes()) {
    destinations[lane] = step.input(0)[lane];
    uint64_t read_bytes = step.input(2)[lane];
    if (has_predicate) read_bytes = read_bytes != 0 ? 0 : bytes;
    if (read_bytes > bytes) {
      step.fail(Finding::invalid_operand, lane_bit(lane),
                absl::StrCat("cp.async reads ", read_bytes, " bytes for a copy of ", bytes));
      return;
    }
    uint8_t* to = touch(step, {Space::shared, destinations[lane], bytes, bytes},
                        access_by(step, lane_bit(lane), AccessKind::write, agent));
    if (to == nullptr) return;
    std::memset(to, 0, bytes);
    if (read_bytes == 0) continue;
    const uint8_t* from = touch(step, {Space::global, step.input(1)[lane], read_bytes, bytes},
                                access_by(step, lane_bit(lane), AccessKind::read, agent));
    if (from == nullptr) return;
    std::memcpy(to, from, read_bytes);
  }
  const Chip& chip = step.grid.chip;
  count_bank_conflicts(step, chip.bank_rule(chip, bytes, /*is_store=*/true), destinations,
                       step.mask, bytes);
}

absl::Status decode_copy(Builder& builder, Statement& statement) {
  const bool bypasses_l1 = statement.take("cg");
  if ((!bypasses_l1 && !statement.take("ca")) || statement.take_space() != Space::shared ||
      !statement.take("global")) {
    return not_modelled(statement.opcode);
  }
  statement.take_cache_hint();
  statement.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
  if (statement.operands.size() == 3) statement.operands.push_back(statement.operands[2]);
  KILN_RETURN_IF_ERROR(statement.expect({1, 1, 1, 1}));
  const bool has_predicate = statement.operands[3].bits == 1;
  KILN_ASSIGN_OR_RETURN(const uint64_t bytes, builder.immediate(statement.scalar(2)));
  if (bytes != 16 && (bypasses_l1 || (bytes != 4 && bytes != 8))) {
    return statement.malformed(absl::StrCat("cannot copy ", bytes, " bytes"));
  }
  builder.emit({},
               {statement.address(builder, 0), statement.address(builder, 1), statement.scalar(3)},
               [=](Step& step) { copy(step, bytes, has_predicate); });
  return absl::OkStatus();
}

}  // namespace

absl::Status decode_cp_async(Builder& builder, Statement& statement) {
  if (statement.take("commit_group")) {
    builder.emit({}, {}, [](Step& step) { queue_of(step).commit(step); });
    return statement.expect({});
  }
  if (statement.take("mbarrier") && statement.take("arrive") && statement.take("b64")) {
    statement.take_space();
    KILN_RETURN_IF_ERROR(statement.expect({1}));
    builder.emit(
        {}, {statement.address(builder, 0)}, [counts = statement.take("noinc")](Step& step) {
          for (int lane : step.lanes()) {
            arrive_after_copies(step, lane, step.input(0)[lane], queue_of(step).agent(), counts);
          }
          queue_of(step).hand_over(step);
        });
    return absl::OkStatus();
  }
  if (statement.take("wait_all")) {
    builder.emit({}, {}, [](Step& step) {
      queue_of(step).commit(step);
      queue_of(step).wait(step, 0);
    });
    return statement.expect({});
  }
  if (!statement.take("wait_group")) return decode_copy(builder, statement);
  KILN_RETURN_IF_ERROR(statement.expect({1}));
  KILN_ASSIGN_OR_RETURN(const uint64_t pending, builder.immediate(statement.scalar(0)));
  builder.emit({}, {}, [pending](Step& step) { queue_of(step).wait(step, pending); });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
